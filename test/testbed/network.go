package testbed

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// Network is a network namespace. The nil Network is the test's own.
type Network struct{ handle *os.File }

// NewNetwork makes a namespace with only loopback. It has no name, and goes when the test and its processes have.
func NewNetwork(t testing.TB) *Network {
	t.Helper()
	Tool(t, "ip")
	handle, err := newNamespace()
	if err != nil {
		Missing(t, "cannot make a network namespace, which takes root on Linux: %v", err)
	}
	t.Cleanup(func() { Must(t, handle.Close()) })
	n := &Network{handle}
	n.Configure(t, "link set lo up")
	return n
}

// OpenNetwork returns a namespace that exists, given a file such as /proc/PID/ns/net.
func OpenNetwork(t testing.TB, path string) *Network {
	t.Helper()
	handle, err := os.Open(path)
	Must(t, err)
	t.Cleanup(func() { Must(t, handle.Close()) })
	return &Network{handle}
}

// Do runs f on a thread inside the namespace. The sockets and processes that f makes stay there.
func (n *Network) Do(f func() error) error {
	if n == nil {
		return f()
	}
	return inNamespace(n.handle, f)
}

// Start is the function Start, inside the namespace.
func (n *Network) Start(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	return start(t, name, cmd, n)
}

// Run runs a command to its end inside the namespace. A failure's error holds its standard error.
func (n *Network) Run(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := n.Do(cmd.Run); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Configure runs lines of the ip command, such as "address add 10.0.0.1/24 dev eth0".
func (n *Network) Configure(t testing.TB, lines ...string) {
	t.Helper()
	cmd := exec.Command(Tool(t, "ip"), "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	_, err := n.Run(cmd)
	Must(t, err)
}

// Connect joins two namespaces by a cable, whose ends are interfaces with the given names.
func (n *Network) Connect(t testing.TB, name string, other *Network, otherName string) {
	t.Helper()
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), other.handle.Fd())
	n.Configure(t, "link add name "+name+" type veth peer name "+otherName+" netns "+path, "link set "+name+" up")
	other.Configure(t, "link set "+otherName+" up")
}

// DialContext connects from inside the namespace. The address must hold an IP, not a name.
func (n *Network) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = n.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP port inside the namespace until the test ends.
func (n *Network) Listen(t testing.TB, address string) (listener net.Listener) {
	t.Helper()
	Must(t, n.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Client is NewClient, dialling from inside the namespace.
func (n *Network) Client() *http.Client {
	client := NewClient()
	client.Transport = &http.Transport{DisableKeepAlives: true, DialContext: n.DialContext}
	return client
}
