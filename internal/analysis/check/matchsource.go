package check

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// matchSources asks whether any caller can meet each match's gateways, port and source.
func matchSources(p *pass) {
	vs := p.routed()
	if len(vs.Hosts) == 0 {
		return
	}
	ports, allKnown := p.portsServed(vs)
	for _, l := range legsOf(vs) {
		for i, want := range l.conditions {
			at := l.at.At(".match[%d]", i)
			if len(want.Gateways) > 0 && !slices.ContainsFunc(want.Gateways, func(name string) bool { return slices.Contains(vs.Gateways, name) }) {
				p.report(finding.GatewayNotBound, at.At(".gateways"), "the match is for %s, which spec.gateways does not list", some(want.Gateways)).
					so("no proxy gets this route").fix("add it to spec.gateways")
			}
			if want.Port != 0 && allKnown && len(ports) > 0 && !slices.Contains(ports, want.Port) {
				p.report(finding.RouteSettingInert, at.At(".port"), "no request for these hosts comes in on port %d", want.Port).
					so("the match never applies").fix("use the port of the Service or the Gateway server: %s", some(ports)).when(!onMesh(vs) && len(l.conditions) == 1, finding.Error)
			}
			callers := where(gatewayCallers(p.c, vs), func(from caller) bool { return want.Port == 0 || from.server.Spec.GetPort().GetNumber() == want.Port })
			switch {
			case onMesh(vs) || len(callers) == 0 || !allKnown:
			case want.Port != 0 && every(callers, func(from caller) bool { return redirects(from.server) }):
				p.report(finding.UnreachableRoute, at.At(".port"), "the server on port %d redirects every request before any route is tried", want.Port).istio("").
					see(callers[0].server.Origin.At(".tls.httpsRedirect"), "the redirect").fix("drop httpsRedirect, and redirect the other paths with a route")
			case want.Namespace != "" && len(want.Gateways) == 0 && every(callers, func(from caller) bool { return from.Object.Namespace != want.Namespace && !assumed(from.Workload) }):
				p.neverMatches(vs, at.At(".sourceNamespace"), "on a gateway, sourceNamespace is compared with the gateway's own namespace, not the caller's").
					fix("match on a header, or use an AuthorizationPolicy")
			}
			if len(want.Labels) > 0 && len(want.Gateways) == 0 {
				p.sourceLabels(vs, want, at.At(".sourceLabels"))
			}
		}
	}
}

func (p *pass) portsServed(vs *mesh.VirtualService) (ports []uint32, allKnown bool) {
	allKnown = true
	for _, name := range vs.Gateways {
		gateway := mesh.Object(p.c, gatewayRef(name))
		allKnown = allKnown && (gateway != nil || name == mesh.MeshGateway)
		for _, s := range serversOf(gateway) {
			ports = append(ports, s.Spec.GetPort().GetNumber())
		}
	}
	for _, host := range vs.Hosts {
		services := mesh.ServicesNamed(p.c, host)
		allKnown = allKnown && (len(services) > 0 || !onMesh(vs))
		for _, s := range services {
			ports = append(ports, portNumbers(s)...)
		}
	}
	return distinct(ports), allKnown
}

func (p *pass) sourceLabels(vs *mesh.VirtualService, want mesh.Condition, at finding.Origin) {
	named := sources(p.c, leg{conditions: []mesh.Condition{want}})
	switch {
	case len(named) == 0:
		home := vs.Namespace
		if want.Namespace != "" {
			home = want.Namespace
		}
		p.report(finding.SelectorMatchesNothing, at, "no workload has the labels %s", pairs(want.Labels)).istio("").
			so("no caller gets this route").fix("use the labels of the calling pods").ifSure(seesWorkloads(p.c, home))
	case !onMesh(vs) && every(named, func(w *mesh.Workload) bool { return w.Proxy != mesh.Router }):
		p.neverMatches(vs, at, "on a gateway, sourceLabels are compared with the gateway's own labels, not the caller's").fix("match on a header, or add mesh to spec.gateways")
	case onMesh(vs) && !slices.ContainsFunc(named, func(w *mesh.Workload) bool { return w.Proxy != mesh.Sidecar || loads(p.c, w, vs) }):
		scope := mesh.ScopeOf(p.c, classOf(named[0]))
		p.report(finding.HiddenByScope, at, "the route is for %s, whose proxy does not get this VirtualService", called(named[0])).
			so("its calls ignore the route, and under REGISTRY_ONLY may be refused").see(scope.Sidecar.At("spec.egress"), "what the proxy imports").
			fix("import %s/* in the caller's Sidecar, and export the VirtualService and the service to %s", vs.Namespace, scope.Namespace)
	}
}
