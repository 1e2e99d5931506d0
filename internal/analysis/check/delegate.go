package check

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// delegates asks whether each delegate gives the routes that it has.
func delegates(p *pass) {
	spec := virtualService(p.o)
	if len(spec.GetHosts()) == 0 && len(routesByDelegate.Refs(p.c, p.o.Ref)) == 0 {
		p.report(finding.DelegateBroken, nameOf(p.o.Ref), "the VirtualService has no hosts, and none delegates to it").
			fix("add hosts, or a route that delegates here").when(true, finding.Warning).ifSure(complete.Get(p.c, struct{}{}))
	}
	for i, route := range spec.GetHttp() {
		if route.GetDelegate() == nil {
			continue
		}
		at, ref := p.o.At("spec.http[%d].delegate", i), mesh.DelegateRef(route.GetDelegate(), p.o.Namespace)
		broken := func(format string, args ...any) *draft {
			return p.report(finding.DelegateBroken, at, format, args...).so("the route is dropped, so its requests get 404 or go to a later route")
		}
		switch delegate := mesh.Object(p.c, ref); {
		case delegate == nil:
			elsewhere := where(mesh.RefsOfKind(p.c, resource.VirtualService), func(other finding.Ref) bool { return other.Name == ref.Name && other != p.o.Ref })
			d := broken("there is no %s", ref).istio("IST0101").fix("create it, or give the delegate's namespace").ifSure(whole(p.c, ref.Namespace) || len(elsewhere) > 0)
			for _, other := range elsewhere {
				d.see(nameOf(other), "one of that name is in namespace %s", other.Namespace)
			}
		case len(virtualService(delegate).GetHosts()) > 0:
			broken("%s has hosts, so it cannot be a delegate", ref).see(ref.At("spec.hosts"), "its hosts").fix("remove its hosts and gateways")
		case !routeExported(p.c, ref, p.o.Namespace):
			broken("%s is not exported to namespace %s", ref, p.o.Namespace).see(ref.At("spec.exportTo"), "its exportTo").fix("add %s to its exportTo", p.o.Namespace)
		default:
			p.droppedRoutes(delegate, at)
		}
	}
}

func (p *pass) droppedRoutes(delegate *resource.Object, root finding.Origin) {
	for i := range virtualService(delegate).GetHttp() {
		at := delegate.At("spec.http[%d]", i)
		if !slices.ContainsFunc(p.routed().HTTP, func(rule mesh.HTTPRule) bool { return rule.Origin == at }) && len(p.routed().Hosts) > 0 {
			p.report(finding.DelegateBroken, at.At(".match"), "the match does not lie within that of the route which delegates here").
				so("the route is dropped, so its requests get 404 or go to a later route").see(root, "the delegating route").
				fix("repeat the root's prefix in the match; a regex combines with no other match")
		}
	}
}
