package admission

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"telltale/internal/admission/apis"
	"telltale/internal/admission/stored"
	"telltale/internal/model/resource"
)

// Explanation says what one policy did under one binding. Binding is empty if the policy itself was kept out.
type Explanation struct {
	Policy  string                `json:"policy"`
	Binding string                `json:"binding,omitempty"`
	Actions []v1.ValidationAction `json:"validationActions,omitempty"`
	Matched bool                  `json:"matched"`
	// Why says what kept it out, or why nothing was evaluated although it matched.
	Why         string       `json:"why,omitempty"`
	Evaluations []Evaluation `json:"evaluations,omitempty"`
}

// Evaluation is one run of a policy's expressions; there is one for each param.
type Evaluation struct {
	Param string `json:"param,omitempty"`
	// ConvertedTo is the apiVersion that the policy saw, if it is not the one sent.
	ConvertedTo string  `json:"convertedTo,omitempty"`
	Values      []Value `json:"expressions"`

	skipped string
}

// Value is what one expression gave.
type Value struct {
	Field      string `json:"field"`
	Name       string `json:"name,omitempty"`
	Expression string `json:"expression"`
	Result     string `json:"result,omitempty"`
	Error      string `json:"error,omitempty"`
}

// describe keeps the results of the evaluation that has just ended.
func (w *watch) describe(p *Policy, object runtime.Object, seenAs schema.GroupVersionKind) {
	evaluation := Evaluation{Values: []Value{}}
	secret := seenAs.Kind == resource.Secret
	if given, ok := object.(param); ok {
		evaluation.Param = given.GetKind() + " " + strings.TrimPrefix(given.GetNamespace()+"/"+given.GetName(), "/")
		secret = secret || given.GetKind() == resource.Secret
	}
	if seenAs != w.GetKind() {
		evaluation.ConvertedTo = seenAs.GroupVersion().String()
	}
	for _, e := range p.Expressions() {
		results := *w.results.of(e.Role)
		if e.Index >= len(results) {
			continue
		}
		value, result := Value{Field: p.At(e.Role, e.Index).Field, Name: e.Name, Expression: strings.TrimSpace(e.Text)}, results[e.Index]
		if result.Error != nil {
			_, cause, _ := strings.Cut(result.Error.Error(), "' resulted in error: ")
			value.Error = cmp.Or(cause, result.Error.Error())
		} else {
			value.Result = show(result.EvalResult, secret)
		}
		if e.Role == Condition && result.EvalResult == types.False && evaluation.skipped == "" {
			evaluation.skipped = fmt.Sprintf("matchCondition %q is false", e.Name)
		}
		evaluation.Values = append(evaluation.Values, value)
	}
	if w.evaluated == nil {
		w.evaluated = map[string][]Evaluation{}
	}
	w.evaluated[w.binding.Name] = append(w.evaluated[w.binding.Name], evaluation)
}

func show(value ref.Val, secret bool) string {
	if secret && value.Type() != types.BoolType {
		return "(hidden: it may come from a Secret)"
	}
	const longest = 200
	text := []rune(types.Format(value))
	if len(text) > longest {
		return string(text[:longest]) + "..."
	}
	return string(text)
}

func (w *watch) explanations(r *apis.Resource) (all []Explanation) {
	c := w.cluster
	for _, p := range c.Policies {
		if why := w.whyNot(p, r); why != "" {
			all = append(all, Explanation{Policy: p.Name, Why: why})
			continue
		}
		for _, b := range c.BindingsOf(p) {
			all = append(all, w.explanation(b))
		}
	}
	for _, b := range c.Bindings {
		if c.Policy(b.Spec.PolicyName) == nil {
			all = append(all, Explanation{Policy: b.Spec.PolicyName, Binding: b.Name, Why: "there is no policy of that name"})
		}
	}
	return all
}

func (w *watch) whyNot(p *Policy, r *apis.Resource) string {
	switch refusals := p.Refusals(); {
	case len(refusals) > 0:
		return "the API server would refuse the policy: " + refusals[0].Message
	case len(w.cluster.BindingsOf(p)) == 0:
		return "no binding names the policy"
	case Exempt(r):
		return "the API server asks no policy about " + r.Resource
	}
	if why := w.cluster.obstacle(w.Attributes, p.Spec.MatchConstraints); why != "" {
		return "matchConstraints." + why
	}
	return ""
}

