package facts

import (
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// HTTPRoutesTo returns the HTTP routes that have a host as a destination.
func HTTPRoutesTo(c *memo.Ctx, host string) (routes []mesh.HTTPRule) {
	for _, vs := range VirtualServicesTo(c, host) {
		routes = append(routes, lists.Filter(vs.HTTP, func(route mesh.HTTPRule) bool {
			return slices.ContainsFunc(BackendsOf(route.GetRoute(), route.Origin), func(b Backend) bool { return b.GetHost() == host })
		})...)
	}
	return routes
}

// Route is an HTTP, TLS or TCP route, reduced to who takes it and where it leads.
type Route struct {
	Kind       string // http, tls or tcp
	At         finding.Origin
	Conditions []mesh.Condition // any one is enough
	Backends   []Backend
}

// Backend is a destination of a route.
type Backend struct {
	*networking.Destination
	At         finding.Origin
	Mirror     bool
	ZeroWeight bool // its weight is zero
}

// RoutesOf returns the HTTP, TLS and TCP routes of a VirtualService, in that order.
func RoutesOf(vs *mesh.VirtualService) []Route {
	var routes []Route
	for _, rule := range vs.HTTP {
		r := Route{Kind: "http", At: rule.Origin, Conditions: ConditionsOf(rule.GetMatch()),
			Backends: BackendsOf(rule.GetRoute(), rule.Origin)}
		if rule.GetMirror() != nil {
			r.Backends = append(r.Backends, Backend{Destination: rule.GetMirror(), At: rule.At("mirror"), Mirror: true})
		}
		for i, mirror := range rule.GetMirrors() {
			r.Backends = append(r.Backends,
				Backend{Destination: mirror.GetDestination(), At: rule.At("mirrors").At("[%d].destination", i), Mirror: true})
		}
		routes = append(routes, r)
	}
	for i, route := range vs.TLS {
		at := vs.At("spec.tls[%d]", i)
		routes = append(routes, Route{"tls", at, ConditionsOf(route.GetMatch()), BackendsOf(route.GetRoute(), at)})
	}
	for i, route := range vs.TCP {
		at := vs.At("spec.tcp[%d]", i)
		routes = append(routes, Route{"tcp", at, ConditionsOf(route.GetMatch()), BackendsOf(route.GetRoute(), at)})
	}
	return routes
}

// ConditionsOf returns what each match asks of the caller. No match at all is one that asks nothing.
func ConditionsOf[M mesh.SourceMatch](matches []M) []mesh.Condition {
	if len(matches) == 0 {
		return []mesh.Condition{{}}
	}
	return lists.Map(matches, func(m M) mesh.Condition { return mesh.ConditionOf(m) })
}

type weighted interface {
	GetDestination() *networking.Destination
	GetWeight() int32
}

// BackendsOf reads the weighted destinations of a route.
func BackendsOf[D weighted](route []D, at finding.Origin) []Backend {
	var backends []Backend
	for i, d := range route {
		if d.GetDestination().GetHost() != "" {
			backends = append(backends,
				Backend{Destination: d.GetDestination(), At: at.At(".route[%d].destination", i), ZeroWeight: len(route) > 1 &&
					d.GetWeight() == 0})
		}
	}
	return backends
}

// RouteExported reports whether a VirtualService is exported to a namespace.
func RouteExported(c *memo.Ctx, vs finding.Ref, to string) bool {
	exportTo := resource.Spec[*networking.VirtualService](mesh.Object(c, vs)).GetExportTo()
	return mesh.Exported(exportTo, mesh.Config(c).GetDefaultVirtualServiceExportTo(), vs.Namespace, to)
}

// OnMesh reports whether a VirtualService is for sidecars.
func OnMesh(vs *mesh.VirtualService) bool { return slices.Contains(vs.Gateways, mesh.MeshGateway) }

// GetsRoutes reports whether a sidecar gets a VirtualService's routes.
func GetsRoutes(c *memo.Ctx, w *mesh.Workload, vs *mesh.VirtualService) bool {
	scope := ScopeOf(c, w)
	if w.Proxy != mesh.Sidecar || !OnMesh(vs) || !RouteExported(c, vs.Ref, scope.Namespace) {
		return false
	}
	return slices.ContainsFunc(vs.Hosts, func(host string) bool {
		known := mesh.ServicesNamed(c, host)
		return imports(c, scope, vs.Namespace, host) && (len(known) == 0 || mesh.ServiceOrAlias(c, scope, host) != nil)
	})
}

// imports reports whether a scope's Sidecar, if it has one, takes in a host that a namespace defines.
func imports(c *memo.Ctx, scope mesh.Scope, namespace, host string) bool {
	listeners := mesh.SidecarOf(c, scope).GetEgress()
	return len(listeners) == 0 || slices.ContainsFunc(listeners, func(l *networking.IstioEgressListener) bool {
		return mesh.Egress{Listener: l}.Imports(scope, namespace, host)
	})
}

var (
	virtualServicesByBackend = mesh.NewIndex("check.routesByDestination", func(o *resource.Object, options mesh.Options) []string {
		spec := resource.Spec[*networking.VirtualService](o)
		written := &mesh.VirtualService{TLS: spec.GetTls(), TCP: spec.GetTcp()}
		written.HTTP = lists.Map(spec.GetHttp(), func(route *networking.HTTPRoute) mesh.HTTPRule { return mesh.HTTPRule{HTTPRoute: route} })
		var hosts []string
		for _, r := range RoutesOf(written) {
			hosts = append(hosts, lists.Map(r.Backends, func(b Backend) string { return options.Qualify(b.GetHost(), o.Namespace) })...)
		}
		return hosts
	}, resource.VirtualService)

	VirtualServicesByDelegate = mesh.NewIndex("check.routesByDelegate", func(o *resource.Object, _ mesh.Options) []finding.Ref {
		var refs []finding.Ref
		for _, route := range resource.Spec[*networking.VirtualService](o).GetHttp() {
			if route.GetDelegate() != nil {
				refs = append(refs, mesh.DelegateRef(route.GetDelegate(), o.Namespace))
			}
		}
		return refs
	}, resource.VirtualService)

	VirtualServicesByHost = mesh.NewIndex("check.routesByHost", func(o *resource.Object, options mesh.Options) []string {
		return lists.Map(resource.Spec[*networking.VirtualService](o).GetHosts(), func(host string) string {
			return HostKey(options.Qualify(host, o.Namespace))
		})
	}, resource.VirtualService)
)

// Resolved returns the VirtualServices with their delegates merged in, and leaves out those with no hosts.
func Resolved(c *memo.Ctx, refs []finding.Ref) []*mesh.VirtualService {
	all := lists.Map(refs, func(ref finding.Ref) *mesh.VirtualService { return mesh.VirtualServiceOf(c, ref) })
	return lists.Filter(all, func(vs *mesh.VirtualService) bool { return vs != nil && len(vs.Hosts) > 0 })
}

// VirtualServicesTo returns the VirtualServices that, with their delegates, have a host as a destination.
func VirtualServicesTo(c *memo.Ctx, host string) []*mesh.VirtualService {
	refs := slices.Clone(virtualServicesByBackend.Refs(c, host))
	for _, ref := range refs {
		refs = append(refs, VirtualServicesByDelegate.Refs(c, ref)...)
	}
	return Resolved(c, refs)
}

// Carries reports whether a sidecar uses the route on a port.
func (r Route) Carries(port mesh.Port) bool {
	matched := slices.ContainsFunc(r.Conditions, func(want mesh.Condition) bool { return want.Port == 0 || want.Port == port.Number })
	switch {
	case !matched || port.Protocol == mesh.UDP:
		return false
	case r.Kind == "http":
		return !IsOpaque(port.Protocol)
	}
	return !port.Protocol.IsHTTP()
}

// VirtualServicesFor returns the VirtualServices that have a host, or for AnyWildcard those that have a wildcard.
func VirtualServicesFor(c *memo.Ctx, host string) []*mesh.VirtualService {
	return Resolved(c, VirtualServicesByHost.Refs(c, host))
}

// HasSubset reports whether the backend names a subset.
func (b Backend) HasSubset() bool { return b.GetSubset() != "" }
