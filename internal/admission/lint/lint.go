// Package lint finds admission policies that cannot do what they say, and the objects and pods that admission denies.
//
// An input may be part of a cluster, so a group with no CRD, or params that
// could be kept elsewhere, draw no more than info. It does no I/O.
package lint

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/google/cel-go/common/ast"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"telltale/internal/admission"
	"telltale/internal/admission/apis"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
)

// Options say what is known of the cluster beyond the objects.
type Options struct {
	admission.Server
	// Complete says that the objects are all that the cluster has.
	Complete bool
	// HasAll reports whether they can be taken to be all that a namespace has.
	HasAll func(namespace string) bool
	// Stored is what a live cluster holds for admission: its policies and all that they consult. A manifest of the same name replaces one.
	Stored []*resource.Object
	// Memory may be nil.
	Memory *Memory
}

// Findings are about the policies and bindings among objects, and about the other objects as admission judges them.
// They have no positions yet. With no policy, binding or label of Pod Security's, it does no work.
func Findings(objects []*resource.Object, options Options) []finding.Finding {
	held := objects
	if len(options.Stored) > 0 {
		held = slices.Concat(objects, options.Stored, lists.Filter(objects, isManifest))
	}
	if !slices.ContainsFunc(held, admission.Judges) {
		return nil
	}
	options.Memory = cmp.Or(options.Memory, new(Memory))
	cluster := options.Memory.newCluster(held, options.Server)
	l := &linter{
		Cluster: cluster, options: options, schemas: schemasOf(held),
		shapes: map[schema.GroupVersionKind]*apis.Shape{}, unions: map[string]*apis.Shape{}, types: sync.OnceValue(newShapes),
		skeletons:     map[string]map[string]any{},
		allAccounts:   sync.OnceValue(func() []finding.Ref { return accountsOf(objects) }),
		allNamespaces: sync.OnceValue(func() []string { return namespacesOf(objects) }),
	}
	l.findings = l.Refusals()
	for _, p := range l.AllPolicies() {
		l.policy(p)
	}
	for _, b := range slices.Concat(l.MutatingBindings, l.Bindings) {
		l.binding(b)
	}
	l.judge(objects)
	return l.findings
}

// isManifest is false of an object that was read from a cluster.
func isManifest(o *resource.Object) bool { return o.Source != nil }

type linter struct {
	*admission.Cluster
	options  Options
	findings []finding.Finding

	allAccounts   func() []finding.Ref
	allNamespaces func() []string
	namesRead     bool // either of those has been, so that what was found may not hold for another target

	schemas   digest
	shapes    map[schema.GroupVersionKind]*apis.Shape
	unions    map[string]*apis.Shape // by the kinds that each joins
	types     func() *shapes
	skeletons map[string]map[string]any // what the server makes of objects that have next to nothing
}

func (l *linter) accounts() []finding.Ref {
	l.namesRead = true
	return l.allAccounts()
}

func (l *linter) namespaces() []string {
	l.namesRead = true
	return l.allNamespaces()
}

// subject is one policy that compiles, and what has been worked out about it.
type subject struct {
	*linter
	targets
	policy      *admission.Policy
	parsed      map[admission.Expression]*ast.AST
	objectShape *apis.Shape
	// unlike are the comparisons whose two sides are never of one type.
	unlike map[node]bool

	general *reading // for any request
	// These are for each situation. Only strict knows that a field is left out when it is false, 0 or empty.
	strict, lenient readings
}

func (s *subject) reportIn(code finding.Code, e admission.Expression, message, fix string) *finding.Finding {
	return s.report(code, s.policy.At(e.Role, e.Index), message, fix)
}

// examine asks the questions in order of how exactly they name a cause, since a later one passes over what has been blamed.
func (l *linter) examine(p *admission.Policy) {
	s := &subject{linter: l, targets: l.targets(p), policy: p, parsed: map[admission.Expression]*ast.AST{}, unlike: map[node]bool{}}
	for _, e := range p.Expressions() {
		parsed, issues := admission.Environment().StoredExpressionsEnv().Parse(e.Text)
		if issues.Err() != nil {
			return // the policy would have been refused
		}
		s.parsed[e] = parsed.NativeRep()
	}
	s.objectShape = l.shape(s.targets)
	issues := s.typeIssues()
	s.general = s.read(situation{}, false)
	s.strict, s.lenient = s.readings(true), s.readings(false)

	s.reportTypes(issues)
	s.appliedFields()
	s.runtimeErrors()
	s.absentFields()
	s.names()
	s.subresources()
	s.constantResults()
	s.literalMessages()
	s.waysRound()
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
			fmt.Sprintf("add a %s with policyName: %s", p.Object.Kind+"Binding", p.Name))
	}
	if len(p.Refusals()) > 0 {
		return
	}
	l.rules(p.Object.At("spec.matchConstraints"), p.Spec.MatchConstraints)
	l.paramKind(p)
	l.examineOnce(p)
}

func (l *linter) binding(b *admission.Binding) {
	l.findings = append(l.findings, b.Unknown...)
	if len(b.Refusals) > 0 {
		return
	}
	l.rules(b.Object.At("spec.matchResources"), b.Spec.MatchResources)
	if p := l.PolicyOf(b); p == nil {
		l.orphan(b)
	} else if len(p.Refusals()) == 0 {
		l.overlap(p, b)
		l.exclusions(p, b)
		l.selectors(p, b)
		l.params(p, b)
	}
}

func (l *linter) orphan(b *admission.Binding) {
	policies := lists.Filter(l.AllPolicies(), func(p *admission.Policy) bool { return p.Mutates() == b.Mutates() })
	names := lists.Map(policies, func(p *admission.Policy) string { return p.Name })
	f := l.report(finding.BindingWithoutPolicy, b.Object.At("spec.policyName"),
		fmt.Sprintf("there is no policy %q, so this binding does nothing", b.Spec.PolicyName),
		suggest(b.Spec.PolicyName, names, "add the policy, or correct policyName"))
	if len(names) == 0 {
		f.Severity = finding.Warning
	}
}
