package traffic

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

func routeSettings(p *rule.Pass) {
	vs := p.VirtualService()
	for _, rule := range vs.HTTP {
		retries(p, rule)
		faults(p, rule)
		weights(p, rule)
		mirrors(p, rule)
		redirect(p, vs, rule)
		cors(p, vs, rule)
		if dollarGroup.MatchString(rule.GetRewrite().GetUriRegexRewrite().GetRewrite()) {
			p.Report(finding.RouteSuspect, rule.At("rewrite.uriRegexRewrite.rewrite"),
				"$1 is sent as it is, since groups are written with a backslash").
				Help(`write \1`).As(finding.Error)
		}
		for i, match := range rule.GetMatch() {
			at := func(field string) finding.Origin { return rule.At(compiled.Index("match", i) + "." + field) }
			pathMatch(p, vs, match, at)
			headerMatches(p, vs, match, at)
			rewrite(p, rule, match)
		}
	}
}

func retries(p *rule.Pass, rule mesh.HTTPRule) {
	timeout, perTry := rule.GetTimeout().AsDuration(), rule.GetRetries().GetPerTryTimeout().AsDuration()
	if rule.GetRetries().GetAttempts() > 0 && timeout > 0 && perTry >= timeout {
		p.Report(finding.RouteSettingInert, rule.At("retries.perTryTimeout"),
			"one try may take %s, and the whole request only %s", perTry, timeout).
			Note("a try that hangs uses up the timeout, so it is never retried").See(rule.At("timeout"), "the timeout covers all tries").
			Help("raise timeout, or lower perTryTimeout")
	} else if tries := time.Duration(rule.GetRetries().GetAttempts() + 1); timeout > 0 && tries > 1 && perTry*(tries/2) >= timeout {
		p.Report(finding.RouteSettingInert, rule.At("retries.attempts"),
			"of %d tries that hang for %s each, at most half start within the timeout of %s", int(tries), perTry, timeout).
			See(rule.At("timeout"), "the timeout covers all tries").Help("raise timeout to %s, or lower attempts", perTry*tries)
	}
}

func faults(p *rule.Pass, rule mesh.HTTPRule) {
	delay, abort := rule.GetFault().GetDelay(), rule.GetFault().GetAbort()
	if delay != nil && delay.GetPercentage() == nil && delay.GetPercent() == 0 { //nolint:staticcheck // still honoured
		p.Report(finding.RouteSettingInert, rule.At("fault.delay"), "the delay has no percentage, so no request is delayed").
			Help("add percentage: {value: 100}")
	}
	if abort != nil && abort.GetPercentage() == nil {
		p.Report(finding.RouteSettingInert, rule.At("fault.abort"), "the abort has no percentage, so no request is aborted").
			Help("add percentage: {value: 100}")
	}
	const fix = "inject the fault on the server's side, with an EnvoyFilter, or on the next hop"
	if abort != nil && rule.GetRetries().GetAttempts() > 0 {
		p.Report(finding.RouteSettingInert, rule.At("retries"),
			"a fault is injected before the router runs, so these retries do not apply to it").
			See(rule.At("fault.abort"), "the fault").Help(fix)
	}
	if timeout := rule.GetTimeout().AsDuration(); timeout > 0 && delay.GetFixedDelay().AsDuration() >= timeout {
		p.Report(finding.RouteSettingInert, rule.At("timeout"), "the timeout starts after the injected delay, so the delay never trips it").
			See(rule.At("fault.delay"), "the fault").Help(fix)
	}
}

func mirrors(p *rule.Pass, rule mesh.HTTPRule) {
	copies := lists.Map(rule.GetMirrors(), (*networking.HTTPMirrorPolicy).GetDestination)
	field := "mirrors"
	if rule.GetMirror() != nil {
		copies, field = append(copies, rule.GetMirror()), "mirror"
	}
	if rule.GetMirrorPercentage() != nil && rule.GetMirror() == nil {
		p.Report(finding.RouteSettingInert, rule.At("mirrorPercentage"), "mirrorPercentage applies to mirror, and the route has none").
			Help("add mirror, or give each entry of mirrors its own percentage")
	}
	for _, to := range copies {
		if shares := rule.GetRoute(); len(shares) == 1 && proto.Equal(shares[0].GetDestination(), to) {
			p.Report(finding.RouteSuspect, rule.At(field), "requests are mirrored to the destination that serves them").
				Note("it handles each of them twice").Help("mirror to another subset or host")
		}
	}
}

