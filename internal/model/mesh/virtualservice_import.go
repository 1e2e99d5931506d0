package mesh

import (
	"cmp"
	"slices"
	"strings"

	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// bindingGroup is the VirtualServices that name one gateway.
type bindingGroup struct {
	gateway   string
	namespace string // where they are defined; * for anywhere
	l4        bool   // only those with tcp or tls routes, so that listeners never hear of the others
}

var virtualServicesByGroup = NewIndex("mesh.virtualServicesByGroup", func(o *resource.Object, _ Options) []bindingGroup {
	spec := validVirtualService(o)
	if len(spec.GetHosts()) == 0 {
		return nil
	}
	var groups []bindingGroup
	for _, gateway := range boundGateways(spec, o.Namespace) {
		groups = append(groups, bindingGroup{gateway, o.Namespace, false}, bindingGroup{gateway, "*", false})
		if len(spec.Tcp)+len(spec.Tls) > 0 {
			groups = append(groups, bindingGroup{gateway, o.Namespace, true}, bindingGroup{gateway, "*", true})
		}
	}
	return groups
}, resource.VirtualService)

var groupBindings = memo.Define("mesh.groupBindings", func(c *memo.Ctx, group bindingGroup) []*Binding {
	var all []*Binding
	for _, ref := range virtualServicesByGroup.Refs(c, group) {
		if b := BindingOf(c, ref); b != nil {
			all = append(all, b)
		}
	}
	slices.SortFunc(all, compareBindingAge)
	return all
}, slices.Equal)

func compareBindingAge(a, b *Binding) int {
	return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
}

var defaultRouteExport = memo.Define("mesh.defaultRouteExport", func(c *memo.Ctx, _ struct{}) []string {
	return Config(c).GetDefaultVirtualServiceExportTo()
}, slices.Equal)

// visibleBindings keeps those that a namespace sees, in order of precedence: its
// own private ones, then those exported to it by name, then the public ones.
func visibleBindings(c *memo.Ctx, oldestFirst []*Binding, namespace string) []*Binding {
	defaults := defaultRouteExport.Get(c, struct{}{})
	var private, named, public []*Binding
	for _, b := range oldestFirst {
		exportTo := b.exportTo
		if len(exportTo) == 0 {
			exportTo = defaults
		}
		switch {
		case len(exportTo) == 0 || slices.Contains(exportTo, "*"):
			public = append(public, b)
		case !Exported(exportTo, nil, b.Namespace, namespace):
		case b.Namespace == namespace:
			private = append(private, b)
		default:
			named = append(named, b)
		}
	}
	return slices.Concat(private, named, public)
}

type egressKey struct {
	scope Scope
	index int
	l4    bool
}

// EgressBindings returns the VirtualServices that an egress listener (Egress.Index) imports, in order of precedence.
func EgressBindings(c *memo.Ctx, scope Scope, egress int) []*Binding {
	return egressBindings.Get(c, egressKey{scope, egress, false})
}

// EgressL4 returns those of EgressBindings that have tcp or tls routes.
func EgressL4(c *memo.Ctx, scope Scope, egress int) []*VirtualService {
	return resolveBindings(c, egressBindings.Get(c, egressKey{scope, egress, true}))
}

func resolveBindings(c *memo.Ctx, bindings []*Binding) []*VirtualService {
	all := make([]*VirtualService, len(bindings))
	for i, b := range bindings {
		all[i] = VirtualServiceOf(c, b.Ref)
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
		overlaps := func(host string) bool { return HostsOverlap(i.Host, host) }
		for _, b := range groupBindings.Get(c, bindingGroup{MeshGateway, i.Namespace, key.l4}) {
			if slices.ContainsFunc(b.Hosts, overlaps) {
				found = append(found, b)
			}
		}
	}
	if len(imports) > 1 {
		slices.SortFunc(found, compareBindingAge)
	}
	return visibleBindings(c, slices.Compact(found), key.scope.Namespace)
}, slices.Equal)

// Claims says which VirtualService a sidecar uses for a host.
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

// Winner returns the VirtualService that lists the host, else the one with the longest wildcard over it, else nil.
func (claims Claims) Winner(host string) *Binding {
	host = strings.ToLower(host)
	if b := claims[host]; b != nil {
		return b
	}
	for i := range len(host) + 1 {
		if b := claims["*"+host[i:]]; b != nil {
			return b
		}
	}
	return nil
}
