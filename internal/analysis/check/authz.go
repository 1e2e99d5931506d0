package check

import (
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/model/mesh"
)

// knownCallers asks whether the policies on a workload let in each caller that the manifests send to it.
func knownCallers(p *pass) {
	if !p.guards() || p.failed() {
		return
	}
	for _, w := range governed(p.c, p.o) {
		if w.Proxy == mesh.Router {
			p.visitors(w)
		}
		for _, in := range arrivals(p.c, w) {
			r := request{port: in.target.TargetPort, from: in.from.Workload}
			if in.from.Proxy == "" || !sendsMeshTLS(p.c, in.pool, w, r.port) {
				r.from, r.anonymous = nil, true
			}
			p.admits(w, in, r)
		}
	}
}

func (p *pass) admits(w *mesh.Workload, in arrival, r request) {
	refused := func(at finding.Origin, format string, args ...any) *draft {
		return p.report(finding.CallerDenied, at, format, args...).see(in.at, "the call").so("its requests get 403 RBAC: access denied")
	}
	if p.action() == api.AuthorizationPolicy_DENY {
		for _, rule := range clausesOf(p.o) {
			if rule.holds(func(t test) bool { return r.passes(p.c, t, false) }) {
				refused(rule.at, "the rule denies every request from %s, which calls %s", called(in.from.Workload), called(w)).fix("leave that caller out of the rule")
			}
		}
		return
	}
	policies := enforced(p.c, w, api.AuthorizationPolicy_ALLOW)
	if !p.allows() || len(policies) == 0 || policies[0] != p.o {
		return
	}
	if r.allowedBy(p.c, clausesIn(policies)) {
		if r.authorities = []string{in.authority}; in.authority != "" && !r.allowedBy(p.c, clausesIn(policies)) {
			refused(p.o.At("spec.rules"), "%s calls with the Host header %s, which no ALLOW rule on %s lists", called(in.from.Workload), in.authority, called(w)).
				fix("add it to hosts, or test the port in place of the host").ifSure(whole(p.c, w.Object.Namespace))
		}
		return
	}
	d := refused(p.o.At("spec.rules"), "no ALLOW rule on %s lets in %s, which calls it on port %d", called(w), called(in.from.Workload), r.port).
		fix("add a rule for the principal %s", principal(mesh.Config(p.c).GetTrustDomain(), in.from.Workload))
	if r.anonymous {
		d.fix("the caller sends no certificate, so it has no identity; give it a sidecar and mutual TLS")
	}
	d.ifSure(whole(p.c, w.Object.Namespace))
}

// rulePorts asks whether each rule can be evaluated as written on the ports of the workloads under it.
func rulePorts(p *pass) {
	workloads := governed(p.c, p.o)
	for _, rule := range clausesOf(p.o) {
		for _, t := range where(rule.tests(), func(t test) bool { return t.key == byPort }) {
			for i, value := range t.values {
				if port, err := strconv.ParseUint(value, 10, 16); err == nil {
					p.listenedOn(workloads, uint32(port), t.value(i))
				}
			}
		}
		if !p.guards() {
			continue
		}
		for _, w := range workloads {
			for _, target := range p.streams(w) {
				p.httpOnTCP(rule, w, target)
			}
			p.identityWithoutMTLS(rule, w)
		}
	}
}

// ownPort reports a Service's port where the workload's is meant.
func (p *pass) ownPort(workloads []*mesh.Workload, port uint32, at finding.Origin) bool {
	target, found := servicePortOnly(p.c, workloads, port)
	if found {
		p.report(finding.PolicyPort, at, "%d is the Service's port, and policies go by the workload's own, %d", port, target.TargetPort).
			so("this never applies to any connection").see(target.Port.Origin, "the Service maps %d to %d", port, target.TargetPort).fix("use %d", target.TargetPort)
	}
	return found
}

