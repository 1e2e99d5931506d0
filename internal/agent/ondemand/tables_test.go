package ondemand

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"telltale/internal/base/wire"
	"telltale/internal/protocol/tablepatch"
)

// lastResponse keeps the last route table that Envoy is sent.
type lastResponse struct {
	grpc.ServerStream
	marshalled []byte
}

func (l *lastResponse) SendMsg(message any) error {
	if raw := message.(*emptypb.Empty).ProtoReflect().GetUnknown(); string(wire.Value(raw, typeField)) == routeURL {
		l.marshalled = raw
	}
	return nil
}

// oneTable is a loader whose Envoy subscribes to the table 80, and accepts everything.
type oneTable struct {
	*Loader
	sent    lastResponse
	version int
}

func serviceHost(i int, route string, moreDomains ...string) *routev3.VirtualHost {
	short := fmt.Sprintf("svc-%d.ns-%d", i, i%500)
	full := short + ".svc.cluster.local"
	return &routev3.VirtualHost{
		Name: full + ":80", Domains: append([]string{full, full + ".", short, short + ".svc"}, moreDomains...),
		Routes: []*routev3.Route{{Name: route, Action: &routev3.Route_Route{Route: &routev3.RouteAction{
			ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: "outbound|80||" + full},
		}}}},
	}
}

func newOneTable(hosts int) *oneTable {
	o := &oneTable{Loader: New(nil, slog.New(slog.DiscardHandler))}
	table := &routev3.RouteConfiguration{Name: "80"}
	for i := range hosts {
		table.VirtualHosts = append(table.VirtualHosts, serviceHost(i, "first"))
	}
	o.envoy = &o.sent
	o.do(func() { o.fromEnvoy(&request{TypeUrl: routeURL, ResourceNamesSubscribe: []string{"80"}}) })
	o.receive(resource{body: marshal(table)})
	return o
}

// settle applies an event, and ACKs all that follows from it.
func (o *oneTable) settle(event func()) {
	for o.do(event); len(o.flights) > 0; {
		for nonce, f := range o.flights {
			o.do(func() { o.fromEnvoy(&request{TypeUrl: f.channel.url, ResponseNonce: nonce}) })
		}
	}
}

func (o *oneTable) receive(r resource) {
	o.version++
	r.name, r.version = "80", strconv.Itoa(o.version)
	o.settle(func() { o.tables.receive(&response{nonce: r.version, resources: []resource{r}}) })
}

// replace patches a host that is neither the first nor the last.
func (o *oneTable) replace(i int, h *routev3.VirtualHost) {
	after := len(o.tables.all["80"].latest.hosts) - i - 1
	o.receive(resource{url: tablepatch.TypeURL, body: tablepatch.Patch{
		Base: strconv.Itoa(o.version), Head: marshal(&routev3.RouteConfiguration{Name: "80"}),
		Steps: []tablepatch.Step{{Count: i}, {Host: marshal(h)}, {From: i + 1, Count: after}},
	}.Marshal()})
}

func (o *oneTable) call(authority string) {
	o.settle(func() { o.fromEnvoy(&request{TypeUrl: hostURL, ResourceNamesSubscribe: []string{"80/" + authority}}) })
}

// takeSent returns the name of the host that has each domain, or nil if no table has been sent since the last call.
func (o *oneTable) takeSent(t *testing.T) map[string]string {
	if o.sent.marshalled == nil {
		return nil
	}
	r, table := new(discoveryv3.DeltaDiscoveryResponse), new(routev3.RouteConfiguration)
	if err := errors.Join(proto.Unmarshal(o.sent.marshalled, r), r.GetResources()[0].GetResource().UnmarshalTo(table)); err != nil {
		t.Fatal(err)
	}
	o.sent.marshalled = nil
	hosts := map[string]string{}
	for _, h := range table.GetVirtualHosts() {
		for _, domain := range h.GetDomains() {
			hosts[domain] = h.GetName()
		}
	}
	return hosts
}

func TestATableIsSentOnlyWhenEnvoysViewOfItChanges(t *testing.T) {
	o := newOneTable(5)
	const one, two = "svc-1.ns-1.svc.cluster.local:80", "svc-2.ns-2.svc.cluster.local:80"
	for _, step := range []struct {
		what         string
		do           func()
		domain, host string // both empty if nothing is to be sent
	}{
		{"the start", func() {}, "svc-1.ns-1", "not_loaded"},
		{"a first call", func() { o.call("SVC-1.ns-1:80") }, "svc-1.ns-1", one},
		{"a call to an unknown name", func() { o.call("later") }, "", ""},
		{"a route of a host that is not loaded", func() { o.replace(2, serviceHost(2, "second")) }, "", ""},
		{"a route of a loaded host", func() { o.replace(1, serviceHost(1, "second")) }, "svc-1.ns-1", one},
		{"a new domain", func() { o.replace(2, serviceHost(2, "second", "more")) }, "more", "not_loaded"},
		{"a new domain that has been called", func() { o.replace(2, serviceHost(2, "second", "Later")) }, "Later", two},
	} {
		step.do()
		if sent := o.takeSent(t); sent[step.domain] != step.host || (sent == nil) != (step.host == "") {
			t.Errorf("after %s, Envoy is sent %v", step.what, sent)
		}
	}
}

// BenchmarkTable is the loader's own work on a route table of which ten hosts are loaded.
func BenchmarkTable(b *testing.B) {
	for _, hosts := range []int{1000, 10_000} {
		o := newOneTable(hosts)
		for i := range 10 {
			o.call(fmt.Sprintf("svc-%d.ns-%[1]d", i))
		}
		b.Run(fmt.Sprint(hosts, "-hosts/edit"), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				o.replace(100, serviceHost(100, strconv.Itoa(i)))
			}
		})
		b.Run(fmt.Sprint(hosts, "-hosts/first-call"), func(b *testing.B) {
			t := o.tables.all["80"]
			for b.Loop() {
				o.call("svc-50.ns-50")
				delete(t.loaded, idOf("svc-50.ns-50.svc.cluster.local:80"))
				delete(o.tables.called, "80")
				t.sum[0]++
			}
		})
	}
}
