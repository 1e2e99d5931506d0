package traffic

import (
	"slices"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

func matchSources(p *rule.Pass) {
	vs := p.VirtualService()
	if len(vs.Hosts) == 0 {
		return
	}
	ports, allKnown := portsServed(p.Ctx, vs)
	for _, r := range vs.Rules() {
		for _, match := range r.Matches {
			want, at := match.Caller, match.Origin
			if !slices.ContainsFunc(vs.Parents, want.Through) {
				p.Report(finding.GatewayNotBound, at.At(".gateways"),
					"the match is for %s, which spec.gateways does not list", words.List(want.ParentNames())).
					Note("no proxy gets this route").Help("add it to spec.gateways")
			}
			if want.Port != 0 && allKnown && len(ports) > 0 && !slices.Contains(ports, want.Port) {
				p.Report(finding.RouteSettingInert, at.At(".port"), "no request for these hosts comes in on port %d", want.Port).
					Note("the match never applies").Help("use the port of the Service or the Gateway server: %s", words.List(ports)).
					AsIf(finding.Error, !vs.ForSidecars() && len(r.Matches) == 1)
			}
			callers := lists.Filter(facts.GatewayCallers(p.Ctx, vs), func(from facts.Caller) bool {
				return want.Port == 0 || from.Server.Declared.Number == want.Port
			})
			elsewhere := func(from facts.Caller) bool {
				return from.Object.Namespace != want.Namespace && !facts.IsAssumed(from.Workload)
			}
			switch {
			case vs.ForSidecars() || len(callers) == 0 || !allKnown:
			case want.Port != 0 && lists.All(callers, func(from facts.Caller) bool { return from.Server.RedirectsAll() }):
				p.Report(finding.UnreachableRoute, at.At(".port"),
					"the server on port %d redirects every request before any route is tried", want.Port).
					Istio("").
					See(callers[0].Server.HTTPSRedirect, "the redirect").
					Help("drop httpsRedirect, and redirect the other paths with a route")
			case want.Namespace != "" && len(want.Parents) == 0 && lists.All(callers, elsewhere):
				neverMatches(p, vs, at.At(".sourceNamespace"),
					"on a gateway, sourceNamespace is compared with the gateway's own namespace, not the caller's").
					Help("match on a header, or use an AuthorizationPolicy")
			}
			if len(want.Labels) > 0 && len(want.Parents) == 0 {
				sourceLabels(p, vs, match)
			}
		}
	}
}

func portsServed(c *memo.Ctx, vs *mesh.Route) (ports []uint32, allKnown bool) {
	allKnown = true
	for _, parent := range vs.Parents {
		gateway := mesh.Object(c, parent.Ref())
		allKnown = allKnown && (gateway != nil || parent == mesh.Sidecars)
		for _, s := range mesh.WrittenListeners(gateway) {
			ports = append(ports, s.Declared.Number)
		}
	}
	for _, host := range vs.Hosts {
		services := mesh.ServicesNamed(c, host)
		allKnown = allKnown && (len(services) > 0 || !vs.ForSidecars())
		for _, s := range services {
			ports = append(ports, facts.PortNumbers(s)...)
		}
	}
	return lists.Distinct(ports), allKnown
}

func sourceLabels(p *rule.Pass, vs *mesh.Route, match mesh.Match) {
	want, at, named := match.Caller, match.Origin.At(".sourceLabels"), facts.Sources(p.Ctx, match)
	switch {
	case len(named) == 0:
		home := vs.Namespace
		if want.Namespace != "" {
			home = want.Namespace
		}
		p.Report(finding.SelectorMatchesNothing, at, "no workload has the labels %s", words.Labels(want.Labels)).Istio("").
			Note("no caller gets this route").Help("use the labels of the calling pods").IfSure(facts.SeesWorkloads(p.Ctx, home))
	case !vs.ForSidecars() && lists.All(named, func(w *mesh.Workload) bool { return w.Proxy != mesh.Router }):
		neverMatches(p, vs, at, "on a gateway, sourceLabels are compared with the gateway's own labels, not the caller's").
			Help("match on a header, or add mesh to spec.gateways")
	case vs.ForSidecars() &&
		!slices.ContainsFunc(named, func(w *mesh.Workload) bool { return w.Proxy != mesh.Sidecar || facts.GetsRoutes(p.Ctx, w, vs) }):
		scope := facts.ScopeOf(p.Ctx, named[0])
		p.Report(finding.HiddenByScope, at, "the route is for %s, whose proxy does not get this VirtualService", named[0].FullName()).
			Note("its calls ignore the route, and under REGISTRY_ONLY may be refused").
			See(scope.Sidecar.At("spec.egress"), "what the proxy imports").
			Help("import %s/* in the caller's Sidecar, and export the VirtualService and the service to %s", vs.Namespace, scope.Namespace)
	}
}
