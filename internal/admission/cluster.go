// Package admission gives the API server's verdict on an object, from files.
//
// The verdict is that of k8s.io/apiserver's own dispatcher, matcher and CEL
// environment: nothing here evaluates a policy. This package supplies what the
// library expects a server to have, and watches it work so as to say why. It does no I/O.
package admission

import (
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
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"telltale/internal/admission/apis"
	"telltale/internal/admission/rbac"
	"telltale/internal/admission/stored"
	"telltale/internal/base/finding"
	"telltale/internal/base/parallel"
	"telltale/internal/model/resource"
)

// The kinds that say what to admit.
const (
	PolicyKind  = "ValidatingAdmissionPolicy"
	BindingKind = "ValidatingAdmissionPolicyBinding"

	crdKind = "CustomResourceDefinition"
	group   = "admissionregistration.k8s.io"
)

// IsRule reports whether o is a policy or a binding.
func IsRule(o *resource.Object) bool { return o.Kind == PolicyKind || o.Kind == BindingKind }

// Options say how to build a Cluster.
type Options struct {
	// AsDeny turns the actions of every binding into Deny.
	AsDeny bool
	// Previous is an earlier Cluster, or nil. Its compiled policies are reused if they have not changed.
	Previous *Cluster
}

// Cluster is what an API server would hold. It is safe for concurrent use.
type Cluster struct {
	Catalog *apis.Catalog
	Stored  *stored.Cluster
	// Policies and Bindings are in order of name, and include those that the server would refuse.
	Policies []*Policy
	Bindings []*Binding

	objects    map[finding.Ref]*resource.Object
	byKind     map[string][]*resource.Object
	namespaces sync.Map // of name to *corev1.Namespace
	candidates sync.Map // of candidateKey to []validating.PolicyHook
	values     sync.Map // of an expression's text to *answers[string, value]
	hooks      []validating.PolicyHook
	hooked     map[string]*v1.ValidatingAdmissionPolicyBinding // the bindings in hooks, by name
	matcher    generic.PolicyMatcher
	dispatcher generic.Dispatcher[validating.PolicyHook]
}

// New reads policies, bindings and all that they may consult. Of two objects of one name, the later counts.
// A policy is compiled once, when it is first needed.
func New(objects []*resource.Object, options Options) *Cluster {
	c := &Cluster{Stored: &stored.Cluster{}, objects: map[finding.Ref]*resource.Object{}, byKind: map[string][]*resource.Object{}}
	for _, o := range objects {
		c.objects[o.Ref] = o
	}
	for _, ref := range slices.SortedFunc(maps.Keys(c.objects), finding.Ref.Compare) {
		c.byKind[ref.Kind] = append(c.byKind[ref.Kind], c.objects[ref])
	}
	c.readCatalog()
	c.readPluginInputs()
	for _, o := range c.byKind[PolicyKind] {
		if known := options.Previous.Policy(o.Name); known != nil && known.Object == o {
			c.Policies = append(c.Policies, known)
		} else {
			c.Policies = append(c.Policies, ReadPolicy(o))
		}
	}
	for _, o := range c.byKind[BindingKind] {
		c.Bindings = append(c.Bindings, ReadBinding(o))
	}
	c.hookUp(options.AsDeny)
	c.matcher = generic.NewPolicyMatcher(matching.NewMatcher(namespaceLister{c}, nil)) // the lister never misses, so no client is asked
	c.dispatcher = validating.NewDispatcher(&lazyAuthorizer{sync.OnceValue(c.readRoles)}, watchedMatcher{c.matcher})
	return c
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

// Reads reports whether objects of a kind can change the verdict on others.
func (c *Cluster) Reads(kind string) bool {
	always := []string{PolicyKind, BindingKind, crdKind, resource.Namespace}
	return slices.Contains(always, kind) || slices.Contains(rbac.Kinds, kind) || slices.Contains(stored.Kinds, kind) ||
		slices.ContainsFunc(c.Policies, func(p *Policy) bool { return p.Spec.ParamKind != nil && p.Spec.ParamKind.Kind == plainKind(kind) })
}

// Surroundings picks the objects that kubectl would have applied before the others: namespaces and CRDs.
func Surroundings(objects []*resource.Object) []*resource.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o *resource.Object) bool { return o.Kind != resource.Namespace && o.Kind != crdKind })
}

// Object returns nil if the cluster has no such object.
func (c *Cluster) Object(ref finding.Ref) *resource.Object { return c.objects[ref] }

// Policy returns nil if there is none of that name, or c is nil.
func (c *Cluster) Policy(name string) *Policy {
	if c == nil {
		return nil
	}
	i, found := slices.BinarySearchFunc(c.Policies, name, func(p *Policy, name string) int { return cmp.Compare(p.Object.Name, name) })
	if !found {
		return nil
	}
	return c.Policies[i]
}

// BindingsOf lists the bindings that name a policy, refused ones too.
func (c *Cluster) BindingsOf(p *Policy) []*Binding {
	return slices.DeleteFunc(slices.Clone(c.Bindings), func(b *Binding) bool { return b.Spec.PolicyName != p.Object.Name })
}

// Refusals are the reasons why the server would not take some of the policies and bindings. It compiles every policy.
func (c *Cluster) Refusals() []finding.Finding {
	refusals := parallel.Map(c.Policies, (*Policy).Refusals)
	for _, b := range c.Bindings {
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
