package check

import (
	"net/netip"
	"slices"
	"strings"

	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/proxyconfig"
)

// hostVariants asks whether a test of the Host header allows for the port that clients may add.
func (p *pass) hostVariants(t test) {
	for i, host := range t.values {
		switch {
		case !p.guards() || strings.HasSuffix(host, "*") || strings.Contains(host, ":") || slices.ContainsFunc(t.values, func(other string) bool { return strings.HasPrefix(other, host+":") }):
		case p.allows() != t.negated:
			if ports := p.portsFor(host); len(ports) > 0 && !slices.Contains(ports, 80) && !slices.Contains(ports, 443) {
				p.never(t, i, "%s is served on port %d, which clients put in the Host header", host, ports[0]).fix("add %q", host+":*")
			}
		default:
			p.report(finding.DenyBypassed, t.value(i), "a request for %s:443, or any other port, reaches the same routes and does not match this", host).
				fix("add %q", host+":*").when(strings.HasPrefix(host, "*"), finding.Info)
		}
	}
}

// portsFor returns the ports on which clients reach a host at the workloads under the policy.
func (p *pass) portsFor(host string) (ports []uint32) {
	for _, w := range governed(p.c, p.o) {
		if w.Proxy == mesh.Router {
			for _, s := range mesh.Servers(p.c, mesh.EdgeOf(p.c, mesh.ProxyOf(p.c, w))) {
				if slices.ContainsFunc(s.Hosts, func(h mesh.ServerHost) bool { return mesh.HostsOverlap(h.Host, host) }) {
					ports = append(ports, s.Spec.GetPort().GetNumber())
				}
			}
		}
		for _, t := range targetsOf(p.c, w) {
			if t.Service.Host == host {
				ports = append(ports, t.Port.Number)
			}
		}
	}
	return ports
}

// rewrittenPaths asks whether a path in a rule is one that the routes to the workload have rewritten by then.
func rewrittenPaths(p *pass) {
	var tests []test
	for _, rule := range clausesOf(p.o) {
		tests = append(tests, where(rule.tests(), func(t test) bool { return t.key == byPath })...)
	}
	if len(tests) == 0 {
		return
	}
	for _, w := range governed(p.c, p.o) {
		for _, target := range targetsOf(p.c, w) {
			routes := httpRoutesTo(p.c, target.Service.Host)
			for _, t := range tests {
				for i, path := range t.values {
					matching := where(routes, func(route mesh.HTTPRule) bool { return prefixOf(route, path) != "" })
					if len(matching) > 0 && every(matching, func(route mesh.HTTPRule) bool { return rewritesAway(route, path) }) {
						p.never(t, i, "the route to %s rewrites %s before its proxy sees the path", called(w), prefixOf(matching[0], path)).
							see(matching[0].At("rewrite.uri"), "the rewrite").fix("use the path as it is after the rewrite")
					}
				}
			}
		}
	}
}

func httpRoutesTo(c *memo.Ctx, host string) (routes []mesh.HTTPRule) {
	for _, vs := range routesTo(c, host) {
		routes = append(routes, where(vs.HTTP, func(route mesh.HTTPRule) bool {
			return slices.ContainsFunc(hopsOf(route.GetRoute(), route.Origin), func(h hop) bool { return h.GetHost() == host })
		})...)
	}
	return routes
}

// prefixOf returns the prefix by which a route takes a path, or "".
func prefixOf(route mesh.HTTPRule, path string) string {
	for _, match := range route.GetMatch() {
		if prefix := match.GetUri().GetPrefix(); prefix != "" && strings.HasPrefix(path, prefix) {
			return prefix
		}
	}
	return ""
}

func rewritesAway(route mesh.HTTPRule, path string) bool {
	prefix, to := prefixOf(route, path), route.GetRewrite().GetUri()
	return to != "" && prefix != "/" && !strings.HasPrefix(to, prefix) && (to == "/" || !strings.HasPrefix(path, to))
}

