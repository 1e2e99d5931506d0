package traffic

import (
	"regexp"
	"slices"
	"strings"

	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/model/mesh"
)

var (
	globLike = regexp.MustCompile(`^[\w/-]*/\*$`)
	// Anchored at the start only, or ending in a slash: written as if the rest of the path were free.
	prefixLike  = regexp.MustCompile(`^\^/[\w/|()-]+$|[\w+\])]/$`)
	patternLike = regexp.MustCompile(`\*|\.\+|^\^|\[.*\]|\(.*\)|\{.*\}|/:\w`)
)

// neverMatches reports a match that real requests do not meet. With no other route to take them, they get 404.
func neverMatches(p *rule.Pass, vs *mesh.Route, at finding.Origin, format string, args ...any) *finding.Draft {
	d := p.Report(finding.RouteSettingInert, at, format, args...)
	if len(vs.HTTP) == 0 || slices.ContainsFunc(matchesOf(vs.HTTP), catchAll) {
		return d.Note("real requests do not match, and go to a later route")
	}
	return d.Note("real requests do not match, and get 404 unless another route takes them").As(finding.Error)
}

func pathMatch(p *rule.Pass, vs *mesh.Route, match mesh.Match) {
	want := match.On(mesh.Path)
	never := func(format string, args ...any) *finding.Draft {
		d := neverMatches(p, vs, want.Origin, format, args...)
		return d.AsIf(finding.Warning, takenByAnother(vs, match))
	}
	switch path, pattern := want.As(mesh.Exact, mesh.Prefix), want.As(mesh.Regex); {
	case patternLike.MatchString(path):
		never("%q is compared as plain text, not as a pattern", path).Help("use a plain prefix, or a regex")
	case strings.Contains(path, "?"), strings.Contains(pattern, `\?`):
		// Of the three kinds of match, only a prefix sees the query, and then only its first parameter.
		d := never("the path is compared without its query").Help("match the query with queryParams")
		if want.Comparison == mesh.Prefix {
			d.As(finding.Warning).Message = "a prefix matches a query only if its parameters come first and in this order"
		}
	case path != "" && !strings.HasPrefix(path, "/"):
		never("every path starts with /, and %q does not", path).Help("write /%s", path)
	case globLike.MatchString(pattern):
		never("in a regex, /* means any number of slashes, and the whole path must match").Help("end it in /.* or use a prefix")
	case prefixLike.MatchString(pattern):
		never("a regex must match the whole path, so this one is no prefix").
			Help("end it in .* or use a prefix; or in $ if the path ends there")
	case pattern != "" && match.IgnorePathCase && !strings.Contains(pattern, "(?i"):
		p.Report(finding.RouteSettingInert, match.Origin.At(".ignoreUriCase"), "ignoreUriCase does not apply to a regex").
			Help("start the regex with (?i)")
	}
}

