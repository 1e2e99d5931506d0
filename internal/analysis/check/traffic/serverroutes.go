package traffic

import (
	"slices"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// routesFor returns the VirtualServices with a host that overlaps one of those given.
func routesFor(c *memo.Ctx, hosts []string) []*mesh.Route {
	refs := slices.Clone(facts.VirtualServicesByHost.Refs(c, facts.AnyWildcard))
	for _, host := range hosts {
		refs = append(refs, facts.VirtualServicesByHost.Refs(c, host)...)
	}
	return lists.Filter(facts.Resolved(c, refs), func(vs *mesh.Route) bool {
		return slices.ContainsFunc(vs.Hosts, func(own string) bool { return hostname.OverlapAny(own, hosts) })
	})
}

// served reports whether some VirtualService gives one of the servers a route for one of the hosts.
func served(c *memo.Ctx, hosts []string, is func(*mesh.Listener) bool) bool {
	return slices.ContainsFunc(routesFor(c, hosts), func(vs *mesh.Route) bool {
		return slices.ContainsFunc(facts.GatewayCallers(c, vs), func(from facts.Caller) bool {
			return is(from.Server) && slices.ContainsFunc(vs.Rules(), from.Takes)
		})
	})
}

func serverRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	callers, routes := facts.GatewayCallers(p.Ctx, vs), vs.Rules()
	if len(routes) == 0 || p.Failed() {
		return
	}
	for _, from := range callers {
		s := from.Server
		at := vs.ParentOrigin(slices.Index(vs.Parents, s.Parent()))
		hasKind := slices.ContainsFunc(routes, func(r *mesh.RouteRule) bool { return r.Kind == s.RuleKind() })
		namesHost := slices.ContainsFunc(s.Hosts, func(h mesh.ListenerHost) bool {
			return !hostname.IsWildcard(h.Host) && slices.Contains(vs.Hosts, h.Host)
		})
		switch {
		case s.RedirectsAll():
			redirectedAway(p, vs, from, at)
		case s.AutoPassthrough():
		case s.RuleKind() == mesh.TCPRules && !s.UsesTLS():
			sharedTCPServer(p, vs, from)
		case !hasKind && namesHost && !served(p.Ctx, vs.Hosts, func(other *mesh.Listener) bool { return other.Origin == s.Origin }):
			p.Report(finding.RouteProtocolMismatch, at,
				"the server on port %d uses only %s routes, and has none for these hosts", s.Declared.Number,
				s.RuleKind()).
				Note("nothing is served on that port").See(s.Origin, "the server").
				Help("add %s routes, or change the server's protocol and tls.mode", s.RuleKind()).
				As(finding.Error).IfSure(facts.HasAll(p.Ctx, vs.Namespace))
		}
	}
	isKnownGateway := func(parent mesh.Parent) bool { return mesh.Object(p.Ctx, parent.Ref()) != nil }
	if len(callers) > 0 && lists.All(vs.Parents, isKnownGateway) {
		serverNames(p, vs, callers)
	}
}

// redirectedAway reports routes that are bound to the server which redirects, and not to the one that it redirects to.
func redirectedAway(p *rule.Pass, vs *mesh.Route, from facts.Caller, at finding.Origin) {
	for _, secure := range facts.ServersOn(p.Ctx, from.Workload) {
		offers := secure.Terminates() && len(secure.Admit(vs.Namespace, vs.Hosts)) > 0
		if offers && !slices.Contains(vs.Parents, secure.Parent()) && !served(p.Ctx, vs.Hosts, (*mesh.Listener).UsesTLS) {
			p.Report(finding.GatewayNotBound, at,
				"this Gateway only redirects to HTTPS, and the routes are not bound to the one that serves it").
				Note("redirected requests get 404").See(secure.Origin, "the HTTPS server").Help("add %s to the gateways", secure.Parent()).
				IfSure(facts.HasAll(p.Ctx, vs.Namespace))
		}
	}
}

// sharedTCPServer reports a plain TCP server that an older VirtualService has taken already.
func sharedTCPServer(p *rule.Pass, vs *mesh.Route, from facts.Caller) {
	own := lists.Filter(vs.Rules(), from.Takes)
	for _, bound := range mesh.AttachedBindings(p.Ctx, from.Server.Parent(), from.Object.Namespace) {
		older := resource.CompareAge(mesh.Object(p.Ctx, bound.Ref), p.Object) < 0
		admitted := len(from.Server.Admit(bound.Namespace, bound.Hosts)) > 0
		if len(own) > 0 && older && admitted && slices.ContainsFunc(mesh.RouteOf(p.Ctx, bound.Ref).Rules(), from.Takes) {
			p.Report(finding.UnreachableRoute, own[0].Origin,
				"TCP carries no host name, and %s routes port %d of the gateway too", bound.Ref, from.Server.Declared.Number).
				Istio("").
				Note("the one created first gets every connection").See(bound.At("spec.tcp"), "the other route").
				Help("give each a port of its own, and match on it").As(finding.Error)
		}
	}
}

// serverNames asks whether a server passes through each name that a tls route matches.
func serverNames(p *rule.Pass, vs *mesh.Route, callers []facts.Caller) {
	for _, match := range matchesOf(vs.TLS) {
		offers := func(from facts.Caller) bool { return len(from.Server.Admit(vs.Namespace, match.ServerNames)) > 0 }
		if !slices.ContainsFunc(callers, offers) {
			p.Report(finding.HostNotOnGateway, match.Origin.At(".sniHosts"),
				"no server of the gateway offers %s", words.List(match.ServerNames)).
				Note("its connections are closed").See(callers[0].Server.Origin.At(".hosts"), "the server's hosts").
				Help("add it to the server's hosts")
		}
	}
}

// joined reports whether a gateway puts the routes of two VirtualServices in one table.
func joined(c *memo.Ctx, a, b *mesh.Route) bool {
	if slices.ContainsFunc(a.Parents, func(to mesh.Parent) bool { return to != mesh.Sidecars && slices.Contains(b.Parents, to) }) {
		return true
	}
	theirs := facts.GatewayCallers(c, b)
	return slices.ContainsFunc(facts.GatewayCallers(c, a), func(own facts.Caller) bool {
		return own.Server.RouteName != "" && !own.Server.RedirectsAll() && slices.ContainsFunc(theirs, func(other facts.Caller) bool {
			return other.Workload == own.Workload && other.Server.RouteName == own.Server.RouteName
		})
	})
}

// leadsOn is served, but also holds if routes of the wrong kind are bound to one of the servers. That mistake has its own finding.
func leadsOn(c *memo.Ctx, hosts []string, is func(*mesh.Listener) bool) bool {
	return served(c, hosts, is) || slices.ContainsFunc(routesFor(c, hosts), func(vs *mesh.Route) bool {
		return len(vs.Rules()) > 0 && slices.ContainsFunc(facts.GatewayCallers(c, vs), func(from facts.Caller) bool {
			wrongKind := lists.All(vs.Rules(), func(r *mesh.RouteRule) bool { return r.Kind != from.Server.RuleKind() })
			return is(from.Server) && wrongKind && !from.Server.RedirectsAll()
		})
	})
}
