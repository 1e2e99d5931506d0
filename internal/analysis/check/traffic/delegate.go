package traffic

import (
	"slices"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func delegates(p *rule.Pass) {
	written := mesh.WrittenRoute(p.Object, mesh.OptionsOf(p.Ctx))
	if len(written.Hosts) == 0 && len(facts.VirtualServicesByDelegate.Refs(p.Ctx, p.Ref)) == 0 {
		p.Report(finding.DelegateBroken, p.AtName(), "the VirtualService has no hosts, and none delegates to it").
			Help("add hosts, or a route that delegates here").As(finding.Warning).IfSure(facts.IsComplete(p.Ctx))
	}
	for _, route := range lists.Filter(written.HTTP, (*mesh.RouteRule).Delegates) {
		at, ref := route.At("delegate"), route.Delegate
		broken := func(format string, args ...any) *finding.Draft {
			return p.Report(finding.DelegateBroken, at, format, args...).
				Note("the route is dropped, so its requests get 404 or go to a later route")
		}
		switch delegate := mesh.Object(p.Ctx, ref); {
		case delegate == nil:
			elsewhere := lists.Filter(mesh.RefsOfKind(p.Ctx, resource.VirtualService), func(other finding.Ref) bool {
				return other.Name == ref.Name && other != p.Ref
			})
			d := broken("there is no %s", ref).Istio("IST0101").Help("create it, or give the delegate's namespace").
				IfSure(facts.HasAll(p.Ctx, ref.Namespace) || len(elsewhere) > 0)
			for _, other := range elsewhere {
				d.See(other.AtName(), "one of that name is in namespace %s", other.Namespace)
			}
		case len(facts.VirtualService(delegate).GetHosts()) > 0:
			broken("%s has hosts, so it cannot be a delegate", ref).See(ref.At("spec.hosts"), "its hosts").
				Help("remove its hosts and gateways")
		case !mesh.RouteExported(p.Ctx, ref, p.Namespace):
			broken("%s is not exported to namespace %s", ref, p.Namespace).See(ref.At("spec.exportTo"), "its exportTo").
				Help("add %s to its exportTo", p.Namespace)
		default:
			droppedRoutes(p, delegate, at)
		}
	}
}

func droppedRoutes(p *rule.Pass, delegate *resource.Object, root finding.Origin) {
	for _, written := range mesh.WrittenRoute(delegate, mesh.OptionsOf(p.Ctx)).HTTP {
		at := written.Origin
		kept := slices.ContainsFunc(p.VirtualService().HTTP, func(rule *mesh.RouteRule) bool { return rule.Origin == at })
		if !kept && len(p.VirtualService().Hosts) > 0 {
			p.Report(finding.DelegateBroken, at.At(".match"), "the match does not lie within that of the route which delegates here").
				Note("the route is dropped, so its requests get 404 or go to a later route").See(root, "the delegating route").
				Help("repeat the root's prefix in the match; a regex combines with no other match")
		}
	}
}
