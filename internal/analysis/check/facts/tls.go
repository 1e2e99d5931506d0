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

// StrictServers returns the settings by which servers behind a port of a service accept only mutual TLS. Port 0 stands for any.
func StrictServers(c *memo.Ctx, number uint32, s *mesh.Service) (modes []mesh.PeerMode) {
	for _, port := range lists.Filter(s.Ports, func(port mesh.Port) bool { return number == 0 || port.Number == number }) {
		for _, e := range mesh.Endpoints(c, s.ServiceID, port.Number) {
			server := mesh.WorkloadOf(c, e.Workload)
			if server != nil && PeerMode(c, server, e.Port).Mode == mesh.Strict && mesh.SidecarReceives(c, server, e.Port) {
				modes = append(modes, PeerMode(c, server, e.Port))
			}
		}
	}
	return lists.Unique(modes)
}

// StrictServer returns the first of StrictServers.
func StrictServer(c *memo.Ctx, number uint32, s *mesh.Service) (mesh.PeerMode, bool) {
	if modes := StrictServers(c, number, s); len(modes) > 0 {
		return modes[0], true
	}
	return mesh.PeerMode{}, false
}

// UpgradesToHTTP2 reports whether a DestinationRule may have proxies use HTTP/2 on a port that is not declared so.
func UpgradesToHTTP2(o *resource.Object) bool {
	text := DestinationRule(o).String()
	return strings.Contains(text, "h2_upgrade_policy") || strings.Contains(text, "use_client_protocol")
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
