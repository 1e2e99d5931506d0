package gateways

import (
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/gatewayapi"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// This file tells those who run Istio 1.29 where it would not do what their objects say, and what telltale does.

// mayRunIstio reports whether istiod may be what serves the object. A Gateway's class tells. For the mesh's own objects it is
// taken to be, unless the only Gateways are of telltale's class.
func mayRunIstio(p *rule.Pass) bool {
	if !facts.IsOfCommand(p.Ctx) {
		return false
	}
	if mesh.IsListenerParent(p.Kind) {
		return mesh.ParentGatewayOf(p.Ctx, p.Ref).Controller == gatewayapi.IstioController
	}
	for _, a := range mesh.AttachmentsOf(p.Ctx, p.Ref) {
		if a.Controller == gatewayapi.IstioController {
			return true
		}
	}
	inMesh := p.Kind == resource.BackendTLSPolicy || len(mesh.ServiceParents(p.Ctx, p.Ref)) > 0
	return inMesh && !onlyOurGateways.Get(p.Ctx, struct{}{})
}

var onlyOurGateways = memo.Define("check.onlyOurGateways", func(c *memo.Ctx, _ struct{}) bool {
	var controllers []string
	for _, ref := range mesh.RefsOfKind(c, resource.KubernetesGateway) {
		if gateway := mesh.SettingsOf(c, ref); gateway != nil {
			controllers = append(controllers, gateway.Controller)
		}
	}
	return len(controllers) > 0 && !slices.Contains(controllers, gatewayapi.IstioController)
}, memo.Same)

// onIstio adds a note that holds only for those who run Istio.
func onIstio(p *rule.Pass, d *finding.Draft, note string) *finding.Draft {
	if mayRunIstio(p) {
		d.Note("%s", note)
	}
	return d
}

func listenersOnIstio(p *rule.Pass) {
	if !mayRunIstio(p) {
		return
	}
	if p.Kind == resource.ListenerSet {
		p.Report(finding.DiffersOnIstio, p.At("kind"), "Istio 1.29 does not read this kind, so it runs none of these listeners").
			Help("write the listeners in the Gateway itself")
		return
	}
	all := mesh.ListenersAsRun(p.Ctx, p.Ref)
	isAlpha := func(l *mesh.Listener) bool {
		return (l.Protocol == mesh.TCP || l.Protocol == mesh.TLS) && !l.AutoPassthrough()
	}
	if i := slices.IndexFunc(all, isAlpha); i >= 0 {
		p.Report(finding.DiffersOnIstio, all[i].Origin.At(".protocol"),
			"Istio 1.29 serves TCP and TLS listeners only if they are switched on").
			Help("run istiod with PILOT_ENABLE_ALPHA_GATEWAY_API=true").As(finding.Info).OfVariant(finding.NeedsAlphaGatewayAPI)
	}
	for _, l := range all {
		validation, at := mesh.ClientValidation(p.Object, l.Declared.Number)
		if validation == nil || !l.Terminates() {
			continue
		}
		if validation.Mode == gatewayv1.AllowInsecureFallback {
			p.Report(finding.DiffersOnIstio, at.At(".mode"),
				"Istio ignores AllowInsecureFallback, and refuses clients with no valid certificate").
				Help("until every client has one, leave validation out for the port")
		}
		if len(validation.CACertificateRefs) > 1 {
			p.Report(finding.DiffersOnIstio, at.At(".caCertificateRefs[1]"),
				"Istio takes one CA reference only, and does not run the listener %s", l.Section).
				Help("put the certificates of all the CAs in one ca.crt")
		}
	}
}

func rulesOnIstio(p *rule.Pass) {
	if !mayRunIstio(p) {
		return
	}
	if spec := resource.Spec[*gatewayv1.HTTPRouteSpec](p.Object); spec != nil {
		for i, r := range spec.Rules {
			httpRuleOnIstio(p, r, p.At("spec.rules[%d]", i))
		}
	}
	if spec := resource.Spec[*gatewayv1.GRPCRouteSpec](p.Object); spec != nil {
		for i, r := range spec.Rules {
			grpcRuleOnIstio(p, r, p.At("spec.rules[%d]", i))
		}
	}
	if p.Kind == resource.TLSRoute {
		tlsRouteOnIstio(p)
	}
	if slices.Contains(requestKinds, p.Kind) {
		for _, t := range tablesOf(p) {
			tableOnIstio(p, t)
		}
	}
}

func httpRuleOnIstio(p *rule.Pass, r gatewayv1.HTTPRouteRule, at finding.Origin) {
	prefix := "/"
	for i, match := range r.Matches {
		if match.Path != nil && match.Path.Value != nil {
			prefix = *match.Path.Value
		}
		for j, header := range match.Headers {
			repeats := func(earlier gatewayv1.HTTPHeaderMatch) bool {
				return strings.EqualFold(string(earlier.Name), string(header.Name))
			}
			if slices.ContainsFunc(match.Headers[:j], repeats) {
				p.Report(finding.DiffersOnIstio, at.At(".matches[%d].headers[%d]", i, j),
					"this repeats the name of an earlier header; Istio asks for both values, and the Gateway API only for the first").
					Help("remove it")
			}
		}
	}
	for i, backend := range r.BackendRefs {
		for j, filter := range backend.Filters {
			if filter.URLRewrite != nil || filter.RequestRedirect != nil || filter.RequestMirror != nil || filter.CORS != nil {
				backendFilterOnIstio(p, at.At(".backendRefs[%d].filters[%d]", i, j))
			}
		}
	}
	if r.Retry != nil && ptr.Deref(r.Retry.Attempts, 1) > 0 {
		p.Report(finding.DiffersOnIstio, at.At(".retry"), "Istio does not retry a connection that breaks, or a try that times out").
			Help("if those must be retried, use a VirtualService with reset in retryOn").As(finding.Info)
	}
	for i, filter := range r.Filters {
		if rewrite := filter.URLRewrite; rewrite != nil {
			prefixOnIstio(p, prefix, rewrite.Path, at.At(".filters[%d].urlRewrite.path", i), false)
		} else if redirect := filter.RequestRedirect; redirect != nil {
			prefixOnIstio(p, prefix, redirect.Path, at.At(".filters[%d].requestRedirect.path", i), true)
		}
	}
}

func grpcRuleOnIstio(p *rule.Pass, r gatewayv1.GRPCRouteRule, at finding.Origin) {
	for i, backend := range r.BackendRefs {
		for j, filter := range backend.Filters {
			if filter.RequestMirror != nil {
				backendFilterOnIstio(p, at.At(".backendRefs[%d].filters[%d]", i, j))
			}
		}
	}
}

func backendFilterOnIstio(p *rule.Pass, at finding.Origin) {
	p.Report(finding.DiffersOnIstio, at, "Istio drops the whole route for a backend's filter that does more than edit headers").
		Note("it still reports the route as Accepted").Help("move the filter to the rule")
}

func prefixOnIstio(p *rule.Pass, matched string, path *gatewayv1.HTTPPathModifier, at finding.Origin, redirects bool) {
	if path == nil || path.ReplacePrefixMatch == nil {
		return
	}
	switch with := *path.ReplacePrefixMatch; {
	case matched == "/" && strings.Trim(with, "/") != "" && (!redirects || !strings.HasSuffix(with, "/")):
		with = strings.TrimSuffix(with, "/")
		p.Report(finding.DiffersOnIstio, at,
			"Istio loses a slash here, and makes /x into %sx where the Gateway API makes it %s/x", with, with).
			Help("match on a longer prefix than /, or have the backend serve under /")
	case redirects && matched != "/" && with == "/":
		p.Report(finding.DiffersOnIstio, at, "Istio doubles a slash here, and redirects %s/x to //x", strings.TrimSuffix(matched, "/")).
			Help("redirect to a longer prefix than /, or use ReplaceFullPath")
	}
}

func tlsRouteOnIstio(p *rule.Pass) {
	for _, l := range lists.Filter(facts.ListenersOf(p.Ctx, p.Ref), (*mesh.Listener).Terminates) {
		p.Report(finding.DiffersOnIstio, p.At("spec.parentRefs"), "Istio refuses a TLSRoute on a listener that terminates TLS").
			See(l.Origin, "the listener").Help("use a TCPRoute there")
	}
	for _, r := range mesh.RouteOf(p.Ctx, p.Ref).TLS {
		if lists.All(r.Backends, mesh.Backend.Idle) {
			p.Report(finding.DiffersOnIstio, r.At("route"),
				"Istio drops a TLSRoute whose weights are all 0, and gives its connections to any wider route").
				Help("to refuse them, route them to a Service with no endpoints")
		}
	}
}

func tableOnIstio(p *rule.Pass, t table) {
	r := rankings.Get(p.Ctx, t.members)
	if r.overtaken != nil && r.overtaken.Route == p.Ref {
		p.Report(finding.DiffersOnIstio, r.overtaken.Match.Origin,
			"for %s, Istio tries a less specific match of another route first", t.host).
			Note("it ranks together only the routes that write the host in the same way").
			See(r.by.Match.Origin, "the match that it tries first").
			Help("give both routes the same hostnames")
	}
	// Those that take every request are last.
	first := len(r.ordered)
	for first > 0 && r.ordered[first-1].TakesAll() {
		first--
	}
	for _, own := range mesh.CandidatesOf[struct{}](p.Ctx, mesh.Member{Route: p.Ref}) {
		if own.Match.On(mesh.Path).Comparison != mesh.Regex || own.TakesAll() {
			continue
		}
		for _, all := range r.ordered[first:] {
			if all.Match.On(mesh.Path).Comparison == mesh.Prefix && all.Route.Kind == p.Kind {
				p.Report(finding.DiffersOnIstio, own.Match.Origin,
					"Istio tries the prefix / before any regular expression, and so never this match").
					See(all.Match.Origin, "the match for /").Help("write that one as the regular expression .*, or this one as a prefix")
			}
		}
	}
	if p.Kind != resource.GRPCRoute {
		return
	}
	for member := range t.members.All() {
		if member.Route.Kind == resource.HTTPRoute && member.Route.Namespace == p.Namespace {
			p.Report(finding.DiffersOnIstio, mesh.HostsOrigin(p.Ref),
				"Istio drops this route for %s, and still reports it as Accepted", t.host).
				Note("it cannot serve a GRPCRoute and an HTTPRoute of one namespace for one host").
				See(member.Route.AtName(), "the HTTPRoute").
				Help("give it a host name of its own, or write its rules in the HTTPRoute")
		}
	}
}
