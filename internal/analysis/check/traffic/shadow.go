package traffic

import (
	"regexp"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// routeMatch is a match, and where its route is written. A route with no match has one that is nil.
type routeMatch[M any] struct {
	match M
	route finding.Origin
	at    finding.Origin
}

type httpMatch = routeMatch[*networking.HTTPMatchRequest]

func httpMatches(vs *mesh.VirtualService) []httpMatch {
	var all []httpMatch
	for _, rule := range vs.HTTP {
		all = append(all, routeMatches(rule.GetMatch(), rule.Origin, func(i int) finding.Origin {
			return rule.At(compiled.Index("match", i))
		})...)
	}
	return all
}

func routeMatches[M any](matches []M, route finding.Origin, at func(int) finding.Origin) []routeMatch[M] {
	if len(matches) == 0 {
		return []routeMatch[M]{{route: route, at: route}}
	}
	all := make([]routeMatch[M], len(matches))
	for i, m := range matches {
		all[i] = routeMatch[M]{m, route, at(i)}
	}
	return all
}

func shadowedRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	reportShadows(p, nil, httpMatches(vs), httpCovers)
	var tls []routeMatch[*networking.TLSMatchAttributes]
	for i, route := range vs.TLS {
		tls = append(tls, routeMatches(route.GetMatch(), vs.At("spec.tls[%d]", i), func(j int) finding.Origin {
			return vs.At("spec.tls[%d].match[%d]", i, j)
		})...)
	}
	reportShadows(p, nil, tls, func(a, b *networking.TLSMatchAttributes) bool {
		return sourceCovers(a, b) && subsetOf(b.GetDestinationSubnets(), a.GetDestinationSubnets()) &&
			subsetOf(b.GetSniHosts(), a.GetSniHosts())
	})
	var tcp []routeMatch[*networking.L4MatchAttributes]
	for i, route := range vs.TCP {
		tcp = append(tcp, routeMatches(route.GetMatch(), vs.At("spec.tcp[%d]", i), func(j int) finding.Origin {
			return vs.At("spec.tcp[%d].match[%d]", i, j)
		})...)
	}
	reportShadows(p, nil, tcp, func(a, b *networking.L4MatchAttributes) bool {
		// The more specific of two subnets wins, whatever their order.
		return sourceCovers(a, b) && slices.Equal(a.GetDestinationSubnets(), b.GetDestinationSubnets())
	})
}

// reportShadows reports each of own that an earlier one of own, or one of ahead, covers.
func reportShadows[M any](p *rule.Pass, ahead, own []routeMatch[M], covers func(a, b M) bool) {
	for i, later := range own {
		earlier := own[:i]
		if ahead != nil {
			earlier = ahead
		}
		j := slices.IndexFunc(earlier, func(first routeMatch[M]) bool { return covers(first.match, later.match) })
		if j < 0 {
			continue
		}
		d := p.Report(finding.UnreachableRoute, later.at, "an earlier match takes every request that this one would").
			See(earlier[j].at, "the earlier match").Help("put the narrower route first")
		switch {
		case earlier[j].route == later.route:
			d.Istio("IST0131").Help("remove it").As(finding.Info)
		case ahead != nil:
			d.Note("a gateway joins the VirtualServices of a host in the order of their creation").
				Help("put both routes in one VirtualService, the narrower first")
		case !covers(later.match, earlier[j].match) && earlier[j].at != earlier[j].route:
			d.Istio("IST0131").Note("routes are tried in order, so this one never applies")
		default:
			d.Note("routes are tried in order, so this one never applies")
		}
	}
}

func catchAll(m httpMatch) bool { return httpCovers(m.match, nil) }

func mergedRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	for _, host := range vs.Hosts {
		for _, other := range facts.VirtualServicesFor(p.Ctx, facts.HostKey(host)) {
			if other.Ref == vs.Ref || !slices.Contains(other.Hosts, host) || !joined(p.Ctx, vs, other) {
				continue
			}
			// Where nothing says which is older, either may come first. A catch-all is moved last, and so hides only another.
			rival, theirs, own := mesh.Object(p.Ctx, other.Ref), httpMatches(other), httpMatches(vs)
			first := resource.CompareAge(rival, p.Object) < 0
			if !first && !rival.Created.IsZero() {
				continue
			}
			specific := lists.Filter(theirs, func(m httpMatch) bool { return !catchAll(m) })
			if len(specific) > 0 {
				reportShadows(p, specific, own, func(a, b *networking.HTTPMatchRequest) bool {
					return httpCovers(a, b) && (first || !httpCovers(b, a))
				})
			}
			if ends := lists.Filter(theirs, catchAll); first && len(ends) > 0 {
				reportShadows(p, ends, lists.Filter(own, catchAll), httpCovers)
			}
		}
	}
}

// subsetOf treats an empty list as everything.
func subsetOf(inner, outer []string) bool {
	return len(outer) == 0 || len(inner) > 0 && lists.All(inner, func(s string) bool { return slices.Contains(outer, s) })
}

func sourceCovers(a, b mesh.SourceMatch) bool {
	port := a.GetPort() == 0 || a.GetPort() == b.GetPort()
	namespace := a.GetSourceNamespace() == "" || a.GetSourceNamespace() == b.GetSourceNamespace()
	return port && namespace && subsetOf(b.GetGateways(), a.GetGateways()) && mesh.LabelsOf(b.GetSourceLabels()).Match(a.GetSourceLabels())
}

// httpCovers reports whether every request that b matches is one that a matches.
func httpCovers(a, b *networking.HTTPMatchRequest) bool {
	for name, excluded := range a.GetWithoutHeaders() {
		if other, ok := b.GetWithoutHeaders()[name]; !ok || !stringCovers(other, excluded, false) {
			return false
		}
	}
	anyPath := a.GetUri() == nil || a.GetUri().GetPrefix() == "/" || slices.Contains([]string{".*", "/.*", "^/.*"}, a.GetUri().GetRegex())
	cases := a.GetIgnoreUriCase() || !b.GetIgnoreUriCase()
	path := anyPath || cases && stringCovers(a.GetUri(), b.GetUri(), a.GetIgnoreUriCase())
	return sourceCovers(a, b) && path &&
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
		matches := func(text string) bool { return err == nil && text != "" && whole.MatchString(text) }
		return kind.Regex == b.GetRegex() || matches(b.GetExact()) || open && matches(b.GetPrefix())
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

func wildcardRoutes(p *rule.Pass) {
	vs := p.VirtualService()
	own := httpMatches(vs)
	for i, host := range vs.Hosts {
		if facts.IsWildcard(host) || len(own) == 0 {
			continue
		}
		for _, other := range facts.VirtualServicesFor(p.Ctx, facts.AnyWildcard) {
			covers := slices.ContainsFunc(other.Hosts, func(wildcard string) bool { return mesh.HostCovers(wildcard, host) })
			alone := len(facts.VirtualServicesFor(p.Ctx, host)) <= 1
			if !covers || !alone || slices.Contains(other.Hosts, host) || !joined(p.Ctx, vs, other) {
				continue
			}
			for _, theirs := range httpMatches(other) {
				if !slices.ContainsFunc(own, func(m httpMatch) bool { return httpCovers(m.match, theirs.match) }) {
					p.Report(finding.UnreachableRoute, p.At("spec.hosts[%d]", i),
						"%s gets only its own routes, and none of those that %s has for a wildcard over it", host, other.Ref).
						Istio("").
						Note("requests for it that only those match get 404").See(theirs.at, "a route that no longer applies to it").
						Help("repeat those routes here")
				}
			}
		}
	}
}
