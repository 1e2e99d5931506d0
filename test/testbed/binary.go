package testbed

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

var built struct {
	once sync.Once
	path string
	err  error
}

// Binary returns $TELLTALE_BIN, or else telltale as built from the checkout, once a run.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("TELLTALE_BIN"); path != "" {
		_, err := os.Stat(path) // also tells go test that its cached result depends on the file
		Must(t, err)
		return path
	}
	repo := Repo(t)
	built.once.Do(func() { built.path, built.err = build(repo) })
	Must(t, built.err)
	return built.path
}

// build writes to the same place each time, so that Go links only when something has changed.
func build(repo string) (string, error) {
	// go test reuses a result unless a file that the test itself looked at has changed.
	if err := filepath.WalkDir(filepath.Join(repo, "internal"), func(string, fs.DirEntry, error) error { return nil }); err != nil {
		return "", err
	}
	path := filepath.Join(repo, ".tools", "test", "telltale")
	cmd := exec.Command("go", "build", "-ldflags", "-s -w", "-o", path, "./cmd/telltale")
	cmd.Dir = repo
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building telltale: %w\n%s", err, output)
	}
	return path, nil
}
