package auth

import (
	"regexp"
	"slices"

	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
)

func policyBreadth(p *rule.Pass) {
	rules := mesh.AuthzRulesOf(p.Object)
	if !canRefuse(p) {
		return
	}
	for _, rule := range rules {
		switch {
		case len(rule.Conditions()) > 0 || len(rules) == 1:
		case allows(p):
			p.Report(finding.AllowsEverything, rule.At, "this rule is empty and matches every request, so the others restrict nothing").
				Help("remove it")
		default:
			p.Report(finding.DeniesEverything, rule.At, "this rule is empty and matches every request").Help("remove it").
				AsIf(finding.Warning, !denies(p))
		}
		negatedAlternatives(p, rule.From)
		negatedAlternatives(p, rule.To)
	}
	if len(rules) == 2 {
		strayDash(p, rules[0], rules[1])
	}
}

// strayDash reports two rules, one with callers and one with requests, that were likely meant to be one.
func strayDash(p *rule.Pass, first, second mesh.AuthzRule) {
	const help = "remove the dash, if both were meant to hold together"
	callersFirst := onlyFrom(first) && withoutFrom(second)
	switch {
	case allows(p) && withoutFrom(first) && onlyFrom(second) && !publicOperation(first):
		p.Report(finding.AllowsEverything, second.At,
			"this is a rule of its own, so it lets in any request, and the one before it any caller").
			See(first.At, "the rule with the requests").Help(help)
	case allows(p) && callersFirst && !publicOperation(second):
		p.Report(finding.AllowsEverything, second.At,
			"this is a rule of its own, so it lets in any caller, and the one before it any request").
			See(first.At, "the rule with the callers").Help(help)
	case denies(p) && callersFirst && first.Has(func(t mesh.AuthzCondition) bool { return t.Negated }):
		p.Report(finding.DeniesEverything, second.At,
			"this is a rule of its own, so it denies every caller, and the one before it every kind of request").
			See(first.At, "the rule with the callers").Help(help).As(finding.Warning)
	}
}

func withoutFrom(rule mesh.AuthzRule) bool { return len(rule.From) == 0 && len(rule.Conditions()) > 0 }

func onlyFrom(rule mesh.AuthzRule) bool {
	return len(rule.From) > 0 && len(rule.To)+len(rule.When) == 0
}

var publicPath = regexp.MustCompile(
	`(?i)health|ready|drain|stats|live|metrics|ping|status|public|login|static|well-known|docs|info|version`)

// publicOperation reports whether a rule with no callers looks meant for everyone.
func publicOperation(rule mesh.AuthzRule) bool {
	return rule.Has(func(t mesh.AuthzCondition) bool {
		public := t.Key == mesh.KeyPath && lists.All(t.Values, publicPath.MatchString)
		preflight := slices.Equal(t.Values, []string{"OPTIONS"})
		return public || preflight || t.Key == mesh.KeyPort || t.IsJWT() || t.Negated
	})
}

// negatedAlternatives reports "not A or not B", which everything meets.
func negatedAlternatives(p *rule.Pass, groups [][]mesh.AuthzCondition) {
	for i, group := range groups {
		for _, earlier := range groups[:i] {
			if len(group) != 1 || len(earlier) != 1 || !disjointExclusions(group[0], earlier[0]) {
				continue
			}
			code := finding.DeniesEverything
			if allows(p) {
				code = finding.AllowsEverything
			}
			p.Report(code, group[0].At, "the items are alternatives, and every request meets one of the two exclusions").
				See(earlier[0].At, "the other exclusion").Help("put all the values in one list")
		}
	}
}

// disjointExclusions reports whether two conditions exclude values of one attribute, and have no value in common.
func disjointExclusions(a, b mesh.AuthzCondition) bool {
	shared := func(x string) bool {
		return slices.ContainsFunc(b.Values, func(y string) bool { return mesh.Glob(x, y) || mesh.Glob(y, x) })
	}
	return a.Negated && b.Negated && a.Key == b.Key && !slices.ContainsFunc(a.Values, shared)
}
