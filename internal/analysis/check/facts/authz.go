package facts

import (
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
)

// AuthzCondition is one field of a rule, under the key that a condition would use for it.
type AuthzCondition struct {
	Key     string
	Values  []string
	Negated bool
	At      finding.Origin
}

const (
	KeyPrincipal, KeyNamespace, KeyServiceAccount    = "source.principal", "source.namespace", "source.serviceAccount"
	KeySourceIP, KeyRemoteIP, KeyPort                = "source.ip", "remote.ip", "destination.port"
	KeyRequestPrincipal, KeyHost, KeyMethod, KeyPath = "request.auth.principal", "request.host", "request.method", "request.path"
)

// IsHTTP reports whether the condition is on something that only an HTTP request has.
func (t AuthzCondition) IsHTTP() bool { return strings.HasPrefix(t.Key, "request.") }

// IsJWT reports whether the condition is on a token.
func (t AuthzCondition) IsJWT() bool { return strings.HasPrefix(t.Key, "request.auth.") }

// IsIdentity reports whether the condition is on the caller's certificate.
func (t AuthzCondition) IsIdentity() bool {
	return strings.HasPrefix(t.Key, "source.") && t.Key != KeySourceIP
}

// AtValue is where one of the condition's values is written.
func (t AuthzCondition) AtValue(i int) finding.Origin { return t.At.At("[%d]", i) }

// AuthzRule is a rule of an AuthorizationPolicy. It matches a request that meets every condition of one item of From,
// every condition of one item of To, and every condition of When. An empty From or To matches any request.
type AuthzRule struct {
	From, To [][]AuthzCondition
	When     []AuthzCondition
	At       finding.Origin
}

// Conditions returns all of the rule's conditions.
func (r AuthzRule) Conditions() []AuthzCondition {
	return slices.Concat(slices.Concat(r.From...), slices.Concat(r.To...), r.When)
}

// Holds evaluates the rule, given the outcome of each condition.
func (r AuthzRule) Holds(passes func(AuthzCondition) bool) bool {
	anyOf := func(groups [][]AuthzCondition) bool {
		return len(groups) == 0 || slices.ContainsFunc(groups, func(group []AuthzCondition) bool { return lists.All(group, passes) })
	}
	return anyOf(r.From) && anyOf(r.To) && lists.All(r.When, passes)
}

func authzConditions(at finding.Origin, key, field string, values, notValues []string) []AuthzCondition {
	if len(values)+len(notValues) == 0 {
		return nil
	}
	all := []AuthzCondition{{key, values, false, at.At(".%s", field)},
		{key, notValues, true, at.At(".not%s%s", strings.ToUpper(field[:1]), field[1:])}}
	return lists.Filter(all, func(t AuthzCondition) bool { return len(t.Values) > 0 })
}

// AuthzRulesOf reads the rules of an AuthorizationPolicy.
func AuthzRulesOf(o *resource.Object) []AuthzRule {
	var clauses []AuthzRule
	for i, rule := range Authorization(o).GetRules() {
		r := AuthzRule{At: o.At("spec.rules[%d]", i)}
		for j, from := range rule.GetFrom() {
			s, at := from.GetSource(), r.At.At(".from[%d].source", j)
			r.From = append(r.From, slices.Concat(
				authzConditions(at, KeyPrincipal, "principals", s.GetPrincipals(), s.GetNotPrincipals()),
				authzConditions(at, KeyNamespace, "namespaces", s.GetNamespaces(), s.GetNotNamespaces()),
				authzConditions(at, KeyServiceAccount, "serviceAccounts", s.GetServiceAccounts(), s.GetNotServiceAccounts()),
				authzConditions(at, "source.trustDomain", "trustDomains", s.GetTrustDomains(), s.GetNotTrustDomains()),
				authzConditions(at, KeyRequestPrincipal, "requestPrincipals", s.GetRequestPrincipals(), s.GetNotRequestPrincipals()),
				authzConditions(at, KeySourceIP, "ipBlocks", s.GetIpBlocks(), s.GetNotIpBlocks()),
				authzConditions(at, KeyRemoteIP, "remoteIpBlocks", s.GetRemoteIpBlocks(), s.GetNotRemoteIpBlocks()),
			))
		}
		for j, to := range rule.GetTo() {
			op, at := to.GetOperation(), r.At.At(".to[%d].operation", j)
			r.To = append(r.To, slices.Concat(
				authzConditions(at, KeyHost, "hosts", op.GetHosts(), op.GetNotHosts()),
				authzConditions(at, KeyMethod, "methods", op.GetMethods(), op.GetNotMethods()),
				authzConditions(at, KeyPath, "paths", op.GetPaths(), op.GetNotPaths()),
				authzConditions(at, KeyPort, "ports", op.GetPorts(), op.GetNotPorts()),
			))
		}
		for j, when := range rule.GetWhen() {
			r.When = append(r.When,
				authzConditions(r.At.At(".when[%d]", j), when.GetKey(), "values", when.GetValues(), when.GetNotValues())...)
		}
		clauses = append(clauses, r)
	}
	return clauses
}

// Glob matches as Istio does: a * counts only at the start or the end, and alone it needs some value.
func Glob(pattern, value string) bool {
	switch {
	case pattern == "*":
		return value != ""
	case strings.HasPrefix(pattern, "*"):
		return strings.HasSuffix(value, pattern[1:])
	case strings.HasSuffix(pattern, "*"):
		return strings.HasPrefix(value, pattern[:len(pattern)-1])
	}
	return pattern == value
}

// AuthzRulesIn reads the rules of several policies.
func AuthzRulesIn(policies []*resource.Object) []AuthzRule {
	return slices.Concat(lists.Map(policies, AuthzRulesOf)...)
}

// Has reports whether any of the rule's conditions is of some sort.
func (r AuthzRule) Has(is func(AuthzCondition) bool) bool {
	return slices.ContainsFunc(r.Conditions(), is)
}

// On returns the rule's conditions on one attribute.
func (r AuthzRule) On(key string) []AuthzCondition {
	return lists.Filter(r.Conditions(), func(t AuthzCondition) bool { return t.Key == key })
}
