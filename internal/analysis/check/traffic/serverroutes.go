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
	"telltale/internal/model/resource"
)

// routesFor returns the VirtualServices with a host that overlaps one of those given.
func routesFor(c *memo.Ctx, hosts []string) []*mesh.VirtualService {
	refs := slices.Clone(facts.VirtualServicesByHost.Refs(c, facts.AnyWildcard))
	for _, host := range hosts {
		refs = append(refs, facts.VirtualServicesByHost.Refs(c, host)...)
	}
	return lists.Filter(facts.Resolved(c, refs), func(vs *mesh.VirtualService) bool {
		return slices.ContainsFunc(vs.Hosts, func(own string) bool {
			return slices.ContainsFunc(hosts, func(host string) bool { return mesh.HostsOverlap(own, host) })
		})
	})
}

// served reports whether some VirtualService gives one of the servers a route for one of the hosts.
func served(c *memo.Ctx, hosts []string, is func(*mesh.Server) bool) bool {
	return slices.ContainsFunc(routesFor(c, hosts), func(vs *mesh.VirtualService) bool {
		return slices.ContainsFunc(facts.GatewayCallers(c, vs), func(from facts.Caller) bool {
			return is(from.Server) && slices.ContainsFunc(facts.RoutesOf(vs), from.Takes)
		})
	})
}

func serverRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	callers, routes := facts.GatewayCallers(p.Ctx, vs), facts.RoutesOf(vs)
	if len(routes) == 0 || p.Failed() {
		return
	}
	for _, from := range callers {
		s := from.Server
		at := p.At("spec.gateways[%d]", slices.Index(vs.Gateways, s.Gateway()))
		hasKind := slices.ContainsFunc(routes, func(r facts.Route) bool { return r.Kind == facts.RouteKind(s) })
		namesHost := slices.ContainsFunc(s.Hosts, func(h mesh.ServerHost) bool {
			return !facts.IsWildcard(h.Host) && slices.Contains(vs.Hosts, h.Host)
		})
		switch {
		case facts.Redirects(s):
			redirectedAway(p, vs, from, at)
		case s.AutoPassthrough():
		case facts.RouteKind(s) == "tcp" && !s.UsesTLS():
			sharedTCPServer(p, vs, from)
		case !hasKind && namesHost && !served(p.Ctx, vs.Hosts, func(other *mesh.Server) bool { return other.Origin == s.Origin }):
			p.Report(finding.RouteProtocolMismatch, at,
				"the server on port %d uses only %s routes, and has none for these hosts", s.Spec.GetPort().GetNumber(),
				facts.RouteKind(s)).
				Note("nothing is served on that port").See(s.Origin, "the server").
				Help("add %s routes, or change the server's protocol and tls.mode", facts.RouteKind(s)).
				As(finding.Error).IfSure(facts.HasAll(p.Ctx, vs.Namespace))
		}
	}
	if !facts.OnMesh(vs) && len(callers) > 0 &&
		lists.All(vs.Gateways, func(name string) bool { return mesh.Object(p.Ctx, facts.GatewayRef(name)) != nil }) {
		serverNames(p, vs, callers)
	}
}

// redirectedAway reports routes that are bound to the server which redirects, and not to the one that it redirects to.
func redirectedAway(p *rule.Pass, vs *mesh.VirtualService, from facts.Caller, at finding.Origin) {
	for _, secure := range facts.ServersOn(p.Ctx, from.Workload) {
		offers := secure.Terminates() && len(secure.Admit(vs.Namespace, vs.Hosts)) > 0
		if offers && !slices.Contains(vs.Gateways, secure.Gateway()) && !served(p.Ctx, vs.Hosts, (*mesh.Server).UsesTLS) {
			p.Report(finding.GatewayNotBound, at,
				"this Gateway only redirects to HTTPS, and the routes are not bound to the one that serves it").
				Note("redirected requests get 404").See(secure.Origin, "the HTTPS server").Help("add %s to the gateways", secure.Gateway()).
				IfSure(facts.HasAll(p.Ctx, vs.Namespace))
		}
	}
}

// sharedTCPServer reports a plain TCP server that an older VirtualService has taken already.
func sharedTCPServer(p *rule.Pass, vs *mesh.VirtualService, from facts.Caller) {
	own := lists.Filter(facts.RoutesOf(vs), from.Takes)
	for _, bound := range mesh.GatewayBindings(p.Ctx, from.Server.Gateway(), from.Object.Namespace) {
		older := resource.CompareAge(mesh.Object(p.Ctx, bound.Ref), p.Object) < 0
		admitted := len(from.Server.Admit(bound.Namespace, bound.Hosts)) > 0
		if len(own) > 0 && older && admitted && slices.ContainsFunc(facts.RoutesOf(mesh.VirtualServiceOf(p.Ctx, bound.Ref)), from.Takes) {
			p.Report(finding.UnreachableRoute, own[0].At,
				"TCP carries no host name, and %s routes port %d of the gateway too", bound.Ref, from.Server.Spec.GetPort().GetNumber()).
				Istio("").
				Note("the one created first gets every connection").See(bound.At("spec.tcp"), "the other route").
				Help("give each a port of its own, and match on it").As(finding.Error)
		}
	}
}

// serverNames asks whether a server passes through each name that a tls route matches.
func serverNames(p *rule.Pass, vs *mesh.VirtualService, callers []facts.Caller) {
	for i, route := range vs.TLS {
		for j, match := range route.GetMatch() {
			if !slices.ContainsFunc(callers, func(from facts.Caller) bool {
				return len(from.Server.Admit(vs.Namespace, match.GetSniHosts())) > 0
			}) {
				p.Report(finding.HostNotOnGateway, vs.At("spec.tls[%d].match[%d].sniHosts", i, j),
					"no server of the gateway offers %s", words.List(match.GetSniHosts())).
					Note("its connections are closed").See(callers[0].Server.Origin.At(".hosts"), "the server's hosts").
					Help("add it to the server's hosts")
			}
		}
	}
}

// joined reports whether a gateway puts the routes of two VirtualServices in one table.
func joined(c *memo.Ctx, a, b *mesh.VirtualService) bool {
	if slices.ContainsFunc(a.Gateways, func(name string) bool { return name != mesh.MeshGateway && slices.Contains(b.Gateways, name) }) {
		return true
	}
	theirs := facts.GatewayCallers(c, b)
	return slices.ContainsFunc(facts.GatewayCallers(c, a), func(own facts.Caller) bool {
		return own.Server.RouteName != "" && !facts.Redirects(own.Server) && slices.ContainsFunc(theirs, func(other facts.Caller) bool {
			return other.Workload == own.Workload && other.Server.RouteName == own.Server.RouteName
		})
	})
}
