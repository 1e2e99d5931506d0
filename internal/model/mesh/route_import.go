package mesh

import (
	"cmp"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// bindingGroup is the routes that attach to one parent.
type bindingGroup struct {
	parent    Parent
	namespace string // where they are defined; * for anywhere
	l4        bool   // only those with TLS or TCP rules, so that editing the others recompiles none of Envoy's listeners
}

var routesByGroup = NewIndex("mesh.routesByGroup", func(o *resource.Object, _ Options) []bindingGroup {
	spec := validVirtualService(o)
	if len(spec.GetHosts()) == 0 {
		return nil
	}
	var groups []bindingGroup
	for _, parent := range routeParents(spec, o.Namespace) {
		groups = append(groups, bindingGroup{parent, o.Namespace, false}, bindingGroup{parent, "*", false})
		if len(spec.Tcp)+len(spec.Tls) > 0 {
			groups = append(groups, bindingGroup{parent, o.Namespace, true}, bindingGroup{parent, "*", true})
		}
	}
	return groups
}, resource.VirtualService)

var groupBindings = memo.Define("mesh.groupBindings", func(c *memo.Ctx, group bindingGroup) []*Binding {
	var all []*Binding
	for _, ref := range routesByGroup.Refs(c, group) {
		if b := BindingOf(c, ref); b != nil {
			all = append(all, b)
		}
	}
	if group.parent == Sidecars {
		all = append(all, serviceBindings(c, group)...)
	}
	slices.SortFunc(all, compareBindingAge)
	return all
}, slices.Equal)

func compareBindingAge(a, b *Binding) int {
	if order := cmp.Or(a.created.Compare(b.created), cmp.Compare(a.shownName(), b.shownName())); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), slices.Compare(a.exportTo, b.exportTo))
}

// shownName is the name by which Istio settles a tie.
func (b *Binding) shownName() string {
	if b.OnService() {
		return b.Members[0].ShownAs.Name
	}
	return b.Name
}

var defaultRouteExport = memo.Define("mesh.defaultRouteExport", func(c *memo.Ctx, _ struct{}) []string {
	return Config(c).GetDefaultVirtualServiceExportTo()
}, slices.Equal)

// RouteExported reports whether a route is visible in a namespace.
func RouteExported(c *memo.Ctx, route finding.Ref, to string) bool {
	if resource.IsRoute(route.Kind) {
		return true // It has no exportTo.
	}
	return Exported(validVirtualService(Object(c, route)).GetExportTo(), defaultRouteExport.Get(c, struct{}{}), route.Namespace, to)
}

func (b *Binding) export(defaults []string) (home string, exportTo []string) {
	if len(b.exportTo) == 0 {
		return b.Namespace, defaults
	}
	return b.Namespace, b.exportTo
}

// visibleBindings keeps the routes that a namespace sees, in order of precedence.
func visibleBindings(c *memo.Ctx, oldestFirst []*Binding, namespace string) []*Binding {
	defaults := defaultRouteExport.Get(c, struct{}{})
	exportOf := func(b *Binding) (string, []string) { return b.export(defaults) }
	return ownRoutesFirst(inExportOrder(oldestFirst, namespace, exportOf), namespace, exportOf)
}

type gatewayView struct {
	gateway   Parent
	namespace string
	l4        bool
}

var gatewayBindings = memo.Define("mesh.gatewayBindings", func(c *memo.Ctx, view gatewayView) []*Binding {
	return visibleBindings(c, groupBindings.Get(c, bindingGroup{view.gateway, "*", view.l4}), view.namespace)
}, slices.Equal)

// AttachedBindings returns the routes that attach to a Gateway and are visible in the namespace of its proxy,
// in order of precedence. Listener.Admit tells which hosts of each a listener takes.
func AttachedBindings(c *memo.Ctx, gateway Parent, namespace string) []*Binding {
	return gatewayBindings.Get(c, gatewayView{gateway, namespace, false})
}

// AttachedL4 returns those routes of AttachedBindings that have TLS or TCP rules.
func AttachedL4(c *memo.Ctx, gateway Parent, namespace string) []*Route {
	return resolveBindings(c, gatewayBindings.Get(c, gatewayView{gateway, namespace, true}))
}

type egressKey struct {
	scope Scope
	index int
	l4    bool
}

// EgressBindings returns the routes that an egress listener (Egress.Index) imports, in order of precedence.
func EgressBindings(c *memo.Ctx, scope Scope, egress int) []*Binding {
	return egressBindings.Get(c, egressKey{RouteScope(c, scope), egress, false})
}

// EgressL4 returns those routes of EgressBindings that have TLS or TCP rules.
func EgressL4(c *memo.Ctx, scope Scope, egress int) []*Route {
	return resolveBindings(c, egressBindings.Get(c, egressKey{usualOrOwn(c, scope, singledOutByRoutes, true), egress, true}))
}

func resolveBindings(c *memo.Ctx, bindings []*Binding) []*Route {
	all := make([]*Route, 0, len(bindings))
	for _, b := range bindings {
		if b.OnService() {
			all = append(all, serviceConnectionRoutes(c, b)...)
		} else {
			all = append(all, RouteOf(c, b.Ref))
		}
	}
	return all
}

var egressBindings = memo.Define("mesh.egressBindings", func(c *memo.Ctx, key egressKey) []*Binding {
	listeners := egressListeners(c, key.scope)
	if key.index >= len(listeners) {
		return nil
	}
	var found []*Binding
	imports := listeners[key.index].Hosts(key.scope)
	for _, i := range imports {
		for _, b := range groupBindings.Get(c, bindingGroup{Sidecars, i.Namespace, key.l4}) {
			if hostname.OverlapAny(i.Host, b.Hosts) {
				found = append(found, b)
			}
		}
	}
	if len(imports) > 1 {
		slices.SortFunc(found, compareBindingAge)
	}
	return visibleBindings(c, slices.Compact(found), key.scope.Namespace)
}, slices.Equal)

// Claims says which route a sidecar uses for a host.
type Claims map[string]*Binding

// ClaimsOf gives each host to the first of the bindings that lists it.
func ClaimsOf(bindings []*Binding) Claims {
	claims := make(Claims, len(bindings))
	for _, b := range bindings {
		for _, host := range b.Hosts {
			if host = strings.ToLower(host); claims[host] == nil {
				claims[host] = b
			}
		}
	}
	return claims
}

// Winner returns the route that lists the host, else the one with the longest wildcard over it, else nil.
func (claims Claims) Winner(host string) *Binding {
	for pattern := range hostname.Covering(strings.ToLower(host)) {
		if b := claims[pattern]; b != nil {
			return b
		}
	}
	return nil
}