func weights(p *rule.Pass, rule mesh.HTTPRule) {
	shares := rule.GetRoute()
	if len(shares) < 2 {
		return
	}
	var sum int64
	for _, share := range shares {
		sum += int64(share.GetWeight())
	}
	idle := slices.IndexFunc(shares, func(share *networking.HTTPRouteDestination) bool { return share.GetWeight() == 0 })
	switch {
	case idle >= 0 && sum > 0 && sum < 100:
		p.Report(finding.RouteSuspect, rule.Origin.At(".route[%d]", idle),
			"this destination has no weight, so it gets nothing and not the remaining %d%%", 100-sum).
			Help("give it weight %d", 100-sum)
	case sum > 0 && sum != 100:
		p.Report(finding.RouteSuspect, rule.At("route"), "the weights add up to %d, so each is a share of that and not a percentage", sum).
			Help("make them add up to 100").As(finding.Info)
	}
	if idle >= 0 {
		return
	}
	for _, share := range shares {
		d := share.GetDestination()
		for _, s := range mesh.ServicesNamed(p.Ctx, d.GetHost()) {
			destination := mesh.RuleFor(p.Ctx, mesh.Client{Scope: mesh.Scope{Namespace: rule.Origin.Object.Namespace}}, s.ServiceID)
			if balancer := destination.Policy(d.GetPort().GetNumber(), d.GetSubset()).LoadBalancer; d.GetSubset() != "" &&
				balancer.Value.GetConsistentHash() != nil {
				p.Report(finding.RouteSuspect, rule.At("route"),
					"the weighted split is random for each request, and the hash only picks a pod within a subset").
					Note("a session moves between the subsets").See(balancer.Origin, "the consistent hash").
					Help("route by a header or cookie in place of weights")
			}
		}
	}
}

var dollarGroup = regexp.MustCompile(`\$\{?\d`)

func rewrite(p *rule.Pass, rule mesh.HTTPRule, match *networking.HTTPMatchRequest) {
	prefix, to := match.GetUri().GetPrefix(), rule.GetRewrite().GetUri()
	openEnded := strings.Contains(match.GetUri().GetRegex(), ".*") || strings.Contains(match.GetUri().GetRegex(), ".+")
	expectsRest := to == "/" || dollarGroup.MatchString(to) || strings.Contains(to, `\`)
	if openEnded && expectsRest {
		p.Report(finding.RouteSuspect, rule.At("rewrite.uri"), "after a regex match, the whole path becomes %s, letter for letter", to).
			Help("use uriRegexRewrite to keep a part of the path").AsIf(finding.Error, to != "/")
	}
	if prefix == "" || to == "" {
		return
	}
	withSlash := func(other *networking.HTTPMatchRequest) bool { return other.GetUri().GetPrefix() == prefix+"/" }
	earlier := rule.GetMatch()[:slices.Index(rule.GetMatch(), match)]
	for _, before := range p.VirtualService().HTTP {
		if before.Origin == rule.Origin {
			break
		}
		earlier = slices.Concat(earlier, before.GetMatch())
	}
	switch from, into := strings.HasSuffix(prefix, "/"), strings.HasSuffix(to, "/"); {
	case !from && into && !slices.ContainsFunc(earlier, withSlash):
		p.Report(finding.RouteSuspect, rule.At("rewrite.uri"), "%s/x is rewritten to %s/x, with two slashes", prefix, to).
			Help("match the prefix %s/ first", prefix)
	case from && !into && strings.TrimSpace(to) != "":
		p.Report(finding.RouteSuspect, rule.At("rewrite.uri"), "%sx is rewritten to %sx, with no slash between", prefix, to).
			Help("rewrite to %s/", to)
	}
}

// redirect asks whether the request that a redirect causes comes back to the same route.
func redirect(p *rule.Pass, vs *mesh.VirtualService, rule mesh.HTTPRule) {
	to := rule.GetRedirect()
	if to == nil || to.GetRedirectPort() != nil || to.GetAuthority() != "" && !slices.Contains(vs.Hosts, to.GetAuthority()) {
		return
	}
	if to.GetScheme() != "" && !slices.ContainsFunc(facts.GatewayCallers(p.Ctx, vs), func(from facts.Caller) bool {
		return from.Server.Terminates() == (to.GetScheme() == "https") &&
			from.Takes(facts.Route{Kind: "http", Conditions: facts.ConditionsOf(rule.GetMatch())})
	}) {
		return
	}
	matches := httpMatches(vs)
	for _, m := range lists.Filter(matches, func(m httpMatch) bool { return m.route == rule.Origin }) {
		next := &networking.HTTPMatchRequest{
			Uri: cmp.Or(exactly(to.GetUri()), m.match.GetUri()), Scheme: cmp.Or(exactly(to.GetScheme()), m.match.GetScheme()),
			Authority: cmp.Or(exactly(to.GetAuthority()), m.match.GetAuthority()), Port: m.match.GetPort(), Gateways: m.match.GetGateways(),
		}
		taken := slices.IndexFunc(matches, func(first httpMatch) bool { return httpCovers(first.match, next) })
		if taken >= 0 && matches[taken].route == rule.Origin {
			p.Report(finding.RedirectLoop, rule.At("redirect"), "the redirected request matches this route again").
				Note("clients loop until they give up").Help("narrow the match, or put a route for the target before this one")
		}
	}
}
