package admission

import (
	"regexp"
	"slices"
	"sync"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"

	"telltale/internal/admission/stored"
	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// Policy is a ValidatingAdmissionPolicy or a MutatingAdmissionPolicy, defaulted.
type Policy struct {
	// Of a mutating policy, this has the fields that the two sorts share.
	*v1.ValidatingAdmissionPolicy
	Object *resource.Object
	// Unknown has a finding for each field that the server would drop.
	Unknown []finding.Finding

	mutating  *v1.MutatingAdmissionPolicy
	malformed []finding.Finding
	program   func() *program
}

// Binding is the binding of either sort of policy, defaulted.
type Binding struct {
	// A mutating policy's binding has the same fields, but for the actions.
	*v1.ValidatingAdmissionPolicyBinding
	Object *resource.Object
	// Unknown has a finding for each field that the server would drop.
	Unknown []finding.Finding
	// Refusals say why the server would not take the binding.
	Refusals []finding.Finding
}

// ReadPolicy decodes an object of PolicyKind or MutatingPolicyKind.
func ReadPolicy(o *resource.Object) *Policy { return readPolicy(o, 0) }

func readPolicy(o *resource.Object, server Version) *Policy {
	p := &Policy{ValidatingAdmissionPolicy: &v1.ValidatingAdmissionPolicy{}, Object: o}
	r, compile := &refuser{object: o}, p.compile
	if p.Mutates() {
		p.readMutating(r)
		compile = p.compileMutating
	} else if p.Unknown = r.decode(p.ValidatingAdmissionPolicy); len(r.findings) == 0 {
		r.policy(&p.Spec)
	}
	stored.Default(p.ValidatingAdmissionPolicy)
	p.Name, p.malformed = o.Name, r.findings
	p.program = sync.OnceValue(func() *program {
		compiled := compile()
		if server != 0 && len(p.malformed)+len(compiled.refusals) == 0 {
			compiled.refusals = server.refusals(p)
		}
		return compiled
	})
	return p
}

// ReadBinding decodes an object of BindingKind or MutatingBindingKind.
func ReadBinding(o *resource.Object) *Binding {
	b := &Binding{ValidatingAdmissionPolicyBinding: &v1.ValidatingAdmissionPolicyBinding{}, Object: o}
	r := &refuser{object: o}
	if b.Mutates() {
		b.readMutating(r)
	} else if b.Unknown = r.decode(b.ValidatingAdmissionPolicyBinding); len(r.findings) == 0 {
		r.actions(b.Spec.ValidationActions)
		r.binding(&b.Spec)
	}
	stored.Default(b.ValidatingAdmissionPolicyBinding)
	b.Name, b.Refusals = o.Name, r.findings
	return b
}

// Mutates reports whether it is a MutatingAdmissionPolicy.
func (p *Policy) Mutates() bool { return p.Object.Kind == MutatingPolicyKind }

// Mutates reports whether it is the binding of a MutatingAdmissionPolicy.
func (b *Binding) Mutates() bool { return b.Object.Kind == MutatingBindingKind }

// RefersTo reports whether the binding's paramRef can pick an object, if that is of its policy's paramKind.
func (b *Binding) RefersTo(o *resource.Object) bool {
	return b.Spec.ParamRef != nil && len(b.Refusals) == 0 && o.IsPickedBy(b.Spec.ParamRef)
}

// Refusals say why the server would not take the policy, which then has no effect.
func (p *Policy) Refusals() []finding.Finding {
	return slices.Concat(p.malformed, p.program().refusals)
}

// Mentions reports whether a pattern is found in an expression that bears on the verdict.
func (p *Policy) Mentions(pattern *regexp.Regexp) bool {
	return slices.ContainsFunc(p.Expressions(), func(e Expression) bool {
		return e.Role != Message && e.Role != Annotation && pattern.MatchString(e.Text)
	})
}

var (
	asksWho  = regexp.MustCompile(`\b(authorizer|userInfo)\b`)
	readsOld = regexp.MustCompile(`\boldObject\b`)
)

// ComparesVersions reports whether the verdict may depend on what an update changes.
func (p *Policy) ComparesVersions() bool { return p.Mentions(readsOld) }

// AsksWho reports whether the verdict may depend on the user.
func (p *Policy) AsksWho() bool { return p.Mentions(asksWho) }

// Ignores reports whether an error lets the request through.
func (p *Policy) Ignores() bool { return *p.Spec.FailurePolicy == v1.Ignore }

// Expression is one of a policy's CEL expressions.
type Expression struct {
	Role  Role
	Index int    // in the list that it is written in
	Name  string // of a variable, match condition or annotation
	Text  string
}

// Role is where an expression stands: the format of its field.
type Role string

// The roles, in the order of evaluation.
const (
	Variable   Role = "spec.variables[%d].expression"
	Condition  Role = "spec.matchConditions[%d].expression"
	Validation Role = "spec.validations[%d].expression"
	Message    Role = "spec.validations[%d].messageExpression"
	Annotation Role = "spec.auditAnnotations[%d].valueExpression"

	ApplyConfiguration Role = "spec.mutations[%d].applyConfiguration.expression"
	JSONPatch          Role = "spec.mutations[%d].jsonPatch.expression"
)

// At names the field that holds an expression.
func (p *Policy) At(role Role, index int) finding.Origin { return p.Object.At(string(role), index) }

// Expressions lists every expression that is written.
func (p *Policy) Expressions() (all []Expression) {
	for i, v := range p.Spec.Variables {
		all = append(all, Expression{Variable, i, v.Name, v.Expression})
	}
	for i, c := range p.Spec.MatchConditions {
		all = append(all, Expression{Condition, i, c.Name, c.Expression})
	}
	for i, v := range p.Spec.Validations {
		all = append(all, Expression{Validation, i, "", v.Expression})
	}
	for i, v := range p.Spec.Validations {
		if v.MessageExpression != "" {
			all = append(all, Expression{Message, i, "", v.MessageExpression})
		}
	}
	for i, a := range p.Spec.AuditAnnotations {
		all = append(all, Expression{Annotation, i, a.Key, a.ValueExpression})
	}
	return append(all, p.mutations()...)
}

// Environment is the server's CEL environment, without variables.
var Environment = sync.OnceValue(func() *environment.EnvSet {
	return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
})

// program is a compiled policy.
type program struct {
	mutator   mutating.PolicyEvaluator // of a mutating policy, which has only this and refusals
	validator validating.Validator
	variables func() cel.ConditionEvaluator // reads each variable, for an explanation
	refusals  []finding.Finding
	reads     reads
	answers   answers[question, answer]
}

func (p *Policy) compile() *program {
	c := &compiler{policy: p, refuser: refuser{object: p.Object}}
	var err error
	if c.composed, err = cel.NewCompositedCompiler(Environment()); err != nil {
		c.refuse("spec", err.Error(), "report this as a bug in telltale")
		return &program{refusals: c.findings}
	}
	c.composed.Compiler, c.composed.ConditionCompiler = reusingCompiler{c.composed.Compiler}, c
	var conditions matchconditions.Matcher
	if len(p.Spec.MatchConditions) > 0 { // before the variables, which they may not read
		conditions = matchconditions.NewMatcher(c.evaluator(Condition), p.Spec.FailurePolicy, "policy", "validate", p.Name)
	}
	c.variables()
	validator := validating.NewValidator(
		c.evaluator(Validation), conditions, c.evaluator(Annotation), c.evaluator(Message), p.Spec.FailurePolicy, nil,
	)
	variables := sync.OnceValue(func() cel.ConditionEvaluator { return c.evaluator(Variable) })
	return &program{validator: validator, variables: variables, refusals: c.findings, reads: readsOf(p.Expressions()...)}
}

func (p *Policy) declarations(role Role) cel.OptionalVariableDeclarations {
	return cel.OptionalVariableDeclarations{
		HasParams: p.Spec.ParamKind != nil, HasAuthorizer: role != Message, HasPatchTypes: role == ApplyConfiguration || role == JSONPatch,
	}
}

func (p *Policy) accessor(e Expression) cel.ExpressionAccessor {
	switch e.Role {
	case Variable:
		return &validating.Variable{Expression: "variables." + e.Name}
	case Condition:
		return &matchconditions.MatchCondition{Name: e.Name, Expression: e.Text}
	case Message:
		return &validating.MessageExpressionCondition{MessageExpression: e.Text}
	case Annotation:
		return &validating.AuditAnnotationCondition{Key: e.Name, ValueExpression: e.Text}
	case ApplyConfiguration:
		return &patch.ApplyConfigurationCondition{Expression: e.Text}
	case JSONPatch:
		return &patch.JSONPatchCondition{Expression: e.Text}
	default:
		v := p.Spec.Validations[e.Index]
		return &validating.ValidationCondition{Expression: e.Text, Message: v.Message, Reason: v.Reason}
	}
}

// compiler notes which expression each error belongs to, so that none is compiled a second time to find out.
type compiler struct {
	refuser
	policy   *Policy
	composed *cel.CompositedCompiler
	role     Role // of what is being compiled
}

func (c *compiler) variables() {
	for i, v := range c.policy.Spec.Variables {
		variable := &validating.Variable{Name: v.Name, Expression: v.Expression}
		c.compilation(c.policy.At(Variable, i).Field,
			c.composed.CompileAndStoreVariable(variable, c.policy.declarations(Variable), environment.StoredExpressions))
	}
}

func (c *compiler) evaluator(role Role) watchedEvaluator {
	var accessors []cel.ExpressionAccessor
	for _, e := range c.policy.Expressions() {
		if e.Role == role {
			gap := make([]cel.ExpressionAccessor, e.Index-len(accessors)) // a message is found by the index of its validation
			accessors = append(append(accessors, gap...), c.policy.accessor(e))
		}
	}
	c.role = role
	return watchedEvaluator{
		c.composed.CompileCondition(accessors, c.policy.declarations(role), environment.StoredExpressions), role, len(accessors) == 0,
	}
}

func (c *compiler) CompileCondition(
	accessors []cel.ExpressionAccessor, options cel.OptionalVariableDeclarations, mode environment.Type,
) cel.ConditionEvaluator {
	results := make([]cel.CompilationResult, len(accessors))
	for i, accessor := range accessors {
		if accessor != nil {
			results[i] = c.composed.CompileCELExpression(accessor, options, mode)
			c.compilation(c.policy.At(c.role, i).Field, results[i])
		}
	}
	return cel.NewCondition(results)
}
