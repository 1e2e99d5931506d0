package kube

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"testing"

	"telltale/test/testbed"
)

// relay passes connections on, as a Service's address does, and can be cut.
type relay struct {
	mu   sync.Mutex
	open []net.Conn
	down bool
}

func startRelay(t *testing.T, listener net.Listener, dial func(from net.Conn) (net.Conn, error)) *relay {
	r := &relay{}
	t.Cleanup(func() {
		_ = listener.Close()
		r.cut()
	})
	go func() {
		for from, err := listener.Accept(); err == nil; from, err = listener.Accept() {
			go r.pass(from, dial)
		}
	}()
	return r
}

func (r *relay) pass(from net.Conn, dial func(net.Conn) (net.Conn, error)) {
	defer func() { _ = from.Close() }()
	r.mu.Lock()
	r.open = append(r.open, from)
	down := r.down
	r.mu.Unlock()
	if down {
		return
	}
	to, err := dial(from)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}()
	_, _ = io.Copy(from, to)
}

// cut ends every connection, and each new one until restore.
func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.open {
		_ = conn.Close()
	}
	r.open, r.down = nil, true
}

func (r *relay) restore() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = false
}

// relayToAPIServer is a way to the API server that a test can cut.
func (c *cluster) relayToAPIServer(listener net.Listener) *relay {
	address := c.Config.Host[len("https://"):]
	return startRelay(c.t, listener, func(net.Conn) (net.Conn, error) { return net.Dial("tcp", address) })
}

// switchboard is the API server's egress proxy, so that it calls a webhook at its Service as it would in a cluster.
type switchboard struct {
	configFile string
	mu         sync.Mutex
	dialers    map[string]func() (net.Conn, error)
}

const egressConfig = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- {name: cluster, connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}}
`

func startSwitchboard(t *testing.T) *switchboard {
	dir := testbed.ShortTempDir(t)
	s := &switchboard{configFile: filepath.Join(dir, "egress.yaml"), dialers: map[string]func() (net.Conn, error){}}
	listener, err := net.Listen("unix", filepath.Join(dir, "egress"))
	testbed.Must(t, err)
	testbed.WriteFile(t, s.configFile, fmt.Sprintf(egressConfig, listener.Addr().String()))
	startRelay(t, listener, s.connect)
	return s
}

func (s *switchboard) route(address string, dial func() (net.Conn, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialers[address] = dial
}

func (s *switchboard) connect(from net.Conn) (net.Conn, error) {
	request, err := http.ReadRequest(bufio.NewReader(from))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	dial := s.dialers[request.RequestURI]
	s.mu.Unlock()
	if dial == nil {
		return nil, errors.New("no Service has that address")
	}
	if _, err := io.WriteString(from, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return nil, err
	}
	return dial()
}
