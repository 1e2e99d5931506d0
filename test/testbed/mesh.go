package testbed

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
)

// MeshOptions describe a control plane.
type MeshOptions struct {
	// Files are in the config folder from the start, by name.
	Files map[string]string
	// Args are further flags for serve.
	Args []string
	// Capture gives each workload a network namespace, and each sidecar iptables capture. It takes root.
	// Any port can then be used, and any address outside 10.244.0.0/24 as a Service's.
	// Without it, workloads are addresses on loopback with interception NONE, and ports must come from FreePort.
	Capture bool
}

// Mesh is the real telltale serve on a folder, and the workloads that join it.
type Mesh struct {
	// Network is where the control plane is. With Capture, workloads reach it at IP.
	*Network
	IP                         string
	ConfigDir, StateDir        string
	XDSAddr, TLSAddr, HTTPAddr string
	Serve                      *Process

	t       testing.TB
	options MeshOptions
	subnet  string // the first three numbers of every workload's address
	hosts   atomic.Int32
}

// NewMesh starts a control plane and waits until it is ready.
func NewMesh(t testing.TB, options MeshOptions) *Mesh {
	t.Helper()
	m := &Mesh{t: t, options: options, ConfigDir: t.TempDir(), StateDir: t.TempDir(), IP: "127.0.0.1"}
	m.subnet = fmt.Sprintf("127.%d.%d", 1+rand.IntN(250), rand.IntN(250))
	if options.Capture {
		Tool(t, "iptables-restore")
		m.Network, m.subnet, m.IP = NewNetwork(t), "10.244.0", "10.244.0.1"
		// Left to itself, a bridge changes its MAC address as ports join, and earlier workloads lose it.
		m.Configure(t, "link add name hub address 02:00:00:00:00:01 type bridge", "address add "+m.IP+"/24 dev hub", "link set hub up")
	}
	m.XDSAddr, m.TLSAddr, m.HTTPAddr = FreeAddr(t), m.IP+":"+strconv.Itoa(FreePort(t)), FreeAddr(t)
	for name, content := range options.Files {
		m.Write(name, content)
	}
	m.StartServe()
	m.WaitReady()
	return m
}

// StartServe starts the control plane, again after m.Serve.Stop or Kill, and does not wait.
func (m *Mesh) StartServe() {
	m.t.Helper()
	args := []string{
		"serve", "--config-dir", m.ConfigDir, "--state-dir", m.StateDir,
		"--xds-addr", m.XDSAddr, "--xds-tls-addr", m.TLSAddr, "--http-addr", m.HTTPAddr,
	}
	m.Serve = m.Start(m.t, "serve", exec.Command(Binary(m.t), append(args, m.options.Args...)...))
}

// WaitReady waits for the control plane's /ready.
func (m *Mesh) WaitReady() {
	m.t.Helper()
	m.Serve.Eventually(func() error {
		_, err := m.Get("/ready")
		return err
	})
}

// Restart kills the control plane, starts it again and waits until it is ready.
func (m *Mesh) Restart() {
	m.t.Helper()
	m.Serve.Kill()
	m.StartServe()
	m.WaitReady()
}

// Get returns a page of the control plane, such as /metrics.
func (m *Mesh) Get(path string) (string, error) { return Fetch(m.Client(), "http://"+m.HTTPAddr+path) }

// Telltale runs a command beside the control plane and returns its standard output.
func (m *Mesh) Telltale(args ...string) (string, error) {
	return m.Run(exec.Command(Binary(m.t), args...))
}

// Ask is Telltale for the commands that talk to the control plane, such as proxy-status.
func (m *Mesh) Ask(args ...string) (string, error) {
	return m.Telltale(append(args, "--server", m.HTTPAddr)...)
}

// Write puts a file in the config folder at one stroke, and does not wait.
// With no content it leaves a comment, which is how a file is emptied on purpose.
func (m *Mesh) Write(name, content string) {
	m.t.Helper()
	WriteFile(m.t, filepath.Join(m.ConfigDir, name), cmp.Or(content, "# No objects.\n"))
}

// Apply is Write and then Wait.
func (m *Mesh) Apply(name, content string) {
	m.t.Helper()
	m.Write(name, content)
	m.Wait()
}

// Remove deletes a file from the config folder, and does not wait.
func (m *Mesh) Remove(name string) {
	m.t.Helper()
	Must(m.t, os.Remove(filepath.Join(m.ConfigDir, name)))
}

// Wait does what telltale wait --drain=false does, and ends the test unless every proxy takes the config.
// A kept connection may stay under the old policy for a while, so poll for the behaviour all the same.
func (m *Mesh) Wait() {
	m.t.Helper()
	client := m.Client()
	client.Timeout = 2 * Patience
	response, err := client.Post("http://"+m.HTTPAddr+"/debug/wait?drain=false&timeout="+Patience.String(), "", nil)
	Must(m.t, err)
	body, err := io.ReadAll(response.Body)
	var outcome struct{ OK bool }
	if errors.Join(err, response.Body.Close(), json.Unmarshal(body, &outcome)) != nil || !outcome.OK {
		m.t.Fatalf("the config is not in effect: %s", body)
	}
}

// Token returns a file with a join token.
func (m *Mesh) Token(namespace, serviceAccount string, args ...string) string {
	m.t.Helper()
	token, err := m.Telltale(append([]string{
		"token", "create", "--state-dir", m.StateDir, "-n", namespace, "--service-account", serviceAccount,
	}, args...)...)
	Must(m.t, err)
	file := filepath.Join(m.t.TempDir(), "token")
	WriteFile(m.t, file, token)
	return file
}
