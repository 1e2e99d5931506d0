package traffic

import (
	"slices"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/lists"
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
	reportShadows(p, nil, matchesOf(vs.HTTP), mesh.Match.CoversRequests)
	reportShadows(p, nil, matchesOf(vs.TLS), func(a, b mesh.Match) bool {
		return a.Caller.Covers(b.Caller) && subsetOf(b.Subnets, a.Subnets) && subsetOf(b.ServerNames, a.ServerNames)
	})
	reportShadows(p, nil, matchesOf(vs.TCP), func(a, b mesh.Match) bool {
		// The more specific of two subnets wins, whatever their order.
		return a.Caller.Covers(b.Caller) && slices.Equal(a.Subnets, b.Subnets)
	})
}

// reportShadows reports each of own that an earlier one of own, or one of ahead, covers.
func reportShadows(p *rule.Pass, ahead, own []routeMatch, covers func(a, b mesh.Match) bool) {
	for i, later := range own {
		earlier := own[:i]
		if ahead != nil {
			earlier = ahead
		}
		j := slices.IndexFunc(earlier, func(first routeMatch) bool { return covers(first.Match, later.Match) })
		if j < 0 {
			continue
		}
		d := p.Report(finding.UnreachableRoute, later.Origin, "an earlier match takes every request that this one would").
			See(earlier[j].Origin, "the earlier match").Help("put the narrower route first")
		switch {
		case earlier[j].rule == later.rule:
			d.Istio("IST0131").Help("remove it").As(finding.Info)
		case ahead != nil:
			d.Note("a gateway joins the VirtualServices of a host in the order of their creation").
				Help("put both routes in one VirtualService, the narrower first")
		case !covers(later.Match, earlier[j].Match) && earlier[j].Origin != earlier[j].rule:
			d.Istio("IST0131").Note("routes are tried in order, so this one never applies")
		default:
			d.Note("routes are tried in order, so this one never applies")
		}
	}
}

func catchAll(m routeMatch) bool { return m.CoversRequests(mesh.Match{}) }

func mergedRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	for _, host := range vs.Hosts {
		for _, other := range facts.VirtualServicesFor(p.Ctx, facts.HostKey(host)) {
			if other.Ref == vs.Ref || !slices.Contains(other.Hosts, host) || !joined(p.Ctx, vs, other) {
				continue
			}
			// Where nothing says which is older, either may come first. A catch-all is moved last, and so hides only another.
			rival, theirs, own := mesh.Object(p.Ctx, other.Ref), matchesOf(other.HTTP), matchesOf(vs.HTTP)
			first := resource.CompareAge(rival, p.Object) < 0
			if !first && !rival.Created.IsZero() {
				continue
			}
			specific := lists.Filter(theirs, func(m routeMatch) bool { return !catchAll(m) })
			if len(specific) > 0 {
				reportShadows(p, specific, own, func(a, b mesh.Match) bool {
					return a.CoversRequests(b) && (first || !b.CoversRequests(a))
				})
			}
			if ends := lists.Filter(theirs, catchAll); first && len(ends) > 0 {
				reportShadows(p, ends, lists.Filter(own, catchAll), mesh.Match.CoversRequests)
			}
		}
	}
}

// subsetOf treats an empty list as everything.
func subsetOf[T comparable](inner, outer []T) bool {
	return len(outer) == 0 || len(inner) > 0 && lists.All(inner, func(entry T) bool { return slices.Contains(outer, entry) })
}

func wildcardRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	own := matchesOf(vs.HTTP)
	for i, host := range vs.Hosts {
		if hostname.IsWildcard(host) || len(own) == 0 {
			continue
		}
		for _, other := range facts.VirtualServicesFor(p.Ctx, facts.AnyWildcard) {
			covers := slices.ContainsFunc(other.Hosts, func(wildcard string) bool { return hostname.Covers(wildcard, host) })
			alone := len(facts.VirtualServicesFor(p.Ctx, host)) <= 1
			if !covers || !alone || slices.Contains(other.Hosts, host) || !joined(p.Ctx, vs, other) {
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
