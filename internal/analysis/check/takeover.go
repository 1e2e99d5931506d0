package check

import (
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// takeover asks what a service's other traffic loses, now that a VirtualService has all of it.
func takeover(p *pass) {
	vs := p.routed()
	if !onMesh(vs) || len(vs.HTTP) == 0 {
		return
	}
	for _, host := range vs.Hosts {
		for _, s := range mesh.ServicesNamed(p.c, host) {
			if ports := where(s.Ports, func(port mesh.Port) bool { return !opaque(port.Protocol) }); len(ports) > 0 {
				p.defaultRoute(vs, s)
				p.foldedPorts(vs, s, ports)
			}
		}
	}
}

func (p *pass) defaultRoute(vs *mesh.VirtualService, s *mesh.Service) {
	var byPath bool
	for _, m := range httpMatches(vs) {
		asked := &networking.HTTPMatchRequest{Port: m.match.GetPort(), Gateways: m.match.GetGateways(), SourceLabels: m.match.GetSourceLabels(), SourceNamespace: m.match.GetSourceNamespace()}
		if httpCovers(m.match, asked) || len(m.match.GetWithoutHeaders()) > 0 {
			return
		}
		byPath = byPath || m.match.GetUri() != nil
	}
	// A list of paths may be all that the service has, unless it is one path that gets a setting of its own.
	tuned := slices.ContainsFunc(vs.HTTP, func(rule mesh.HTTPRule) bool {
		return rule.GetTimeout() != nil || rule.GetRetries() != nil || rule.GetFault() != nil || slices.ContainsFunc(hopsOf(rule.GetRoute(), rule.Origin), func(h hop) bool { return h.GetSubset() != "" })
	})
	p.report(finding.NoDefaultRoute, p.o.At("spec.http"), "every route has a condition, and a VirtualService replaces the default route to %s", s.Host).
		so("requests that meet none get 404").fix("end the list with a route that has no match").
		when(byPath, finding.Warning).when(byPath && (!tuned || len(vs.HTTP) > 1 || len(vs.Gateways) > 1), finding.Info)
}

func (p *pass) foldedPorts(vs *mesh.VirtualService, s *mesh.Service, ports []mesh.Port) {
	if !s.Kubernetes() || len(vs.Gateways) > 1 {
		return
	}
	routed := map[uint32]bool{}
	for _, l := range legsOf(vs) {
		for _, want := range l.conditions {
			routed[want.Port] = true
		}
		for _, h := range where(l.hops, func(h hop) bool { return l.kind == "http" && h.GetHost() == s.Host && h.GetPort() != nil && !h.mirror }) {
			for _, port := range ports {
				if number := h.GetPort().GetNumber(); port.Number != number && !routed[port.Number] && l.carries(port) && p.differentBackends(s, port.Number, number) {
					p.report(finding.RouteSuspect, h.at.At(".port.number"), "the route applies on every HTTP port of %s, so calls to port %d go to %d too", s.Host, port.Number, number).
						see(port.Origin, "the other port").fix("remove the destination's port, or match on port %d", number)
				}
			}
		}
	}
}

func (p *pass) differentBackends(s *mesh.Service, a, b uint32) bool {
	first, second := mesh.Endpoints(p.c, s.ServiceID, a), mesh.Endpoints(p.c, s.ServiceID, b)
	return len(first) > 0 && len(second) > 0 && first[0].Port != second[0].Port
}

// skippedRoutes reports a route that reads as if the service's own routes applied after it.
func (j journey) skippedRoutes(service *mesh.Service) {
	if j.hop.GetSubset() != "" || j.hop.idle || j.hop.mirror || j.leg.kind != "http" || j.from.server == nil && slices.Contains(j.vs.Hosts, service.Host) {
		return
	}
	for _, other := range resolved(j.c, routesByHost.Refs(j.c, service.Host)) {
		legs := legsOf(other)
		if other.Ref != j.vs.Ref && len(other.Gateways) == 1 && onMesh(other) && len(legs) > 0 && every(legs, func(l leg) bool {
			return len(l.hops) > 0 && every(l.hops, func(h hop) bool { return h.GetSubset() != "" })
		}) && j.spreadsBeyond(service, legs[len(legs)-1]) {
			format := "the gateway spreads requests over all of %s, since %s is for sidecars only"
			if j.from.server == nil {
				format = "the route spreads requests over all of %s, since a request is routed once and %s does not come after it"
			}
			j.report(finding.RouteSuspect, j.hop.at.At(".host"), format, service.Host, other.Ref).
				so("this traffic ignores its choice of subsets").see(other.At("spec.http"), "the routes that it skips").fix("name the subsets in this route too")
		}
	}
}

// spreadsBeyond reports whether the service has a workload outside some subset of a leg.
func (j journey) spreadsBeyond(service *mesh.Service, l leg) bool {
	rule := mesh.RuleFor(j.c, mesh.Client{Scope: mesh.Scope{Namespace: service.Namespace}}, service.ServiceID)
	return len(service.Ports) > 0 && slices.ContainsFunc(mesh.Endpoints(j.c, service.ServiceID, service.Ports[0].Number), func(e mesh.Endpoint) bool {
		return slices.ContainsFunc(l.hops, func(h hop) bool { return !e.Match(rule.Subset(h.GetSubset()).GetLabels()) })
	})
}
