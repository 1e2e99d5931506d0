package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	"telltale/internal/admission/apis"
	"telltale/internal/base/finding"
	"telltale/internal/base/parallel"
	"telltale/internal/model/resource"
)

// Operation is what a request does.
type Operation = admission.Operation

// The operations.
const (
	Create = admission.Create
	Update = admission.Update
	Delete = admission.Delete
)

// DefaultUser sends a request that names no user. It has no rights.
const DefaultUser = "telltale"

// Request is one write to the API server.
type Request struct {
	Operation Operation        // Create if empty
	Object    *resource.Object // for Delete, what is deleted
	Old       *resource.Object // for Update; if nil, the cluster's version, or else Object
	User      string
	Groups    []string
	Explain   bool
}

// Result is the server's answer, and how it came about.
type Result struct {
	Resource finding.Ref `json:"resource"`
	finding.Position
	Allowed          bool                `json:"allowed"`
	Code             int32               `json:"code,omitempty"`
	Reason           metav1.StatusReason `json:"reason,omitempty"`
	Message          string              `json:"message,omitempty"`
	Warnings         []string            `json:"warnings"`
	AuditAnnotations map[string]string   `json:"auditAnnotations"`
	// Notes say what had to be assumed.
	Notes []string `json:"notes,omitempty"`
	// Explanation has every policy and binding, if the request asked for it.
	Explanation []Explanation `json:"explanation,omitempty"`

	// Failures are all that went wrong, of which Message gives only the first.
	Failures []Failure `json:"-"`
	// Evaluated names the bindings under which validations ran.
	Evaluated []string `json:"-"`
}

// Failure is one validation that did not hold, or an error, under one binding.
type Failure struct {
	Policy  *Policy
	Binding string
	Cause   Cause
	// At is the expression, or the reference to params, that failed.
	At      finding.Origin
	Message string
	// Actions are what came of it: none for an error that failurePolicy ignores.
	Actions []v1.ValidationAction
}

// Cause is the sort of a Failure.
type Cause int

// The causes.
const (
	False         Cause = iota // a validation was false
	Errored                    // an expression could not be evaluated
	Misconfigured              // the params could not be found
)

// Does reports whether the failure led to an action.
func (f Failure) Does(action v1.ValidationAction) bool { return slices.Contains(f.Actions, action) }

// AdmitAll answers each request, on every core. None sees the effect of another.
func (c *Cluster) AdmitAll(requests []Request) []Result { return parallel.Map(requests, c.Admit) }

// Admit answers one request.
func (c *Cluster) Admit(request Request) Result {
	request.Operation = cmp.Or(request.Operation, Create)
	r := c.ResourceOf(request.Object)
	w := &watch{cluster: c, explain: request.Explain, digests: digests{}}
	w.Result = Result{Resource: request.Object.Ref, Allowed: true, Warnings: []string{}, AuditAnnotations: map[string]string{}}
	if !r.Namespaced {
		w.Resource.Namespace = ""
	}
	hooks := c.candidatesFor(r, request.Operation)
	if len(hooks) == 0 && !request.Explain {
		return w.Result
	}
	attributes, err := c.attributes(r, request)
	if err != nil {
		w.deny(apierrors.NewBadRequest(err.Error()))
		return w.Result
	}
	w.Attributes = attributes
	ctx := warning.WithWarningRecorder(context.WithValue(context.Background(), watchKey{}, w), w)
	if err := c.dispatcher.Dispatch(ctx, w, c.interfaces(), hooks); err != nil {
		w.deny(err)
	}
	w.finish(hooks)
	w.Notes = c.assumptions(r, request)
	if request.Explain {
		w.Explanation = w.explanations(r)
	}
	return w.Result
}

func (c *Cluster) interfaces() interfaces { return interfaces{catalog: c.Catalog} }

func (r *Result) deny(err error) {
	status := metav1.Status{Code: http.StatusInternalServerError, Reason: metav1.StatusReasonInternalError, Message: err.Error()}
	if known, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status = known.Status()
	}
	r.Allowed, r.Code, r.Reason, r.Message = false, status.Code, status.Reason, status.Message
}

// Exempt reports whether no policy is ever asked about a resource, lest one lock the cluster.
func Exempt(r *apis.Resource) bool {
	switch r.Group {
	case group:
		return r.Resource != "mutatingwebhookconfigurations" && r.Resource != "validatingwebhookconfigurations"
	case "authentication.k8s.io", "authorization.k8s.io":
		return true
	}
	return false
}

type candidateKey struct {
	resource  schema.GroupVersionResource
	operation Operation
}

