package check

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// routeSettings asks whether each setting of an HTTP route can take effect as it reads.
func routeSettings(p *pass) {
	vs := p.routed()
	for _, rule := range vs.HTTP {
		p.retries(rule)
		p.faults(rule)
		p.weights(rule)
		p.mirrors(rule)
		p.redirect(vs, rule)
		p.preflight(vs, rule)
		p.cors(vs, rule)
		if dollarGroup.MatchString(rule.GetRewrite().GetUriRegexRewrite().GetRewrite()) {
			p.report(finding.RouteSuspect, rule.At("rewrite.uriRegexRewrite.rewrite"), "$1 is sent as it is, since groups are written with a backslash").fix(`write \1`).when(true, finding.Error)
		}
		for i, match := range rule.GetMatch() {
			at := func(field string) finding.Origin { return rule.At(compiled.Index("match", i) + "." + field) }
			p.pathMatch(vs, match, at)
			p.headerMatches(vs, match, at)
			p.rewrite(rule, match)
			p.claimMatches(vs, match, at("headers"))
		}
	}
}

func (p *pass) retries(rule mesh.HTTPRule) {
	timeout, perTry := rule.GetTimeout().AsDuration(), rule.GetRetries().GetPerTryTimeout().AsDuration()
	if rule.GetRetries().GetAttempts() > 0 && timeout > 0 && perTry >= timeout {
		p.report(finding.RouteSettingInert, rule.At("retries.perTryTimeout"), "one try may take %s, and the whole request only %s", perTry, timeout).
			so("a try that hangs uses up the timeout, so it is never retried").see(rule.At("timeout"), "the timeout covers all tries").
			fix("raise timeout, or lower perTryTimeout")
	} else if tries := time.Duration(rule.GetRetries().GetAttempts() + 1); timeout > 0 && tries > 1 && perTry*(tries/2) >= timeout {
		p.report(finding.RouteSettingInert, rule.At("retries.attempts"), "of %d tries that hang for %s each, at most half start within the timeout of %s", int(tries), perTry, timeout).
			see(rule.At("timeout"), "the timeout covers all tries").fix("raise timeout to %s, or lower attempts", perTry*tries)
	}
}

func (p *pass) faults(rule mesh.HTTPRule) {
	delay, abort := rule.GetFault().GetDelay(), rule.GetFault().GetAbort()
	if delay != nil && delay.GetPercentage() == nil && delay.GetPercent() == 0 { //nolint:staticcheck // still honoured
		p.report(finding.RouteSettingInert, rule.At("fault.delay"), "the delay has no percentage, so no request is delayed").fix("add percentage: {value: 100}")
	}
	if abort != nil && abort.GetPercentage() == nil {
		p.report(finding.RouteSettingInert, rule.At("fault.abort"), "the abort has no percentage, so no request is aborted").fix("add percentage: {value: 100}")
	}
	const fix = "inject the fault on the server's side, with an EnvoyFilter, or on the next hop"
	if abort != nil && rule.GetRetries().GetAttempts() > 0 {
		p.report(finding.RouteSettingInert, rule.At("retries"), "a fault is injected before the router runs, so these retries do not apply to it").
			see(rule.At("fault.abort"), "the fault").fix(fix)
	}
	if timeout := rule.GetTimeout().AsDuration(); timeout > 0 && delay.GetFixedDelay().AsDuration() >= timeout {
		p.report(finding.RouteSettingInert, rule.At("timeout"), "the timeout starts after the injected delay, so the delay never trips it").
			see(rule.At("fault.delay"), "the fault").fix(fix)
	}
}

func (p *pass) mirrors(rule mesh.HTTPRule) {
	copies := each(rule.GetMirrors(), (*networking.HTTPMirrorPolicy).GetDestination)
	field := "mirrors"
	if rule.GetMirror() != nil {
		copies, field = append(copies, rule.GetMirror()), "mirror"
	}
	if rule.GetMirrorPercentage() != nil && rule.GetMirror() == nil {
		p.report(finding.RouteSettingInert, rule.At("mirrorPercentage"), "mirrorPercentage applies to mirror, and the route has none").
			fix("add mirror, or give each entry of mirrors its own percentage")
	}
	for _, to := range copies {
		if shares := rule.GetRoute(); len(shares) == 1 && proto.Equal(shares[0].GetDestination(), to) {
			p.report(finding.RouteSuspect, rule.At(field), "requests are mirrored to the destination that serves them").
				so("it handles each of them twice").fix("mirror to another subset or host")
		}
	}
}

