package filter

import (
	"slices"

	mongov3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/mongo_proxy/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

const tcpProxyName = "envoy.filters.network.tcp_proxy"

// TCP returns the filters of a chain that forwards bytes. Wasm plugins match on port.
func (n Network) TCP(to *Target, port uint32, protocol mesh.Protocol) Filters {
	filters := n.firstFilters(port, n.security)
	filters.Value = place(filters.Value, &filters.Marks, "filters", n.stats.TCP)
	// MySQL and Redis have filters too, but Istio leaves them off by default.
	if protocol == mesh.Mongo {
		decoder := &mongov3.MongoProxy{StatPrefix: to.proxy.GetStatPrefix()}
		filters.Value = append(filters.Value, networkFilter("envoy.filters.network.mongo_proxy", decoder))
	}
	return n.forward(filters, to)
}

// Unlisted returns the filters for outbound connections that match no service. Plugins do not see those.
func (n Network) Unlisted(to *Target) Filters {
	var filters Filters
	filters.Value = place(filters.Value, &filters.Marks, "filters", n.stats.TCP)
	return n.forward(filters, to)
}

// BlackHole returns the filters of a chain that counts connections and drops them.
func (n Network) BlackHole() Filters {
	var filters Filters
	if n.side == mesh.SideInbound {
		filters.Value = append(filters.Value, tcpExchange)
	}
	filters.Value = place(filters.Value, &filters.Marks, "filters", n.stats.TCP)
	filters.Value = append(filters.Value, networkFilter(tcpProxyName, ToCluster(clustername.BlackHole).proxy))
	return filters
}

// firstFilters returns the filters that come first in a chain.
func (n Network) firstFilters(port uint32, policies *security.Filters) Filters {
	var filters Filters
	if n.side == mesh.SideInbound {
		filters.Value = append(filters.Value, tcpExchange)
	}
	filters.Value = place(filters.Value, &filters.Marks, "filters", n.plugins.Network(n.side, port, policies))
	return filters
}

// forward ends a chain with the TCP proxy.
func (n Network) forward(filters Filters, to *Target) Filters {
	proxy, marks := proto.CloneOf(to.proxy), slices.Clone(to.marks)
	proxy.AccessLog = place(nil, &marks, "access_log", n.logs.TCP)
	if proxy.IdleTimeout == nil && n.idleTimeout.set {
		proxy.IdleTimeout = durationpb.New(n.idleTimeout.value)
	}
	filters.Marks.Nest(compiled.Index("filters", len(filters.Value))+".typed_config", marks)
	filters.Value = append(filters.Value, networkFilter(tcpProxyName, proxy))
	return filters
}

// Target is where a TCP chain sends its connections. It is never modified.
type Target struct {
	proxy *tcpv3.TcpProxy
	marks compiled.Marks
}

// ToCluster returns the target that is one cluster, with no policy.
func ToCluster(name string) *Target {
	return &Target{proxy: &tcpv3.TcpProxy{StatPrefix: name, ClusterSpecifier: &tcpv3.TcpProxy_Cluster{Cluster: name}}}
}

// WithStatPrefix returns the target with another name in statistics.
func (t *Target) WithStatPrefix(prefix string) *Target {
	proxy := proto.CloneOf(t.proxy)
	proxy.StatPrefix = prefix
	return &Target{proxy, t.marks}
}

func (t *Target) equal(o *Target) bool {
	if t == nil || o == nil {
		return t == o
	}
	return proto.Equal(t.proxy, o.proxy) && slices.Equal(t.marks, o.marks)
}
