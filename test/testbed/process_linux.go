package testbed

import (
	"os"
	"os/exec"
	"syscall"
)

// isolate gives the process a group of its own, so that kill reaches its children.
func isolate(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL // a test that times out runs no cleanup
}

func kill(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) }

func pauseForks() (resume func()) {
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}
