package soak

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"telltale/test/testbed"
)

const allowPolicy = `apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: callers
  namespace: default
spec:
  selector: {matchLabels: {app: web}}
  rules:
  - to:
    - operation:
        notPaths: [/other]
`

const mergeSlashes = `apiVersion: v1
kind: ConfigMap
metadata: {name: istio, namespace: istio-system}
data:
  mesh: |
    pathNormalization:
      normalization: MERGE_SLASHES
`

// slipper makes everyday mistakes in the shop's folder.
type slipper struct {
	*shop
	t     *testing.T
	files map[string]string // as they should be
	git   func(args ...string)
	// excused is odd while a removal is under way that must not wait, and so may fail good requests.
	excused atomic.Int64
}

// A slip damages a file. Writing every file again undoes it, after the function that it returns, if any.
var slipKinds = []func(s *slipper, file string) (undo func()){
	(*slipper).empty, (*slipper).truncate, (*slipper).remove, (*slipper).move,
	(*slipper).checkOut, (*slipper).misspell, (*slipper).overwrite, (*slipper).removeEndpoint,
}

func (s *shop) testSlips(t *testing.T) {
	sl := newSlipper(t, s)
	var good traffic
	var excused atomic.Int64
	for _, caller := range []*testbed.Workload{s.delta, s.sotw} {
		good = append(good, testbed.StartLoad(t, 1, 2**pause, func() error {
			before := sl.excused.Load()
			err := caller.Expect(http.StatusOK, webURL)()
			if err != nil && (before%2 == 1 || sl.excused.Load() != before) {
				excused.Add(1)
				return nil
			}
			return err
		}))
	}
	var forbidden traffic
	refused := func(from *testbed.Network, url string) {
		forbidden = append(forbidden, testbed.StartLoad(t, 1, 2**pause, func() error {
			if reply, _ := from.Call(url); reply.Status == http.StatusOK {
				return fmt.Errorf("%s was let in", url)
			}
			return nil
		}))
	}
	for _, path := range []string{"/admin", "//admin", "/private", "/other"} {
		refused(s.delta.Network, webURL+path)
	}
	refused(s.Network, "http://"+s.serving().Addr(8080)) // in plain text

	restarts := 0
	for i := range *slips {
		restart := s.random.IntN(8) == 0 || i == 0
		sl.slip(slipKinds[i%len(slipKinds)], restart)
		if restart {
			restarts++
		}
	}
	s.sync(t, shopProxies)
	trial := fmt.Sprintf("%d slips with %d restarts", *slips, restarts)
	forbidden.stopClean(t, trial, "forbidden requests were let in")
	good.stopClean(t, trial, requestsFailed)
	figure("%s: %d more failed while an endpoint or part of the only ALLOW policy was removed", trial, excused.Load())
}

func newSlipper(t *testing.T, s *shop) *slipper {
	s.Write("allow.yaml", allowPolicy)
	s.Write("mesh.yaml", mergeSlashes)
	s.sync(t, shopProxies)
	testbed.Eventually(t, s.delta.Expect(http.StatusForbidden, webURL+"//admin"))
	testbed.Eventually(t, s.delta.Expect(http.StatusForbidden, webURL+"/other"))
	sl := &slipper{shop: s, t: t, files: map[string]string{
		"service.yaml": webService, "policy.yaml": guardPolicy, "patch.yaml": guardPatch, "allow.yaml": allowPolicy,
		"mesh.yaml": mergeSlashes, "route.yaml": route(s.release), "subsets.yaml": subsets(s.release),
	}}
	git, repository := testbed.Tool(t, "git"), t.TempDir()
	sl.git = func(args ...string) {
		settings := []string{"--git-dir", repository, "--work-tree", s.ConfigDir, "-c", "user.name=soak", "-c", "user.email=soak@example.com"}
		cmd := exec.Command(git, append(settings, args...)...)
		cmd.Dir = s.ConfigDir
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %v: %v\n%s", args, err, output)
		}
	}
	// The branch named bare has none of the files, and the branch named whole has them all.
	sl.git("init", "-q", "-b", "bare")
	sl.git("commit", "-q", "--allow-empty", "-m", "Start")
	sl.git("checkout", "-q", "-b", "whole")
	sl.git(append([]string{"add"}, sl.names()...)...)
	sl.git("commit", "-q", "-m", "Add the shop")
	return sl
}

