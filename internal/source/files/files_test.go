package files

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// manifests turns "a=1 b=2" into ConfigMaps a and b, labelled with those versions.
func manifests(spec string) string {
	var text string
	for object := range strings.FieldsSeq(spec) {
		name, version, _ := strings.Cut(object, "=")
		text += fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, labels: {v: %q}}\n", name, version)
	}
	return text
}

func describe(objects []*resource.Object) string {
	var words []string
	for _, o := range objects {
		words = append(words, o.Name+"="+o.Labels["v"])
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

// watched is a folder under watch, and all that the watcher has said of it.
type watched struct {
	*testing.T
	dir     string
	rescans chan func()
	past    Past

	mu         sync.Mutex
	objects    map[finding.Ref]*resource.Object
	unreadable []finding.Finding
	upserts    []string
	deletes    []string
}

func newWatched(t *testing.T) *watched {
	t.Parallel()
	return &watched{T: t, dir: t.TempDir(), rescans: make(chan func()), objects: map[finding.Ref]*resource.Object{}}
}

func (w *watched) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *watched) path(name string) string { return filepath.Join(w.dir, name) }

func (w *watched) write(name, text string) {
	w.must(os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	w.must(os.WriteFile(w.path(name), []byte(text), 0o644))
}

func (w *watched) replace(name, text string) {
	w.write(".next.tmp", text)
	w.must(os.Rename(w.path(".next.tmp"), w.path(name)))
}

// Tests that must see nothing happen within the quiet interval, or something happen without it, make it endless.
const (
	brief   = 20 * time.Millisecond
	endless = time.Hour
)

func (w *watched) start(quiet time.Duration) { w.startWith(timing{quiet, endless, endless}) }

func (w *watched) startWith(t timing) {
	ctx, cancel := context.WithCancel(context.Background())
	first, done := make(chan struct{}), make(chan error, 1)
	started := sync.OnceFunc(func() { close(first) })
	go func() {
		folder := &Folder{dir: w.dir, timing: t, rescans: w.rescans, past: w.past}
		done <- folder.Run(ctx, func(u resource.Update) { w.record(u); started() })
	}()
	w.Cleanup(func() { cancel(); w.must(<-done) })
	<-first
}

func (w *watched) record(update resource.Update) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range update.Upserts {
		w.objects[o.Ref] = o
		w.upserts = append(w.upserts, describe([]*resource.Object{o}))
	}
	for _, ref := range update.Deletes {
		delete(w.objects, ref)
		w.deletes = append(w.deletes, ref.Name)
	}
	w.unreadable = update.Unreadable
}

func (w *watched) state() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return describe(slices.Collect(maps.Values(w.objects))) + strings.Repeat(" unreadable", len(w.unreadable))
}

func (w *watched) await(want string) {
	w.Helper()
	for deadline := time.Now().Add(30 * time.Second); w.state() != want; time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("have %q, want %q", w.state(), want)
		}
	}
}

func (w *watched) rescan() {
	done := make(chan struct{})
	w.rescans <- func() { close(done) }
	<-done
}

func (w *watched) history(upserts, deletes string) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if diff := cmp.Diff([]string{upserts, deletes}, []string{strings.Join(w.upserts, " "), strings.Join(w.deletes, " ")}); diff != "" {
		w.Errorf("upserts and deletes:\n%s", diff)
	}
}

func TestARenameAppliesAtOnceAndSendsOnlyWhatChanged(t *testing.T) {
	w := newWatched(t)
	w.write("a.yaml", manifests("a=1 b=1"))
	w.start(endless)
	w.replace("a.yaml", manifests("c=1 a=1 b=2"))
	w.await("a=1 b=2 c=1")
	w.history("a=1 b=1 b=2 c=1", "")
}

func TestAnObjectMovedIntoABrokenFileIsKept(t *testing.T) {
	w := newWatched(t)
	w.write("old.yaml", manifests("first=1 second=1 third=1"))
	w.write("kept.yaml", manifests("fourth=1"))
	w.start(brief)
	w.replace("new.yaml", manifests("first=2")+" : [")
	w.replace("kept.yaml", manifests("second=2 fourth=2")+" : [")
	w.must(os.Remove(w.path("old.yaml")))
	w.await("first=1 fourth=1 second=1 unreadable unreadable")
	w.replace("kept.yaml", manifests("second=2 fourth=2"))
	w.must(os.Remove(w.path("new.yaml")))
	w.await("fourth=2 second=2")
}

