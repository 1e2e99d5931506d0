package iptables_test

import (
	"fmt"
	"io"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"telltale/internal/agent/iptables"
	"telltale/internal/protocol/capture"
	"telltale/test/testbed"
)

// A pod and a peer, joined by a cable. Every port answers with who it is.
type bench struct {
	t         *testing.T
	pod, peer *testbed.Network
}

func newBench(t *testing.T) bench {
	testbed.Tool(t, "iptables-restore")
	b := bench{t, testbed.NewNetwork(t), testbed.NewNetwork(t)}
	b.pod.Connect(t, "eth0", b.peer, "eth0")
	b.pod.Configure(t, "address add 10.0.0.1/16 dev eth0", "address add fd00::1/64 dev eth0 nodad")
	b.peer.Configure(t, "address add 10.0.0.2/16 dev eth0", "address add 10.0.1.2/16 dev eth0", "address add fd00::2/64 dev eth0 nodad")
	for port, name := range map[int]string{15001: "outbound", 15006: "inbound", 80: "app", 81: "app", 15020: "agent"} {
		b.answer(b.pod, port, name)
	}
	b.answer(b.peer, 80, "peer")
	b.answer(b.peer, 81, "peer")
	return b
}

func (b bench) answer(network *testbed.Network, port int, name string) {
	listener := network.Listen(b.t, fmt.Sprint(":", port))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, name)
			_ = conn.Close()
		}
	}()
}

func (b bench) apply(options capture.Options) {
	b.t.Helper()
	for _, family := range []iptables.Family{iptables.IPv4, iptables.IPv6} {
		tables, err := iptables.Rules(options, family)
		testbed.Must(b.t, err)
		testbed.Must(b.t, b.pod.Do(func() error { return iptables.Apply(b.t.Context(), family, tables) }))
	}
}

func (b bench) reached(from *testbed.Network, address string) string {
	var conn net.Conn
	testbed.Must(b.t, from.Do(func() (err error) {
		conn, err = net.DialTimeout("tcp", address, testbed.Patience)
		return err
	}))
	defer func() { _ = conn.Close() }()
	name, err := io.ReadAll(conn)
	testbed.Must(b.t, err)
	return string(name)
}

func TestWhatIsCaptured(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const traffic = "traffic.sidecar.istio.io/"
	type reaches map[string]string
	for _, c := range []struct {
		annotations    map[string]string
		asProxy        bool
		fromPod, toPod reaches
	}{
		{
			fromPod: reaches{"10.0.0.2:80": "outbound", "[fd00::2]:80": "outbound", "127.0.0.1:80": "app", "[::1]:80": "app", "10.0.0.1:80": "app"},
			toPod:   reaches{"10.0.0.1:80": "inbound", "[fd00::1]:80": "inbound", "10.0.0.1:15020": "agent"},
		},
		{asProxy: true, fromPod: reaches{"10.0.0.2:80": "peer", "127.0.0.1:80": "app", "10.0.0.1:80": "inbound"}},
		{
			annotations: map[string]string{
				traffic + "excludeInboundPorts": "81", traffic + "excludeOutboundPorts": " 81,",
				traffic + "excludeOutboundIPRanges": "10.0.1.0/24,fd00::/64",
			},
			fromPod: reaches{"10.0.0.2:80": "outbound", "10.0.0.2:81": "peer", "10.0.1.2:80": "peer", "[fd00::2]:80": "peer"},
			toPod:   reaches{"10.0.0.1:80": "inbound", "10.0.0.1:81": "app"},
		},
		{
			annotations: map[string]string{
				traffic + "includeInboundPorts": "81", traffic + "includeOutboundPorts": "81", traffic + "includeOutboundIPRanges": "10.0.1.0/24",
			},
			fromPod: reaches{"10.0.0.2:80": "peer", "10.0.0.2:81": "outbound", "10.0.1.2:80": "outbound"},
			toPod:   reaches{"10.0.0.1:80": "app", "10.0.0.1:81": "inbound"},
		},
		{
			annotations: map[string]string{traffic + "includeInboundPorts": "", traffic + "includeOutboundIPRanges": ""},
			fromPod:     reaches{"10.0.0.2:80": "peer"}, toPod: reaches{"10.0.0.1:80": "app"},
		},
		{
			annotations: map[string]string{traffic + "excludeInterfaces": "eth0"},
			fromPod:     reaches{"10.0.0.2:80": "peer"}, toPod: reaches{"10.0.0.1:80": "app"},
		},
		{annotations: map[string]string{traffic + "kubevirtInterfaces": "eth0"}, toPod: reaches{"10.0.0.1:80": "outbound"}},
	} {
		options := capture.Defaults()
		options.Annotate(c.annotations, func(capture.Setting) bool { return false })
		if c.asProxy {
			options.UID = 0
		}
		b.apply(options)
		for from, all := range map[*testbed.Network]reaches{b.pod: c.fromPod, b.peer: c.toPod} {
			for address, want := range all {
				if got := b.reached(from, address); got != want {
					t.Errorf("with %v, %s reached %s, want %s", c.annotations, address, got, want)
				}
			}
		}
	}
}

func TestApplyingReplacesOnlyOurOwnRules(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := func(words string) string {
		args := strings.Fields(words)
		output, err := b.pod.Run(exec.Command(args[0], args[1:]...))
		testbed.Must(t, err)
		return output
	}
	state := func() string {
		return strings.Join(regexp.MustCompile(`(?m)^(-A .*|:TELL\w+)`).FindAllString(run("iptables-save"), -1), "\n") + run("ip rule")
	}
	in := func(mode string) string {
		options := capture.Defaults()
		options.Mode = mode
		b.apply(options)
		return state()
	}
	run("iptables -t nat -A OUTPUT -p udp --dport 53 -j ACCEPT")
	before, redirect, tproxy := state(), in("REDIRECT"), in("TPROXY")
	if before == redirect || redirect == tproxy {
		t.Errorf("the modes do not differ:\n%s", redirect)
	}
	for _, step := range [][2]string{{"TPROXY", tproxy}, {"REDIRECT", redirect}, {"REDIRECT", redirect}, {"NONE", before}, {"NONE", before}} {
		if got := in(step[0]); got != step[1] {
			t.Errorf("%s left:\n%s\nwant:\n%s", step[0], got, step[1])
		}
	}
}