// streams returns the ports of a workload on which its proxy does not read HTTP.
func (p *pass) streams(w *mesh.Workload) []mesh.Target {
	if w.Proxy == mesh.Sidecar {
		if mesh.SidecarOf(p.c, mesh.ScopeOf(p.c, classOf(w))).GetIngress() != nil {
			return nil
		}
		return where(targetsOf(p.c, w), func(t mesh.Target) bool { return opaque(t.Port.Protocol) })
	}
	var targets []mesh.Target
	for _, s := range mesh.Servers(p.c, mesh.EdgeOf(p.c, mesh.ProxyOf(p.c, w))) {
		if s.RouteName == "" {
			targets = append(targets, mesh.Target{TargetPort: s.Port, Port: mesh.Port{Protocol: s.Protocol, Origin: s.Origin}})
		}
	}
	return targets
}

func (p *pass) httpOnTCP(rule clause, w *mesh.Workload, target mesh.Target) {
	tests, r := where(rule.tests(), test.http), request{port: target.TargetPort}
	if len(tests) == 0 || !rule.holds(func(t test) bool { return r.passes(p.c, t, true) }) {
		return
	}
	report := func() *draft {
		return p.report(finding.HTTPRuleOnTCPPort, tests[0].at, "this is an HTTP attribute, and port %d of %s is %s", r.port, called(w), target.Port.Protocol).see(target.Port.Origin, "the port")
	}
	switch {
	case p.action() == api.AuthorizationPolicy_DENY:
		everyone := rule.holds(func(t test) bool { return t.http() || r.passes(p.c, t, false) })
		report().so("on such a port the test counts as met, so the connections that the rest of the rule matches are closed").
			fix("limit the rule to the HTTP ports, with operation.ports").when(!everyone, finding.Warning)
	case p.allows() && !slices.ContainsFunc(clausesIn(enforced(p.c, w, api.AuthorizationPolicy_ALLOW)), func(other clause) bool {
		return !slices.ContainsFunc(other.tests(), test.http) && other.holds(func(t test) bool { return r.passes(p.c, t, true) })
	}):
		// A workload that also has HTTP ports may be meant to keep this one shut.
		meant := len(p.streams(w)) == len(targetsOf(p.c, w)) || slices.ContainsFunc(rule.tests(), func(t test) bool { return t.key == byPort }) ||
			slices.ContainsFunc(arrivals(p.c, w), func(in arrival) bool { return in.target.TargetPort == r.port })
		report().istio("").so("the rule is dropped for that port, and no other lets a connection in").
			fix("add a rule for the port with no HTTP attributes, or name the port http").when(!meant, finding.Info)
	}
}

func (p *pass) identityWithoutMTLS(rule clause, w *mesh.Workload) {
	tests := where(rule.tests(), test.identity)
	if len(tests) == 0 {
		return
	}
	if w.Proxy == mesh.Router {
		servers := mesh.Servers(p.c, mesh.EdgeOf(p.c, mesh.ProxyOf(p.c, w)))
		if len(servers) > 0 && len(mesh.Selector(p.o)) > 0 && every(servers, func(s *mesh.Server) bool { return !strings.Contains(s.Spec.GetTls().GetMode().String(), "MUTUAL") }) {
			p.report(finding.IdentityWithoutMTLS, tests[0].at, "no server of the gateway %s asks for a client certificate, so no caller has an identity", called(w)).
				fix("use a server with MUTUAL or ISTIO_MUTUAL, or test something else").when(!p.allows(), finding.Warning)
		}
		return
	}
	var modes []mesh.PeerMode
	var plain []finding.Origin
	for _, t := range targetsOf(p.c, w) {
		if rule.holds(func(each test) bool { return request{port: t.TargetPort}.passes(p.c, each, true) }) {
			modes = append(modes, peerMode(p.c, w, t.TargetPort))
			clients := mesh.Client{Scope: mesh.Scope{Namespace: t.Service.Namespace}}
			if tls := mesh.RuleFor(p.c, clients, t.Service).Policy(t.Port.Number, "").TLS; tls.Value != nil && tls.Value.GetMode() != networking.ClientTLSSettings_ISTIO_MUTUAL {
				plain = append(plain, tls.Origin)
			}
		}
	}
	switch {
	case len(modes) == 0:
	case len(plain) == len(modes) && modes[0].Mode == mesh.Permissive:
		p.report(finding.IdentityWithoutMTLS, tests[0].at, "a DestinationRule has the callers of %s leave out Istio's mutual TLS, so none has an identity", called(w)).
			so("the test has the same outcome for every request").see(plain[0], "what callers send").fix("remove tls from the DestinationRule")
	case every(modes, func(m mesh.PeerMode) bool { return m.Mode == mesh.Disable }):
		p.report(finding.IdentityWithoutMTLS, tests[0].at, "mutual TLS is off for %s, so no caller has an identity", called(w)).
			so("the test has the same outcome for every request").see(modes[0].Origin, "it is turned off here").fix("use STRICT")
	case p.action() == api.AuthorizationPolicy_DENY && !tests[0].negated && len(enforced(p.c, w, api.AuthorizationPolicy_ALLOW)) == 0 &&
		slices.ContainsFunc(modes, func(m mesh.PeerMode) bool { return m.Mode != mesh.Strict }):
		p.report(finding.DenyBypassed, tests[0].at, "%s also accepts plain text, which has no identity for this rule to match", called(w)).
			so("the caller gets in by leaving its sidecar out").fix("make the workload STRICT with a PeerAuthentication").ifSure(whole(p.c, w.Object.Namespace))
	}
}