func TestAFileCaughtInMidSaveDeletesNothing(t *testing.T) {
	w := newWatched(t)
	w.write("truncated.yaml", manifests("a=1 b=1"))
	w.write("recreated.yaml", manifests("c=1 d=1"))
	w.start(endless)
	w.write("truncated.yaml", manifests("a=2"))
	w.must(os.Remove(w.path("recreated.yaml")))
	w.write("recreated.yaml", manifests("c=1"))
	w.write("new.yaml", manifests("half=1"))
	w.replace("later.yaml", manifests("z=1"))
	w.await("a=1 b=1 c=1 d=1 z=1")
	w.history("a=1 b=1 c=1 d=1 z=1", "")
}

func TestWritesRemovalsAndNewFolders(t *testing.T) {
	w := newWatched(t)
	w.start(brief)
	w.write("team/deep/a.yml", manifests("a=1 b=1"))
	w.await("a=1 b=1")
	for _, temporary := range []string{".a.yaml.swp", "a.yaml~", "#a.yaml#", ".git/a.yaml", "a.yaml.tmp"} {
		w.write(temporary, manifests("temporary=1"))
	}
	w.write("team/deep/a.yml", manifests("a=2"))
	w.await("a=2")
	w.must(os.RemoveAll(w.path("team")))
	w.await("")
}

func TestABrokenFileKeepsItsLastGoodObjects(t *testing.T) {
	w := newWatched(t)
	w.write("a.yaml", manifests("a=1 b=1"))
	w.start(brief)
	w.replace("a.yaml", manifests("a=2")+"---\nkind: [\n")
	w.replace("c.yaml", manifests("c=1"))
	w.await("a=1 b=1 c=1 unreadable")
	w.replace("a.yaml", manifests("a=2"))
	w.await("a=2 c=1")
}

func TestAnObjectThatMovesIsNotDeleted(t *testing.T) {
	w := newWatched(t)
	w.write("a.yaml", manifests("a=1 b=1"))
	w.start(endless)
	w.replace("a.yaml", manifests("a=2"))
	w.await("a=2 b=1")
	w.replace("b.yaml", manifests("b=2"))
	w.await("a=2 b=2")
	w.history("a=1 b=1 a=2 b=2", "")
}

func TestAMountedConfigMapIsSwapped(t *testing.T) {
	w := newWatched(t)
	w.write("..1/a.yaml", manifests("a=1"))
	w.must(os.Symlink("..1", w.path("..data")))
	w.must(os.Symlink("..data/a.yaml", w.path("a.yaml")))
	w.start(endless)
	for version := 2; version <= 3; version++ {
		w.write(fmt.Sprintf("..%d/a.yaml", version), manifests(fmt.Sprint("a=", version)))
		w.must(os.Symlink(fmt.Sprint("..", version), w.path("..data_tmp")))
		w.must(os.Rename(w.path("..data_tmp"), w.path("..data")))
		w.must(os.RemoveAll(w.path(fmt.Sprint("..", version-1))))
		w.await(fmt.Sprint("a=", version))
	}
}

func TestAFolderThatVanishesDeletesNothing(t *testing.T) {
	w := newWatched(t)
	w.write("a.yaml", manifests("a=1"))
	w.start(brief)
	away := filepath.Join(t.TempDir(), "away")
	w.must(os.Rename(w.dir, away))
	w.await("a=1 unreadable")
	w.write("a.yaml", manifests("a=2"))
	w.rescan()
	w.await("a=2")
}