// takenByAnother reports whether another match of the VirtualService takes every path that starts as a faulty match's does.
func takenByAnother(vs *mesh.Route, faulty mesh.Match) bool {
	written := strings.TrimPrefix(faulty.On(mesh.Path).Value, "^")
	stem := written[:strings.IndexAny(written+"*", `*?.([{:\`)]
	return slices.ContainsFunc(matchesOf(vs.HTTP), func(other routeMatch) bool {
		prefix := other.On(mesh.Path).As(mesh.Prefix)
		return other.Origin != faulty.Origin && len(other.Request) == 1 && prefix != "" && strings.HasPrefix(stem, prefix)
	})
}

func headerMatches(p *rule.Pass, vs *mesh.Route, match mesh.Match) {
	never := func(at finding.Origin, format string, args ...any) *finding.Draft {
		return neverMatches(p, vs, at, format, args...)
	}
	if method := match.On(mesh.Method).As(mesh.Exact); method != strings.ToUpper(method) {
		never(match.On(mesh.Method).Origin, "methods are upper case").Help("write %s", strings.ToUpper(method))
	}
	host, _, _ := strings.Cut(match.On(mesh.Authority).As(mesh.Exact), ":")
	foreign := len(vs.Hosts) > 0 && !slices.ContainsFunc(vs.Hosts, func(own string) bool { return hostname.Covers(own, host) })
	if host != "" && foreign && !vs.ForSidecars() {
		never(match.On(mesh.Authority).Origin, "%s is not among the VirtualService's hosts, so its requests never reach these routes",
			host).
			Help("add it to spec.hosts")
	}
	for _, want := range match.Each(mesh.Header, false) {
		name, headers := want.Name, match.Origin.At(".headers")
		excluded, both := match.Counterpart(mesh.RequestMatch{Part: mesh.Header, Name: name, Negated: true})
		switch pattern := want.As(mesh.Regex); {
		case slices.Contains([]string{"uri", "scheme", "method", "authority"}, name):
			never(headers, "this matches a header called %q, not the request's %s", name, name).Help("move it out of headers")
		case (name == "cookie" || name == "user-agent") && pattern != "" && !strings.ContainsAny(pattern, "*+$"):
			never(headers, "a regex must match the whole %s header, not a part of it", name).Help("write .*%s.*", pattern)
		case name == "cookie" && want.As(mesh.Exact) != "":
			p.Report(finding.RouteSuspect, headers, "all cookies share one header, so this matches only a client that has no other").
				Help(`use the regex (.*; ?)?%s(;.*)?`, regexp.QuoteMeta(want.As(mesh.Exact)))
		case name != "accept" && strings.HasSuffix(want.As(mesh.Exact, mesh.Prefix), "*"):
			never(headers, "* is an ordinary character in the value for %s", name).
				Help("use a prefix without it, or {} to match any value")
		case both && excluded.Covers(want.StringMatch, false):
			never(match.Origin.At(".withoutHeaders"), "the match both needs and excludes the header %s", name).Help("remove one of the two")
		}
	}
}

var wellFormedOrigin = regexp.MustCompile(`^(\*|null|[a-z][a-z0-9+.-]*://[^/*,\s]+)$`)

// cors asks whether a browser can meet a route's CORS policy.
func cors(p *rule.Pass, vs *mesh.Route, rule *mesh.RouteRule) {
	if rule.CORS == nil {
		return
	}
	if len(rule.CORS.GetAllowOrigins())+len(rule.CORS.GetAllowOrigin()) == 0 { //nolint:staticcheck // still honoured
		p.Report(finding.RouteSettingInert, rule.At("corsPolicy"), "the policy allows no origin, so the rest of it applies to no request").
			Note("browsers block every cross-origin request").Help("list the origins in allowOrigins")
	}
	for i, origin := range rule.CORS.GetAllowOrigins() {
		exact, prefix := origin.GetExact(), origin.GetPrefix()
		malformed, starred := exact != "" && !wellFormedOrigin.MatchString(exact), len(prefix) > 1 && strings.Contains(prefix, "*")
		if malformed || starred {
			p.Report(finding.RouteSettingInert, rule.At("corsPolicy.allowOrigins").At("[%d]", i),
				"no browser sends the origin %q", exact+prefix).
				Note("its cross-origin requests are blocked").Help("write SCHEME://HOST with no path, and use a regex for a wildcard")
		}
	}
	takesPreflight := func(m routeMatch) bool {
		return m.On(mesh.Method).Covers(mesh.StringMatch{Comparison: mesh.Exact, Value: "OPTIONS"}, false)
	}
	if !slices.ContainsFunc(matchesOf(vs.HTTP), takesPreflight) {
		p.Report(finding.RouteSettingInert, rule.At("corsPolicy"), "a preflight has the method OPTIONS, which no route matches").
			Note("it gets 404, and the browser never sends the request").Help("match OPTIONS too")
	}
}
