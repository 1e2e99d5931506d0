package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Process is a program that runs no longer than its test.
type Process struct {
	t       testing.TB
	name    string
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

// Start runs cmd with its output in a log, of which an excerpt is shown if the test fails.
func Start(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	return start(t, name, cmd, nil)
}

func start(t testing.TB, name string, cmd *exec.Cmd, network *Network) *Process {
	t.Helper()
	p := &Process{t, name, cmd, filepath.Join(t.TempDir(), "log"), make(chan struct{})}
	log, err := os.Create(p.logFile)
	Must(t, err)
	cmd.Stderr = log
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	isolate(cmd)
	Must(t, network.Do(cmd.Start))
	Must(t, log.Close())
	go func() {
		_ = cmd.Wait() // the exit code is in ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("log of %s:\n%s", name, excerpt(p.Log()))
		}
	})
	return p
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns all that the process has printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logFile)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Eventually is the function Eventually, but gives up as soon as the process exits.
func (p *Process) Eventually(check func() error) {
	p.t.Helper()
	Eventually(p.t, func() error {
		running := p.Running()
		err := check()
		if err != nil && !running {
			p.t.Fatalf("%s ended with %s: %v", p.name, p.cmd.ProcessState, err)
		}
		return err
	})
}

// WaitForLog waits until the process has printed text.
func (p *Process) WaitForLog(text string) {
	p.t.Helper()
	p.Eventually(func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("%s has not logged %q", p.name, text)
		}
		return nil
	})
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	Must(p.t, p.cmd.Process.Signal(signal))
}

// Wait waits for the process to exit and returns its exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%s still runs after %s", p.name, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill ends the process and its children at once.
func (p *Process) Kill() {
	if p.Running() {
		kill(p.cmd.Process)
	}
	<-p.exited
}
