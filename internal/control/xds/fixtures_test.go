package xds

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"telltale/internal/envoy/compiled"
	"telltale/test/testbed"
)

// With no fetch timeout, a response that Envoy waits for in vain fails the test and is not papered over.
func overADS() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}}, InitialFetchTimeout: durationpb.New(0),
	}
}

func loopback(port int) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address: "127.0.0.1", PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(port)},
	}}}
}

// A negative revision makes a cluster that Envoy cannot decode.
func cluster(name string, revision int) *compiled.Resource {
	return compiled.Seal(&clusterv3.Cluster{
		Name: name, ConnectTimeout: durationpb.New(time.Duration(revision) * 10 * time.Second),
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{EdsConfig: overADS()},
	}, nil)
}

func assignment(name string, port int) *compiled.Resource {
	return compiled.Seal(&endpointv3.ClusterLoadAssignment{ClusterName: name, Endpoints: []*endpointv3.LocalityLbEndpoints{{
		LbEndpoints: []*endpointv3.LbEndpoint{{
			HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: loopback(port)}},
		}},
	}}}, nil)
}

func listener(name string, port int, routes string) *compiled.Resource {
	manager := compiled.Any(&hcmv3.HttpConnectionManager{
		StatPrefix:     name,
		RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: routes, ConfigSource: overADS()}},
		HttpFilters: []*hcmv3.HttpFilter{{
			Name: "router", ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: compiled.Any(&routerv3.Router{})},
		}},
	})
	return compiled.Seal(&listenerv3.Listener{Name: name, Address: loopback(port), FilterChains: []*listenerv3.FilterChain{{
		Filters: []*listenerv3.Filter{{Name: "http", ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: manager}}},
	}}}, nil)
}

func virtualHost(domain, cluster string) *routev3.VirtualHost {
	return &routev3.VirtualHost{Name: domain, Domains: []string{domain}, Routes: []*routev3.Route{{
		Match:  &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}},
		Action: &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster}}},
	}}}
}

// With more than one cluster the table has its domain twice, which Envoy rejects.
func routes(name string, clusters ...string) *compiled.Resource {
	table := &routev3.RouteConfiguration{Name: name}
	for _, cluster := range clusters {
		table.VirtualHosts = append(table.VirtualHosts, virtualHost("*", cluster))
	}
	return compiled.Seal(table, nil)
}

func config(resources ...*compiled.Resource) *Config {
	var byType [compiled.NumTypes][]*compiled.Resource
	for _, r := range resources {
		byType[r.Type] = append(byType[r.Type], r)
	}
	c := new(Config)
	for t, of := range byType {
		c.Snapshot[t] = compiled.Layers{compiled.NewSet(of)}
	}
	return c
}

func (c *Config) refusing(t compiled.Type, name string) *Config {
	c.Refused = append(c.Refused, Refusal{Type: t, Name: name, Reason: "it is bad"})
	return c
}

func inBothProtocols[T interface{ Run(string, func(T)) bool }](t T, test func(t T, delta bool)) {
	t.Run("sotw", func(t T) { test(t, false) })
	t.Run("delta", func(t T) { test(t, true) })
}

// fixedSource gives every proxy the same config, and panics for one whose id says so.
type fixedSource struct {
	mu       sync.Mutex
	config   *Config
	sessions map[*fixedSession]bool
}

type fixedSession struct {
	source *fixedSource
	id     string
	notify func()
}

func newSource(c *Config) *fixedSource {
	return &fixedSource{config: c, sessions: map[*fixedSession]bool{}}
}

func (f *fixedSource) set(c *Config) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.config = c
	for s := range f.sessions {
		s.notify()
	}
}

func (f *fixedSource) Connect(_ context.Context, node *corev3.Node, notify func()) (Session, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := &fixedSession{f, node.Id, notify}
	f.sessions[s] = true
	return s, nil
}

func (s *fixedSession) Ask(compiled.Type, []string) {}

func (s *fixedSession) Config() (*Config, error) {
	if strings.Contains(s.id, "panic") {
		panic("a bug in the compiler")
	}
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	return s.source.config, nil
}

func (s *fixedSession) Close() {
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	delete(s.source.sessions, s)
}

func start(t testing.TB, addr string, source Source, options Options) (server *Server, stop func()) {
	// After a stop, an Envoy that a parallel test is starting holds a copy of the old socket until its exec.
	var listener net.Listener
	testbed.Eventually(t, func() (err error) {
		listener, err = net.Listen("tcp", addr)
		return err
	})
	server = New(source, options)
	rpc := server.GRPC()
	go func() { _ = rpc.Serve(listener) }()
	t.Cleanup(rpc.Stop)
	return server, rpc.Stop
}

func statusOf(server *Server, id string) (Status, error) {
	for _, status := range server.Status() {
		if strings.Contains(status.ID, id) {
			return status, nil
		}
	}
	return Status{}, fmt.Errorf("%q is not connected", id)
}

// settle waits until the proxy has dealt with everything.
func settle(t testing.TB, server *Server, id string) (status Status) {
	t.Helper()
	testbed.Eventually(t, func() (err error) {
		if status, err = statusOf(server, id); err == nil && !status.Settled {
			return fmt.Errorf("not settled: %+v", status.Types)
		}
		return err
	})
	return status
}
