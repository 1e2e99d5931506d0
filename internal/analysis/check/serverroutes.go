package check

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// routesFor returns the VirtualServices with a host that overlaps one of those given.
func (p *pass) routesFor(hosts []string) []*mesh.VirtualService {
	refs := slices.Clone(routesByHost.Refs(p.c, anyWildcard))
	for _, host := range hosts {
		refs = append(refs, routesByHost.Refs(p.c, host)...)
	}
	return where(resolved(p.c, refs), func(vs *mesh.VirtualService) bool {
		return slices.ContainsFunc(vs.Hosts, func(own string) bool {
			return slices.ContainsFunc(hosts, func(host string) bool { return mesh.HostsOverlap(own, host) })
		})
	})
}

// served reports whether some VirtualService gives one of the servers a route for one of the hosts.
func (p *pass) served(hosts []string, is func(*mesh.Server) bool) bool {
	return slices.ContainsFunc(p.routesFor(hosts), func(vs *mesh.VirtualService) bool {
		return slices.ContainsFunc(gatewayCallers(p.c, vs), func(from caller) bool { return is(from.server) && slices.ContainsFunc(legsOf(vs), from.takes) })
	})
}

// serverRoutes asks whether each server that a VirtualService is bound to gets routes that it can use.
func serverRoutes(p *pass) {
	vs := p.routed()
	callers, legs := gatewayCallers(p.c, vs), legsOf(vs)
	if len(legs) == 0 || p.failed() {
		return
	}
	for _, from := range callers {
		s := from.server
		at := p.o.At("spec.gateways[%d]", slices.Index(vs.Gateways, s.Gateway()))
		switch {
		case redirects(s):
			p.redirectedAway(vs, from, at)
		case s.AutoPassthrough():
		case routeKind(s) == "tcp" && !s.UsesTLS():
			p.sharedStream(vs, from)
		case !slices.ContainsFunc(legs, func(l leg) bool { return l.kind == routeKind(s) }) &&
			slices.ContainsFunc(s.Hosts, func(h mesh.ServerHost) bool {
				return hostKey(h.Host) != anyWildcard && slices.Contains(vs.Hosts, h.Host)
			}) &&
			!p.served(vs.Hosts, func(other *mesh.Server) bool { return other.Origin == s.Origin }):
			p.report(finding.RouteProtocolMismatch, at, "the server on port %d uses only %s routes, and has none for these hosts", s.Spec.GetPort().GetNumber(), routeKind(s)).
				so("nothing is served on that port").see(s.Origin, "the server").fix("add %s routes, or change the server's protocol and tls.mode", routeKind(s)).
				when(true, finding.Error).ifSure(whole(p.c, vs.Namespace))
		}
	}
	if !onMesh(vs) && len(callers) > 0 && every(vs.Gateways, func(name string) bool { return mesh.Object(p.c, gatewayRef(name)) != nil }) {
		p.serverNames(vs, callers)
	}
}

// redirectedAway reports routes that are bound to the server which redirects, and not to the one that it redirects to.
func (p *pass) redirectedAway(vs *mesh.VirtualService, from caller, at finding.Origin) {
	for _, secure := range mesh.Servers(p.c, mesh.EdgeOf(p.c, mesh.ProxyOf(p.c, from.Workload))) {
		if secure.Terminates() && len(secure.Admit(vs.Namespace, vs.Hosts)) > 0 && !p.served(vs.Hosts, (*mesh.Server).UsesTLS) && !slices.Contains(vs.Gateways, secure.Gateway()) {
			p.report(finding.GatewayNotBound, at, "this Gateway only redirects to HTTPS, and the routes are not bound to the one that serves it").
				so("redirected requests get 404").see(secure.Origin, "the HTTPS server").fix("add %s to the gateways", secure.Gateway()).ifSure(whole(p.c, vs.Namespace))
		}
	}
}

// sharedStream reports a plain TCP server that an older VirtualService has taken already.
func (p *pass) sharedStream(vs *mesh.VirtualService, from caller) {
	own := where(legsOf(vs), from.takes)
	for _, bound := range mesh.GatewayBindings(p.c, from.server.Gateway(), from.Object.Namespace) {
		if len(own) > 0 && resource.CompareAge(mesh.Object(p.c, bound.Ref), p.o) < 0 && len(from.server.Admit(bound.Namespace, bound.Hosts)) > 0 &&
			slices.ContainsFunc(legsOf(mesh.VirtualServiceOf(p.c, bound.Ref)), from.takes) {
			p.report(finding.UnreachableRoute, own[0].at, "TCP carries no host name, and %s routes port %d of the gateway too", bound.Ref, from.server.Spec.GetPort().GetNumber()).istio("").
				so("the one created first gets every connection").see(bound.At("spec.tcp"), "the other route").fix("give each a port of its own, and match on it").when(true, finding.Error)
		}
	}
}

// serverNames asks whether a server passes through each name that a tls route matches.
func (p *pass) serverNames(vs *mesh.VirtualService, callers []caller) {
	for i, route := range vs.TLS {
		for j, match := range route.GetMatch() {
			if !slices.ContainsFunc(callers, func(from caller) bool { return len(from.server.Admit(vs.Namespace, match.GetSniHosts())) > 0 }) {
				p.report(finding.HostNotOnGateway, vs.At("spec.tls[%d].match[%d].sniHosts", i, j), "no server of the gateway offers %s", some(match.GetSniHosts())).
					so("its connections are closed").see(callers[0].server.Origin.At(".hosts"), "the server's hosts").fix("add it to the server's hosts")
			}
		}
	}
}

// joined reports whether a gateway puts the routes of two VirtualServices in one table.
func (p *pass) joined(a, b *mesh.VirtualService) bool {
	if slices.ContainsFunc(a.Gateways, func(name string) bool { return name != mesh.MeshGateway && slices.Contains(b.Gateways, name) }) {
		return true
	}
	theirs := gatewayCallers(p.c, b)
	return slices.ContainsFunc(gatewayCallers(p.c, a), func(own caller) bool {
		return own.server.RouteName != "" && !redirects(own.server) && slices.ContainsFunc(theirs, func(other caller) bool {
			return other.Workload == own.Workload && other.server.RouteName == own.server.RouteName
		})
	})
}
