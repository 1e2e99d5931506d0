package listener

import (
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"telltale/internal/compiler/compile/filter"
	"telltale/internal/model/mesh"
)

type predicate = listenerv3.ListenerFilterChainMatchPredicate

// inspectors returns the listener filters that the ports' chains match on. Each is off wherever
// it can be, since it waits for the client's first bytes and some protocols wait for the server's.
func inspectors(ports []inboundPort) []*listenerv3.ListenerFilter {
	var filters []*listenerv3.ListenerFilter
	on, off := partition(ports, func(p inboundPort) bool { return p.peers.Mode != mesh.Disable || p.ownTLS != nil })
	if len(on) > 0 {
		inspector := filter.TLSInspector()
		// Port 0 stands for all that are not listed.
		if on[0] == 0 {
			inspector.FilterDisabled = anyPort(off)
		} else {
			inspector.FilterDisabled = &predicate{Rule: &listenerv3.ListenerFilterChainMatchPredicate_NotMatch{NotMatch: anyPort(on)}}
		}
		filters = append(filters, inspector)
	}
	on, off = partition(ports, func(p inboundPort) bool { return p.protocol == mesh.Auto && p.peers.Mode != mesh.Strict })
	if len(on) > 0 {
		inspector := filter.HTTPInspector()
		inspector.FilterDisabled = anyPort(off)
		filters = append(filters, inspector)
	}
	return filters
}

func partition(ports []inboundPort, needs func(inboundPort) bool) (on, off []uint32) {
	for _, port := range ports {
		if needs(port) {
			on = append(on, port.number)
		} else {
			off = append(off, port.number)
		}
	}
	slices.Sort(on)
	slices.Sort(off)
	return on, off
}

func anyPort(ports []uint32) *predicate {
	var rules []*predicate
	for _, port := range ports {
		only := &typev3.Int32Range{Start: int32(port), End: int32(port) + 1}
		rules = append(rules, &predicate{
			Rule: &listenerv3.ListenerFilterChainMatchPredicate_DestinationPortRange{DestinationPortRange: only},
		})
	}
	switch len(rules) {
	case 0:
		return nil
	case 1:
		return rules[0]
	}
	either := &listenerv3.ListenerFilterChainMatchPredicate_MatchSet{Rules: rules}
	return &predicate{Rule: &listenerv3.ListenerFilterChainMatchPredicate_OrMatch{OrMatch: either}}
}
