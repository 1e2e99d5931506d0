package soak

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"telltale/test/testbed"
)

const diskSize = 256 << 10

// disk is a small tmpfs, mounted only in the namespace of a process that does nothing else.
type disk struct {
	pid, mountPoint string
}

func newDisk(t *testing.T) disk {
	dir, unshare := t.TempDir(), testbed.Tool(t, "unshare")
	mount := fmt.Sprintf(`mount -t tmpfs -o size=%d tmpfs "$0"`, diskSize)
	if output, err := exec.Command(unshare, "--mount", "sh", "-c", mount, dir).CombinedOutput(); err != nil {
		testbed.Missing(t, "cannot mount a tmpfs, which takes root on Linux: %s", output)
	}
	holder := testbed.Start(t, "mount namespace",
		exec.Command(unshare, "--mount", "sh", "-c", mount+" && echo mounted && exec sleep infinity", dir))
	holder.WaitForLog("mounted")
	return disk{strconv.Itoa(holder.PID()), dir}
}

// path leads to the disk from outside its namespace.
func (d disk) path(name string) string {
	return filepath.Join("/proc", d.pid, "root", d.mountPoint, name)
}

func (d disk) remount(t *testing.T, mode string) {
	// It fails while a file is open for writing.
	testbed.Eventually(t, func() error {
		return exec.Command(testbed.Tool(t, "nsenter"), "--mount", "--target", d.pid, "mount", "-o", "remount,"+mode, d.mountPoint).Run()
	})
}

func (d disk) fill(t *testing.T) {
	if err := os.WriteFile(d.path("ballast"), make([]byte, diskSize), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}
}

func TestServingGoesOnWithAnUnwritableStateFolder(t *testing.T) {
	t.Parallel()
	d := newDisk(t)
	s := openShop(t, "--state-dir", d.path("state"))
	s.StateDir = d.path("state")
	requests := ask(t, s.staff(t).delta)

	d.fill(t)
	s.serveUnsaved(t, "no space left on device", func() { testbed.Must(t, os.Remove(d.path("ballast"))) })
	d.remount(t, "ro")
	s.serveUnsaved(t, "read-only file system", func() { d.remount(t, "rw") })
	requests.stopClean(t, "a full and then a read-only state folder", requestsFailed)
}

// serveUnsaved shows that edits flow and a restart works while nothing can be saved, and that they are saved after the repair.
func (s *shop) serveUnsaved(t *testing.T, cause string, repair func()) {
	// More than a page, so that the journal cannot take it in the room that it has.
	path := "/" + strings.Fields(cause)[0]
	denial := strings.Replace(guardPolicy, "/admin", "/admin, "+path+", /"+strings.Repeat("x", 8<<10), 1)
	s.Write("policy.yaml", denial)
	denied := s.delta.Expect(http.StatusForbidden, webURL+path)
	for _, disturb := range []func(){func() {}, s.Restart} {
		disturb()
		s.Serve.WaitForLog("cannot save last good versions")
		s.Serve.WaitForLog(cause)
		s.sync(t, shopProxies)
		s.rollOut(t)
		testbed.Eventually(t, denied)
		if s.Metric("telltale_state_unsaved") != 1 {
			t.Error("the metric does not show the fault")
		}
		for _, command := range []string{"wait", "proxy-status"} {
			if output, _ := s.Ask(command); !strings.Contains(output, cause) {
				t.Errorf("%s does not show the fault: %s", command, output)
			}
		}
		s.sync(t, shopProxies)
	}

	repair()
	s.Serve.WaitForLog("being saved again")
	s.Write("policy.yaml", denial+"  - {to: [")
	s.Restart()
	s.awaitReport(t, fault{file: "policy.yaml"})
	if dump, err := s.Ask("dump"); err != nil || !strings.Contains(dump, path) {
		t.Errorf("the edit made during the fault is lost: %v", err)
	}
	s.Write("policy.yaml", denial)
	s.sync(t, shopProxies)
}