func TestARescanEndsWithWhatAFreshLoadGives(t *testing.T) {
	w := newWatched(t)
	w.start(brief)
	for _, step := range [][2]string{
		{"b.yaml", "x=1 y=1"}, {"a.yaml", "x=2 z=1"}, {"c/d.yaml", "y=2"}, {"b.yaml", ""}, {"a.yaml", "x=3 x=4"},
	} {
		w.write(step[0], "# A comment is what empties a file on purpose.\n"+manifests(step[1]))
		w.rescan()
		fresh, err := Load([]string{w.dir}, nil, resource.Options{})
		w.must(err)
		if got, want := w.state(), describe(fresh.Upserts); got != want {
			t.Fatalf("after %v: have %q, want %q", step, got, want)
		}
	}
}

func TestLoadTakesTheLastDefinitionAndEachFileOnce(t *testing.T) {
	w := newWatched(t)
	w.write("a.yaml", manifests("x=1 same=1"))
	w.write("b.JSON", manifests("x=2 same=1"))
	w.must(os.Symlink(".", w.path("loop")))
	update, err := Load([]string{w.dir, w.path("a.yaml"), "-"}, strings.NewReader(manifests("piped=1")), resource.Options{})
	w.must(err)
	if got := describe(update.Upserts); got != "piped=1 same=1 x=2" {
		t.Errorf("got %s", got)
	}
	for _, o := range update.Upserts {
		if reported := len(o.Findings) == 1 && o.Findings[0].Code == finding.DuplicateObject; reported != (o.Name == "x") {
			t.Errorf("%s has findings %v", o.Name, o.Findings)
		}
	}
	if _, err := Load([]string{w.path("missing")}, nil, resource.Options{}); err == nil {
		t.Error("a missing path is no error")
	}
}

func TestALinkedFolderThatVanishesDeletesNothing(t *testing.T) {
	w, mount := newWatched(t), filepath.Join(t.TempDir(), "mount")
	for i, link := range []string{"policies", "v1.2"} {
		target := filepath.Join(mount, link)
		w.must(os.MkdirAll(target, 0o755))
		w.must(os.WriteFile(filepath.Join(target, "a.yaml"), []byte(manifests(fmt.Sprint("a", i, "=1"))), 0o644))
		w.must(os.Symlink(target, w.path(link)))
	}
	w.must(os.Symlink("nowhere", w.path("README.md")))
	w.start(brief)
	w.await("a0=1 a1=1")
	w.must(os.Rename(mount, mount+"-away"))
	w.rescan()
	w.await("a0=1 a1=1 unreadable unreadable")
	if fresh, err := Load([]string{w.dir}, nil, resource.Options{}); err != nil || len(fresh.Unreadable) != 1 {
		t.Errorf("a fresh load says %v, %v", fresh.Unreadable, err)
	}
	w.must(os.Remove(w.path("policies")))
	w.await("a1=1 unreadable")
}

func TestAFileThatCouldNotBeOpenedIsReadOnceItCanBe(t *testing.T) {
	w, f := newWatched(t), newFolder("", resource.Options{}, nil)
	w.write("a.yaml", manifests("a=1"))
	name := w.path("a.yaml")
	info, err := os.Stat(name)
	w.must(err)
	f.put(name, info, &resource.File{Unreadable: []finding.Finding{CannotRead(name, os.ErrPermission)}, Malformed: true})
	if f.current(name, info) {
		t.Error("the file opens now, and would not be read again")
	}
	if f.put(name, info, f.parse(name)); !f.current(name, info) {
		t.Error("the file would be read at every scan")
	}
}

// With no ceiling every scan is overdue, as it is in a folder that is never quiet.
func TestARescanInABusyFolderWaitsForTheFileJustWritten(t *testing.T) {
	w := newWatched(t)
	w.write("a.yaml", manifests("a=1"))
	w.startWith(timing{quiet: 10 * brief, poll: endless})
	w.write("a.yaml", manifests("a=2"))
	if w.rescan(); w.state() != "a=2" {
		t.Errorf("the rescan ended with %q", w.state())
	}
}

func TestARenameAppliesAtOnceOverAFileThatWasBeingWritten(t *testing.T) {
	w := newWatched(t)
	w.write("a.yaml", manifests("a=1"))
	w.start(endless)
	w.write("a.yaml", manifests("a=2"))
	w.replace("a.yaml", manifests("a=3"))
	w.await("a=3")
}
