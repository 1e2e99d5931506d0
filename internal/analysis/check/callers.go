package check

import (
	"cmp"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// leg is a route of any kind, in the form that the questions about its destinations need.
type leg struct {
	kind       string // http, tls or tcp
	at         finding.Origin
	conditions []mesh.Condition // any one is enough
	hops       []hop
}

// hop is a destination of a leg.
type hop struct {
	*networking.Destination
	at     finding.Origin
	mirror bool
	idle   bool // its weight is zero
}

func legsOf(vs *mesh.VirtualService) []leg {
	var legs []leg
	for _, rule := range vs.HTTP {
		l := leg{kind: "http", at: rule.Origin, conditions: conditionsOf(rule.GetMatch()), hops: hopsOf(rule.GetRoute(), rule.Origin)}
		if rule.GetMirror() != nil {
			l.hops = append(l.hops, hop{Destination: rule.GetMirror(), at: rule.At("mirror"), mirror: true})
		}
		for i, mirror := range rule.GetMirrors() {
			l.hops = append(l.hops, hop{Destination: mirror.GetDestination(), at: rule.At("mirrors").At("[%d].destination", i), mirror: true})
		}
		legs = append(legs, l)
	}
	for i, route := range vs.TLS {
		at := vs.At("spec.tls[%d]", i)
		legs = append(legs, leg{"tls", at, conditionsOf(route.GetMatch()), hopsOf(route.GetRoute(), at)})
	}
	for i, route := range vs.TCP {
		at := vs.At("spec.tcp[%d]", i)
		legs = append(legs, leg{"tcp", at, conditionsOf(route.GetMatch()), hopsOf(route.GetRoute(), at)})
	}
	return legs
}

func conditionsOf[M mesh.SourceMatch](matches []M) []mesh.Condition {
	if len(matches) == 0 {
		return []mesh.Condition{{}}
	}
	return each(matches, func(m M) mesh.Condition { return mesh.ConditionOf(m) })
}

type weighted interface {
	GetDestination() *networking.Destination
	GetWeight() int32
}

func hopsOf[D weighted](route []D, at finding.Origin) []hop {
	var hops []hop
	for i, d := range route {
		if d.GetDestination().GetHost() != "" {
			hops = append(hops, hop{Destination: d.GetDestination(), at: at.At(".route[%d].destination", i), idle: len(route) > 1 && d.GetWeight() == 0})
		}
	}
	return hops
}

// caller is a proxy that may send a request.
type caller struct {
	*mesh.Workload
	server *mesh.Server // on a gateway, the server that took the request
}

func (from caller) client(c *memo.Ctx) mesh.Client { return mesh.ClientOf(c, classOf(from.Workload)) }

// takes reports whether a leg applies to some of the caller's requests.
func (from caller) takes(l leg) bool {
	side := mesh.Caller{Gateway: mesh.MeshGateway, Namespace: from.Object.Namespace, Labels: from.Labels}
	if from.server != nil {
		side.Gateway, side.Port = from.server.Gateway(), from.server.Spec.GetPort().GetNumber()
		if routeKind(from.server) != l.kind || redirects(from.server) {
			return false
		}
	}
	return slices.ContainsFunc(l.conditions, func(want mesh.Condition) bool {
		if from.server == nil {
			want.Port = 0
		}
		return side.Meets(want)
	})
}

func redirects(s *mesh.Server) bool { return s.Protocol.IsHTTP() && s.Spec.GetTls().GetHttpsRedirect() }

// routeKind is the one kind of route that a server uses.
func routeKind(s *mesh.Server) string {
	switch {
	case s.RouteName != "":
		return "http"
	case s.UsesTLS() && !s.Terminates():
		return "tls"
	}
	return "tcp"
}

func gatewayRef(name string) finding.Ref {
	namespace, name, _ := strings.Cut(name, "/")
	return finding.Ref{Kind: resource.Gateway, Namespace: namespace, Name: name}
}

// serversOf reads a Gateway's servers as they are written.
func serversOf(gateway *resource.Object) []*mesh.Server {
	var servers []*mesh.Server
	for i := range resource.Spec[*networking.Gateway](gateway).GetServers() {
		servers = append(servers, mesh.ServerOf(gateway, i, mesh.Edge{}))
	}
	return servers
}

func routeExported(c *memo.Ctx, vs finding.Ref, to string) bool {
	exportTo := resource.Spec[*networking.VirtualService](mesh.Object(c, vs)).GetExportTo()
	return mesh.Exported(exportTo, mesh.Config(c).GetDefaultVirtualServiceExportTo(), vs.Namespace, to)
}

// gatewayCallers returns each server, on each gateway, that a VirtualService is bound to.
func gatewayCallers(c *memo.Ctx, vs *mesh.VirtualService) []caller {
	var callers []caller
	for _, name := range vs.Gateways {
		gateway := mesh.Object(c, gatewayRef(name))
		if gateway == nil {
			continue
		}
		for _, w := range gatewayWorkloads(c, gateway) {
			for _, server := range serversOf(gateway) {
				if len(server.Admit(vs.Namespace, vs.Hosts)) > 0 && routeExported(c, vs.Ref, w.Object.Namespace) {
					callers = append(callers, caller{w, server})
				}
			}
		}
	}
	return callers
}

func onMesh(vs *mesh.VirtualService) bool { return slices.Contains(vs.Gateways, mesh.MeshGateway) }

// loads reports whether a sidecar gets a VirtualService's routes.
func loads(c *memo.Ctx, w *mesh.Workload, vs *mesh.VirtualService) bool {
	scope := mesh.ScopeOf(c, classOf(w))
	return w.Proxy == mesh.Sidecar && onMesh(vs) && routeExported(c, vs.Ref, scope.Namespace) && slices.ContainsFunc(vs.Hosts, func(host string) bool {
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

// sidecarsIn has one sidecar for each way in which a namespace's workloads see the mesh.
var sidecarsIn = memo.Define("check.sidecarsIn", func(c *memo.Ctx, namespace string) []*mesh.Workload {
	seen := map[mesh.Client]bool{}
	return where(mesh.Selected(c, namespace, nil), func(w *mesh.Workload) bool {
		if w.Proxy != mesh.Sidecar {
			return false
		}
		client := mesh.ClientOf(c, classOf(w))
		first := !seen[client]
		seen[client] = true
		return first
	})
}, slices.Equal)

// anyWildcard files whatever names a wildcard host.
const anyWildcard = "*"

func hostKey(host string) string {
	if strings.HasPrefix(host, "*") {
		return anyWildcard
	}
	return host
}

var rulesByHost = mesh.NewIndex("check.rulesByHost", func(o *resource.Object, options mesh.Options) []string {
	return []string{hostKey(options.Qualify(resource.Spec[*networking.DestinationRule](o).GetHost(), o.Namespace))}
}, resource.DestinationRule)

// sidecarsFor has a sidecar for each way of calling a host: from the namespaces given, from each
// that has a rule for it, and from one other, since all the rest call it alike.
func sidecarsFor(c *memo.Ctx, host string, namespaces ...string) []*mesh.Workload {
	for _, s := range mesh.ServicesNamed(c, host) {
		namespaces = append(namespaces, s.Namespace)
	}
	for _, ref := range slices.Concat(rulesByHost.Refs(c, host), rulesByHost.Refs(c, anyWildcard)) {
		namespaces = append(namespaces, ref.Namespace)
	}
	all := meshed.Get(c, struct{}{})
	if i := slices.IndexFunc(all, func(name string) bool { return !slices.Contains(namespaces, name) }); i >= 0 {
		namespaces = append(namespaces, all[i])
	}
	var sidecars []*mesh.Workload
	for i, name := range namespaces {
		if !slices.Contains(namespaces[:i], name) {
			sidecars = append(sidecars, sidecarsIn.Get(c, name)...)
		}
	}
	return sidecars
}

// sources returns the workloads that a leg's matches single out.
func sources(c *memo.Ctx, l leg) []*mesh.Workload {
	var named []*mesh.Workload
	for _, want := range l.conditions {
		if len(want.Labels) > 0 && len(want.Gateways) == 0 {
			named = append(named, where(mesh.Workloads(c), func(w *mesh.Workload) bool {
				return w.Labels.Match(want.Labels) && cmp.Or(want.Namespace, w.Object.Namespace) == w.Object.Namespace
			})...)
		}
	}
	return oneOfEach(named)
}

// callersOf returns proxies that between them show every way in which a hop is taken.
func callersOf(c *memo.Ctx, vs *mesh.VirtualService, l leg, h hop) []caller {
	callers := gatewayCallers(c, vs)
	if onMesh(vs) {
		namespaces := append([]string{vs.Namespace}, resource.Spec[*networking.VirtualService](mesh.Object(c, vs.Ref)).GetExportTo()...)
		namespaces = append(namespaces, each(l.conditions, func(want mesh.Condition) string { return want.Namespace })...)
		sidecars := slices.Concat(each(mentionsOf(c, vs.Hosts...), func(m mention) *mesh.Workload { return m.from }), sources(c, l), sidecarsFor(c, h.GetHost(), namespaces...))
		for _, w := range sidecars {
			if loads(c, w, vs) {
				callers = append(callers, caller{Workload: w})
			}
		}
	}
	if callers = where(callers, func(from caller) bool { return from.takes(l) }); len(callers) == 0 {
		return []caller{{Workload: standIn(vs.Namespace, mesh.Sidecar, nil)}}
	}
	return callers
}
