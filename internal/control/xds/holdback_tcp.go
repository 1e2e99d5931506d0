package xds

import (
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
)

// keepOldTCPRoutes returns the listener with the old destination of each TCP route that newly names one of the clusters.
func keepOldTCPRoutes(old, next *compiled.Resource, clusters *nameSet) *compiled.Resource {
	if old.Head == nil {
		return next // only its version is known, from a reconnect, and to keep it whole would hold up its policies
	}
	listener, earlier := compiled.Decode[*listenerv3.Listener](next), chainsOf(compiled.Decode[*listenerv3.Listener](old))
	changed := false
	for _, chain := range chainsOf(listener) {
		route := tcpRouteOf(chain)
		needed := slices.DeleteFunc(tcpDestinations(route), func(name string) bool { return !clusters.has(name) })
		if len(needed) == 0 {
			continue
		}
		i := slices.IndexFunc(earlier, func(other *listenerv3.FilterChain) bool {
			return proto.Equal(other.GetFilterChainMatch(), chain.GetFilterChainMatch())
		})
		if i < 0 {
			continue
		}
		before := tcpRouteOf(earlier[i])
		had := tcpDestinations(before)
		if before != nil && slices.ContainsFunc(needed, func(name string) bool { return !slices.Contains(had, name) }) {
			route.ClusterSpecifier, route.StatPrefix, changed = before.ClusterSpecifier, before.StatPrefix, true
			chain.Filters[len(chain.Filters)-1].ConfigType = &listenerv3.Filter_TypedConfig{TypedConfig: compiled.Any(route)}
		}
	}
	if !changed {
		return next
	}
	return compiled.Seal(listener, next.Marks())
}

// chainsOf may end with nil, for no default chain.
func chainsOf(listener *listenerv3.Listener) []*listenerv3.FilterChain {
	return append(slices.Clip(listener.GetFilterChains()), listener.GetDefaultFilterChain())
}

// tcpRouteOf returns nil unless the chain ends in a TCP proxy.
func tcpRouteOf(chain *listenerv3.FilterChain) *tcpv3.TcpProxy {
	filters, route := chain.GetFilters(), new(tcpv3.TcpProxy)
	if len(filters) == 0 || filters[len(filters)-1].GetTypedConfig().UnmarshalTo(route) != nil {
		return nil
	}
	return route
}

func tcpDestinations(route *tcpv3.TcpProxy) (clusters []string) {
	if name := route.GetCluster(); name != "" {
		clusters = append(clusters, name)
	}
	for _, share := range route.GetWeightedClusters().GetClusters() {
		clusters = append(clusters, share.GetName())
	}
	return clusters
}
