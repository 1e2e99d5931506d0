package mesh

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
)

// A rule may delegate to a VirtualService that has no hosts. Istio's API reference says that the delegate's rules are then
// merged with that rule, called the root, and that a rule whose match is not a subset of the root's takes no effect.

// delegateRules returns the rules that take the place of root, whose entry of spec.http is written.
// There are none if the delegate is missing, is not exported to the root's namespace, or has hosts of its own.
func delegateRules(c *memo.Ctx, root *RouteRule, written *networking.HTTPRoute) []*RouteRule {
	ref := root.Delegate
	delegate := validVirtualService(Object(c, ref))
	if len(delegate.GetHosts()) > 0 || !Discovered(c, ref.Namespace) || !RouteExported(c, ref, root.Origin.Object.Namespace) {
		return nil
	}
	var rules []*RouteRule
	for i, own := range delegate.GetHttp() {
		merged, inherited := inheritSettings(own, written, root.Origin)
		rule := lowerHTTPRule(merged, ref.At("spec.http[%d]", i), inherited, OptionsOf(c))
		if matches, ok := confineAll(rule.Matches, root.Matches); ok {
			rule.Name, rule.Matches = joinNames(root.Name, rule.Name), matches
			rules = append(rules, rule)
		}
	}
	return rules
}

// notInherited are the fields of a root that say which requests it takes and where they go. All others are settings.
var notInherited = []string{"name", "match", "route", "redirect", "delegate"}

// inheritSettings returns a copy of own with each setting that only the root has, and the origins of those settings.
func inheritSettings(own, root *networking.HTTPRoute, rootAt finding.Origin) (*networking.HTTPRoute, map[string]finding.Origin) {
	merged, inherited := proto.CloneOf(own), map[string]finding.Origin{}
	for field, value := range root.ProtoReflect().Range {
		if name := field.JSONName(); !slices.Contains(notInherited, name) && !merged.ProtoReflect().Has(field) {
			merged.ProtoReflect().Set(field, value)
			inherited[name] = within(rootAt, "."+name)
		}
	}
	return merged, inherited
}

// confineAll pairs each of a delegate's matches with each of the root's that it is a subset of.
// It reports false if some match is a subset of none.
func confineAll(own, bounds []Match) ([]Match, bool) {
	if len(own) == 0 || len(bounds) == 0 {
		return slices.Concat(own, bounds), true
	}
	var confined []Match
	for _, m := range own {
		before := len(confined)
		for _, bound := range bounds {
			if both, ok := m.confinedTo(bound); ok {
				confined = append(confined, both)
			}
		}
		if len(confined) == before {
			return nil, false
		}
	}
	return confined, true
}

// confinedTo adds to a match the conditions of bound on the subjects about which it says nothing itself.
// It reports false if a condition of its own lets through something that bound does not.
func (m Match) confinedTo(bound Match) (Match, bool) {
	both := m
	both.Name, both.StatPrefix = joinNames(bound.Name, m.Name), cmp.Or(m.StatPrefix, bound.StatPrefix)
	both.Request = slices.Clone(m.Request)
	for _, limit := range bound.Request {
		if own, has := m.Counterpart(limit); !has {
			both.Request = append(both.Request, limit)
		} else if !own.staysWithin(limit.StringMatch) {
			return Match{}, false
		}
	}
	slices.SortFunc(both.Request, compareSubjects)
	var ok bool
	both.Caller, ok = m.Caller.confinedTo(bound.Caller)
	return both, ok && m.IgnorePathCase == bound.IgnorePathCase
}

// confinedTo is Match.confinedTo for the conditions on the caller. As in Istio, the namespace is not added: a delegate must repeat it.
func (m CallerMatch) confinedTo(bound CallerMatch) (CallerMatch, bool) {
	both := CallerMatch{Parents: m.Parents, Namespace: m.Namespace, Labels: map[string]string{}, Port: cmp.Or(m.Port, bound.Port)}
	if len(both.Parents) == 0 {
		both.Parents = bound.Parents
	}
	maps.Copy(both.Labels, bound.Labels)
	maps.Copy(both.Labels, m.Labels)

	// The result is a subset if the narrowest caller that it describes is one that bound allows.
	samePort := bound.Port == 0 || bound.Port == both.Port
	sameWorkloads := LabelsOf(both.Labels).Match(bound.Labels) && (bound.Namespace == "" || bound.Namespace == both.Namespace)
	otherParent := slices.ContainsFunc(both.Parents, func(parent Parent) bool { return !bound.Through(parent) })
	return both, samePort && sameWorkloads && !otherParent
}

// staysWithin reports whether a delegate may put s in the place of limit.
// A regex is never known to be within anything, or to hold anything.
func (s StringMatch) staysWithin(limit StringMatch) bool {
	switch {
	case s.Value == "" || limit.Value == "":
		return true
	case limit.Comparison == Prefix:
		return strings.HasPrefix(s.As(Exact, Prefix), limit.Value)
	}
	return limit.Comparison == Exact && s == limit
}

func joinNames(root, delegate string) string {
	if root == "" || delegate == "" {
		return root + delegate
	}
	return root + "-" + delegate
}
