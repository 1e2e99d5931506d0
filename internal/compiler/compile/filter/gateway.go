package filter

import (
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// MeshTCP is TCP for a gateway server that ends mesh TLS. Its clients begin
// each stream with their metadata, as they would towards a sidecar.
func (n Network) MeshTCP(to *Target, port uint32, protocol mesh.Protocol) Filters {
	rest := n.TCP(to, port, protocol)
	filters := Filters{Value: append([]*listenerv3.Filter{tcpExchange}, rest.Value...)}
	for i := range rest.Value {
		for _, mark := range rest.Marks {
			if old := compiled.Index("filters", i); compiled.Within(mark.Path, old) {
				filters.Marks.Add(compiled.Index("filters", i+1)+mark.Path[len(old):], mark.Origin)
			}
		}
	}
	return filters
}

// Unguarded leaves out the authorization filters, which Istio does not put on an AUTO_PASSTHROUGH server.
func (n Network) Unguarded() Network {
	n.security = security.None
	return n
}

// ToSNICluster returns the target by which an AUTO_PASSTHROUGH gateway reaches a port and subset of a service.
func ToSNICluster(c *memo.Ctx, service *mesh.Service, port mesh.Port, subset string, rule *mesh.DestinationRule) *Target {
	t := ToCluster(clustername.SNI(port.Number, subset, service.Host))
	if pattern := mesh.Config(c).GetOutboundClusterStatName(); pattern != "" {
		t.proxy.StatPrefix = outboundStatName(pattern, service, subset, port)
	}
	t.marks.Add("", port.Origin)
	t.applyRule(rule, subset)
	t.proxy.TunnelingConfig = nil // the caller's own proxy has made the tunnel
	return t
}
