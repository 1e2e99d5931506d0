package facts

import (
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// OriginatesTLS reports whether the proxy starts a TLS connection of the ordinary kind, and not Istio's own.
func OriginatesTLS(tls *networking.ClientTLSSettings) bool {
	return tls.GetMode() == networking.ClientTLSSettings_SIMPLE || tls.GetMode() == networking.ClientTLSSettings_MUTUAL
}

// StrictServer finds a server behind a port of a service that accepts only mutual TLS. Port 0 stands for any.
func StrictServer(c *memo.Ctx, number uint32, s *mesh.Service) (mesh.PeerMode, bool) {
	for _, port := range lists.Filter(s.Ports, func(port mesh.Port) bool { return number == 0 || port.Number == number }) {
		for _, e := range mesh.Endpoints(c, s.ServiceID, port.Number) {
			if server := mesh.WorkloadOf(c, e.Workload); server != nil && server.Proxy == mesh.Sidecar &&
				PeerMode(c, server, e.Port).Mode == mesh.Strict {
				return PeerMode(c, server, e.Port), true
			}
		}
	}
	return mesh.PeerMode{}, false
}

// UpgradesToHTTP2 reports whether a DestinationRule may have proxies use HTTP/2 on a port that is not declared so.
func UpgradesToHTTP2(o *resource.Object) bool {
	text := DestinationRule(o).String()
	return strings.Contains(text, "h2_upgrade_policy") || strings.Contains(text, "use_client_protocol")
}

// SendsMeshTLS reports whether a client uses Istio's mutual TLS with a server.
func SendsMeshTLS(c *memo.Ctx, pool mesh.Pool, server *mesh.Workload, port uint32) bool {
	if tls := pool.Policy.TLS.Value; tls != nil {
		return tls.GetMode() == networking.ClientTLSSettings_ISTIO_MUTUAL
	}
	return mesh.Config(c).GetEnableAutoMtls().GetValue() && !pool.Service.External && server.MutualTLS() &&
		mesh.NamespacePeerMode(c, pool.Service.Namespace).Mode != mesh.Disable && PeerMode(c, server, port).Mode != mesh.Disable
}

// PeerMode is the mutual TLS mode of a port of a workload.
func PeerMode(c *memo.Ctx, w *mesh.Workload, port uint32) mesh.PeerMode {
	return mesh.PeerModeOf(c, w.Object.Namespace, w.Labels, port)
}

// HasTLS reports whether a DestinationRule has TLS settings, for all ports or for one.
func HasTLS(o *resource.Object) bool {
	policy := DestinationRule(o).GetTrafficPolicy()
	return policy.GetTls() != nil ||
		slices.ContainsFunc(policy.GetPortLevelSettings(), func(level *networking.TrafficPolicy_PortTrafficPolicy) bool {
			return level.GetTls() != nil
		})
}

// AnyDestinationRule reports whether some DestinationRule for a host is of some sort, whoever applies it.
func AnyDestinationRule(c *memo.Ctx, host string, is func(*resource.Object) bool) bool {
	return slices.ContainsFunc(DestinationRulesByHost.Objects(c, host), is)
}
