package check

import (
	"regexp"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// placed is a match, and where its route is written. A route with no match has one that is nil.
type placed[M any] struct {
	match M
	route finding.Origin
	at    finding.Origin
}

func httpMatches(vs *mesh.VirtualService) []placed[*networking.HTTPMatchRequest] {
	var all []placed[*networking.HTTPMatchRequest]
	for _, rule := range vs.HTTP {
		all = append(all, place(rule.GetMatch(), rule.Origin, func(i int) finding.Origin { return rule.At(compiled.Index("match", i)) })...)
	}
	return all
}

func place[M any](matches []M, route finding.Origin, at func(int) finding.Origin) []placed[M] {
	if len(matches) == 0 {
		return []placed[M]{{route: route, at: route}}
	}
	all := make([]placed[M], len(matches))
	for i, m := range matches {
		all[i] = placed[M]{m, route, at(i)}
	}
	return all
}

// shadowedRoutes asks whether any request gets as far as each match.
func shadowedRoutes(p *pass) {
	vs := p.routed()
	reportShadows(p, nil, httpMatches(vs), httpCovers)
	var tls []placed[*networking.TLSMatchAttributes]
	for i, route := range vs.TLS {
		tls = append(tls, place(route.GetMatch(), vs.At("spec.tls[%d]", i), func(j int) finding.Origin { return vs.At("spec.tls[%d].match[%d]", i, j) })...)
	}
	reportShadows(p, nil, tls, func(a, b *networking.TLSMatchAttributes) bool {
		return sourceCovers(a, b) && subsetOf(b.GetDestinationSubnets(), a.GetDestinationSubnets()) && subsetOf(b.GetSniHosts(), a.GetSniHosts())
	})
	var tcp []placed[*networking.L4MatchAttributes]
	for i, route := range vs.TCP {
		tcp = append(tcp, place(route.GetMatch(), vs.At("spec.tcp[%d]", i), func(j int) finding.Origin { return vs.At("spec.tcp[%d].match[%d]", i, j) })...)
	}
	reportShadows(p, nil, tcp, func(a, b *networking.L4MatchAttributes) bool {
		// The more specific of two subnets wins, whatever their order.
		return sourceCovers(a, b) && slices.Equal(a.GetDestinationSubnets(), b.GetDestinationSubnets())
	})
}

// reportShadows reports each of own that an earlier one of own, or one of ahead, covers.
func reportShadows[M any](p *pass, ahead, own []placed[M], covers func(a, b M) bool) {
	for i, later := range own {
		earlier := own[:i]
		if ahead != nil {
			earlier = ahead
		}
		j := slices.IndexFunc(earlier, func(first placed[M]) bool { return covers(first.match, later.match) })
		if j < 0 {
			continue
		}
		d := p.report(finding.UnreachableRoute, later.at, "an earlier match takes every request that this one would").
			see(earlier[j].at, "the earlier match").fix("put the narrower route first")
		switch {
		case earlier[j].route == later.route:
			d.istio("IST0131").fix("remove it").when(true, finding.Info)
		case ahead != nil:
			d.so("a gateway joins the VirtualServices of a host in the order of their creation").fix("put both routes in one VirtualService, the narrower first")
		case !covers(later.match, earlier[j].match) && earlier[j].at != earlier[j].route:
			d.istio("IST0131").so("routes are tried in order, so this one never applies")
		default:
			d.so("routes are tried in order, so this one never applies")
		}
	}
}

func catchAll(m placed[*networking.HTTPMatchRequest]) bool { return httpCovers(m.match, nil) }

// mergedRoutes asks the same across the VirtualServices that a gateway joins for one host.
func mergedRoutes(p *pass) {
	vs := p.routed()
	for _, host := range vs.Hosts {
		for _, other := range resolved(p.c, routesByHost.Refs(p.c, hostKey(host))) {
			if other.Ref == vs.Ref || !slices.Contains(other.Hosts, host) || !p.joined(vs, other) {
				continue
			}
			// Where nothing says which is older, either may come first. A catch-all is moved last, and so hides only another.
			rival, theirs, own := mesh.Object(p.c, other.Ref), httpMatches(other), httpMatches(vs)
			first := resource.CompareAge(rival, p.o) < 0
			if !first && !rival.Created.IsZero() {
				continue
			}
			specific := where(theirs, func(m placed[*networking.HTTPMatchRequest]) bool { return !catchAll(m) })
			if len(specific) > 0 {
				reportShadows(p, specific, own, func(a, b *networking.HTTPMatchRequest) bool {
					return httpCovers(a, b) && (first || !httpCovers(b, a))
				})
			}
			if ends := where(theirs, catchAll); first && len(ends) > 0 {
				reportShadows(p, ends, where(own, catchAll), httpCovers)
			}
		}
	}
}

// subsetOf treats an empty list as everything.
func subsetOf(inner, outer []string) bool {
	return len(outer) == 0 || len(inner) > 0 && every(inner, func(s string) bool { return slices.Contains(outer, s) })
}

func sourceCovers(a, b mesh.SourceMatch) bool {
	return (a.GetPort() == 0 || a.GetPort() == b.GetPort()) && subsetOf(b.GetGateways(), a.GetGateways()) &&
		(a.GetSourceNamespace() == "" || a.GetSourceNamespace() == b.GetSourceNamespace()) &&
		mesh.LabelsOf(b.GetSourceLabels()).Match(a.GetSourceLabels())
}

// httpCovers reports whether every request that b matches is one that a matches.
func httpCovers(a, b *networking.HTTPMatchRequest) bool {
	for name, excluded := range a.GetWithoutHeaders() {
		if other, ok := b.GetWithoutHeaders()[name]; !ok || !stringCovers(other, excluded, false) {
			return false
		}
	}
	anyPath := a.GetUri() == nil || a.GetUri().GetPrefix() == "/" || slices.Contains([]string{".*", "/.*", "^/.*"}, a.GetUri().GetRegex())
	return sourceCovers(a, b) &&
		(anyPath || (a.GetIgnoreUriCase() || !b.GetIgnoreUriCase()) && stringCovers(a.GetUri(), b.GetUri(), a.GetIgnoreUriCase())) &&
		stringCovers(a.GetScheme(), b.GetScheme(), false) && stringCovers(a.GetMethod(), b.GetMethod(), false) &&
		stringCovers(a.GetAuthority(), b.GetAuthority(), false) &&
		keysCover(a.GetHeaders(), b.GetHeaders()) && keysCover(a.GetQueryParams(), b.GetQueryParams())
}

func keysCover(a, b map[string]*networking.StringMatch) bool {
	for name, want := range a {
		if other, ok := b[name]; !ok || !stringCovers(want, other, false) {
			return false
		}
	}
	return true
}

func stringCovers(a, b *networking.StringMatch, anyCase bool) bool {
	same := func(s string) string {
		if anyCase {
			return strings.ToLower(s)
		}
		return s
	}
	switch kind := a.GetMatchType().(type) {
	case *networking.StringMatch_Exact:
		return b.GetExact() != "" && same(b.GetExact()) == same(kind.Exact)
	case *networking.StringMatch_Prefix:
		return b != nil && strings.HasPrefix(same(b.GetExact()+b.GetPrefix()+literalPrefix(b.GetRegex())), same(kind.Prefix))
	case *networking.StringMatch_Regex:
		whole, err := regexp.Compile("^(?:" + kind.Regex + ")$")
		open := strings.HasSuffix(kind.Regex, ".*") && !strings.HasSuffix(kind.Regex, `\.*`) && !strings.Contains(kind.Regex, "|")
		return kind.Regex == b.GetRegex() || err == nil &&
			(b.GetExact() != "" && whole.MatchString(b.GetExact()) || open && b.GetPrefix() != "" && whole.MatchString(b.GetPrefix()))
	}
	return true
}

// literalPrefix is the text with which every match of a regular expression starts.
func literalPrefix(pattern string) string {
	expression, err := regexp.Compile(strings.TrimPrefix(pattern, "^"))
	if err != nil {
		return ""
	}
	prefix, _ := expression.LiteralPrefix()
	return prefix
}

// wildcardRoutes asks whether a host of its own takes requests from a wildcard's routes, and then has none for them.
func wildcardRoutes(p *pass) {
	vs := p.routed()
	own := httpMatches(vs)
	for i, host := range vs.Hosts {
		if hostKey(host) == anyWildcard || len(own) == 0 {
			continue
		}
		for _, other := range resolved(p.c, routesByHost.Refs(p.c, anyWildcard)) {
			if slices.Contains(other.Hosts, host) || !p.joined(vs, other) || len(resolved(p.c, routesByHost.Refs(p.c, host))) > 1 ||
				!slices.ContainsFunc(other.Hosts, func(wildcard string) bool { return mesh.HostCovers(wildcard, host) }) {
				continue
			}
			for _, theirs := range httpMatches(other) {
				if !slices.ContainsFunc(own, func(m placed[*networking.HTTPMatchRequest]) bool { return httpCovers(m.match, theirs.match) }) {
					p.report(finding.UnreachableRoute, p.o.At("spec.hosts[%d]", i), "%s gets only its own routes, and none of those that %s has for a wildcard over it", host, other.Ref).istio("").
						so("requests for it that only those match get 404").see(theirs.at, "a route that no longer applies to it").fix("repeat those routes here")
				}
			}
		}
	}
}
