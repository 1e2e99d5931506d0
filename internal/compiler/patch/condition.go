package patch

import (
	"slices"
	"strconv"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/envoy/compiled"
)

// condition is one field of a patch's match. depth orders the conditions from the outside in.
type condition struct {
	depth int
	field string
	noun  string // completes "no ... X"
}

var (
	byContext = &condition{1, "match.context", "config in context"}

	byListenerName   = &condition{2, "match.listener.name", "listener"}
	byListenerPort   = &condition{3, "match.listener.portNumber", "listener or filter chain for port"}
	byListenerFilter = &condition{4, "match.listener.listenerFilter", "listener filter"}
	byChainName      = &condition{4, "match.listener.filterChain.name", "filter chain"}
	byChainSNI       = &condition{5, "match.listener.filterChain.sni", "filter chain for SNI"}
	byChainPort      = &condition{6, "match.listener.filterChain.destinationPort", "filter chain for port"}
	byChainTransport = &condition{7, "match.listener.filterChain.transportProtocol", "filter chain for transport protocol"}
	byChainALPN      = &condition{8, "match.listener.filterChain.applicationProtocols", "filter chain for application protocol"}
	byChainSocket    = &condition{9, "match.listener.filterChain.transportSocket", "filter chain with transport socket"}
	byFilter         = &condition{10, "match.listener.filterChain.filter.name", "network filter"}
	byManager        = &condition{11, "applyTo", "network filter"}
	bySubFilter      = &condition{12, "match.listener.filterChain.filter.subFilter.name", "HTTP filter"}

	byTablePort     = &condition{2, "match.routeConfiguration.portNumber", "route table for port"}
	byTablePortName = &condition{3, "match.routeConfiguration.portName", "route table for the HTTPS server port"}
	byTableGateway  = &condition{4, "match.routeConfiguration.gateway", "HTTPS route table for gateway"}
	byTableName     = &condition{5, "match.routeConfiguration.name", "route table"}
	byHostName      = &condition{6, "match.routeConfiguration.vhost.name", "virtual host"}
	byHostDomain    = &condition{7, "match.routeConfiguration.vhost.domainName", "virtual host for domain"}
	byRouteName     = &condition{8, "match.routeConfiguration.vhost.route.name", "route"}
	byRouteAction   = &condition{9, "match.routeConfiguration.vhost.route.action", "route with action"}

	byClusterName    = &condition{2, "match.cluster.name", "cluster"}
	byClusterService = &condition{3, "match.cluster.service", "cluster for service"}
	byClusterSubset  = &condition{4, "match.cluster.subset", "cluster for subset"}
	byClusterPort    = &condition{5, "match.cluster.portNumber", "cluster for port"}

	byExtensionUse = &condition{2, "patch.value.name", "filter with config_discovery is named"}
)

// site is the place that is being patched, and the trail to write to.
type site struct {
	*Trail
	context patchContext
	touch   Touch
}

func newSite(t compiled.Type, name string, context patchContext) site {
	return site{&Trail{}, context, Touch{Type: t, Resource: name}}
}

func (s site) in(part string) site {
	s.touch.Part = part
	return s
}

func (s site) touched(p *Patch, changed bool) {
	s.touch.Changed = changed
	e := s.entry(p)
	e.touched, e.have = append(e.touched, s.touch), nil
}

// meets reports whether a condition holds, and records it if not. An unset condition holds.
func (s site) meets(p *Patch, c *condition, want string, have ...string) bool {
	if want == "" || slices.Contains(have, want) {
		return true
	}
	s.entry(p).fail(c, want, have)
	return false
}

func (s site) meetsPort(p *Patch, c *condition, want uint32, have ...uint32) bool {
	if want == 0 || slices.Contains(have, want) {
		return true
	}
	ports := make([]string, len(have))
	for i, port := range have {
		ports[i] = strconv.Itoa(int(port))
	}
	return s.meets(p, c, strconv.Itoa(int(want)), ports...)
}

func (s site) meetsContext(p *Patch) bool {
	want := p.Spec.GetMatch().GetContext()
	return want == networking.EnvoyFilter_ANY || s.meets(p, byContext, want.String(), s.context.String())
}

// matching keeps the patches for which match holds.
func matching(patches []*Patch, match func(*Patch) bool) []*Patch {
	var kept []*Patch
	for _, p := range patches {
		if match(p) {
			kept = append(kept, p)
		}
	}
	return kept
}
