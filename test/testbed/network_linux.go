package testbed

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

func newNamespace() (handle *os.File, err error) {
	err = visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		handle, err = os.Open(threadNamespace)
		return err
	})
	return handle, err
}

func inNamespace(handle *os.File, f func() error) error {
	return visit(func() error { return enter(handle) }, f)
}

func enter(handle *os.File) error { return unix.Setns(int(handle.Fd()), unix.CLONE_NEWNET) }

// visit brings the thread home afterwards and does not let it end, since the children that it started would be killed with it.
func visit(leave, f func() error) error {
	runtime.LockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	if err = leave(); err == nil {
		err = f()
		if lost := enter(home); lost != nil {
			panic("testbed: a thread cannot leave a network namespace: " + lost.Error())
		}
	}
	runtime.UnlockOSThread()
	return errors.Join(err, home.Close())
}

// runAsGroup keeps the user, who can read the checkout wherever it is.
func runAsGroup(cmd *exec.Cmd, gid uint32) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(os.Getuid()), Gid: gid, NoSetGroups: true}}
}
