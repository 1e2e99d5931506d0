// Package admission gives the API server's verdict on an object, from files.
//
// The verdict is that of k8s.io/apiserver's own dispatchers, matcher and CEL
// environment: nothing here evaluates a policy. This package supplies what the
// library expects a server to have, and watches it work so as to say why. It does no I/O.
package admission

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"telltale/internal/admission/apis"
	"telltale/internal/admission/podsecurity"
	"telltale/internal/admission/rbac"
	"telltale/internal/admission/stored"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/parallel"
	"telltale/internal/model/resource"
)

// The kinds that say what to admit.
const (
	PolicyKind           = "ValidatingAdmissionPolicy"
	BindingKind          = "ValidatingAdmissionPolicyBinding"
	MutatingPolicyKind   = "MutatingAdmissionPolicy"
	MutatingBindingKind  = "MutatingAdmissionPolicyBinding"
	WebhooksKind         = "ValidatingWebhookConfiguration"
	MutatingWebhooksKind = "MutatingWebhookConfiguration"

	crdKind = "CustomResourceDefinition"
	group   = "admissionregistration.k8s.io"
)

// IsRule reports whether o is a validating policy or its binding.
func IsRule(o *resource.Object) bool { return o.Kind == PolicyKind || o.Kind == BindingKind }

// Judges reports whether o is a policy or a binding of either sort, or a Namespace that asks for Pod Security.
func Judges(o *resource.Object) bool {
	return IsRule(o) || o.Kind == MutatingPolicyKind || o.Kind == MutatingBindingKind ||
		o.Kind == resource.Namespace && podsecurity.Labelled(o.Labels)
}

// Server is what the user says of the cluster that manifests cannot.
type Server struct {
	// Version, if set, refuses the policies that only a newer server takes.
	Version Version
	// ProxyImage is that of injected containers. If it is empty, the input's control plane tells, or else it is assumed.
	ProxyImage string
	// CNI says that a plugin captures traffic, though the input may not show it.
	CNI bool
}

// Options say how to build a Cluster.
type Options struct {
	Server
	// AsDeny turns the actions of every binding into Deny.
	AsDeny bool
	// AllAccounts takes every ServiceAccount that a pod names to exist, so that the pod gets its token.
	AllAccounts bool
	// ValidatingOnly is for objects that no API server stores: there are no mutations, no injection and no Pod Security.
	ValidatingOnly bool
	// Previous is an earlier Cluster with the same options, or nil. Its compiled policies are reused if they have not changed.
	Previous *Cluster
}

// Cluster is what an API server would hold. It is safe for concurrent use.
type Cluster struct {
	Catalog *apis.Catalog
	Stored  *stored.Cluster
	// Policies and bindings are in order of name, and include those that the server would refuse.
	Policies, MutatingPolicies []*Policy
	Bindings, MutatingBindings []*Binding

	options    Options
	objects    map[finding.Ref]*resource.Object
	byKind     map[string][]*resource.Object
	namespaces sync.Map // of name to *corev1.Namespace
	chains     sync.Map // of chainKey to *chain
	converters sync.Map // of a kind to its managedfields.TypeConverter
	values     sync.Map // of an expression's text to *answers[string, value]
	matcher    generic.PolicyMatcher
	authorizer *lazyAuthorizer

	hooks      []validating.PolicyHook
	hooked     map[string]*v1.ValidatingAdmissionPolicyBinding // the bindings in hooks, by name
	dispatcher generic.Dispatcher[validating.PolicyHook]

	mutatingHooks      []mutatingHook
	mutatingDispatcher generic.Dispatcher[mutating.PolicyHook]

	webhooks    []*webhook
	injector    func() *injector
	podSecurity func() *podsecurity.Plugin
}

// New reads policies, bindings and all that they may consult. Of two objects of one name, the later counts.
// A policy is compiled once, when it is first needed.
func New(objects []*resource.Object, options Options) *Cluster {
	c := &Cluster{
		Stored: &stored.Cluster{AllAccounts: options.AllAccounts}, options: options,
		objects: map[finding.Ref]*resource.Object{}, byKind: map[string][]*resource.Object{},
	}
	options.Previous, c.options.Previous = cmp.Or(options.Previous, &Cluster{}), nil // or each would keep all those before it alive
	for _, o := range objects {
		c.objects[o.Ref] = o
	}
	for _, ref := range slices.SortedFunc(maps.Keys(c.objects), finding.Ref.Compare) {
		c.byKind[ref.Kind] = append(c.byKind[ref.Kind], c.objects[ref])
	}
	c.readCatalog()
	c.readPluginInputs()
	c.Policies, c.Bindings = c.readPolicies(PolicyKind, options.Previous.Policies), lists.Map(c.byKind[BindingKind], ReadBinding)
	if !options.ValidatingOnly {
		c.MutatingPolicies = c.readPolicies(MutatingPolicyKind, options.Previous.MutatingPolicies)
		c.MutatingBindings, c.webhooks = lists.Map(c.byKind[MutatingBindingKind], ReadBinding), c.readWebhooks()
	}
	c.hookUp(options.AsDeny)
	matcher := matching.NewMatcher(namespaceLister{c}, nil) // the lister never misses, so no client is asked
	c.matcher, c.authorizer = generic.NewPolicyMatcher(matcher), &lazyAuthorizer{sync.OnceValue(c.readRoles)}
	c.dispatcher = validating.NewDispatcher(c.authorizer, watchedMatcher{c.matcher})
	c.mutatingDispatcher = mutating.NewDispatcher(c.authorizer, matcher, typeConverters{c})
	c.injector = sync.OnceValue(c.readInjector)
	c.podSecurity = sync.OnceValue(func() *podsecurity.Plugin { return podsecurity.New(int(cmp.Or(options.Version, modelled))) })
	return c
}

