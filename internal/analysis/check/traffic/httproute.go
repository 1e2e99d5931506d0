package traffic

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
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
		if dollarGroup.MatchString(rule.Rewrite.GetUriRegexRewrite().GetRewrite()) {
			p.Report(finding.RouteSuspect, rule.At("rewrite.uriRegexRewrite.rewrite"),
				"$1 is sent as it is, since groups are written with a backslash").
				Help(`write \1`).As(finding.Error)
		}
		for i, match := range rule.Matches {
			pathMatch(p, vs, match)
			headerMatches(p, vs, match)
			rewrite(p, rule, i)
		}
	}
}

func retries(p *rule.Pass, rule *mesh.RouteRule) {
	timeout, perTry := rule.Timeout.AsDuration(), rule.Retries.GetPerTryTimeout().AsDuration()
	if rule.Retries.GetAttempts() > 0 && timeout > 0 && perTry >= timeout {
		p.Report(finding.RouteSettingInert, rule.At("retries.perTryTimeout"),
			"one try may take %s, and the whole request only %s", perTry, timeout).
			Note("a try that hangs uses up the timeout, so it is never retried").See(rule.At("timeout"), "the timeout covers all tries").
			Help("raise timeout, or lower perTryTimeout")
	} else if tries := time.Duration(rule.Retries.GetAttempts() + 1); timeout > 0 && tries > 1 && perTry*(tries/2) >= timeout {
		p.Report(finding.RouteSettingInert, rule.At("retries.attempts"),
			"of %d tries that hang for %s each, at most half start within the timeout of %s", int(tries), perTry, timeout).
			See(rule.At("timeout"), "the timeout covers all tries").Help("raise timeout to %s, or lower attempts", perTry*tries)
	}
}

func faults(p *rule.Pass, rule *mesh.RouteRule) {
	delay, abort := rule.Fault.GetDelay(), rule.Fault.GetAbort()
	if delay != nil && delay.GetPercentage() == nil && delay.GetPercent() == 0 { //nolint:staticcheck // still honoured
		p.Report(finding.RouteSettingInert, rule.At("fault.delay"), "the delay has no percentage, so no request is delayed").
			Help("add percentage: {value: 100}")
	}
	if abort != nil && abort.GetPercentage() == nil {
		p.Report(finding.RouteSettingInert, rule.At("fault.abort"), "the abort has no percentage, so no request is aborted").
			Help("add percentage: {value: 100}")
	}
	const fix = "inject the fault on the server's side, with an EnvoyFilter, or on the next hop"
	if abort != nil && rule.Retries.GetAttempts() > 0 {
		p.Report(finding.RouteSettingInert, rule.At("retries"),
			"a fault is injected before the router runs, so these retries do not apply to it").
			See(rule.At("fault.abort"), "the fault").Help(fix)
	}
	if timeout := rule.Timeout.AsDuration(); timeout > 0 && delay.GetFixedDelay().AsDuration() >= timeout {
		p.Report(finding.RouteSettingInert, rule.At("timeout"), "the timeout starts after the injected delay, so the delay never trips it").
			See(rule.At("fault.delay"), "the fault").Help(fix)
	}
}

func mirrors(p *rule.Pass, rule *mesh.RouteRule) {
	field := "mirrors"
	if slices.ContainsFunc(rule.Mirrors, func(to mesh.Backend) bool { return to.Origin == rule.At("mirror") }) {
		field = "mirror"
	} else if at := rule.At("mirrorPercentage"); setsMirrorPercentage(p, at) {
		p.Report(finding.RouteSettingInert, at, "mirrorPercentage applies to mirror, and the route has none").
			Help("add mirror, or give each entry of mirrors its own percentage")
	}
	if len(rule.Backends) != 1 {
		return
	}
	for _, to := range rule.Mirrors {
		if only := rule.Backends[0]; to.Host == only.Host && to.Subset == only.Subset && to.Port == only.Port {
			p.Report(finding.RouteSuspect, rule.At(field), "requests are mirrored to the destination that serves them").
				Note("it handles each of them twice").Help("mirror to another subset or host")
		}
	}
}

// setsMirrorPercentage reads the VirtualService itself, because a percentage with no mirror leaves nothing in the route.
func setsMirrorPercentage(p *rule.Pass, at finding.Origin) bool {
	for i, written := range facts.VirtualService(mesh.Object(p.Ctx, at.Object)).GetHttp() {
		if written.GetMirrorPercentage() != nil && at == at.Object.At("spec.http[%d].mirrorPercentage", i) {
			return true
		}
	}
	return false
}