// candidatesFor leaves out the policies with no rule for any version of a resource, and those that do not compile.
func (c *Cluster) candidatesFor(r *apis.Resource, operation Operation) []validating.PolicyHook {
	key := candidateKey{r.GroupVersionResource, operation}
	if known, found := c.candidates.Load(key); found {
		return known.([]validating.PolicyHook)
	}
	probe := admission.NewAttributesRecord(nil, nil, r.GVK(), "", "", r.GroupVersionResource, "", operation, nil, false, nil)
	covers := func(rule v1.NamedRuleWithOperations) bool {
		rule.Scope, rule.APIVersions = nil, []string{"*"}
		return (&rules.Matcher{Rule: rule.RuleWithOperations, Attr: probe}).Matches()
	}
	hooks := slices.DeleteFunc(slices.Clone(c.hooks), func(hook validating.PolicyHook) bool {
		return Exempt(r) || !slices.ContainsFunc(hook.Policy.Spec.MatchConstraints.ResourceRules, covers) ||
			len(c.Policy(hook.Policy.Name).Refusals()) > 0
	})
	c.candidates.Store(key, hooks)
	return hooks
}

// Seen returns the object and the old object that policies see in a request. Either may be nil.
func (c *Cluster) Seen(request Request) (object, old *unstructured.Unstructured, err error) {
	r := c.ResourceOf(request.Object)
	switch request.Operation {
	case Delete:
		old, err = c.existing(cmp.Or(request.Old, request.Object), r)
	case Update:
		if old, err = c.existing(cmp.Or(request.Old, c.objects[request.Object.Ref], request.Object), r); err == nil {
			object, err = c.Stored.Update(r, request.Object.JSON, old)
		}
	default:
		object, err = c.Stored.Create(r, request.Object.JSON)
	}
	return object, old, err
}

func (c *Cluster) attributes(r *apis.Resource, request Request) (admission.Attributes, error) {
	object, old, err := c.Seen(request)
	if err != nil {
		return nil, err
	}
	name, namespace := cmp.Or(object, old).GetName(), cmp.Or(object, old).GetNamespace()
	if r.Group == "" && r.Kind == resource.Namespace {
		namespace = name
	}
	return admission.NewAttributesRecord(orNil(object), orNil(old), r.GVK(), namespace, name, r.GroupVersionResource, "",
		request.Operation, optionsOf(request.Operation), false, userOf(request)), nil
}

func orNil(object *unstructured.Unstructured) runtime.Object {
	if object == nil {
		return nil
	}
	return object
}

func optionsOf(operation Operation) runtime.Object {
	of := func(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: kind} }
	switch operation {
	case Update:
		return &metav1.UpdateOptions{TypeMeta: of("UpdateOptions")}
	case Delete:
		return &metav1.DeleteOptions{TypeMeta: of("DeleteOptions")}
	default:
		return &metav1.CreateOptions{TypeMeta: of("CreateOptions")}
	}
}

// userOf adds the groups that impersonation does.
func userOf(request Request) user.Info {
	groups := slices.Clone(request.Groups)
	if namespace, _, err := serviceaccount.SplitUsername(request.User); err == nil && len(groups) == 0 {
		groups = serviceaccount.MakeGroupNames(namespace)
	}
	if !slices.Contains(groups, user.AllAuthenticated) {
		groups = append(groups, user.AllAuthenticated)
	}
	return &user.DefaultInfo{Name: cmp.Or(request.User, DefaultUser), Groups: groups}
}

// assumptions are what a cluster would know and the input does not say.
func (c *Cluster) assumptions(r *apis.Resource, request Request) (notes []string) {
	o := request.Object
	if r.Guessed {
		notes = append(notes, fmt.Sprintf("no definition of %s %s is at hand: it is taken to be the resource %q, with no defaults",
			o.APIVersion, r.Kind, r.Resource))
	}
	if r.ConvertedByWebhook {
		notes = append(notes, "the CRD's conversion webhook is not called: a policy on another version sees the fields of this one")
	}
	if !request.Explain {
		return notes
	}
	if r.Namespaced && c.objects[finding.Ref{Kind: resource.Namespace, Name: o.Namespace}] == nil {
		notes = append(notes, fmt.Sprintf("namespace %q is not at hand: it is taken to exist, with no labels of its own", o.Namespace))
	}
	if len(c.byKind["MutatingWebhookConfiguration"])+len(c.byKind["MutatingAdmissionPolicy"]) > 0 {
		notes = append(notes, "the cluster's mutating webhooks and policies are not run")
	}
	return notes
}
