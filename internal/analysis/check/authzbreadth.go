package check

import (
	"regexp"
	"slices"

	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
)

// ruleBreadth asks whether a rule matches far more than its neighbours suggest.
func ruleBreadth(p *pass) {
	rules := clausesOf(p.o)
	if !p.guards() {
		return
	}
	for i, rule := range rules {
		switch split := i > 0 && onlyFrom(rules[i-1]) && len(rule.from) == 0 && len(rule.tests()) > 0; {
		case len(rule.tests()) == 0 && len(rules) > 1 && p.allows():
			p.report(finding.AllowsEverything, rule.at, "this rule is empty and matches every request, so the others restrict nothing").fix("remove it")
		case len(rule.tests()) == 0 && len(rules) > 1:
			p.report(finding.DeniesEverything, rule.at, "this rule is empty and matches every request").fix("remove it").when(p.action() != api.AuthorizationPolicy_DENY, finding.Warning)
		case i == 1 && len(rules) == 2 && p.allows() && onlyFrom(rule) && len(rules[0].from) == 0 && len(rules[0].tests()) > 0 && !publicOperation(rules[0]):
			p.report(finding.AllowsEverything, rule.at, "this is a rule of its own, so it lets in any request, and the one before it any caller").
				see(rules[0].at, "the rule with the requests").fix("remove the dash, if both were meant to hold together")
		case split && len(rules) == 2 && p.allows() && !publicOperation(rule):
			p.report(finding.AllowsEverything, rule.at, "this is a rule of its own, so it lets in any caller, and the one before it any request").
				see(rules[i-1].at, "the rule with the callers").fix("remove the dash, if both were meant to hold together")
		case split && len(rules) == 2 && p.action() == api.AuthorizationPolicy_DENY && slices.ContainsFunc(rules[i-1].tests(), func(t test) bool { return t.negated }):
			p.report(finding.DeniesEverything, rule.at, "this is a rule of its own, so it denies every caller, and the one before it every kind of request").
				see(rules[i-1].at, "the rule with the callers").fix("remove the dash, if both were meant to hold together").when(true, finding.Warning)
		}
		p.negatedAlternatives(rule.from)
		p.negatedAlternatives(rule.to)
	}
}

func onlyFrom(rule clause) bool { return len(rule.from) > 0 && len(rule.to)+len(rule.when) == 0 }

var publicPath = regexp.MustCompile(`(?i)health|ready|live|metrics|ping|status|public|login|static|well-known|docs|info|version`)

// publicOperation reports whether a rule with no callers looks meant for everyone.
func publicOperation(rule clause) bool {
	return slices.ContainsFunc(rule.tests(), func(t test) bool {
		return t.key == byPort || t.token() || t.negated || t.key == byPath && every(t.values, publicPath.MatchString) || slices.Equal(t.values, []string{"OPTIONS"})
	})
}

// negatedAlternatives reports "not A or not B", which everything meets.
func (p *pass) negatedAlternatives(groups [][]test) {
	for i, group := range groups {
		for _, earlier := range groups[:i] {
			if len(group) != 1 || len(earlier) != 1 || !group[0].negated || !earlier[0].negated || group[0].key != earlier[0].key ||
				slices.ContainsFunc(group[0].values, func(v string) bool {
					return slices.ContainsFunc(earlier[0].values, func(e string) bool { return glob(e, v) || glob(v, e) })
				}) {
				continue
			}
			code := finding.DeniesEverything
			if p.allows() {
				code = finding.AllowsEverything
			}
			p.report(code, group[0].at, "the items are alternatives, and every request meets one of the two exclusions").
				see(earlier[0].at, "the other exclusion").fix("put all the values in one list")
		}
	}
}
