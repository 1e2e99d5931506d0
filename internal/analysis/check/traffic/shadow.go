package traffic

import (
	"slices"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/base/sieve"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// routeMatch is a match, and where its rule is written.
type routeMatch struct {
	mesh.Match
	rule finding.Origin
}

// matchesOf lists the matches of some rules in order. A rule with no match gives one that asks for nothing.
func matchesOf(rules []*mesh.RouteRule) []routeMatch {
	var all []routeMatch
	for _, rule := range rules {
		for _, m := range rule.MatchesOrAny() {
			all = append(all, routeMatch{m, rule.Origin})
		}
	}
	return all
}

func shadowedRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	reportShadows(p, matchesOf(vs.HTTP), mesh.Match.CoversRequests)
	reportShadows(p, matchesOf(vs.TLS), func(a, b mesh.Match) bool {
		return a.Caller.Covers(b.Caller) && subsetOf(b.Subnets, a.Subnets) && subsetOf(b.ServerNames, a.ServerNames)
	})
	reportShadows(p, matchesOf(vs.TCP), func(a, b mesh.Match) bool {
		// The more specific of two subnets wins, whatever their order.
		return a.Caller.Covers(b.Caller) && slices.Equal(a.Subnets, b.Subnets)
	})
}

// reportShadows reports each match that an earlier one covers.
func reportShadows(p *rule.Pass, matches []routeMatch, covers func(a, b mesh.Match) bool) {
	index := sieve.New(matches, routeMatch.Needs)
	for i, later := range matches {
		for j := range index.Candidates(later.Example()) {
			if j >= i {
				break
			}
			earlier := matches[j]
			if !covers(earlier.Match, later.Match) {
				continue
			}
			switch d := shadowed(p, earlier, later); {
			case earlier.rule == later.rule:
				d.Istio("IST0131").Help("remove it").As(finding.Info)
			case !covers(later.Match, earlier.Match) && earlier.Origin != earlier.rule:
				d.Istio("IST0131").Note("routes are tried in order, so this one never applies")
			default:
				d.Note("routes are tried in order, so this one never applies")
			}
			break
		}
	}
}

func shadowed(p *rule.Pass, earlier, later routeMatch) *finding.Draft {
	return p.Report(finding.UnreachableRoute, later.Origin, "an earlier match takes every request that this one would").
		See(earlier.Origin, "the earlier match").Help("put the narrower route first")
}

func catchAll(m routeMatch) bool { return m.CoversRequests(mesh.Match{}) }

// hostMatches is the HTTP matches of all the VirtualServices of a host, and the one that each belongs to.
type hostMatches struct {
	matches []routeMatch
	owners  []*mesh.Route
	sieve   *sieve.Sieve
}

var matchesOfHost = memo.Define("check.matchesOfHost", func(c *memo.Ctx, host string) (h hostMatches) {
	for _, vs := range facts.VirtualServicesFor(c, facts.HostKey(host)) {
		if !slices.Contains(vs.Hosts, host) {
			continue
		}
		for _, m := range matchesOf(vs.HTTP) {
			h.matches, h.owners = append(h.matches, m), append(h.owners, vs)
		}
	}
	h.sieve = sieve.New(h.matches, routeMatch.Needs)
	return h
}, nil)

func mergedRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	for _, host := range vs.Hosts {
		if len(facts.VirtualServicesByHost.Refs(p.Ctx, facts.HostKey(host))) < 2 {
			continue
		}
		all := matchesOfHost.Get(p.Ctx, host)
		for _, own := range matchesOf(vs.HTTP) {
			for i := range all.sieve.Candidates(own.Example()) {
				other, theirs := all.owners[i], all.matches[i]
				if other.Ref == vs.Ref || !hides(mesh.Object(p.Ctx, other.Ref), theirs, p.Object, own) || !joined(p.Ctx, vs, other) {
					continue
				}
				if d := shadowed(p, theirs, own); theirs.rule == own.rule { // both delegate to the same rules
					d.Istio("IST0131").Help("remove it").As(finding.Info)
				} else {
					d.Note("a gateway joins the VirtualServices of a host in the order of their creation").
						Help("put both routes in one VirtualService, the narrower first")
				}
				break
			}
		}
	}
}

// hides reports whether a rival's match takes all the requests of an object's own, once a gateway has joined the two.
// Where nothing says which is older, either may come first. A catch-all is moved last, and so hides only another.
func hides(rival *resource.Object, theirs routeMatch, o *resource.Object, own routeMatch) bool {
	first := resource.CompareAge(rival, o) < 0
	if catchAll(theirs) {
		return first && catchAll(own)
	}
	return theirs.CoversRequests(own.Match) && (first || rival.Created.IsZero() && !own.CoversRequests(theirs.Match))
}

// subsetOf treats an empty list as everything.
func subsetOf[T comparable](inner, outer []T) bool {
	return len(outer) == 0 || len(inner) > 0 && lists.Subset(inner, outer)
}

func wildcardRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	own := matchesOf(vs.HTTP)
	for i, host := range vs.Hosts {
		if hostname.IsWildcard(host) || len(own) == 0 || len(facts.VirtualServicesByHost.Refs(p.Ctx, host)) > 1 {
			continue
		}
		for _, other := range facts.VirtualServicesFor(p.Ctx, facts.AnyWildcard) {
			covers := slices.ContainsFunc(other.Hosts, func(wildcard string) bool { return hostname.Covers(wildcard, host) })
			if !covers || slices.Contains(other.Hosts, host) || !joined(p.Ctx, vs, other) {
				continue
			}
			for _, theirs := range matchesOf(other.HTTP) {
				if !slices.ContainsFunc(own, func(m routeMatch) bool { return m.CoversRequests(theirs.Match) }) {
					p.Report(finding.UnreachableRoute, vs.HostOrigin(i),
						"%s gets only its own routes, and none of those that %s has for a wildcard over it", host, other.Ref).
						Istio("").
						Note("requests for it that only those match get 404").See(theirs.Origin, "a route that no longer applies to it").
						Help("repeat those routes here")
				}
			}
		}
	}
}
