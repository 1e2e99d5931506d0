// Package proxyless compiles config for gRPC's own xDS client.
//
// Such a client asks for a listener by the name that it dials, HOST:PORT, and
// then for only what lies behind that name. Routes and endpoints are those that a sidecar would get.
package proxyless

import (
	"net"
	"slices"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/endpoint"
	"telltale/internal/compiler/compile/route"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Compile returns the listeners of those names that lead to a service, and all that they need.
func Compile(c *memo.Ctx, p *mesh.Proxy, listenerNames []string) compiled.Snapshot {
	client := mesh.ClientOf(c, p.Class)
	var listening, tables []*compiled.Resource
	for _, name := range lists.Distinct(listenerNames) {
		s, port := dialled(c, client.Scope, name)
		if s == nil {
			continue
		}
		listening = append(listening, listeners.Get(c, listenerKey{name, s, port}))
		if table := route.GRPC(c, p, clustername.Outbound(port.Number, "", s.Host), port.Number); !slices.Contains(tables, table) {
			tables = append(tables, table)
		}
	}
	behind := allBackends.Get(c, backendsKey{memo.ListOf(tables...), client, p.Placement()})
	return compiled.Snapshot{
		compiled.Listener: {compiled.NewSet(listening)}, compiled.Route: {compiled.NewSet(tables)},
		compiled.Cluster: {behind.clusters}, compiled.Endpoint: {behind.assignments},
	}
}

// dialled finds the service port that a target names, by its full host or as cluster DNS would complete it.
func dialled(c *memo.Ctx, scope mesh.Scope, target string) (*mesh.Service, mesh.Port) {
	host, digits, err := net.SplitHostPort(target)
	if err != nil {
		return nil, mesh.Port{}
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil, mesh.Port{}
	}
	for _, full := range mesh.OptionsOf(c).SearchPath(host, scope.Namespace) {
		s := mesh.ServiceFor(c, scope, full)
		if s == nil || !mesh.InScope(c, scope, s.Host) {
			continue
		}
		if port, ok := s.Port(uint32(number)); ok {
			if i := slices.IndexFunc(s.Aliases, func(alias mesh.ServiceID) bool { return alias.Host == full }); i >= 0 {
				s = mesh.ServiceOf(c, s.Aliases[i])
			}
			return s, port
		}
	}
	return nil, mesh.Port{}
}

type listenerKey struct {
	name    string
	service *mesh.Service
	port    mesh.Port
}

var overADS = &corev3.ConfigSource{ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}}}

var listeners = memo.Define("proxyless.listener", func(_ *memo.Ctx, key listenerKey) *compiled.Resource {
	address := "0.0.0.0"
	if addresses := key.service.AddressesOf(key.port.Number); len(addresses) > 0 {
		address = addresses[0]
	}
	manager := &hcmv3.HttpConnectionManager{
		HttpFilters: []*hcmv3.HttpFilter{
			httpFilter("envoy.filters.http.fault", &faultv3.HTTPFault{}), httpFilter("envoy.filters.http.router", &routerv3.Router{}),
		},
		RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{
			ConfigSource: overADS, RouteConfigName: clustername.Outbound(key.port.Number, "", key.service.Host),
		}},
	}
	return compiled.Seal(&listenerv3.Listener{
		Name: key.name, Address: endpoint.Address(address, key.port.Number),
		ApiListener: &listenerv3.ApiListener{ApiListener: compiled.Any(manager)},
	}, compiled.Marks{{Origin: key.port.Origin}})
}, (*compiled.Resource).Equal)

func httpFilter(name string, config proto.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: compiled.Any(config)}}
}

// clustersOf names the clusters that a route table sends to.
var clustersOf = memo.Define("proxyless.clustersOf", func(_ *memo.Ctx, table *compiled.Resource) []string {
	var names []string
	for _, host := range compiled.Decode[*routev3.RouteConfiguration](table).GetVirtualHosts() {
		for _, r := range host.GetRoutes() {
			names = append(names, r.GetRoute().GetCluster())
			for _, weighted := range r.GetRoute().GetWeightedClusters().GetClusters() {
				names = append(names, weighted.GetName())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}, slices.Equal)