// customProviders asks whether a CUSTOM policy's authorizer can be called.
func customProviders(p *pass) {
	if p.action() != api.AuthorizationPolicy_CUSTOM {
		return
	}
	name, at := authorization(p.o).GetProvider().GetName(), p.o.At("spec.provider.name")
	const denied = "the policy denies what it matches: those requests get 403, and no authorizer is called"
	if _, err := security.Authorizer(p.c, name); err != nil {
		sure := knowsMeshConfig(p.c) || whole(p.c, rootNamespace(p.c))
		if address := addressOf(mesh.Provider(p.c, name)); address != nil && len(providerServices(p.c, address)) == 0 {
			_, sure = missingHost(p.c, providerHost(address), p.o.Namespace)
		}
		p.report(finding.UndefinedProvider, at, "%s", strings.ReplaceAll(err.Error(), "\n", "; ")).so(denied).see(mesh.ConfigOrigin(p.c), "the mesh config").
			fix("define it under extensionProviders, with the full host of an existing service").suggest(nearest(name, providerNames(p.c))).ifSure(sure)
		return
	}
	for _, w := range governed(p.c, p.o) {
		p.providerInScope(name, w, "requests that the policy matches get 403")
		p.selfGuarded(name, w)
		if first := enforced(p.c, w, api.AuthorizationPolicy_CUSTOM); len(first) > 0 && authorization(first[0]).GetProvider().GetName() != name {
			p.report(finding.UndefinedProvider, at, "%s has a CUSTOM policy with another provider, and a workload can have only one", called(w)).
				so(denied).see(first[0].At("spec.provider.name"), "the other provider").fix("use one provider for the workload")
		}
	}
}

// selfGuarded reports an authorizer whose own proxy asks it about each of the calls that ask it.
func (p *pass) selfGuarded(provider string, w *mesh.Workload) {
	address := addressOf(mesh.Provider(p.c, provider))
	for _, t := range targetsOf(p.c, w) {
		if address != nil && t.Service.Host == providerHost(address) && t.Port.Number == address.GetPort() && slices.ContainsFunc(clausesOf(p.o), func(rule clause) bool {
			return rule.holds(func(each test) bool { return request{port: t.TargetPort}.passes(p.c, each, false) })
		}) {
			p.report(finding.CallerDenied, p.selectorField(), "the policy also applies to its own authorizer, %s, so each check needs another check first", called(w)).
				so("checks never finish, and requests get 403").see(nameOf(w.Object), "the authorizer").fix("give the policy a selector that leaves the authorizer out")
		}
	}
}
