package check

import (
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

const inEnvironment = "this container is given the address"

// workloadCalls asks whether each call that a workload's environment shows can get out, and in.
func workloadCalls(p *pass) {
	w := mesh.WorkloadOf(p.c, p.o.Ref)
	if w == nil {
		return
	}
	for _, m := range mentionsIn(p.o, mesh.OptionsOf(p.c)) {
		m.from = w
		services := mesh.ServicesNamed(p.c, m.host)
		switch {
		case w.Proxy == "" || leavesUncaptured(w, m.port):
			for _, s := range services {
				p.plainCall(m, s)
			}
		case w.Proxy != mesh.Sidecar:
		case len(services) > 0:
			p.visibleCall(m, services[0])
		default:
			p.unknownCall(m)
		}
	}
}

// leavesUncaptured reports whether calls to a port bypass the caller's sidecar, whatever their address.
func leavesUncaptured(w *mesh.Workload, port uint32) bool {
	const prefix = "traffic.sidecar.istio.io/"
	ranges, limited := w.Annotations[prefix+"includeOutboundIPRanges"]
	return listed(w, prefix+"excludeOutboundPorts", port) || strings.Contains(w.Annotations[prefix+"excludeOutboundIPRanges"], "0.0.0.0/0") ||
		limited && ranges == "" && !listed(w, prefix+"includeOutboundPorts", port)
}

// strictServer finds a server behind a call that accepts only mutual TLS.
func (p *pass) strictServer(m mention, s *mesh.Service) (mesh.PeerMode, bool) {
	for _, port := range where(s.Ports, func(port mesh.Port) bool { return m.port == 0 || port.Number == m.port }) {
		for _, e := range mesh.Endpoints(p.c, s.ServiceID, port.Number) {
			if server := mesh.WorkloadOf(p.c, e.Workload); server != nil && server.Proxy == mesh.Sidecar && peerMode(p.c, server, e.Port).Mode == mesh.Strict {
				return peerMode(p.c, server, e.Port), true
			}
		}
	}
	return mesh.PeerMode{}, false
}

func (p *pass) plainCall(m mention, s *mesh.Service) {
	for _, vs := range where(resolved(p.c, routesByHost.Refs(p.c, s.Host)), onMesh) {
		p.report(finding.NoProxy, vs.At("spec.hosts"), "routes are applied by the caller's proxy, and %s calls %s without one", called(m.from), s.Host).
			so("its calls ignore them").see(m.at, inEnvironment).fix("inject a sidecar into the caller, and let it capture the port").ifSure(whole(p.c, p.o.Namespace))
	}
	if mode, strict := p.strictServer(m, s); strict {
		p.report(finding.MTLSMismatch, mode.Origin, "%s calls %s with no proxy, so it cannot send the mutual TLS that is required here", called(m.from), s.Host).
			so("its connections are reset").see(m.at, inEnvironment).fix("inject a sidecar into the caller, or use PERMISSIVE on that port")
	}
}

func registryOnly(c *memo.Ctx, scope mesh.Scope) bool {
	return mesh.OutboundPolicy(c, scope).GetMode() == networking.OutboundTrafficPolicy_REGISTRY_ONLY
}

func (p *pass) visibleCall(m mention, s *mesh.Service) {
	scope := mesh.ScopeOf(p.c, classOf(m.from))
	if s.ExternalName != "" {
		return
	}
	if mesh.InScope(p.c, scope, s.Host) {
		p.callPort(m, s, scope)
		p.hiddenRoutes(m, s, scope)
		return
	}
	_, strict := p.strictServer(m, s)
	d := p.hidden(s, scope, called(m.from)+" calls").see(m.at, inEnvironment)
	switch {
	case registryOnly(p.c, scope):
		d.so("under REGISTRY_ONLY the call is refused, with 502 for HTTP")
	case strict:
		d.so("the call leaves as plain text, and the STRICT server resets it")
	default:
		d.so("the call passes through, without the service's routes, retries or mutual TLS").when(true, finding.Warning)
	}
}

// hidden blames whichever of exportTo and the Sidecar keeps a service from a scope.
func (p *pass) hidden(s *mesh.Service, scope mesh.Scope, need string) *draft {
	if !s.VisibleIn(scope.Namespace) {
		at := s.Object.At("spec.exportTo")
		if s.Kubernetes() {
			at = s.Object.At("metadata.annotations")
		}
		return p.report(finding.HiddenByScope, at, "%s %s, which is not exported to namespace %s", need, s.Host, scope.Namespace).fix("add %s to its exportTo", scope.Namespace)
	}
	return p.report(finding.HiddenByScope, scope.Sidecar.At("spec.egress"), "%s %s, which this Sidecar does not import", need, s.Host).
		fix("add %s/%s to the egress hosts", s.Namespace, s.Host)
}

func (p *pass) callPort(m mention, s *mesh.Service, scope mesh.Scope) {
	var port mesh.Port
	for _, same := range mesh.ServicesNamed(p.c, s.Host) {
		if found, ok := same.Port(m.port); ok {
			port = found
		}
	}
	switch {
	case m.port != 0 && port.Number == 0 && !s.Kubernetes() && registryOnly(p.c, scope):
		p.report(finding.UndefinedPort, s.Object.At("spec.ports"), "%s calls %s on port %d, which is not listed", called(m.from), s.Host, m.port).istio("").
			so("under REGISTRY_ONLY the call is refused").see(m.at, inEnvironment).fix("add port %d", m.port)
	case m.scheme == "https" && port.Protocol.IsHTTP():
		p.report(finding.PortProtocol, port.Origin, "%s calls this port with https://, and it is declared %s", called(m.from), port.Protocol).istio("").
			so("the proxy reads the TLS handshake as HTTP, and the call fails").see(m.at, inEnvironment).
			fix("declare the port HTTPS or TLS, or call it with http://").when(true, finding.Error)
	}
}

// unknownCall reports an outside host that REGISTRY_ONLY blocks.
func (p *pass) unknownCall(m mention) {
	scope := mesh.ScopeOf(p.c, classOf(m.from))
	if _, _, inCluster := splitHost(p.c, m.host); inCluster || !registryOnly(p.c, scope) || m.scheme == "" ||
		len(mesh.ServicesNamed(p.c, m.host+".svc."+mesh.OptionsOf(p.c).Domain)) > 0 ||
		slices.ContainsFunc(mesh.Services(p.c, scope), func(s *mesh.Service) bool { return mesh.HostCovers(s.Host, m.host) }) {
		return
	}
	at := mesh.ConfigOrigin(p.c)
	if mesh.SidecarOf(p.c, scope).GetOutboundTrafficPolicy() != nil {
		at = scope.Sidecar.At("spec.outboundTrafficPolicy")
	}
	meant, sure := missingHost(p.c, m.host, scope.Namespace)
	if entries := mesh.ServicesNamed(p.c, "*."+m.host); len(entries) > 0 {
		at = entries[0].Object.At("spec.hosts") // a wildcard does not cover the bare domain
	}
	p.report(finding.HiddenByScope, at, "%s calls %s, which no ServiceEntry lists", called(m.from), m.host).
		so("under REGISTRY_ONLY the call is refused").see(m.at, inEnvironment).
		fix("add a ServiceEntry for it").suggest(meant).ifSure(sure)
}

// hiddenRoutes reports a caller that sees a service and none of the routes written for it.
func (p *pass) hiddenRoutes(m mention, s *mesh.Service, scope mesh.Scope) {
	all := where(resolved(p.c, routesByHost.Refs(p.c, s.Host)), onMesh)
	if slices.ContainsFunc(all, func(vs *mesh.VirtualService) bool { return loads(p.c, m.from, vs) }) {
		return
	}
	for _, vs := range all {
		hidden := func(at finding.Origin) *draft {
			return p.report(finding.HiddenByScope, at, "%s calls %s, and does not get %s", called(m.from), s.Host, vs.Ref).
				so("its calls ignore those routes").see(m.at, inEnvironment).when(true, finding.Warning)
		}
		if routeExported(p.c, vs.Ref, scope.Namespace) {
			hidden(scope.Sidecar.At("spec.egress")).fix("add %s/%s to the egress hosts", vs.Namespace, s.Host)
		} else if vs.Namespace == s.Namespace { // elsewhere, it is another caller's own
			hidden(vs.At("spec.exportTo")).fix("add %s to exportTo", scope.Namespace)
		}
	}
}

// outsideClients asks whether the clients of a load balancer, which have no certificate, can connect.
func outsideClients(p *pass) {
	for _, s := range p.services() {
		if kubernetesService(p.o).Spec.Type != "LoadBalancer" {
			return
		}
		if every(s.Ports, func(port mesh.Port) bool { _, strict := p.strictServer(mention{port: port.Number}, s); return strict }) && len(s.Ports) > 0 {
			mode, _ := p.strictServer(mention{}, s)
			p.report(finding.MTLSMismatch, p.o.At("spec.type"), "the load balancer's clients cannot send the mutual TLS that the workloads require").
				so("their connections are reset").see(mode.Origin, "the server is STRICT").fix("route through a gateway, or make the port PERMISSIVE")
		}
	}
}