// edgeRulesMeshWide asks whether a policy about outside clients was meant to apply to every sidecar too.
func edgeRulesMeshWide(p *pass) {
	rules := clausesOf(p.o)
	outside := func(t test) bool {
		return !t.negated && (t.key == byClientAddress || t.key == byHost && !strings.Contains(t.values[0], "svc"))
	}
	if p.o.Namespace != rootNamespace(p.c) || len(mesh.Selector(p.o)) > 0 || !p.allows() || !p.guards() || len(rules) == 0 ||
		!every(rules, func(rule clause) bool { return slices.ContainsFunc(rule.tests(), outside) }) {
		return
	}
	for _, w := range governed(p.c, p.o) {
		if w.Proxy == mesh.Sidecar && len(enforced(p.c, w, api.AuthorizationPolicy_ALLOW)) == 1 {
			p.report(finding.CallerDenied, nameOf(p.o.Ref), "with no selector in the root namespace, this applies to every workload, such as %s", called(w)).
				so("calls inside the mesh match none of its rules, and get 403").fix("add a selector for the gateway")
			return
		}
	}
}

func (p *pass) addresses(t test) {
	public := slices.ContainsFunc(t.values, func(block string) bool {
		first, err := netip.ParseAddr(strings.Split(block, "/")[0])
		return err == nil && !first.IsPrivate() && !first.IsLoopback() && !first.IsUnspecified() && !netip.MustParsePrefix("100.64.0.0/10").Contains(first)
	})
	if !public || !p.guards() {
		return
	}
	for _, w := range governed(p.c, p.o) {
		hidden := func(format string, args ...any) *draft {
			return p.report(finding.SourceAddressHidden, t.at, format, args...).so("the test sees an address inside the cluster, never the client's")
		}
		behind := where(arrivals(p.c, w), func(in arrival) bool { return in.from.server != nil })
		switch {
		case t.key == byAddress && len(behind) > 0:
			hidden("%s is reached through a gateway, so its connections come from the gateway's pods", called(w)).see(behind[0].at, "the route").
				fix("move the rule to the gateway, or use remoteIpBlocks")
		case w.Proxy != mesh.Router:
		case t.key == byAddress && p.trustsProxies(w):
			hidden("%s is behind a proxy, so its connections come from that", called(w)).fix("use remoteIpBlocks")
		case !p.trustsProxies(w):
			if service := p.masquerading(w); service != nil {
				hidden("%s has externalTrafficPolicy Cluster, which replaces the client's address with a node's", service.Ref).see(nameOf(service.Ref), "the Service").
					fix("set externalTrafficPolicy: Local; or behind an HTTP load balancer, set numTrustedProxies and use remoteIpBlocks").
					when(!knowsMeshConfig(p.c) && !whole(p.c, rootNamespace(p.c)), finding.Info)
			}
		}
	}
}

// trustsProxies reports whether a gateway learns the client's address from a proxy in front of it.
func (p *pass) trustsProxies(w *mesh.Workload) bool {
	annotated, _ := proxyconfig.Parse("annotation", w.Annotations[proxyconfig.Annotation]) // another rule reports a bad one
	topology := proxyconfig.Merge(proxyconfig.Of("mesh", mesh.Config(p.c).GetDefaultConfig()), annotated).GetGatewayTopology()
	return topology.GetNumTrustedProxies() > 0
}

// masquerading returns a Service that hides clients' addresses from a gateway, unless a patch may restore them.
func (p *pass) masquerading(w *mesh.Workload) *resource.Object {
	if len(policiesOn(p.c, resource.EnvoyFilter, w)) > 0 || strings.Contains(w.Annotations[proxyconfig.Annotation], "proxyProtocol") ||
		mesh.Config(p.c).GetDefaultConfig().GetGatewayTopology().GetProxyProtocol() != nil {
		return nil
	}
	for _, o := range mesh.Selecting(p.c, resource.Service, w.Object.Namespace, w.Labels) {
		if spec := kubernetesService(o).Spec; len(spec.Selector) > 0 && len(o.Annotations) == 0 && spec.Type == "LoadBalancer" && spec.ExternalTrafficPolicy != "Local" {
			return o
		}
	}
	return nil
}