func (p *pass) weights(rule mesh.HTTPRule) {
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
		p.report(finding.RouteSuspect, rule.Origin.At(".route[%d]", idle), "this destination has no weight, so it gets nothing and not the remaining %d%%", 100-sum).
			fix("give it weight %d", 100-sum)
	case sum > 0 && sum != 100:
		p.report(finding.RouteSuspect, rule.At("route"), "the weights add up to %d, so each is a share of that and not a percentage", sum).
			fix("make them add up to 100").when(true, finding.Info)
	}
	if idle >= 0 {
		return
	}
	for _, share := range shares {
		d := share.GetDestination()
		for _, s := range mesh.ServicesNamed(p.c, d.GetHost()) {
			destination := mesh.RuleFor(p.c, mesh.Client{Scope: mesh.Scope{Namespace: rule.Origin.Object.Namespace}}, s.ServiceID)
			if balancer := destination.Policy(d.GetPort().GetNumber(), d.GetSubset()).LoadBalancer; d.GetSubset() != "" && balancer.Value.GetConsistentHash() != nil {
				p.report(finding.RouteSuspect, rule.At("route"), "the weighted split is random for each request, and the hash only picks a pod within a subset").
					so("a session moves between the subsets").see(balancer.Origin, "the consistent hash").fix("route by a header or cookie in place of weights")
			}
		}
	}
}

var dollarGroup = regexp.MustCompile(`\$\{?\d`)

func (p *pass) rewrite(rule mesh.HTTPRule, match *networking.HTTPMatchRequest) {
	prefix, to := match.GetUri().GetPrefix(), rule.GetRewrite().GetUri()
	if pattern := match.GetUri().GetRegex(); to != "" && (strings.Contains(pattern, ".*") || strings.Contains(pattern, ".+")) && (to == "/" || dollarGroup.MatchString(to) || strings.Contains(to, `\`)) {
		p.report(finding.RouteSuspect, rule.At("rewrite.uri"), "after a regex match, the whole path becomes %s, letter for letter", to).
			fix("use uriRegexRewrite to keep a part of the path").when(to != "/", finding.Error)
	}
	if prefix == "" || to == "" {
		return
	}
	withSlash := func(other *networking.HTTPMatchRequest) bool { return other.GetUri().GetPrefix() == prefix+"/" }
	earlier := rule.GetMatch()[:slices.Index(rule.GetMatch(), match)]
	for _, before := range p.routed().HTTP {
		if before.Origin == rule.Origin {
			break
		}
		earlier = slices.Concat(earlier, before.GetMatch())
	}
	switch from, into := strings.HasSuffix(prefix, "/"), strings.HasSuffix(to, "/"); {
	case !from && into && !slices.ContainsFunc(earlier, withSlash):
		p.report(finding.RouteSuspect, rule.At("rewrite.uri"), "%s/x is rewritten to %s/x, with two slashes", prefix, to).
			fix("match the prefix %s/ first", prefix)
	case from && !into && strings.TrimSpace(to) != "":
		p.report(finding.RouteSuspect, rule.At("rewrite.uri"), "%sx is rewritten to %sx, with no slash between", prefix, to).fix("rewrite to %s/", to)
	}
}

// redirect asks whether the request that a redirect causes comes back to the same route.
func (p *pass) redirect(vs *mesh.VirtualService, rule mesh.HTTPRule) {
	to := rule.GetRedirect()
	if to == nil || to.GetRedirectPort() != nil || to.GetAuthority() != "" && !slices.Contains(vs.Hosts, to.GetAuthority()) {
		return
	}
	if to.GetScheme() != "" && !slices.ContainsFunc(gatewayCallers(p.c, vs), func(from caller) bool {
		return from.server.Terminates() == (to.GetScheme() == "https") && from.takes(leg{kind: "http", conditions: conditionsOf(rule.GetMatch())})
	}) {
		return
	}
	matches := httpMatches(vs)
	for _, m := range where(matches, func(m placed[*networking.HTTPMatchRequest]) bool { return m.route == rule.Origin }) {
		next := &networking.HTTPMatchRequest{
			Uri: cmp.Or(exactly(to.GetUri()), m.match.GetUri()), Scheme: cmp.Or(exactly(to.GetScheme()), m.match.GetScheme()),
			Authority: cmp.Or(exactly(to.GetAuthority()), m.match.GetAuthority()), Port: m.match.GetPort(), Gateways: m.match.GetGateways(),
		}
		if i := slices.IndexFunc(matches, func(first placed[*networking.HTTPMatchRequest]) bool { return httpCovers(first.match, next) }); i >= 0 && matches[i].route == rule.Origin {
			p.report(finding.RedirectLoop, rule.At("redirect"), "the redirected request matches this route again").
				so("clients loop until they give up").fix("narrow the match, or put a route for the target before this one")
		}
	}
}