func (c *Cluster) readPolicies(kind string, previous []*Policy) []*Policy {
	return lists.Map(c.byKind[kind], func(o *resource.Object) *Policy {
		switch known := named(previous, o.Name); {
		case known == nil || !bytes.Equal(known.Object.JSON, o.JSON):
			return readPolicy(o, c.options.Version)
		case known.Object == o:
			return known
		default: // the same text, from another file
			same := *known
			same.Object = o
			return &same
		}
	})
}

func (c *Cluster) readCatalog() {
	var crds []*crdv1.CustomResourceDefinition
	for _, o := range c.byKind[crdKind] {
		if crd := new(crdv1.CustomResourceDefinition); json.Unmarshal(o.JSON, crd) == nil {
			crds = append(crds, crd)
		}
	}
	c.Catalog = apis.NewCatalog(crds)
}

func (c *Cluster) readPluginInputs() {
	for _, kind := range stored.Kinds {
		for _, o := range c.byKind[kind] {
			if typed := c.ResourceOf(o).New(); typed != nil && json.Unmarshal(o.JSON, typed) == nil {
				c.Stored.Add(typed)
			}
		}
	}
}

func (c *Cluster) readRoles() *rbac.Authorizer {
	var documents [][]byte
	for _, kind := range rbac.Kinds {
		for _, o := range c.byKind[kind] {
			if strings.HasPrefix(o.APIVersion, "rbac.authorization.k8s.io/") {
				documents = append(documents, o.JSON)
			}
		}
	}
	return rbac.New(documents)
}

// Reads reports whether objects of a kind can change the verdict of a policy on others.
func (c *Cluster) Reads(kind string) bool {
	always := []string{PolicyKind, BindingKind, MutatingPolicyKind, MutatingBindingKind, crdKind, resource.Namespace}
	takesAsParams := func(p *Policy) bool { return p.Spec.ParamKind != nil && p.Spec.ParamKind.Kind == plainKind(kind) }
	return slices.Contains(always, kind) || slices.Contains(rbac.Kinds, kind) || slices.Contains(stored.Kinds, kind) ||
		slices.ContainsFunc(c.Policies, takesAsParams) || slices.ContainsFunc(c.MutatingPolicies, takesAsParams)
}

// Surroundings picks the objects that kubectl would have applied before the others: namespaces and CRDs.
func Surroundings(objects []*resource.Object) []*resource.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o *resource.Object) bool { return o.Kind != resource.Namespace && o.Kind != crdKind })
}

// Object returns nil if the cluster has no such object.
func (c *Cluster) Object(ref finding.Ref) *resource.Object { return c.objects[ref] }

// Policy returns nil if there is no validating policy of that name, or c is nil.
func (c *Cluster) Policy(name string) *Policy {
	if c == nil {
		return nil
	}
	return named(c.Policies, name)
}

func named(policies []*Policy, name string) *Policy {
	i, found := slices.BinarySearchFunc(policies, name, func(p *Policy, name string) int { return cmp.Compare(p.Object.Name, name) })
	if !found {
		return nil
	}
	return policies[i]
}

// AllPolicies lists the mutating policies, and then the validating ones.
func (c *Cluster) AllPolicies() []*Policy { return slices.Concat(c.MutatingPolicies, c.Policies) }

// PolicyOf returns nil if the binding names no policy of its own sort.
func (c *Cluster) PolicyOf(b *Binding) *Policy {
	if b.Mutates() {
		return named(c.MutatingPolicies, b.Spec.PolicyName)
	}
	return named(c.Policies, b.Spec.PolicyName)
}

// BindingsOf lists the bindings that name a policy, refused ones too.
func (c *Cluster) BindingsOf(p *Policy) []*Binding {
	bindings := c.Bindings
	if p.Mutates() {
		bindings = c.MutatingBindings
	}
	return lists.Filter(bindings, func(b *Binding) bool { return b.Spec.PolicyName == p.Object.Name })
}

// Refusals are the reasons why the server would not take some of the policies and bindings. It compiles every policy.
func (c *Cluster) Refusals() []finding.Finding {
	refusals := parallel.Map(c.AllPolicies(), (*Policy).Refusals)
	for _, b := range slices.Concat(c.MutatingBindings, c.Bindings) {
		refusals = append(refusals, b.Refusals)
	}
	return slices.Concat(refusals...)
}

// plainKind drops the group that the loader adds to a kind whose name is taken.
func plainKind(kind string) string {
	plain, _, _ := strings.Cut(kind, ".")
	return plain
}

// ResourceOf says through which resource o is sent.
func (c *Cluster) ResourceOf(o *resource.Object) *apis.Resource {
	return c.Catalog.FindOrGuess(schema.FromAPIVersionAndKind(o.APIVersion, plainKind(o.Kind)), o.Namespace != "")
}

// namespace takes one that is not at hand to exist, with no labels but the server's.
func (c *Cluster) namespace(name string) *corev1.Namespace {
	if known, found := c.namespaces.Load(name); found {
		return known.(*corev1.Namespace)
	}
	namespace, r := &corev1.Namespace{}, c.Catalog.Find(corev1.SchemeGroupVersion.WithKind(resource.Namespace))
	namespace.Name = name
	document, _ := json.Marshal(namespace) // a Namespace always encodes
	if o := c.objects[finding.Ref{Kind: resource.Namespace, Name: name}]; o != nil {
		document, namespace.Labels = o.JSON, o.Labels
	}
	if held, err := c.Stored.Existing(r, document); err == nil {
		namespace.Labels = nil
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(held.Object, namespace) // at worst, an odd status is lost
	}
	c.namespaces.Store(name, namespace)
	return namespace
}
