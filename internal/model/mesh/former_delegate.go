package mesh

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
)

// DelegateRef names the VirtualService that a route of that namespace delegates to.
func DelegateRef(delegate *networking.Delegate, namespace string) finding.Ref {
	return finding.Ref{
		Kind: resource.VirtualService, Namespace: cmp.Or(delegate.GetNamespace(), namespace), Name: delegate.GetName(),
	}
}

// delegatedRules stands in for root. A delegate that is missing, hidden or has hosts of its own gives nothing.
func delegatedRules(c *memo.Ctx, root HTTPRule) []HTTPRule {
	home := root.Origin.Object.Namespace
	ref := DelegateRef(root.Delegate, home)
	spec := qualifiedVirtualService(c, ref)
	if spec == nil || len(spec.Hosts) > 0 {
		return nil
	}
	if !Exported(spec.ExportTo, defaultRouteExport.Get(c, struct{}{}), ref.Namespace, home) {
		return nil
	}
	var rules []HTTPRule
	for i, route := range spec.Http {
		if route == nil {
			continue
		}
		rule := HTTPRule{route, ref.At("spec.http[%d]", i), map[string]finding.Origin{}}
		if rule.narrow(root) {
			rule.inherit(root)
			rules = append(rules, rule)
		}
	}
	return rules
}

// inherit fills in what the delegate's rule leaves unset.
func (r HTTPRule) inherit(root HTTPRule) {
	r.Name = joinRuleNames(root.Name, r.Name)
	took := func(field string, taken bool) {
		if taken {
			r.moved[field] = root.At(field)
		}
	}
	took("rewrite", fillUnset(&r.Rewrite, root.Rewrite))
	took("directResponse", fillUnset(&r.DirectResponse, root.DirectResponse))
	took("timeout", fillUnset(&r.Timeout, root.Timeout))
	took("retries", fillUnset(&r.Retries, root.Retries))
	took("fault", fillUnset(&r.Fault, root.Fault))
	took("mirror", fillUnset(&r.Mirror, root.Mirror))
	took("mirrorPercent", fillUnset(&r.MirrorPercent, root.MirrorPercent)) //nolint:staticcheck // still honoured
	took("mirrorPercentage", fillUnset(&r.MirrorPercentage, root.MirrorPercentage))
	took("corsPolicy", fillUnset(&r.CorsPolicy, root.CorsPolicy))
	took("headers", fillUnset(&r.Headers, root.Headers))
	if len(r.Mirrors) == 0 {
		r.Mirrors = root.Mirrors
		took("mirrors", true)
	}
}

// narrow combines each of the rule's matches with each of root's that it lies within.
// It reports false if some match lies within none, which voids the whole rule.
func (r HTTPRule) narrow(root HTTPRule) bool {
	if len(root.Match) == 0 {
		return true
	}
	own := r.Match
	if len(own) == 0 {
		r.Match, r.moved["match"] = root.Match, root.At("match")
		return true
	}
	r.Match = nil
	for i, inner := range own {
		before := len(r.Match)
		for j, outer := range root.Match {
			if inner == nil || outer == nil || !MatchWithin(inner, outer) {
				continue
			}
			path := compiled.Index("match", len(r.Match))
			r.moved[path] = r.Origin.At(".match[%d]", i)
			r.Match = append(r.Match, combineMatches(inner, outer, func(field string) {
				r.moved[path+"."+field] = root.Origin.At(".match[%d].%s", j, field)
			}))
		}
		if len(r.Match) == before {
			return false
		}
	}
	return true
}

