package security

import (
	"slices"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

// logic builds expressions of one of RBAC's two trees, which have the same shape and different types.
type logic[E comparable] struct {
	always      func() E
	not         func(E) E
	and, or     func([]E) E
	list, terms string // the paths of the tree in a policy, and of a conjunction's terms
}

// attribute is something about a request that a rule can test.
type attribute[E comparable] struct {
	http  bool                    // a TCP chain cannot see it
	match func(values []string) E // nil if a value is malformed
}

// test is one field of a rule, or its "not" form.
type test[E comparable] struct {
	attribute[E]
	values  []string
	negated bool
	origin  finding.Origin
}

// ruleScope is what a rule means beyond its own text.
type ruleScope struct {
	namespace    string
	trustDomains ownDomains
	tcp          bool
	allow        bool
}

func (l logic[E]) anyOf(one func(string) E) func([]string) E {
	return func(values []string) (none E) {
		terms := each(values, one)
		if slices.Contains(terms, none) {
			return none
		}
		return l.or(terms)
	}
}

// tests returns the tests for a field and its "not" form, leaving out those with no values.
func (a attribute[E]) tests(at finding.Origin, field string, values []string, notField string, notValues []string) []test[E] {
	var tests []test[E]
	if len(values) > 0 {
		tests = append(tests, test[E]{a, values, false, at.At(".%s", field)})
	}
	if len(notValues) > 0 {
		tests = append(tests, test[E]{a, notValues, true, at.At(".%s", notField)})
	}
	return tests
}

// alternatives gives one conjunction for each group of tests, each also holding the common tests.
// A test that cannot be made errs towards refusing: it fails an ALLOW rule whole, and in any other counts as met.
func (l logic[E]) alternatives(s ruleScope, groups [][]test[E], common []test[E], marks *compiled.Marks) (all []E, ok bool) {
	if len(groups) == 0 {
		groups = make([][]test[E], 1)
	}
	for i, group := range groups {
		var terms []E
		for _, t := range slices.Concat(group, common) {
			var term, none E
			if !t.http || !s.tcp {
				term = t.match(t.values)
			}
			switch {
			case term == none && s.allow:
				return nil, false
			case term == none:
				continue
			case t.negated:
				term = l.not(term)
			}
			marks.Add(compiled.Join(compiled.Index(l.list, i), compiled.Index(l.terms, len(terms))), t.origin)
			terms = append(terms, term)
		}
		if len(terms) == 0 {
			terms = []E{l.always()}
		}
		all = append(all, l.and(terms))
	}
	return all, true
}

// compileRule returns false for a rule that can match nothing in this scope.
func (s ruleScope) compileRule(rule *api.Rule, at finding.Origin) (compiled.Marked[*rbacv3.Policy], bool) {
	var callers [][]test[*rbacv3.Principal]
	for i, from := range rule.GetFrom() {
		callers = append(callers, s.sourceTests(from.GetSource(), at.At(".from[%d].source", i)))
	}
	var targets [][]test[*rbacv3.Permission]
	for i, to := range rule.GetTo() {
		targets = append(targets, operationTests(to.GetOperation(), at.At(".to[%d].operation", i)))
	}
	var ofCaller []test[*rbacv3.Principal]
	var ofTarget []test[*rbacv3.Permission]
	policy := compiled.Part(&rbacv3.Policy{}, at)
	for i, when := range rule.GetWhen() {
		at := at.At(".when[%d]", i)
		if a, ok := s.callerAttribute(when.GetKey()); ok {
			ofCaller = append(ofCaller, a.tests(at, "values", when.GetValues(), "notValues", when.GetNotValues())...)
		} else if a, ok := targetAttribute(when.GetKey()); ok {
			ofTarget = append(ofTarget, a.tests(at, "values", when.GetValues(), "notValues", when.GetNotValues())...)
		} else if s.allow {
			return policy, false
		}
	}
	var whatOK, whoOK bool
	policy.Value.Permissions, whatOK = permissions.alternatives(s, targets, ofTarget, &policy.Marks)
	policy.Value.Principals, whoOK = principals.alternatives(s, callers, ofCaller, &policy.Marks)
	return policy, whatOK && whoOK
}

func (s ruleScope) sourceTests(from *api.Source, at finding.Origin) []test[*rbacv3.Principal] {
	of := func(key string) attribute[*rbacv3.Principal] {
		a, _ := s.callerAttribute(key)
		return a
	}
	return slices.Concat(
		of("source.principal").tests(at, "principals", from.GetPrincipals(), "notPrincipals", from.GetNotPrincipals()),
		of("request.auth.principal").tests(at, "requestPrincipals", from.GetRequestPrincipals(), "notRequestPrincipals", from.GetNotRequestPrincipals()),
		of("source.serviceAccount").tests(at, "serviceAccounts", from.GetServiceAccounts(), "notServiceAccounts", from.GetNotServiceAccounts()),
		of("source.trustDomain").tests(at, "trustDomains", from.GetTrustDomains(), "notTrustDomains", from.GetNotTrustDomains()),
		of("source.namespace").tests(at, "namespaces", from.GetNamespaces(), "notNamespaces", from.GetNotNamespaces()),
		of("remote.ip").tests(at, "remoteIpBlocks", from.GetRemoteIpBlocks(), "notRemoteIpBlocks", from.GetNotRemoteIpBlocks()),
		of("source.ip").tests(at, "ipBlocks", from.GetIpBlocks(), "notIpBlocks", from.GetNotIpBlocks()),
	)
}

func operationTests(to *api.Operation, at finding.Origin) []test[*rbacv3.Permission] {
	return slices.Concat(
		hostAttribute.tests(at, "hosts", to.GetHosts(), "notHosts", to.GetNotHosts()),
		methodAttribute.tests(at, "methods", to.GetMethods(), "notMethods", to.GetNotMethods()),
		pathAttribute.tests(at, "paths", to.GetPaths(), "notPaths", to.GetNotPaths()),
		portAttribute.tests(at, "ports", to.GetPorts(), "notPorts", to.GetNotPorts()),
	)
}
