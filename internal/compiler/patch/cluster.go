package patch

import (
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"telltale/internal/envoy/compiled"
)

type clusterItem = item[*clusterv3.Cluster]

// meetsCluster needs only the name, so a cluster that no patch matches is never decoded.
func (s site) meetsCluster(p *Patch, name string, ports portFacts) bool {
	match := p.Spec.GetMatch().GetCluster()
	if !s.meetsContext(p) {
		return false
	}
	if match.GetName() != "" {
		return s.meets(p, byClusterName, match.GetName(), name)
	}
	parts := strings.Split(name, "|")
	if strings.HasPrefix(name, "outbound_.") {
		parts = strings.SplitN(name, "_.", 4)
	}
	if len(parts) != 4 {
		parts = make([]string, 4)
	}
	services := parts[3:]
	if parts[0] == "inbound" {
		services = ports.of(parts[1])
	}
	return s.meets(p, byClusterService, match.GetService(), services...) &&
		s.meets(p, byClusterSubset, match.GetSubset(), parts[2]) &&
		s.meetsPort(p, byClusterPort, match.GetPortNumber(), number(parts[1]))
}

// patchCluster takes patches that match the cluster, and returns false if one removes it.
func patchCluster(s site, patches []*Patch, cluster *clusterItem) bool {
	if i := slices.IndexFunc(patches, func(p *Patch) bool { return p.operation() == opRemove }); i >= 0 {
		s.touched(patches[i], true)
		return false
	}
	for _, p := range patches {
		mergeCluster(s, p, cluster)
	}
	return true
}

// mergeCluster puts a transport socket where it will be used: under auto mTLS, that is in the match of the same name.
func mergeCluster(s site, p *Patch, cluster *clusterItem) {
	socket, matches := valueOf[*clusterv3.Cluster](p).Value.GetTransportSocket(), cluster.Value.GetTransportSocketMatches()
	i := slices.IndexFunc(matches, func(m *clusterv3.Cluster_TransportSocketMatch) bool {
		return m.GetTransportSocket().GetName() == socket.GetName()
	})
	switch {
	case socket == nil:
		mergeWhole(s, p, cluster)
	case i >= 0:
		path := compiled.Index("transport_socket_matches", i) + ".transport_socket"
		s.merge(p, &cluster.Marks, func(m *merger) { m.socket(matches[i].GetTransportSocket(), socket, path) })
	case len(matches) > 0:
		s.merge(p, &cluster.Marks, func(m *merger) { m.loseAllBut("when none of the cluster's transport socket matches has that name") })
	case cluster.Value.GetTransportSocket().GetName() == socket.GetName():
		s.merge(p, &cluster.Marks, func(m *merger) { m.socket(cluster.Value.GetTransportSocket(), socket, "transport_socket") })
	default:
		s.merge(p, &cluster.Marks, func(m *merger) {
			m.write(paths{}.field("transport_socket"), true)
			cluster.Value.TransportSocket = socket
			m.loseAllBut("when it sets a cluster's transport socket", "transport_socket")
		})
	}
}
