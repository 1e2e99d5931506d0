package drain

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"telltale/internal/envoy/compiled"
)

const (
	period    = 45 * time.Second
	rbac, jwt = "envoy.filters.http.rbac", "envoy.filters.http.jwt_authn"
)

type version struct {
	filters      []string
	mergeSlashes bool
	traced       bool
	protocol     string
	outbound     bool
}

func (v version) listeners() compiled.Layers {
	manager := &hcmv3.HttpConnectionManager{MergeSlashes: v.mergeSlashes}
	if v.traced {
		manager.Tracing = &hcmv3.HttpConnectionManager_Tracing{Verbose: true}
	}
	for _, name := range v.filters {
		manager.HttpFilters = append(manager.HttpFilters, &hcmv3.HttpFilter{Name: name})
	}
	config := &listenerv3.Filter_TypedConfig{TypedConfig: compiled.Any(manager)}
	socket := &corev3.SocketAddress{Address: "0.0.0.0", PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: 8080}}
	listener := &listenerv3.Listener{
		Name: "web", Address: &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: socket}},
		FilterChains: []*listenerv3.FilterChain{{
			FilterChainMatch: &listenerv3.FilterChainMatch{TransportProtocol: v.protocol},
			Filters:          []*listenerv3.Filter{{Name: connectionManager, ConfigType: config}},
		}},
	}
	if v.outbound {
		listener.TrafficDirection = corev3.TrafficDirection_OUTBOUND
	}
	return compiled.Layers{compiled.NewSet([]*compiled.Resource{compiled.Seal(listener, nil)})}
}

func with(filters ...string) version { return version{filters: filters} }

func changed(old, next version, gateway bool) *Tracker {
	tracker := new(Watcher).Track(gateway, period)
	tracker.Observe(old.listeners())
	tracker.Observe(next.listeners())
	return tracker
}

func TestOnlyAnEditThatMayRefuseSomeoneNewIsTracked(t *testing.T) {
	outbound, guardedOutbound := version{outbound: true}, version{outbound: true, filters: []string{rbac}}
	for _, c := range []struct {
		name          string
		old, next     version
		gateway, want bool
	}{
		{"a first policy", with(), with(rbac), false, true},
		{"a filter of the user's", with(), with("my.lua"), false, true},
		{"plain text is no longer taken", version{protocol: "raw_buffer"}, version{protocol: "tls"}, false, true},
		{"paths are normalised", with(rbac), version{filters: []string{rbac}, mergeSlashes: true}, false, true},
		{"the source of a rule's principals goes", with(jwt, rbac), with(rbac), false, true},
		{"a gateway's policy", outbound, guardedOutbound, true, true},
		{"a sidecar's outbound listener", outbound, guardedOutbound, false, false},
		{"the last policy goes", with(jwt, rbac), with(), false, false},
		{"telemetry", with(rbac), version{filters: []string{rbac, "istio.stats"}, traced: true}, false, false},
	} {
		if got := !changed(c.old, c.next, c.gateway).Until().IsZero(); got != c.want {
			t.Errorf("%s: tracked is %v", c.name, got)
		}
	}
}

func stats(warming, draining, connections int) []byte {
	return fmt.Appendf(nil, `listener.0.0.0.0_15021.downstream_cx_active: 1
listener.0.0.0.0_8080.downstream_cx_active: %d
listener.0.0.0.0_8080.worker_0.downstream_cx_active: %[1]d
listener_manager.total_filter_chains_draining: %d
listener_manager.total_listeners_warming: %d
`, connections, draining, warming)
}

func TestAProbeEndsTheWaitOnlyOnProof(t *testing.T) {
	for _, c := range []struct {
		name  string
		stats []byte
		// lasts is how long the same answer keeps the wait going, to the next 10 s and for at most 5 minutes.
		lasts time.Duration
	}{
		{"nothing drains", stats(0, 0, 3), 0},
		{"the listener has no connections", stats(0, 1, 0), 0},
		{"it has some", stats(0, 1, 3), 50 * time.Second},
		{"the agent does not answer", nil, 50 * time.Second},
		{"the new listener never gets warm", stats(1, 0, 0), 5 * time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			tracker, start := changed(with(), with(rbac), false), time.Now()
			for ; time.Since(start) < 5*time.Minute; time.Sleep(10 * time.Second) {
				if tracker.Probed(c.stats, time.Now()); tracker.Until().IsZero() {
					break
				}
			}
			if got := time.Since(start); got != c.lasts {
				t.Errorf("%s: the wait lasted %s, want %s", c.name, got, c.lasts)
			}
		})
	}
}

func TestStatsFromBeforeAChangeProveNothing(t *testing.T) {
	before := time.Now().Add(-time.Second)
	tracker := changed(with(), with(rbac), false)
	if tracker.Probed(stats(0, 0, 0), before); tracker.Until().IsZero() {
		t.Error("the wait has ended")
	}
}