// combineMatches calls took with each field that comes from outer.
func combineMatches(inner, outer *networking.HTTPMatchRequest, took func(field string)) *networking.HTTPMatchRequest {
	either := func(field string, own, inherited *networking.StringMatch) *networking.StringMatch {
		if fillUnset(&own, inherited) {
			took(field)
		}
		return own
	}
	both := func(field string, own, inherited map[string]*networking.StringMatch) map[string]*networking.StringMatch {
		for key := range inherited {
			if _, ok := own[key]; !ok {
				took(compiled.Key(field, key))
			}
		}
		return overlaid(inherited, own)
	}
	m := &networking.HTTPMatchRequest{
		Name:            joinRuleNames(outer.Name, inner.Name),
		Uri:             either("uri", inner.Uri, outer.Uri),
		Scheme:          either("scheme", inner.Scheme, outer.Scheme),
		Method:          either("method", inner.Method, outer.Method),
		Authority:       either("authority", inner.Authority, outer.Authority),
		Headers:         both("headers", inner.Headers, outer.Headers),
		WithoutHeaders:  both("withoutHeaders", inner.WithoutHeaders, outer.WithoutHeaders),
		QueryParams:     both("queryParams", inner.QueryParams, outer.QueryParams),
		SourceLabels:    overlaid(outer.SourceLabels, inner.SourceLabels),
		Port:            cmp.Or(inner.Port, outer.Port),
		SourceNamespace: cmp.Or(inner.SourceNamespace, outer.SourceNamespace),
		StatPrefix:      cmp.Or(inner.StatPrefix, outer.StatPrefix),
		IgnoreUriCase:   inner.IgnoreUriCase,
		Gateways:        inner.Gateways,
	}
	if len(m.Gateways) == 0 {
		m.Gateways = outer.Gateways
	}
	return m
}

// MatchWithin reports whether a delegate's match may be combined with the match of the route that delegates.
func MatchWithin(inner, outer *networking.HTTPMatchRequest) bool {
	sameLabel := func(a, b string) bool { return a == b }
	foreignGateway := func(name string) bool { return !slices.Contains(outer.Gateways, name) }
	return stringWithin(inner.Uri, outer.Uri) &&
		stringWithin(inner.Scheme, outer.Scheme) &&
		stringWithin(inner.Method, outer.Method) &&
		stringWithin(inner.Authority, outer.Authority) &&
		sharedKeysAgree(inner.Headers, outer.Headers, stringWithin) &&
		sharedKeysAgree(inner.WithoutHeaders, outer.WithoutHeaders, stringWithin) &&
		sharedKeysAgree(inner.QueryParams, outer.QueryParams, stringWithin) &&
		sharedKeysAgree(inner.SourceLabels, outer.SourceLabels, sameLabel) &&
		inner.IgnoreUriCase == outer.IgnoreUriCase &&
		(inner.Port == 0 || outer.Port == 0 || inner.Port == outer.Port) &&
		(outer.SourceNamespace == "" || inner.SourceNamespace == outer.SourceNamespace) &&
		(len(outer.Gateways) == 0 || !slices.ContainsFunc(inner.Gateways, foreignGateway))
}

// A regex is never compared, so it goes only with a side that asks for nothing.
func stringWithin(inner, outer *networking.StringMatch) bool {
	literal := inner.GetExact() + inner.GetPrefix()
	switch {
	case literal+inner.GetRegex() == "":
		return true
	case outer.GetExact() != "":
		return inner.GetExact() == outer.GetExact()
	case outer.GetPrefix() != "":
		return strings.HasPrefix(literal, outer.GetPrefix())
	}
	return outer.GetRegex() == ""
}

func sharedKeysAgree[V any](inner, outer map[string]V, agree func(inner, outer V) bool) bool {
	for key, value := range inner {
		if other, ok := outer[key]; ok && !agree(value, other) {
			return false
		}
	}
	return true
}

func overlaid[V any](under, over map[string]V) map[string]V {
	all := make(map[string]V, len(under)+len(over))
	maps.Copy(all, under)
	maps.Copy(all, over)
	return all
}

func fillUnset[T any](field **T, value *T) bool {
	if *field != nil || value == nil {
		return false
	}
	*field = value
	return true
}

func joinRuleNames(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + "-" + inner
}
