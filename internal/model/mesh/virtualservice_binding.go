package mesh

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
)

// Binding is as much of a VirtualService as decides where it applies. Most
// edits (weights, subsets, paths, timeouts) leave it, and so its readers, alone.
type Binding struct {
	finding.Ref
	Hosts []string
	// Conditions are the distinct demands that the HTTP matches make on the caller.
	Conditions   []Condition
	Destinations []Destination // of every kind of route, mirrors too; sorted

	created  time.Time
	exportTo []string
}

// Destination is a host that a VirtualService routes to.
type Destination struct {
	Host      string
	Port      uint32 // 0 if the route names none
	Namespace string // of the VirtualService

	onlyFrom string // the namespace of the callers that the route is for, or empty
}

func compareDestinations(a, b Destination) int {
	return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.onlyFrom, b.onlyFrom))
}

// Caller is the side of a match that is known before any request is.
type Caller struct {
	Gateway   string // MeshGateway, or a Gateway's namespace/name
	Namespace string
	Labels    Labels
	Port      uint32
}

// Condition is what a match asks of the Caller. The zero value asks nothing.
type Condition struct {
	Gateways  []string
	Namespace string
	Labels    map[string]string
	Port      uint32
}

// SourceMatch is an HTTP, TLS or TCP match.
type SourceMatch interface {
	GetGateways() []string
	GetSourceNamespace() string
	GetSourceLabels() map[string]string
	GetPort() uint32
}

// ConditionOf returns what a match of a resolved VirtualService asks of the caller.
func ConditionOf(m SourceMatch) Condition {
	return Condition{m.GetGateways(), m.GetSourceNamespace(), m.GetSourceLabels(), m.GetPort()}
}

// Meets reports whether an HTTP match applies. As in Istio, one that names gateways ignores the source.
func (caller Caller) Meets(want Condition) bool {
	if want.Port != 0 && want.Port != caller.Port {
		return false
	}
	if len(want.Gateways) > 0 {
		return slices.Contains(want.Gateways, caller.Gateway)
	}
	return caller.Labels.Match(want.Labels) && (want.Namespace == "" || want.Namespace == caller.Namespace)
}

// BindingOf returns a VirtualService's Binding, or nil. The pointer stays the same until the Binding changes.
func BindingOf(c *memo.Ctx, ref finding.Ref) *Binding { return bindingOf.Get(c, ref) }

var bindingOf = memo.Define("mesh.binding", func(c *memo.Ctx, ref finding.Ref) *Binding {
	vs := VirtualServiceOf(c, ref)
	if vs == nil {
		return nil
	}
	o := Object(c, ref)
	return &Binding{
		Ref: ref, Hosts: vs.Hosts, Conditions: vs.conditions(), Destinations: vs.destinations(),
		created: o.Created, exportTo: validVirtualService(o).GetExportTo(),
	}
}, func(a, b *Binding) bool { return reflect.DeepEqual(a, b) })

func (vs *VirtualService) conditions() []Condition {
	var all []Condition
	add := func(next Condition) {
		if !slices.ContainsFunc(all, func(known Condition) bool { return reflect.DeepEqual(known, next) }) {
			all = append(all, next)
		}
	}
	for _, rule := range vs.HTTP {
		if len(rule.GetMatch()) == 0 {
			add(Condition{})
		}
		for _, match := range rule.GetMatch() {
			add(ConditionOf(match))
		}
	}
	return all
}

func (vs *VirtualService) destinations() []Destination {
	var all []Destination
	from := func(namespace string) func(*networking.Destination) {
		return func(d *networking.Destination) {
			all = append(all, Destination{d.GetHost(), d.GetPort().GetNumber(), vs.Namespace, namespace})
		}
	}
	for _, rule := range vs.HTTP {
		for _, namespace := range sourceNamespaces(rule.GetMatch()) {
			eachHTTPDestination(rule.HTTPRoute, from(namespace))
		}
	}
	for _, route := range vs.TLS {
		eachDestination(route.GetRoute(), from(""))
	}
	for _, route := range vs.TCP {
		eachDestination(route.GetRoute(), from(""))
	}
	slices.SortFunc(all, compareDestinations)
	return slices.Compact(all)
}

// sourceNamespaces returns those whose callers can meet one of the matches. An empty name stands for all.
func sourceNamespaces(matches []*networking.HTTPMatchRequest) (namespaces []string) {
	for _, match := range matches {
		if match.GetSourceNamespace() == "" || len(match.GetGateways()) > 0 {
			return []string{""}
		}
		namespaces = append(namespaces, match.GetSourceNamespace())
	}
	if namespaces == nil {
		return []string{""}
	}
	return namespaces
}
