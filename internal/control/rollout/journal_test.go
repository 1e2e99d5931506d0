package rollout

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"telltale/internal/base/finding"
)

// Version 1 as released. Every later telltale must read it.
const version1 = `{"format":"telltale-last-good","version":1}
[{"resource":{"kind":"Sidecar","namespace":"shop","name":"a"},"file":"a.yaml","good":{"n":1}},` +
	`{"resource":{"kind":"Sidecar","namespace":"shop","name":"b"},"good":{"n":2}}]
[{"resource":{"kind":"Sidecar","namespace":"shop","name":"a"},"file":"a.yaml","good":{"n":3},"untried":true,"fallback":{"n":1}},` +
	`{"resource":{"kind":"Sidecar","namespace":"shop","name":"b"}}]
`

var refA = finding.Ref{Kind: "Sidecar", Namespace: "shop", Name: "a"}

func journalOf(t *testing.T, content string) *Journal {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, journalName), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return NewJournal(dir)
}

func TestVersion1Opens(t *testing.T) {
	all, err := journalOf(t, version1).Load()
	if a := all[refA]; err != nil || len(all) != 1 || string(a.Good) != `{"n":3}` || string(a.Fallback) != `{"n":1}` ||
		a.File != "a.yaml" || !a.Untried {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestACrashInMidWriteLosesOnlyThatWrite(t *testing.T) {
	j := journalOf(t, version1[:len(version1)-20])
	if all, err := j.Load(); err != nil || string(all[refA].Good) != `{"n":1}` {
		t.Fatalf("got %v, %v", all, err)
	}
	if err := j.Save([]Saved{{Object: refA, Good: []byte(`{"n":4}`)}}); err != nil {
		t.Fatal(err)
	}
	if all, err := j.Load(); err != nil || len(all) != 2 || string(all[refA].Good) != `{"n":4}` {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestDamageIsAnError(t *testing.T) {
	for content, want := range map[string]string{
		strings.Replace(version1, `"version":1`, `"version":2`, 1): ":1: format version 2",
		strings.Replace(version1, `{"n":2}`, `{"n":`, 1):           ":2: damaged",
		"something else": ":1: this is not",
		"":               "empty or cut short",
		version1[:strings.IndexByte(version1, '\n')+9]: "empty or cut short",
	} {
		if _, err := journalOf(t, content).Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestTheJournalStaysSmall(t *testing.T) {
	j, padding := NewJournal(t.TempDir()), strings.Repeat("x", journalSlack/10)
	for i := range 50 {
		if err := j.Save([]Saved{{Object: refA, Good: fmt.Appendf(nil, `{"n":%d,"p":%q}`, i, padding)}}); err != nil {
			t.Fatal(err)
		}
	}
	if all, err := j.Load(); err != nil || !strings.HasPrefix(string(all[refA].Good), `{"n":49,`) || j.size > 2*journalSlack {
		t.Errorf("size %d, error %v", j.size, err)
	}
}

func saveOne(j *Journal, name string) error {
	return j.Save([]Saved{{Object: finding.Ref{Kind: "Sidecar", Namespace: "shop", Name: name}, Good: []byte(`{}`)}})
}

func wantNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	reader := NewJournal(dir)
	defer reader.Close()
	all, err := reader.Load()
	var got []string
	for _, saved := range sorted(all) {
		got = append(got, saved.Object.Name)
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("the journal has %v, %v; want %v", got, err, want)
	}
}

func TestASecondWriterIsRefusedUntilTheFirstHasEnded(t *testing.T) {
	first := journalOf(t, version1)
	dir := filepath.Dir(first.path)
	second := NewJournal(dir)
	_, firstErr := first.Load()
	_, secondErr := second.Load()
	if err := errors.Join(firstErr, secondErr, saveOne(first, "first")); err != nil {
		t.Fatal(err)
	}
	if err := saveOne(second, "second"); err == nil || !strings.Contains(err.Error(), "another telltale serve") {
		t.Errorf("the second writer got %v", err)
	}
	wantNames(t, dir, "a", "first")
	if err := errors.Join(first.Close(), saveOne(second, "second")); err != nil {
		t.Fatal(err)
	}
	wantNames(t, dir, "a", "second")
}

// A journal with only the latest edits would pass for the whole of a broken file at the next start.
func TestAJournalThatIsRemovedComesBackWhole(t *testing.T) {
	j := journalOf(t, version1)
	dir := filepath.Dir(j.path)
	_, err := j.Load()
	if err := errors.Join(err, os.RemoveAll(dir), saveOne(j, "later")); err != nil {
		t.Fatal(err)
	}
	wantNames(t, dir, "a", "later")
}
