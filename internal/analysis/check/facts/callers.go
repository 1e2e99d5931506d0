package facts

import (
	"cmp"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Caller is a proxy that may send a request.
type Caller struct {
	*mesh.Workload
	Server *mesh.Server // on a gateway, the server that took the request
}

// Client is what decides which DestinationRule the caller applies.
func (from Caller) Client(c *memo.Ctx) mesh.Client { return mesh.ClientOf(c, ClassOf(from.Workload)) }

// Takes reports whether a route applies to some of the caller's requests.
func (from Caller) Takes(r Route) bool {
	side := mesh.Caller{Gateway: mesh.MeshGateway, Namespace: from.Object.Namespace, Labels: from.Labels}
	if from.Server != nil {
		side.Gateway, side.Port = from.Server.Gateway(), from.Server.Spec.GetPort().GetNumber()
		if RouteKind(from.Server) != r.Kind || Redirects(from.Server) {
			return false
		}
	}
	return slices.ContainsFunc(r.Conditions, func(want mesh.Condition) bool {
		if from.Server == nil {
			want.Port = 0
		}
		return side.Meets(want)
	})
}

// Redirects reports whether a server answers every request with a redirect to HTTPS.
func Redirects(s *mesh.Server) bool { return s.Protocol.IsHTTP() && s.Spec.GetTls().GetHttpsRedirect() }

// RouteKind is the one kind of route that a server uses.
func RouteKind(s *mesh.Server) string {
	switch {
	case s.RouteName != "":
		return "http"
	case s.UsesTLS() && !s.Terminates():
		return "tls"
	}
	return "tcp"
}

// GatewayRef reads NAMESPACE/NAME.
func GatewayRef(name string) finding.Ref {
	namespace, name, _ := strings.Cut(name, "/")
	return finding.Ref{Kind: resource.Gateway, Namespace: namespace, Name: name}
}

// ServersOf reads a Gateway's servers as they are written.
func ServersOf(gateway *resource.Object) []*mesh.Server {
	var servers []*mesh.Server
	for i := range resource.Spec[*networking.Gateway](gateway).GetServers() {
		servers = append(servers, mesh.ServerOf(gateway, i, mesh.Edge{}))
	}
	return servers
}

// GatewayCallers returns each server, on each gateway, that a VirtualService is bound to.
func GatewayCallers(c *memo.Ctx, vs *mesh.VirtualService) []Caller {
	var callers []Caller
	for _, name := range vs.Gateways {
		gateway := mesh.Object(c, GatewayRef(name))
		if gateway == nil {
			continue
		}
		for _, w := range GatewayWorkloads(c, gateway) {
			for _, server := range ServersOf(gateway) {
				if len(server.Admit(vs.Namespace, vs.Hosts)) > 0 && RouteExported(c, vs.Ref, w.Object.Namespace) {
					callers = append(callers, Caller{w, server})
				}
			}
		}
	}
	return callers
}

// SidecarsIn has one sidecar of a namespace for each combination of Sidecar resource and DestinationRules that applies there.
var SidecarsIn = memo.Define("check.sidecarsIn", func(c *memo.Ctx, namespace string) []*mesh.Workload {
	sidecars := lists.Filter(mesh.Selected(c, namespace, nil), func(w *mesh.Workload) bool { return w.Proxy == mesh.Sidecar })
	return lists.FirstOfEach(sidecars, func(w *mesh.Workload) mesh.Client { return mesh.ClientOf(c, ClassOf(w)) })
}, slices.Equal)

// DestinationRulesByHost files each DestinationRule under the HostKey of its host.
var DestinationRulesByHost = mesh.NewIndex("check.rulesByHost", func(o *resource.Object, options mesh.Options) []string {
	return []string{HostKey(options.Qualify(resource.Spec[*networking.DestinationRule](o).GetHost(), o.Namespace))}
}, resource.DestinationRule)

// SidecarsFor returns a sidecar for each way of calling a host. They come from the namespaces given, from each
// namespace that has a DestinationRule for the host, and from one more, since all other namespaces call it alike.
func SidecarsFor(c *memo.Ctx, host string, namespaces ...string) []*mesh.Workload {
	for _, s := range mesh.ServicesNamed(c, host) {
		namespaces = append(namespaces, s.Namespace)
	}
	for _, ref := range slices.Concat(DestinationRulesByHost.Refs(c, host), DestinationRulesByHost.Refs(c, AnyWildcard)) {
		namespaces = append(namespaces, ref.Namespace)
	}
	all := SidecarNamespaces(c)
	if i := slices.IndexFunc(all, func(name string) bool { return !slices.Contains(namespaces, name) }); i >= 0 {
		namespaces = append(namespaces, all[i])
	}
	var sidecars []*mesh.Workload
	for i, name := range namespaces {
		if !slices.Contains(namespaces[:i], name) {
			sidecars = append(sidecars, SidecarsIn.Get(c, name)...)
		}
	}
	return sidecars
}

// Sources returns the workloads that a route's matches single out.
func Sources(c *memo.Ctx, r Route) []*mesh.Workload {
	var named []*mesh.Workload
	for _, want := range r.Conditions {
		if len(want.Labels) > 0 && len(want.Gateways) == 0 {
			named = append(named, lists.Filter(mesh.Workloads(c), func(w *mesh.Workload) bool {
				return w.Labels.Match(want.Labels) && cmp.Or(want.Namespace, w.Object.Namespace) == w.Object.Namespace
			})...)
		}
	}
	return OnePerReplicaSet(named)
}

// CallersOf returns proxies that between them show every way in which a backend is taken.
func CallersOf(c *memo.Ctx, vs *mesh.VirtualService, r Route, b Backend) []Caller {
	callers := GatewayCallers(c, vs)
	if OnMesh(vs) {
		namespaces := append([]string{vs.Namespace}, resource.Spec[*networking.VirtualService](mesh.Object(c, vs.Ref)).GetExportTo()...)
		namespaces = append(namespaces, lists.Map(r.Conditions, func(want mesh.Condition) string { return want.Namespace })...)
		sidecars := slices.Concat(lists.Map(AddressesOf(c, vs.Hosts...), func(m Address) *mesh.Workload {
			return m.From
		}), Sources(c, r), SidecarsFor(c, b.GetHost(), namespaces...))
		for _, w := range sidecars {
			if GetsRoutes(c, w, vs) {
				callers = append(callers, Caller{Workload: w})
			}
		}
	}
	if callers = lists.Filter(callers, func(from Caller) bool { return from.Takes(r) }); len(callers) == 0 {
		return []Caller{{Workload: AssumedWorkload(vs.Namespace, mesh.Sidecar, nil)}}
	}
	return callers
}