func (w *watch) explanation(b *Binding) Explanation {
	e := Explanation{Policy: b.Spec.PolicyName, Binding: b.Name, Evaluations: w.evaluated[b.Name]}
	if len(b.Refusals) > 0 {
		e.Why = "the API server would refuse the binding: " + b.Refusals[0].Message
		return e
	}
	e.Actions = w.cluster.hooked[b.Name].Spec.ValidationActions
	if i := slices.IndexFunc(w.Failures, func(f Failure) bool { return f.Binding == b.Name && f.Cause == Misconfigured }); i >= 0 {
		e.Matched, e.Why = true, fmt.Sprintf("%s, and failurePolicy is %s", w.Failures[i].Message, *w.Failures[i].Policy.Spec.FailurePolicy)
		return e
	}
	switch why := w.cluster.obstacle(w.Attributes, b.Spec.MatchResources); {
	case why != "":
		e.Why = "matchResources." + why
	case len(e.Evaluations) == 0:
		e.Matched, e.Why = true, "paramRef finds no params, and parameterNotFoundAction is Allow"
	case slices.ContainsFunc(e.Evaluations, func(run Evaluation) bool { return run.skipped == "" }):
		e.Matched = true
	default:
		e.Why = e.Evaluations[0].skipped
	}
	return e
}

// matches asks the library's matcher.
func (c *Cluster) matches(a admission.Attributes, criteria v1.MatchResources) bool {
	binding := &v1.ValidatingAdmissionPolicyBinding{Spec: v1.ValidatingAdmissionPolicyBindingSpec{MatchResources: criteria.DeepCopy()}}
	stored.Default(binding)
	matches, err := c.matcher.BindingMatches(a, c.interfaces(), validating.NewValidatingAdmissionPolicyBindingAccessor(binding))
	return matches && err == nil
}

// obstacle names the part of m that keeps a request out, by trying each part alone. It is empty if m matches.
func (c *Cluster) obstacle(a admission.Attributes, m *v1.MatchResources) string {
	switch {
	case m == nil || c.matches(a, *m):
		return ""
	case !c.matches(a, v1.MatchResources{ResourceRules: m.ResourceRules, MatchPolicy: m.MatchPolicy}):
		return c.nearestRule(a, m)
	case !c.matches(a, v1.MatchResources{NamespaceSelector: m.NamespaceSelector}):
		have := c.namespace(a.GetNamespace()).Labels
		if a.GetKind().Kind == resource.Namespace {
			have = labelsOf(a)
		}
		return fmt.Sprintf("namespaceSelector {%s} does not select namespace %s {%s}",
			metav1.FormatLabelSelector(m.NamespaceSelector), a.GetNamespace(), labels.Set(have))
	case !c.matches(a, v1.MatchResources{ObjectSelector: m.ObjectSelector}):
		return fmt.Sprintf("objectSelector {%s} does not select the labels {%s}",
			metav1.FormatLabelSelector(m.ObjectSelector), labels.Set(labelsOf(a)))
	}
	excludes := func(rule v1.NamedRuleWithOperations) bool { return c.ruleMatches(a, rule, m.MatchPolicy) }
	return fmt.Sprintf("excludeResourceRules[%d] excludes it", slices.IndexFunc(m.ExcludeResourceRules, excludes))
}

func labelsOf(a admission.Attributes) map[string]string {
	return cmp.Or(a.GetObject(), a.GetOldObject()).(metav1.Object).GetLabels()
}

func (c *Cluster) ruleMatches(a admission.Attributes, rule v1.NamedRuleWithOperations, policy *v1.MatchPolicyType) bool {
	return c.matches(a, v1.MatchResources{ResourceRules: []v1.NamedRuleWithOperations{rule}, MatchPolicy: policy})
}

// nearestRule explains the rule that gets furthest before one of its parts fails.
func (c *Cluster) nearestRule(a admission.Attributes, m *v1.MatchResources) (why string) {
	furthest, r, star := -1, a.GetResource(), []string{"*"}
	for i, rule := range m.ResourceRules {
		tried := v1.NamedRuleWithOperations{RuleWithOperations: v1.RuleWithOperations{
			Operations: []v1.OperationType{v1.OperationAll}, Rule: v1.Rule{APIGroups: star, APIVersions: star, Resources: star},
		}}
		parts := []struct {
			add func()
			why string
		}{
			{func() { tried.Resources = rule.Resources }, fmt.Sprintf("resources %q lacks %q", rule.Resources, r.Resource)},
			{func() { tried.APIGroups = rule.APIGroups }, fmt.Sprintf("apiGroups %q lacks %q", rule.APIGroups, r.Group)},
			{func() { tried.APIVersions = rule.APIVersions },
				fmt.Sprintf("apiVersions %q lacks %q, and matchPolicy is %s", rule.APIVersions, r.Version, *m.MatchPolicy)},
			{func() { tried.Operations = rule.Operations }, fmt.Sprintf("operations %q lacks %q", rule.Operations, a.GetOperation())},
			{func() { tried.Scope = rule.Scope }, fmt.Sprintf("scope is %s", *rule.Scope)},
			{func() { tried.ResourceNames = rule.ResourceNames }, fmt.Sprintf("resourceNames %q lacks %q", rule.ResourceNames, a.GetName())},
		}
		for depth, part := range parts {
			if part.add(); !c.ruleMatches(a, tried, m.MatchPolicy) {
				if depth > furthest {
					furthest, why = depth, fmt.Sprintf("resourceRules[%d].%s", i, part.why)
				}
				break
			}
		}
	}
	return why
}