func (s *slipper) names() []string { return slices.Sorted(maps.Keys(s.files)) }

func (s *slipper) path(file string) string { return filepath.Join(s.ConfigDir, file) }

// put writes in place, as a shell's > does.
func (s *slipper) put(file, text string) {
	testbed.Must(s.t, os.WriteFile(s.path(file), []byte(text), 0o644))
}

func (s *slipper) slip(damage func(*slipper, string) func(), restart bool) {
	file := s.names()[s.random.IntN(len(s.files))]
	undo := damage(s, file)
	s.dawdle(2 * longestGap)
	if restart {
		s.Restart()
		s.dawdle(2 * longestGap)
	}
	if undo != nil {
		undo()
	}
	s.put(file, s.files[file])
	// Half of the slips follow hard on the last one.
	if s.excused.Load()%2 == 1 || restart || s.random.IntN(2) == 0 {
		s.sync(s.t, shopProxies)
	}
	if s.excused.Load()%2 == 1 {
		s.awaitRelease(s.t)
		s.excused.Add(1)
	}
}

func (s *slipper) empty(file string) func() {
	s.put(file, "")
	return nil
}

func (s *slipper) truncate(file string) func() {
	if file == "allow.yaml" {
		s.excused.Add(1) // what is left may allow less
	}
	s.put(file, s.files[file][:s.random.IntN(len(s.files[file]))])
	return nil
}

func (s *slipper) overwrite(file string) func() {
	texts := []string{
		"404: Not Found\n", "<html><body>Bad gateway</body></html>\n", "<<<<<<< HEAD\n" + s.files[file] + "=======\n>>>>>>> theirs\n",
	}
	s.put(file, texts[s.random.IntN(len(texts))])
	return nil
}

func (s *slipper) remove(file string) func() {
	s.Remove(file)
	return nil
}

// move renames the file, to a name that is read or to one that is not.
func (s *slipper) move(file string) func() {
	moved := s.path([]string{"moved.yaml", "moved.yaml.orig"}[s.random.IntN(2)])
	testbed.Must(s.t, os.Rename(s.path(file), moved))
	return func() { testbed.Must(s.t, os.Rename(moved, s.path(file))) }
}

func (s *slipper) checkOut(string) func() {
	s.git("checkout", "-q", "bare")
	return func() { s.git("checkout", "-q", "whole") }
}

var key = regexp.MustCompile(`[a-zA-Z_]{3,}: ?`)

// misspell swaps two letters of a key. It leaves alone the Service, whose unknown keys
// may be newer than telltale, and a subset's label, since that takes out endpoints.
func (s *slipper) misspell(file string) func() {
	text := s.files[file]
	keys := slices.DeleteFunc(key.FindAllStringIndex(text, -1), func(at []int) bool {
		return file == "service.yaml" && at[0] < strings.Index(text, "---") || strings.HasPrefix(text[at[0]:], "track")
	})
	at := keys[s.random.IntN(len(keys))][0]
	s.put(file, text[:at]+text[at+1:at+2]+text[at:at+1]+text[at+2:])
	return nil
}

func (s *slipper) removeEndpoint(string) func() {
	file := s.serving().EntryFile()
	entry, err := os.ReadFile(s.path(file))
	testbed.Must(s.t, err)
	s.excused.Add(1)
	s.Remove(file)
	return func() { s.put(file, string(entry)) }
}