func weights(p *rule.Pass, rule *mesh.RouteRule) {
	shares := rule.Backends
	if len(shares) < 2 {
		return
	}
	var sum int64
	for _, share := range shares {
		sum += int64(share.Weight)
	}
	idle := slices.IndexFunc(shares, mesh.Backend.Idle)
	switch {
	case idle >= 0 && sum > 0 && sum < 100:
		p.Report(finding.RouteSuspect, shares[idle].Entry,
			"this destination has no weight, so it gets nothing and not the remaining %d%%", 100-sum).
			Help("give it weight %d", 100-sum)
	case sum > 0 && sum != 100:
		p.Report(finding.RouteSuspect, rule.At("route"), "the weights add up to %d, so each is a share of that and not a percentage", sum).
			Help("make them add up to 100").As(finding.Info)
	}
	if idle >= 0 {
		return
	}
	for _, b := range lists.Filter(shares, facts.HasSubset) {
		for _, s := range mesh.ServicesNamed(p.Ctx, b.Host) {
			destination := mesh.DestinationRuleFor(p.Ctx, mesh.Client{Scope: mesh.Scope{Namespace: rule.Origin.Object.Namespace}},
				s.ServiceID)
			if balancer := destination.Policy(b.Port, b.Subset).LoadBalancer; balancer.Value.GetConsistentHash() != nil {
				p.Report(finding.RouteSuspect, rule.At("route"),
					"the weighted split is random for each request, and the hash only picks a pod within a subset").
					Note("a session moves between the subsets").See(balancer.Origin, "the consistent hash").
					Help("route by a header or cookie in place of weights")
			}
		}
	}
}

var dollarGroup = regexp.MustCompile(`\$\{?\d`)

// rewrite asks what a route's rewrite makes of the paths that its match of that index takes.
func rewrite(p *rule.Pass, rule *mesh.RouteRule, index int) {
	path := rule.Matches[index].On(mesh.Path)
	prefix, to := path.As(mesh.Prefix), rule.Rewrite.GetUri()
	openEnded := strings.Contains(path.As(mesh.Regex), ".*") || strings.Contains(path.As(mesh.Regex), ".+")
	expectsRest := to == "/" || dollarGroup.MatchString(to) || strings.Contains(to, `\`)
	if openEnded && expectsRest {
		p.Report(finding.RouteSuspect, rule.At("rewrite.uri"), "after a regex match, the whole path becomes %s, letter for letter", to).
			Help("use uriRegexRewrite to keep a part of the path").AsIf(finding.Error, to != "/")
	}
	if prefix == "" || to == "" {
		return
	}
	withSlash := func(other mesh.Match) bool { return other.On(mesh.Path).As(mesh.Prefix) == prefix+"/" }
	earlier := rule.Matches[:index]
	for _, before := range p.VirtualService().HTTP {
		if before.Origin == rule.Origin {
			break
		}
		earlier = slices.Concat(earlier, before.Matches)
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
func redirect(p *rule.Pass, vs *mesh.Route, rule *mesh.RouteRule) {
	to := rule.Redirect
	if to == nil || to.GetRedirectPort() != nil || to.GetAuthority() != "" && !slices.Contains(vs.Hosts, to.GetAuthority()) {
		return
	}
	if to.GetScheme() != "" && !slices.ContainsFunc(facts.GatewayCallers(p.Ctx, vs), func(from facts.Caller) bool {
		return from.Server.Terminates() == (to.GetScheme() == "https") &&
			from.Takes(rule)
	}) {
		return
	}
	matches := matchesOf(vs.HTTP)
	for _, m := range rule.MatchesOrAny() {
		next := mesh.Match{Caller: mesh.CallerMatch{Port: m.Caller.Port, Parents: m.Caller.Parents}, Request: []mesh.RequestMatch{
			redirected(m, mesh.Path, to.GetUri()), redirected(m, mesh.Authority, to.GetAuthority()),
			redirected(m, mesh.Scheme, to.GetScheme()),
		}}
		taken := slices.IndexFunc(matches, func(first routeMatch) bool { return first.CoversRequests(next) })
		if taken >= 0 && matches[taken].rule == rule.Origin {
			p.Report(finding.RedirectLoop, rule.At("redirect"), "the redirected request matches this route again").
				Note("clients loop until they give up").Help("narrow the match, or put a route for the target before this one")
		}
	}
}

// redirected is what is known of a part of the next request: the value that the redirect sets, or else what the match asked of it.
func redirected(m mesh.Match, part mesh.RequestPart, value string) mesh.RequestMatch {
	known := mesh.RequestMatch{Part: part, StringMatch: m.On(part).StringMatch}
	if value != "" {
		known.StringMatch = mesh.StringMatch{Comparison: mesh.Exact, Value: value}
	}
	return known
}
