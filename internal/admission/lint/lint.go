// Package lint finds admission policies that silently do nothing, and the objects that policies deny.
//
// An input may be part of a cluster, so a group with no CRD, or params that
// could be kept elsewhere, draw no more than info. It does no I/O.
package lint

import (
	"fmt"
	"regexp"
	"slices"

	"telltale/internal/admission"
	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// Findings are about the policies and bindings among objects, and about the other objects as those judge them.
// They have no positions yet. With no policy or binding, it does no work.
func Findings(objects []*resource.Object) []finding.Finding {
	if !slices.ContainsFunc(objects, admission.IsRule) {
		return nil
	}
	l := &linter{Cluster: admission.New(objects, admission.Options{})}
	l.findings = l.Refusals()
	for _, p := range l.Policies {
		l.policy(p)
	}
	for _, b := range l.Bindings {
		l.binding(b)
	}
	l.judge(objects)
	return l.findings
}

type linter struct {
	*admission.Cluster
	findings []finding.Finding
}

// report keeps one finding of a code at a field. The result is good until the next call.
func (l *linter) report(code finding.Code, at finding.Origin, message, fix string) *finding.Finding {
	if i := slices.IndexFunc(l.findings, func(f finding.Finding) bool { return f.Code == code && f.Origin == at }); i >= 0 {
		return &l.findings[i]
	}
	l.findings = append(l.findings, finding.New(code, at, message, fix))
	return &l.findings[len(l.findings)-1]
}

func (l *linter) policy(p *admission.Policy) {
	l.findings = append(l.findings, p.Unknown...)
	if len(l.BindingsOf(p)) == 0 {
		l.report(finding.PolicyWithoutBinding, p.Object.At("metadata.name"),
			fmt.Sprintf("no binding names policy %q, so it is never evaluated", p.Name),
			fmt.Sprintf("add a %s with policyName: %s", admission.BindingKind, p.Name))
	}
	if len(p.Refusals()) > 0 {
		return
	}
	l.rules(p.Object.At("spec.matchConstraints"), p.Spec.MatchConstraints)
	l.paramKind(p)
	targets := l.targets(p.Spec.MatchConstraints.ResourceRules)
	l.typeCheck(p, targets)
	l.runtimeErrors(p, targets)
}

func (l *linter) binding(b *admission.Binding) {
	l.findings = append(l.findings, b.Unknown...)
	if len(b.Refusals) > 0 {
		return
	}
	l.rules(b.Object.At("spec.matchResources"), b.Spec.MatchResources)
	if p := l.Policy(b.Spec.PolicyName); p == nil {
		l.orphan(b)
	} else if len(p.Refusals()) == 0 {
		l.overlap(p, b)
		l.params(p, b)
	}
}

func (l *linter) orphan(b *admission.Binding) {
	var names []string
	for _, p := range l.Policies {
		names = append(names, p.Name)
	}
	f := l.report(finding.BindingWithoutPolicy, b.Object.At("spec.policyName"),
		fmt.Sprintf("there is no policy %q, so this binding does nothing", b.Spec.PolicyName),
		suggest(b.Spec.PolicyName, names, "add the policy, or correct policyName"))
	if len(names) == 0 {
		f.Severity = finding.Warning
	}
}

var asksWho = regexp.MustCompile(`\b(authorizer|userInfo)\b`)

func mentions(p *admission.Policy, pattern *regexp.Regexp) bool {
	return slices.ContainsFunc(p.Expressions(), func(e admission.Expression) bool {
		return e.Role != admission.Message && e.Role != admission.Annotation && pattern.MatchString(e.Text)
	})
}

// judge has each object created, by nobody in particular.
func (l *linter) judge(objects []*resource.Object) {
	var requests []admission.Request
	for _, o := range objects {
		if !o.Invalid && o.JSON != nil {
			requests = append(requests, admission.Request{Object: o})
		}
	}
	var verdicts []finding.Finding
	for i, result := range l.AdmitAll(requests) {
		for _, failure := range result.Failures {
			switch o := requests[i].Object; {
			case failure.Cause == admission.Misconfigured: // said once, of the binding
			case len(failure.Actions) == 0:
				l.hidden(failure, o)
			default:
				verdicts = append(verdicts, verdict(failure, o))
			}
		}
	}
	l.findings = append(l.findings, verdicts...)
}

func verdict(failure admission.Failure, o *resource.Object) finding.Finding {
	f := failure.Finding(o)
	if mentions(failure.Policy, asksWho) {
		f.Severity = finding.Info
		f.Notes = append(f.Notes, "the policy asks who sends the object; try `telltale admit --as USER`")
	}
	return f
}

func (l *linter) hidden(failure admission.Failure, o *resource.Object) {
	const mostExamples = 3
	f := l.report(finding.PolicyErrorIgnored, failure.At, "failurePolicy Ignore hides an error: "+failure.Message,
		"guard the expression, or set failurePolicy: Fail")
	example := finding.Related{Origin: o.At("metadata.name"), Message: o.String() + " is admitted unchecked"}
	if len(f.Related) < mostExamples && !slices.Contains(f.Related, example) {
		f.Related = append(f.Related, example)
	}
}
