package testbed

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Run runs a telltale command to its end, and returns all that it printed and its exit code.
func Run(t testing.TB, args ...string) (output string, code int) {
	t.Helper()
	var printed bytes.Buffer
	cmd := exec.CommandContext(t.Context(), Binary(t), args...)
	cmd.Stdout, cmd.Stderr = &printed, &printed
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		Must(t, err)
	}
	return printed.String(), cmd.ProcessState.ExitCode()
}

// Serve is telltale serve on a folder. Its addresses and folders outlive a restart.
type Serve struct {
	*Process
	ConfigDir, StateDir        string
	XDSAddr, TLSAddr, HTTPAddr string
	Args                       []string // further flags

	t testing.TB
}

// NewServe prepares a control plane with an empty folder, and does not start it.
func NewServe(t testing.TB, args ...string) *Serve {
	return &Serve{
		ConfigDir: t.TempDir(), StateDir: t.TempDir(), XDSAddr: FreeAddr(t), TLSAddr: FreeAddr(t), HTTPAddr: FreeAddr(t), Args: args, t: t,
	}
}

// Launch starts the process, and does not wait for it to be ready.
func (s *Serve) Launch() {
	s.t.Helper()
	s.Process = Start(s.t, "serve", exec.Command(Binary(s.t), append([]string{
		"serve", "--config-dir", s.ConfigDir, "--state-dir", s.StateDir,
		"--xds-addr", s.XDSAddr, "--xds-tls-addr", s.TLSAddr, "--http-addr", s.HTTPAddr,
	}, s.Args...)...))
}

// Start starts the process and waits until it is ready.
func (s *Serve) Start() {
	s.t.Helper()
	s.Launch()
	s.Eventually(func() error {
		_, err := s.Get("/ready")
		return err
	})
}

// Write puts a file into the folder.
func (s *Serve) Write(name, content string) {
	s.t.Helper()
	WriteFile(s.t, filepath.Join(s.ConfigDir, name), content)
}

// Remove takes a file out of the folder.
func (s *Serve) Remove(name string) {
	s.t.Helper()
	Must(s.t, os.Remove(filepath.Join(s.ConfigDir, name)))
}

// Get returns a page of the HTTP port.
func (s *Serve) Get(path string) (string, error) {
	return Fetch(NewClient(), "http://"+s.HTTPAddr+path)
}

// Metric returns the value of a series, such as pilot_xds_pushes{type="cds"}, which must exist.
func (s *Serve) Metric(series string) float64 {
	s.t.Helper()
	page, err := s.Get("/metrics")
	Must(s.t, err)
	return metricIn(s.t, page, series)
}

// metricIn is Metric for a page that has been fetched.
func metricIn(t testing.TB, page, series string) float64 {
	t.Helper()
	_, rest, _ := strings.Cut(page, "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		t.Fatalf("there is no series %s", series)
	}
	return value
}

// Ask runs a command that takes --server, such as proxy-status.
func (s *Serve) Ask(args ...string) (output string, code int) {
	s.t.Helper()
	return Run(s.t, append(args, "--server", s.HTTPAddr)...)
}

// Sync runs telltale wait, and ends the test unless the folder comes into effect on at least that many proxies.
func (s *Serve) Sync(proxies int) {
	s.t.Helper()
	if output, code := s.Ask("wait", "--timeout", Patience.String(), "--proxies", strconv.Itoa(proxies)); code != 0 {
		s.t.Fatalf("telltale wait exited with %d:\n%s", code, output)
	}
}
