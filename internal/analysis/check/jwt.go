package check

import (
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// issuer is a JWT rule, and where it is written.
type issuer struct {
	*api.JWTRule
	at finding.Origin
}

func issuersIn(o *resource.Object) []issuer {
	var all []issuer
	for i, rule := range resource.Spec[*api.RequestAuthentication](o).GetJwtRules() {
		all = append(all, issuer{rule, o.At("spec.jwtRules[%d]", i)})
	}
	return all
}

func issuersOn(c *memo.Ctx, w *mesh.Workload) []issuer {
	return slices.Concat(each(policiesOn(c, resource.RequestAuthentication, w), issuersIn)...)
}

// tokensValidated asks whether a workload accepts any token that a rule asks for.
func tokensValidated(p *pass) {
	for _, rule := range clausesOf(p.o) {
		for _, t := range where(rule.tests(), test.token) {
			for _, w := range governed(p.c, p.o) {
				issuers := issuersOn(p.c, w)
				if len(issuers) == 0 {
					p.report(finding.JWTNotValidated, t.at, "no RequestAuthentication covers %s, so its proxy reads no token", called(w)).
						so("even a request with a valid token has no principal and no claims").fix("add a RequestAuthentication that selects the workload").
						when(!p.guards() || p.allows() == t.negated, finding.Warning).
						ifSure(whole(p.c, w.Object.Namespace) && (len(mesh.Selector(p.o)) > 0 || len(governed(p.c, p.o)) == 1 || !p.allows() || len(rule.from) < 2 && len(clausesOf(p.o)) == 1))
					continue
				}
				p.issuerValues(t, w, issuers)
			}
		}
	}
}

func (p *pass) issuerValues(t test, w *mesh.Workload, issuers []issuer) {
	names := each(issuers, func(i issuer) string { return i.GetIssuer() })
	for i, value := range t.values {
		var accepts func(issuer) bool
		switch {
		case strings.HasPrefix(value, "*"):
			continue
		case t.key == byToken:
			accepts = func(rule issuer) bool {
				name := rule.GetIssuer() + "/"
				return strings.HasPrefix(value, name) && !strings.HasPrefix(value[len(name):], "/") || strings.HasSuffix(value, "*") && strings.HasPrefix(name, value[:len(value)-1]) && !strings.HasSuffix(value, "/*")
			}
		case t.key == "request.auth.claims[iss]":
			accepts = func(rule issuer) bool { return glob(value, rule.GetIssuer()) }
		case t.key == "request.auth.audiences" || t.key == "request.auth.claims[aud]":
			p.audience(t, i, issuers)
			continue
		default:
			continue
		}
		if !slices.ContainsFunc(issuers, func(rule issuer) bool { return rule.GetIssuer() == "" || accepts(rule) }) {
			p.report(finding.JWTNotValidated, t.value(i), "%s accepts no token that has %q", called(w), value).see(issuers[0].at.At(".issuer"), "its issuers are %s", some(names)).
				fix("use the issuer letter for letter; a request principal is ISSUER/SUBJECT, as in %s/*", names[0]).
				when(p.allows() == t.negated, finding.Warning).ifSure(whole(p.c, w.Object.Namespace))
		}
	}
}

func (p *pass) audience(t test, i int, issuers []issuer) {
	if every(issuers, func(rule issuer) bool {
		return len(rule.GetAudiences()) > 0 && !slices.ContainsFunc(rule.GetAudiences(), func(accepted string) bool { return glob(t.values[i], accepted) })
	}) {
		p.report(finding.JWTNotValidated, t.value(i), "a token for %q alone gets 401 before this rule sees it", t.values[i]).
			see(issuers[0].at.At(".audiences"), "the audiences accepted").fix("list the audience in both").when(!p.allows() || t.negated, finding.Warning)
	}
}

// claimMatches asks whether a route that matches on claims runs where claims exist.
func (p *pass) claimMatches(vs *mesh.VirtualService, match *networking.HTTPMatchRequest, at finding.Origin) {
	if !slices.ContainsFunc(sortedKeys(match.GetHeaders()), func(name string) bool { return strings.HasPrefix(name, "@request.auth.claims") }) {
		return
	}
	for _, from := range gatewayCallers(p.c, vs) {
		if len(issuersOn(p.c, from.Workload)) == 0 {
			p.report(finding.JWTNotValidated, at, "no RequestAuthentication covers the gateway %s, so it has no claims to route by", called(from.Workload)).istio("IST0149").
				so("the match never applies").fix("add a RequestAuthentication in namespace %s that selects the gateway", from.Object.Namespace).
				ifSure(!assumed(from.Workload) && whole(p.c, from.Object.Namespace))
		}
	}
}

// demandsToken reports whether some policy on a workload treats a request with no token differently.
func demandsToken(c *memo.Ctx, w *mesh.Workload) (clause, bool) {
	for _, rule := range clausesIn(slices.Concat(enforced(c, w, api.AuthorizationPolicy_ALLOW), enforced(c, w, api.AuthorizationPolicy_DENY))) {
		if slices.ContainsFunc(rule.tests(), test.token) && (authorization(mesh.Object(c, rule.at.Object)).GetAction() == api.AuthorizationPolicy_ALLOW ||
			slices.ContainsFunc(rule.tests(), func(t test) bool { return t.token() && t.negated })) {
			return rule, true
		}
	}
	return clause{}, false
}

// tokensRequired asks whether anything demands the tokens that a RequestAuthentication checks.
func tokensRequired(p *pass) {
	issuers, workloads := issuersIn(p.o), governed(p.c, p.o)
	if len(issuers) == 0 || len(workloads) == 0 {
		return
	}
	demanded := false
	for _, w := range workloads {
		rule, demands := demandsToken(p.c, w)
		demanded = demanded || demands || len(enforced(p.c, w, api.AuthorizationPolicy_CUSTOM)) > 0
		if demands {
			p.tokenOptional(w, rule)
			p.tokenStripped(w, issuers)
		}
	}
	if !demanded {
		// A gateway may check tokens only to route by them, or for the workloads behind it to demand.
		elsewhere := workloads[0].Proxy == mesh.Router && slices.ContainsFunc(mesh.RefsOfKind(p.c, resource.VirtualService), func(ref finding.Ref) bool {
			return strings.Contains(virtualService(mesh.Object(p.c, ref)).String(), "@request.auth.claims")
		}) || workloads[0].Proxy == mesh.Router && slices.ContainsFunc(clausesIn(p.allPolicies()), func(rule clause) bool { return slices.ContainsFunc(rule.tests(), test.token) })
		p.report(finding.JWTNotRequired, p.o.At("spec.jwtRules"), "no AuthorizationPolicy on %s demands a token", called(workloads[0])).
			so("a request with a bad token gets 401, and one with no token is let in").fix(`add an ALLOW rule with requestPrincipals: ["*"]`).
			when(elsewhere, finding.Info).ifSure(whole(p.c, workloads[0].Object.Namespace))
	}
}

func (p *pass) allPolicies() []*resource.Object {
	return each(mesh.RefsOfKind(p.c, resource.AuthorizationPolicy), func(ref finding.Ref) *resource.Object { return mesh.Object(p.c, ref) })
}

// tokenOptional reports another ALLOW rule through which the gateway's requests get in with no token.
func (p *pass) tokenOptional(w *mesh.Workload, demand clause) {
	if authorization(mesh.Object(p.c, demand.at.Object)).GetAction() != api.AuthorizationPolicy_ALLOW {
		return
	}
	for _, in := range where(arrivals(p.c, w), func(in arrival) bool { return in.from.server != nil }) {
		r := request{port: in.target.TargetPort, from: in.from.Workload}
		for _, rule := range clausesIn(enforced(p.c, w, api.AuthorizationPolicy_ALLOW)) {
			if len(rule.tests()) > 0 && rule.holds(func(t test) bool { return r.passes(p.c, t, false) }) {
				p.report(finding.JWTNotRequired, rule.at, "this lets in all that comes through the gateway %s, with a token or without", called(in.from.Workload)).
					so("ALLOW rules and sources are alternatives, so the one that demands a token restricts nothing").see(demand.at, "the rule that demands one").
					fix("put the principal and requestPrincipals in one source")
			}
		}
	}
}

// tokenStripped reports a gateway that checks the same token first, and removes it.
func (p *pass) tokenStripped(w *mesh.Workload, own []issuer) {
	for _, in := range where(arrivals(p.c, w), func(in arrival) bool { return in.from.server != nil }) {
		for _, first := range issuersOn(p.c, in.from.Workload) {
			if !first.GetForwardOriginalToken() && len(first.GetFromParams())+len(first.GetFromCookies()) == 0 &&
				slices.ContainsFunc(own, func(rule issuer) bool { return rule.GetIssuer() == first.GetIssuer() }) {
				p.report(finding.JWTNotValidated, first.at.At(".issuer"), "the gateway %s removes the token after checking it, and %s demands it again", called(in.from.Workload), called(w)).
					so("requests with a valid token get 403").see(own[0].at, "the second check").fix("set forwardOriginalToken: true")
			}
		}
	}
}

// preflight asks whether a browser's CORS preflight, which never has a token, gets as far as the route that answers it.
func (p *pass) preflight(vs *mesh.VirtualService, route mesh.HTTPRule) {
	if route.GetCorsPolicy() == nil {
		return
	}
	for _, from := range gatewayCallers(p.c, vs) {
		demand, demanded := demandsToken(p.c, from.Workload)
		policy := mesh.Object(p.c, demand.at.Object)
		if demanded && every(clausesIn(enforced(p.c, from.Workload, authorization(policy).GetAction())), func(rule clause) bool {
			return slices.ContainsFunc(rule.tests(), test.token) && len(rule.to) == 0
		}) {
			p.report(finding.CallerDenied, demand.at, "the gateway %s demands a token before its CORS policy answers, and a preflight has none", called(from.Workload)).
				so("browsers get 403 for OPTIONS, and never send the request").see(route.At("corsPolicy"), "the CORS policy").fix("let the method OPTIONS through")
		}
	}
}

// tokenPlaces asks whether a token can be read from where a rule looks for it.
func tokenPlaces(p *pass) {
	for _, rule := range issuersIn(p.o) {
		for i, header := range rule.GetFromHeaders() {
			if strings.EqualFold(header.GetName(), "authorization") && header.GetPrefix() == "" && len(rule.GetFromHeaders()) == 1 {
				p.report(finding.JWTNotValidated, rule.at.At(".fromHeaders[%d]", i), "with no prefix, the word Bearer is taken for part of the token").
					so("requests that send a bearer token get 401").fix(`add prefix: "Bearer ", or remove fromHeaders`).when(true, finding.Warning)
			}
		}
	}
}
