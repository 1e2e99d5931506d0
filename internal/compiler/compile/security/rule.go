package security

import (
	"slices"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"

	"telltale/internal/base/lists"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// logic builds expressions of one of RBAC's two trees, which have the same shape and different types.
type logic[E comparable] struct {
	always      func() E
	not         func(E) E
	and, or     func([]E) E
	list, terms string // the paths of the tree in a policy, and of a conjunction's terms
}

// matcher builds the expression for some values of one attribute. It returns nil if a value is malformed.
type matcher[E comparable] func(values []string) E

// ruleScope is what a rule means beyond its own text.
type ruleScope struct {
	trustDomains mesh.OwnDomains
	tcp          bool
	allow        bool
}

func (l logic[E]) anyOf(one func(string) E) matcher[E] {
	return func(values []string) (none E) {
		terms := lists.Map(values, one)
		if slices.Contains(terms, none) {
			return none
		}
		return l.or(terms)
	}
}

// alternatives gives one conjunction for each group of conditions, each also holding the common ones. A condition
// that cannot be tested errs towards refusing: it fails an ALLOW rule whole, and in any other counts as met.
func (l logic[E]) alternatives(s ruleScope, matcherOf func(mesh.AuthzCondition) matcher[E],
	groups [][]mesh.AuthzCondition, common []mesh.AuthzCondition, marks *compiled.Marks) (all []E, ok bool) {
	if len(groups) == 0 {
		groups = make([][]mesh.AuthzCondition, 1)
	}
	for i, group := range groups {
		var terms []E
		for _, t := range slices.Concat(group, common) {
			var term, none E
			if !t.IsHTTP() || !s.tcp {
				term = matcherOf(t)(t.Aliased(s.trustDomains))
			}
			switch {
			case term == none && s.allow:
				return nil, false
			case term == none:
				continue
			case t.Negated:
				term = l.not(term)
			}
			marks.Add(compiled.Join(compiled.Index(l.list, i), compiled.Index(l.terms, len(terms))), t.At)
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
func (s ruleScope) compileRule(rule mesh.AuthzRule) (compiled.Marked[*rbacv3.Policy], bool) {
	policy := compiled.Part(&rbacv3.Policy{}, rule.At)
	var ofCaller, ofTarget []mesh.AuthzCondition
	for _, t := range rule.When {
		switch {
		case callerMatcher(t) != nil:
			ofCaller = append(ofCaller, t)
		case targetMatcher(t) != nil:
			ofTarget = append(ofTarget, t)
		case s.allow:
			return policy, false
		}
	}
	var whatOK, whoOK bool
	policy.Value.Permissions, whatOK = permissions.alternatives(s, targetMatcher, rule.To, ofTarget, &policy.Marks)
	policy.Value.Principals, whoOK = principals.alternatives(s, callerMatcher, rule.From, ofCaller, &policy.Marks)
	return policy, whatOK && whoOK
}
