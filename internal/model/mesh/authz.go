package mesh

import (
	"slices"
	"strconv"
	"strings"

	security "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
)

// AuthzRule is a rule of an AuthorizationPolicy. It matches a request that meets every condition of one item of From,
// every condition of one item of To, and every condition of When. An empty From or To matches any request.
type AuthzRule struct {
	From, To [][]AuthzCondition
	When     []AuthzCondition
	At       finding.Origin
}

// AuthzCondition is one field of a rule, or its "not" form. A request meets it by having one of the values, or if Negated, none.
type AuthzCondition struct {
	Key     string
	Values  []string // never empty
	Negated bool
	At      finding.Origin
}

// The keys of the fields of a source and of an operation. Where `when` has a key for the same attribute, it is this one.
const (
	KeyPrincipal        = "source.principal"
	KeyNamespace        = "source.namespace"
	KeyServiceAccount   = "source.serviceAccount"
	KeyTrustDomain      = "source.trustDomain"
	KeySourceIP         = "source.ip"
	KeyRemoteIP         = "remote.ip"
	KeyRequestPrincipal = "request.auth.principal"
	KeyHost             = "request.host"
	KeyMethod           = "request.method"
	KeyPath             = "request.path"
	KeyPort             = "destination.port"
)

// AuthzRulesOf reads the rules of an AuthorizationPolicy. The conditions are in the order in which Istio compiles them.
func AuthzRulesOf(o *resource.Object) []AuthzRule {
	var rules []AuthzRule
	for i, written := range resource.Spec[*security.AuthorizationPolicy](o).GetRules() {
		r := AuthzRule{At: o.At("spec.rules[%d]", i)}
		for j, from := range written.GetFrom() {
			s, at := from.GetSource(), r.At.At(".from[%d].source", j)
			r.From = append(r.From, slices.Concat(
				authzConditions(at, KeyPrincipal, "principals", s.GetPrincipals(), s.GetNotPrincipals()),
				authzConditions(at, KeyRequestPrincipal, "requestPrincipals", s.GetRequestPrincipals(), s.GetNotRequestPrincipals()),
				authzConditions(at, KeyServiceAccount, "serviceAccounts", s.GetServiceAccounts(), s.GetNotServiceAccounts()),
				authzConditions(at, KeyTrustDomain, "trustDomains", s.GetTrustDomains(), s.GetNotTrustDomains()),
				authzConditions(at, KeyNamespace, "namespaces", s.GetNamespaces(), s.GetNotNamespaces()),
				authzConditions(at, KeyRemoteIP, "remoteIpBlocks", s.GetRemoteIpBlocks(), s.GetNotRemoteIpBlocks()),
				authzConditions(at, KeySourceIP, "ipBlocks", s.GetIpBlocks(), s.GetNotIpBlocks()),
			))
		}
		for j, to := range written.GetTo() {
			op, at := to.GetOperation(), r.At.At(".to[%d].operation", j)
			r.To = append(r.To, slices.Concat(
				authzConditions(at, KeyHost, "hosts", op.GetHosts(), op.GetNotHosts()),
				authzConditions(at, KeyMethod, "methods", op.GetMethods(), op.GetNotMethods()),
				authzConditions(at, KeyPath, "paths", op.GetPaths(), op.GetNotPaths()),
				authzConditions(at, KeyPort, "ports", op.GetPorts(), op.GetNotPorts()),
			))
		}
		for j, when := range written.GetWhen() {
			at := r.At.At(".when[%d]", j)
			r.When = append(r.When, authzConditions(at, when.GetKey(), "values", when.GetValues(), when.GetNotValues())...)
		}
		rules = append(rules, r)
	}
	return rules
}

// authzConditions returns the conditions for a field and for its "not" form, leaving out either if it has no values.
func authzConditions(at finding.Origin, key, field string, values, notValues []string) (all []AuthzCondition) {
	if len(values) > 0 {
		all = append(all, AuthzCondition{key, values, false, at.At(".%s", field)})
	}
	if len(notValues) > 0 {
		all = append(all, AuthzCondition{key, notValues, true, at.At(".not%s%s", strings.ToUpper(field[:1]), field[1:])})
	}
	return all
}

// AuthzRulesIn reads the rules of several policies.
func AuthzRulesIn(policies []*resource.Object) []AuthzRule {
	return slices.Concat(lists.Map(policies, AuthzRulesOf)...)
}

// DryRun reports whether a policy is only evaluated and never enforced.
func DryRun(policy *resource.Object) bool {
	dryRun, err := strconv.ParseBool(policy.Annotations["istio.io/dry-run"])
	return err == nil && dryRun
}

// Conditions returns all of the rule's conditions. A rule with none matches every request.
func (r AuthzRule) Conditions() []AuthzCondition {
	return slices.Concat(slices.Concat(r.From...), slices.Concat(r.To...), r.When)
}

// Has reports whether any of the rule's conditions is of some sort.
func (r AuthzRule) Has(is func(AuthzCondition) bool) bool {
	return slices.ContainsFunc(r.Conditions(), is)
}

// On returns the rule's conditions on one attribute.
func (r AuthzRule) On(key string) []AuthzCondition {
	return lists.Filter(r.Conditions(), func(t AuthzCondition) bool { return t.Key == key })
}

// Holds evaluates the rule, given the outcome of each condition.
func (r AuthzRule) Holds(met func(AuthzCondition) bool) bool {
	anyOf := func(groups [][]AuthzCondition) bool {
		return len(groups) == 0 || slices.ContainsFunc(groups, func(group []AuthzCondition) bool { return lists.All(group, met) })
	}
	return anyOf(r.From) && anyOf(r.To) && lists.All(r.When, met)
}

// IsHTTP reports whether the condition is on something that only an HTTP request has. On a TCP port, an ALLOW rule
// with such a condition is dropped whole, and in any other rule the condition counts as met.
func (t AuthzCondition) IsHTTP() bool { return strings.HasPrefix(t.Key, "request.") }

// IsJWT reports whether the condition is on a token.
func (t AuthzCondition) IsJWT() bool { return strings.HasPrefix(t.Key, "request.auth.") }

// IsIdentity reports whether the condition is on the caller's certificate.
func (t AuthzCondition) IsIdentity() bool {
	return strings.HasPrefix(t.Key, "source.") && t.Key != KeySourceIP
}

// AtValue is where one of the condition's values is written.
func (t AuthzCondition) AtValue(i int) finding.Origin { return t.At.At("[%d]", i) }
