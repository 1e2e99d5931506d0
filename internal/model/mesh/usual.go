package mesh

import (
	"maps"
	"slices"

	"telltale/internal/base/memo"
)

// This file finds the namespaces that see the mesh as any other does. They share the answers of the zero Scope, so that
// the cost of a mesh does not grow with its namespaces times its services.

type namespaceSet map[string]bool

// addExport adds the namespaces that see an object which not all see.
func (set namespaceSet) addExport(home string, exportTo []string) {
	if len(exportTo) > 0 && !slices.Contains(exportTo, "*") {
		set[home] = true
		for _, namespace := range exportTo {
			set[namespace] = true
		}
	}
}

// usualOrOwn returns the zero Scope for one that imports everything and is not singled out, and otherwise the scope itself.
// A scope that imports less does not come to depend on the whole mesh by it.
func usualOrOwn[K comparable](c *memo.Ctx, scope Scope, singledOut *memo.Func[K, namespaceSet], key K) Scope {
	if len(SidecarOf(c, scope).GetEgress()) > 0 || singledOut.Get(c, key)[scope.Namespace] {
		return scope
	}
	return Scope{}
}

// ServiceScope returns the zero Scope if that is sure to see the same services as this one, and otherwise the scope itself.
func ServiceScope(c *memo.Ctx, scope Scope) Scope {
	return usualOrOwn(c, scope, singledOutByServices, struct{}{})
}

// RouteScope is ServiceScope for routes.
func RouteScope(c *memo.Ctx, scope Scope) Scope {
	return usualOrOwn(c, scope, singledOutByRoutes, false)
}

var singledOutByServices = memo.Define("mesh.singledOutByServices", func(c *memo.Ctx, _ struct{}) namespaceSet {
	set := namespaceSet{}
	for _, s := range AllServices(c) {
		set.addExport(s.Namespace, s.ExportTo)
		for _, port := range s.mergedPorts {
			set.addExport(s.Namespace, port.exportTo)
		}
		if s.Kubernetes() {
			continue
		}
		if rivals := ServicesNamed(c, s.Host); len(rivals) > 1 { // a namespace prefers its own
			for _, rival := range rivals {
				set[rival.Namespace] = true
			}
		}
	}
	return set
}, maps.Equal)

// The key says whether only the routes with TLS or TCP rules count.
var singledOutByRoutes = memo.Define("mesh.singledOutByRoutes", func(c *memo.Ctx, l4 bool) namespaceSet {
	set, defaults := namespaceSet{}, defaultRouteExport.Get(c, struct{}{})
	for _, b := range groupBindings.Get(c, bindingGroup{Sidecars, "*", l4}) {
		if set.addExport(b.export(defaults)); b.OnService() {
			set[b.Namespace] = true // see ownRoutesFirst
		}
	}
	return set
}, maps.Equal)
