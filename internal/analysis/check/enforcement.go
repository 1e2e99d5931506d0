package check

import (
	"slices"
	"strings"

	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// bypasses reports whether connections to a port of a workload skip its proxy.
func bypasses(w *mesh.Workload, port uint32) bool {
	included, limited := w.Annotations[includedInbound]
	return listed(w, excludedInbound, port) || limited && included != "*" && !listed(w, includedInbound, port)
}

// enforcement asks whether a proxy is in a position to act on an AuthorizationPolicy.
func enforcement(p *pass) {
	for _, w := range governed(p.c, p.o) {
		if p.action() == api.AuthorizationPolicy_AUDIT && len(policiesOn(p.c, resource.EnvoyFilter, w))+len(policiesOn(p.c, resource.WasmPlugin, w)) == 0 &&
			!strings.Contains(mesh.Config(p.c).String(), "access_log_hint") {
			p.report(finding.PolicyNotEnforced, p.o.At("spec.action"), "AUDIT only marks a request, and nothing on %s reads the mark", called(w)).
				so("no record is made").fix("log %%DYNAMIC_METADATA(envoy.common:access_log_hint)%% in the access log's format").ifSure(whole(p.c, w.Object.Namespace))
		}
		targets := targetsOf(p.c, w)
		for _, t := range targets {
			named := slices.ContainsFunc(clausesOf(p.o), func(rule clause) bool {
				return slices.ContainsFunc(rule.tests(), func(each test) bool {
					return each.key == byPort && request{port: t.TargetPort}.passes(p.c, each, false)
				})
			})
			if bypasses(w, t.TargetPort) && len(mesh.Selector(p.o)) > 0 && (named || len(targets) == 1) {
				p.report(finding.PolicyNotEnforced, p.selectorField(), "port %d of %s bypasses its proxy, so the policy never sees its traffic", t.TargetPort, called(w)).
					see(podField(mesh.Object(p.c, w.Object), "metadata.annotations"), "the port is left out here").fix("let the proxy capture the port")
			}
		}
	}
}

const usualRoot = "istio-system"

// formerRoot asks whether an object that reads as mesh-wide is in the root namespace.
func formerRoot(p *pass) {
	if root := rootNamespace(p.c); p.o.Namespace == usualRoot && root != usualRoot && len(mesh.Selector(p.o)) == 0 && !mesh.UsesTargetRefs(p.o) &&
		len(sidecarsIn.Get(p.c, usualRoot)) == 0 {
		p.report(finding.PolicyNotEnforced, p.o.At("metadata.namespace"), "the root namespace is %s, so this applies only within %s", root, usualRoot).
			see(mesh.ConfigOrigin(p.c), "the mesh config").fix("move it to %s, or give it a selector", root)
	}
}

// visitors asks whether a gateway's ALLOW policies let anyone reach each host that it has routes for.
func (p *pass) visitors(w *mesh.Workload) {
	policies := enforced(p.c, w, api.AuthorizationPolicy_ALLOW)
	if len(policies) == 0 || policies[0] != p.o {
		return
	}
	rules := clausesIn(policies)
	for _, s := range mesh.Servers(p.c, mesh.EdgeOf(p.c, mesh.ProxyOf(p.c, w))) {
		for _, routes := range mesh.GatewayBindings(p.c, s.Gateway(), w.Object.Namespace) {
			for _, host := range s.Admit(routes.Namespace, routes.Hosts) {
				r := request{port: s.Port, plain: !s.UsesTLS()}
				if hostKey(host) != anyWildcard {
					r.authorities = []string{host, authority(host, s.Spec.GetPort().GetNumber())}
				}
				if !redirects(s) && !r.allowedBy(p.c, rules) {
					p.report(finding.CallerDenied, p.o.At("spec.rules"), "no ALLOW rule on the gateway %s lets in a request for %s on port %d", called(w), host, s.Spec.GetPort().GetNumber()).
						so("once a workload has an ALLOW policy, all that no rule matches gets 403").see(routes.At("spec.hosts"), "the gateway has routes for it").
						fix("add a rule for the other hosts, or restrict the one host with a DENY policy").ifSure(whole(p.c, w.Object.Namespace))
				}
			}
		}
	}
}
