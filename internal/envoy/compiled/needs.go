package compiled

import (
	"cmp"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/base/wire"
)

// Needs are the resources that Envoy asks for by name once it has a cluster or a listener.
type Needs struct {
	Endpoints  string   // a cluster's EDS name
	Routes     []string // a listener's RDS names, sorted
	Extensions []string // a listener's ECDS names, sorted
}

func clusterNeeds(c *clusterv3.Cluster) Needs {
	if c.GetType() != clusterv3.Cluster_EDS {
		return Needs{}
	}
	return Needs{Endpoints: cmp.Or(c.GetEdsClusterConfig().GetServiceName(), c.GetName())}
}

func listenerNeeds(head *listenerv3.Listener, chains []*Piece) Needs {
	var n Needs
	n.addChain(head.GetDefaultFilterChain())
	n.addConnectionManager(head.GetApiListener().GetApiListener())
	for _, f := range head.GetListenerFilters() {
		if f.GetConfigDiscovery() != nil {
			n.Extensions = append(n.Extensions, f.GetName())
		}
	}
	for _, chain := range chains {
		n.Routes = append(n.Routes, chain.needs.Routes...)
		n.Extensions = append(n.Extensions, chain.needs.Extensions...)
	}
	slices.Sort(n.Routes)
	slices.Sort(n.Extensions)
	return Needs{Routes: slices.Compact(n.Routes), Extensions: slices.Compact(n.Extensions)}
}

func (n *Needs) addChain(chain *listenerv3.FilterChain) {
	for _, f := range chain.GetFilters() {
		if f.GetConfigDiscovery() != nil {
			n.Extensions = append(n.Extensions, f.GetName())
		}
		n.addConnectionManager(f.GetTypedConfig())
	}
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

func isConnectionManager(config *anypb.Any) bool {
	return strings.HasSuffix(config.GetTypeUrl(), ".v3.HttpConnectionManager")
}

// addConnectionManager reads the wire format, since decoding every chain would double the cost of a listener.
func (n *Needs) addConnectionManager(config *anypb.Any) {
	const rds, routeConfigName, httpFilters, filterName, configDiscovery = 3, 2, 5, 1, 5
	if !isConnectionManager(config) {
		return
	}
	if name := wire.Value(wire.Value(config.GetValue(), rds), routeConfigName); name != nil {
		n.Routes = append(n.Routes, string(name))
	}
	for filter := range wire.Values(config.GetValue(), httpFilters) {
		if wire.Value(filter, configDiscovery) != nil {
			n.Extensions = append(n.Extensions, string(wire.Value(filter, filterName)))
		}
	}
}
