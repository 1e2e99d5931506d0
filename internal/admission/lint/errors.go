package lint

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"

	"telltale/internal/admission"
	"telltale/internal/admission/apis"
	"telltale/internal/base/finding"
)

var (
	asksKind      = regexp.MustCompile(`\.\??(kind|resource|requestKind|requestResource|subResource|apiVersion)\b`)
	asksOperation = regexp.MustCompile(`\.operation\b`)
)

// runtimeErrors finds reads that type checking accepts, and that fail all the same.
func (l *linter) runtimeErrors(p *admission.Policy, t targets) {
	a := &analysis{linter: l, policy: p, reads: readsOf(p), shapes: map[*apis.Resource]*apis.Shape{}}
	for _, r := range t.known {
		if a.reaches(func(rule rule) bool {
			return lists(rule.APIGroups, r.Group) && lists(parents(rule.Resources), r.Resource)
		}) {
			a.kinds, a.shapes[r] = append(a.kinds, r), r.Shape()
		}
	}
	tellsKinds := a.tellsKindsApart()
	for _, read := range a.needed {
		switch {
		case a.nullVariable(read), read.path[0] == "namespaceObject", a.tested[read.String()] != nil:
		case !tellsKinds && a.lackedBySome(read):
		case p.Ignores():
			a.optionalField(read)
		}
	}
}

type analysis struct {
	*linter
	*reads
	policy *admission.Policy
	kinds  []*apis.Resource
	shapes map[*apis.Resource]*apis.Shape
}

// reaches reports whether the policy, and some binding if there is one, have a rule that fits.
func (a *analysis) reaches(fits func(rule) bool) bool {
	constraints, bindings := a.policy.Spec.MatchConstraints, a.BindingsOf(a.policy)
	if !slices.ContainsFunc(constraints.ResourceRules, fits) || slices.ContainsFunc(constraints.ExcludeResourceRules, fits) {
		return false
	}
	return len(bindings) == 0 || slices.ContainsFunc(bindings, func(b *admission.Binding) bool {
		m := b.Spec.MatchResources
		if m == nil {
			return true
		}
		included := len(m.ResourceRules) == 0 || slices.ContainsFunc(m.ResourceRules, fits)
		return included && !slices.ContainsFunc(m.ExcludeResourceRules, fits)
	})
}

func (a *analysis) selectsByLabel() bool {
	selects := func(m *v1.MatchResources) bool { return m != nil && m.ObjectSelector.Size() > 0 }
	return selects(a.policy.Spec.MatchConstraints) ||
		slices.ContainsFunc(a.BindingsOf(a.policy), func(b *admission.Binding) bool { return selects(b.Spec.MatchResources) })
}

func (a *analysis) tellsKindsApart() bool {
	for _, tested := range a.tested {
		if len(a.lacking(tested)) > 0 {
			return true
		}
	}
	return mentions(a.policy, asksKind) || a.selectsByLabel()
}

func (a *analysis) nullVariable(r read) bool {
	variable, when, fix := r.path[0], "", ""
	testsForNull := a.tested["object"] != nil || a.tested["oldObject"] != nil || a.tested[variable+"."+r.path[1]] != nil
	guarded := testsForNull || mentions(a.policy, asksOperation)
	on := func(operation v1.OperationType) bool {
		return !guarded && a.reaches(func(rule rule) bool { return lists(rule.Operations, operation) })
	}
	switch {
	case variable == "namespaceObject" && r.in.Role == admission.Condition:
		when, fix = "in a match condition, so every request", "use a namespaceSelector, or move the test into the validations"
	case variable == "object" && on(v1.Delete):
		when, fix = "on DELETE, so a deletion", "leave DELETE out of operations, or read oldObject when object == null"
	case variable == "oldObject" && on(v1.Create):
		when, fix = "on CREATE, so a new object", "leave CREATE out of operations, or start with `oldObject == null ||`"
	default:
		return false
	}
	a.reportAt(finding.PolicyAlwaysErrors, r, fmt.Sprintf("%s is null %s that gets this far %s", variable, when, consequence(a.policy)), fix)
	return true
}

func (a *analysis) reportAt(code finding.Code, r read, message, fix string) {
	a.report(code, a.policy.At(r.in.Role, r.in.Index), message, fix)
}

// holder finds the shape that holds the last key of p. It is nil if that cannot be told.
func holder(shape *apis.Shape, p path) *apis.Shape {
	for _, key := range p[1 : len(p)-1] {
		switch {
		case shape == nil:
			return nil
		case shape.Type == apis.Object:
			shape = shape.Fields[key]
		case (shape.Type == apis.List) == (key == item):
			shape = shape.Element
		default:
			return nil
		}
	}
	return shape
}

// lacking lists the kinds that have all of p but its last key.
func (a *analysis) lacking(p path) []*apis.Resource {
	if len(p) < 2 || p[0] == "namespaceObject" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.kinds), func(r *apis.Resource) bool {
		h := holder(a.shapes[r], p)
		return h == nil || h.Type != apis.Object || h.Open || h.Fields[p[len(p)-1]] != nil
	})
}

// lackedBySome leaves a field that no kind has to the type checker.
func (a *analysis) lackedBySome(r read) bool {
	lacking := a.lacking(r.path)
	if len(lacking) == 0 || !slices.ContainsFunc(a.kinds, func(kind *apis.Resource) bool {
		return holder(a.shapes[kind], r.path) != nil && !slices.Contains(lacking, kind)
	}) {
		return false
	}
	a.reportAt(finding.PolicyAlwaysErrors, r,
		fmt.Sprintf("the policy also matches %s, where there is no %s, so each that gets this far %s",
			kindNames(lacking), r, consequence(a.policy)),
		"test object.kind first, or leave that kind to a policy of its own")
	return true
}

// The server refuses an object without these, although its types do not say so.
var demanded = []string{
	"metadata.name", "metadata.namespace", "containers[].image", "initContainers[].image", "spec.template", "spec.selector",
}

func (a *analysis) optionalField(r read) {
	key, text := r.path[len(r.path)-1], r.String()
	if slices.ContainsFunc(demanded, func(suffix string) bool { return strings.HasSuffix(text, "."+suffix) }) ||
		slices.Contains(r.path, "labels") && a.selectsByLabel() {
		return
	}
	for _, kind := range a.kinds {
		h := holder(a.shapes[kind], r.path)
		mayLack := h != nil && (h.Type == apis.Map || h.Fields[key] != nil && !slices.Contains(h.Required, key))
		if mayLack && !a.defaulted(kind, r.path) {
			a.reportAt(finding.PolicyErrorIgnored, r,
				fmt.Sprintf("%s may be absent, which is an error, and failurePolicy Ignore then admits the %s unchecked", text, kind.Kind),
				"test it with has() or read it with .?, or set failurePolicy: Fail")
			return
		}
	}
}

// defaulted makes an object with all of p but its last key, and sees whether the server fills that in.
func (a *analysis) defaulted(kind *apis.Resource, p path) bool {
	var value any = map[string]any{}
	for _, key := range slices.Backward(p[1 : len(p)-1]) {
		if key == item {
			value = []any{value}
		} else {
			value = map[string]any{key: value}
		}
	}
	document, _ := json.Marshal(value) // maps and lists always encode
	object, err := a.Stored.Create(kind, document)
	if err != nil {
		return false
	}
	value = object.Object
	for _, key := range p[1:] {
		if list, _ := value.([]any); len(list) > 0 {
			value = list[0]
		} else {
			fields, _ := value.(map[string]any)
			value = fields[key]
		}
	}
	return value != nil
}
