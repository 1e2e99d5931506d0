package check

import (
	"slices"
	"strings"

	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// alternatives spells a rule out as lists of tests. It matches if all of some one list hold.
func (r clause) alternatives() [][]test {
	var all [][]test
	for _, from := range orOne(r.from) {
		for _, to := range orOne(r.to) {
			all = append(all, slices.Concat(from, to, r.when))
		}
	}
	return all
}

func orOne(groups [][]test) [][]test {
	if len(groups) == 0 {
		return [][]test{nil}
	}
	return groups
}

// covers reports whether r matches every request that narrow does.
func (r clause) covers(narrow clause) bool {
	return every(narrow.alternatives(), func(known []test) bool {
		return r.holds(func(t test) bool { return slices.ContainsFunc(known, func(k test) bool { return k.implies(t) }) })
	})
}

// under restates a test's values for another key, if they tell: a principal tells its namespace.
func (t test) under(key string) ([]string, bool) {
	if t.key != byPrincipal || key != byNamespace {
		return t.values, t.key == key
	}
	namespaces := each(t.values, func(value string) string {
		if parts := strings.Split(value, "/"); len(parts) == 5 && parts[1] == "ns" {
			return parts[2]
		}
		return ""
	})
	return namespaces, !slices.Contains(namespaces, "")
}

func (t test) implies(other test) bool {
	values, comparable := t.under(other.key)
	switch {
	case !comparable || t.negated:
		return false
	case other.negated:
		return t.excludes(other)
	}
	return every(values, func(value string) bool {
		return slices.ContainsFunc(other.values, func(pattern string) bool { return glob(pattern, value) })
	})
}

// excludes reports whether a request with one of t's values has none of other's.
func (t test) excludes(other test) bool {
	values, comparable := t.under(other.key)
	if !comparable || t.token() && t.key != byToken || t.key == byAddress || t.key == byClientAddress || t.key == "destination.ip" {
		return false // claims are lists, and blocks nest
	}
	return !slices.ContainsFunc(values, func(a string) bool {
		return slices.ContainsFunc(other.values, func(b string) bool { return mayOverlap(strings.ToLower(a), strings.ToLower(b)) })
	})
}

func mayOverlap(a, b string) bool {
	open := func(s string) bool { return strings.Contains(strings.TrimSuffix(s, "*"), "*") }
	return open(a) || open(b) || glob(a, b) || glob(b, a)
}

// contradictions asks whether the tests that must hold together can.
func contradictions(p *pass) {
	for _, rule := range clausesOf(p.o) {
		for _, tests := range rule.alternatives() {
			for i, t := range tests {
				for j, other := range tests {
					if i != j && !t.negated && (other.negated && t.implies(test{key: other.key, values: other.values}) || !other.negated && t.excludes(other) && (i > j || t.key != other.key)) {
						p.never(t, 0, "no request meets both this test and another that must hold with it").see(other.at, "the other test").
							fix("put the values in one list, or the tests in separate items, if either is enough")
					}
				}
			}
		}
	}
}

// overruled asks whether another policy decides every request that an ALLOW policy's rules are about.
func overruled(p *pass) {
	rules := clausesOf(p.o)
	if !p.allows() || !p.guards() || len(rules) == 0 {
		return
	}
	for _, w := range governed(p.c, p.o) {
		for _, deny := range clausesIn(enforced(p.c, w, api.AuthorizationPolicy_DENY)) {
			if i := slices.IndexFunc(rules, deny.covers); i >= 0 {
				p.report(finding.CallerDenied, deny.at, "this denies all that %s allows on %s, and DENY is decided first", p.o.Ref, called(w)).
					so("those requests get 403").see(rules[i].at, "the rule that never gets its turn").
					fix("leave the exception out of this rule; to deny by default, use an ALLOW policy with no rules").ifSure(len(mesh.Selector(p.o)) > 0 || len(deny.tests()) == 0)
			}
		}
		if !every(rules, func(rule clause) bool { return len(rule.tests()) > 0 }) {
			continue
		}
		for _, other := range enforced(p.c, w, api.AuthorizationPolicy_ALLOW) {
			for _, wide := range clausesOf(other) {
				if other != p.o && every(rules, func(rule clause) bool { return wide.covers(rule) && !rule.covers(wide) }) {
					p.restrictsNothing(wide, w, other)
				}
			}
		}
	}
}

func (p *pass) restrictsNothing(wide clause, w *mesh.Workload, policy *resource.Object) {
	p.report(finding.AllowsEverything, wide.at, "this rule lets into %s all that %s does and more, so that policy restricts nothing", called(w), p.o.Ref).
		so("ALLOW policies add up").see(p.o.At("spec.rules"), "the narrower policy").
		fix("narrow this policy, or give it a selector that leaves that workload out").
		when(len(mesh.Selector(policy)) > 0 && len(mesh.Selector(p.o)) == 0, finding.Info)
}
