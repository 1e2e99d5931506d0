package testbed

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

var built = struct {
	sync.Mutex
	paths map[string]string // by program
}{paths: map[string]string{}}

// Binary returns $TELLTALE_BIN, or else telltale as built from the checkout, once a run.
func Binary(t testing.TB) string {
	t.Helper()
	return givenOrBuilt(t, "TELLTALE_BIN", "cmd/telltale")
}

// AgentBinary returns the program of the proxy image: $TELLTALE_AGENT_BIN, or else telltale-agent as built from the checkout.
func AgentBinary(t testing.TB) string {
	t.Helper()
	return givenOrBuilt(t, "TELLTALE_AGENT_BIN", "cmd/telltale-agent")
}

func givenOrBuilt(t testing.TB, variable, program string) string {
	t.Helper()
	if path := os.Getenv(variable); path != "" {
		_, err := os.Stat(path) // also tells go test that its cached result depends on the file
		Must(t, err)
		return path
	}
	return Build(t, program)
}

// Build returns the program of a folder of the checkout, such as cmd/telltale, as built once a run.
func Build(t testing.TB, program string) string {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	if built.paths[program] == "" {
		path, err := BuildIn(Repo(t), program)
		Must(t, err)
		built.paths[program] = path
	}
	return built.paths[program]
}

// BuildIn is Build for a TestMain. It writes to the same place each time, so that Go links only when something has changed.
func BuildIn(repo, program string) (string, error) {
	// go test reuses a result unless a file that the test itself looked at has changed.
	if err := filepath.WalkDir(filepath.Join(repo, "internal"), func(string, fs.DirEntry, error) error { return nil }); err != nil {
		return "", err
	}
	path := filepath.Join(repo, "bin", "test", filepath.Base(program))
	cmd := exec.Command("go", "build", "-ldflags", "-s -w", "-o", path, "./"+program)
	cmd.Dir = repo
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", program, err, output)
	}
	return path, nil
}

// BuildStamp compiles the Wasm plugin testdata/stamp, and returns the module's path and SHA-256.
func BuildStamp(t testing.TB) (path, sum string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "stamp.wasm")
	build := exec.Command("go", "build", "-buildmode=c-shared", "-ldflags=-s -w", "-o", path, "./test/testbed/testdata/stamp")
	build.Dir, build.Env = Repo(t), append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the module: %v\n%s", err, output)
	}
	module, err := os.ReadFile(path)
	Must(t, err)
	return path, fmt.Sprintf("%x", sha256.Sum256(module))
}
