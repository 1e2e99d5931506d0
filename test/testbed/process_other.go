//go:build !linux

package testbed

import (
	"os"
	"os/exec"
)

func isolate(*exec.Cmd) {}

func kill(p *os.Process) { _ = p.Kill() }

// Elsewhere net takes ForkLock itself, and a second reader could deadlock.
func pauseForks() (resume func()) { return func() {} }
