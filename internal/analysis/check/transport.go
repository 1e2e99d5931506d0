package check

import (
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// services returns the services that a Service or ServiceEntry is the first to define.
func (p *pass) services() []*mesh.Service {
	hosts := resource.Spec[*networking.ServiceEntry](p.o).GetHosts()
	if p.o.Kind == resource.Service {
		hosts = []string{p.o.Name + "." + p.o.Namespace + ".svc." + mesh.OptionsOf(p.c).Domain}
	}
	all := each(hosts, func(host string) *mesh.Service {
		return mesh.ServiceOf(p.c, mesh.ServiceID{Host: host, Namespace: p.o.Namespace})
	})
	return where(all, func(s *mesh.Service) bool { return s != nil && s.Object == p.o.Ref && s.ExternalName == "" })
}

// transports compares what each client sends with what each server accepts, per port and subset.
func transports(p *pass) {
	for _, s := range p.services() {
		calls := callsTo(p.c, s.Host)
		clients := append(each(calls, func(in call) *mesh.Workload { return in.from.Workload }), sidecarsFor(p.c, s.Host)...)
		if len(clients) == 0 {
			clients = append(clients, standIn(s.Namespace, mesh.Sidecar, nil))
		}
		var tried []mesh.RuleID
		for _, w := range clients {
			id := mesh.RuleIDFor(p.c, caller{Workload: w}.client(p.c), s.ServiceID)
			if w.Proxy == "" || !s.VisibleIn(w.Object.Namespace) || slices.Contains(tried, id) {
				continue
			}
			tried = append(tried, id)
			for pool := range (mesh.Outbound{Service: s, Rule: id}).Pools(p.c) {
				p.origination(pool, calls)
				p.handshakes(pool)
			}
		}
	}
}

// sendsMeshTLS reports whether a client uses Istio's mutual TLS with a server.
func sendsMeshTLS(c *memo.Ctx, pool mesh.Pool, server *mesh.Workload, port uint32) bool {
	if tls := pool.Policy.TLS.Value; tls != nil {
		return tls.GetMode() == networking.ClientTLSSettings_ISTIO_MUTUAL
	}
	return mesh.Config(c).GetEnableAutoMtls().GetValue() && !pool.Service.External && server.MutualTLS() &&
		mesh.NamespacePeerMode(c, pool.Service.Namespace).Mode != mesh.Disable && peerMode(c, server, port).Mode != mesh.Disable
}

func peerMode(c *memo.Ctx, w *mesh.Workload, port uint32) mesh.PeerMode {
	return mesh.PeerModeOf(c, w.Object.Namespace, w.Labels, port)
}

func (p *pass) handshakes(pool mesh.Pool) {
	for _, e := range mesh.Endpoints(p.c, pool.Service.ServiceID, pool.Port.Number) {
		server := mesh.WorkloadOf(p.c, e.Workload)
		if server != nil && server.Proxy != mesh.Router && e.Match(pool.Rule.Subset(pool.Subset).GetLabels()) {
			p.handshake(pool, server, e.Port)
		}
	}
}

func (p *pass) handshake(pool mesh.Pool, server *mesh.Workload, port uint32) {
	mode, setting, mutual := peerMode(p.c, server, port), pool.Policy.TLS, sendsMeshTLS(p.c, pool, server, port)
	at, names := setting.Origin.At(".mode"), setting.Value.GetSubjectAltNames()
	bypassed := bypasses(server, port)
	mismatch := func(format string, args ...any) *draft {
		return p.report(finding.MTLSMismatch, at, format, args...).so("calls to %s on port %d fail with 503", pool.Service.Host, pool.Port.Number)
	}
	switch {
	case mutual && bypassed:
		at = podField(mesh.Object(p.c, server.Object), "metadata.annotations")
		mismatch("port %d of %s bypasses its proxy, yet clients send it mutual TLS", port, called(server)).
			fix("set portLevelMtls for port %d to DISABLE, or stop excluding it", port)
	case mutual && server.Proxy == "" && setting.Value != nil:
		mismatch("clients send Istio's mutual TLS to %s, which has no proxy", called(server)).see(nameOf(server.Object), "the workload").
			fix("remove tls, so that it is chosen for each workload, or inject a sidecar")
	case mutual && mode.Mode == mesh.Disable:
		mismatch("clients send Istio's mutual TLS to %s, which accepts only plain text", called(server)).istio("IST0113").see(mode.Origin, "mutual TLS is turned off here").
			fix("remove tls, so that it is chosen for each workload")
	case mutual && len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, principal("", server)) }):
		at = setting.Origin.At(".subjectAltNames")
		mismatch("the certificate of %s has none of these names", called(server)).
			fix("remove them, or write spiffe://%s", principal(mesh.Config(p.c).GetTrustDomain(), server))
	case originates(setting.Value) && !bypassed && server.Proxy == mesh.Sidecar && mode.Mode != mesh.Strict && pool.Port.Protocol.IsHTTP() &&
		mesh.SidecarOf(p.c, mesh.ScopeOf(p.c, classOf(server))).GetIngress() == nil:
		mismatch("clients use tls mode %s, and the proxy of %s expects HTTP or Istio's mutual TLS on this port", setting.Value.GetMode(), called(server)).
			see(pool.Port.Origin, "the port is declared %s", pool.Port.Protocol).fix("remove tls; or name the port https, if the application serves TLS")
	case mutual || bypassed || server.Proxy == "" || mode.Mode != mesh.Strict:
	case setting.Value != nil:
		mismatch("clients use tls mode %s with %s, which accepts only Istio's mutual TLS", setting.Value.GetMode(), called(server)).istio("IST0113").
			see(mode.Origin, "the server is STRICT").fix("remove tls, or use ISTIO_MUTUAL")
	default:
		if at = mode.Origin; pool.Rule != nil {
			at = pool.Rule.Object.At("spec.host")
		}
		mismatch("clients send plain text to %s, which accepts only mutual TLS: it is not automatic here, and no rule asks for it", called(server)).
			see(mode.Origin, "the server is STRICT").fix("set trafficPolicy.tls.mode to ISTIO_MUTUAL in the rule that applies; a wider rule's is not inherited").
			ifSure(pool.Rule != nil || whole(p.c, pool.Service.Namespace))
	}
}

const excludedInbound, includedInbound = "traffic.sidecar.istio.io/excludeInboundPorts", "traffic.sidecar.istio.io/includeInboundPorts"

// listed reports whether an annotation's list has a port.
func listed(w *mesh.Workload, annotation string, port uint32) bool {
	return slices.Contains(strings.Split(strings.ReplaceAll(w.Annotations[annotation], " ", ""), ","), strconv.Itoa(int(port)))
}

// origination asks whether TLS is started exactly once on the way to a server outside the mesh.
func (p *pass) origination(pool mesh.Pool, calls []call) {
	setting, port := pool.Policy.TLS, pool.Port
	endpoints := mesh.Endpoints(p.c, pool.Service.ServiceID, port.Number)
	lands := func(number uint32) bool { return len(endpoints) > 0 && endpoints[0].Port == number }
	// An HTTP route that leads here brings plain requests, whatever the port is called.
	fed := slices.ContainsFunc(routesTo(p.c, pool.Service.Host), func(vs *mesh.VirtualService) bool {
		return slices.ContainsFunc(legsOf(vs), func(l leg) bool {
			return (l.kind == "http" || !onMesh(vs)) && slices.ContainsFunc(l.hops, func(h hop) bool {
				return h.GetHost() == pool.Service.Host && (h.GetPort().GetNumber() == port.Number || h.GetPort() == nil && !onMesh(vs))
			})
		})
	})
	plainCall := slices.ContainsFunc(calls, func(in call) bool { return in.port == port.Number && in.from.server != nil })
	switch at := setting.Origin.At(".mode"); {
	case originates(setting.Value) && port.Protocol.IsTLS() && !fed && !plainCall:
		p.report(finding.TLSOrigination, at, "port %d is declared %s, so the application encrypts already, and this rule encrypts again", port.Number, port.Protocol).
			so("the server gets TLS inside TLS, and every call fails").see(port.Origin, "the port").
			fix("remove tls; or declare an HTTP port with targetPort %d, and have the application call that", port.Number).ifSure(pool.Service.External || whole(p.c, pool.Service.Namespace))
	case pool.Service.External && setting.Value.GetMode() == networking.ClientTLSSettings_ISTIO_MUTUAL && len(endpoints) > 0 && endpoints[0].Address == pool.Service.Host:
		p.report(finding.MTLSMismatch, at, "clients send Istio's mutual TLS to %s, which is outside the mesh", pool.Service.Host).
			so("calls fail with 503").see(nameOf(pool.Service.Object), "it is MESH_EXTERNAL").fix("narrow the rule's host, or use SIMPLE or DISABLE for this one")
	case !pool.Service.External || !port.Protocol.IsHTTP():
	case originates(setting.Value) && lands(80) && !p.redirected(pool):
		p.report(finding.TLSOrigination, at, "TLS is originated to port 80 of %s", pool.Service.Host).
			so("a plain HTTP server cannot answer the handshake, so calls fail with 503").see(port.Origin, "the port").fix("give the port targetPort: 443")
	case setting.Value == nil && lands(443) && pool.Subset == "" && (len(pool.Rule.Subsets()) == 0 || !p.redirected(pool)) && !slices.ContainsFunc(rulesByHost.Objects(p.c, pool.Service.Host), hasTLS):
		p.report(finding.TLSOrigination, port.Origin, "the port is declared %s and leads to port 443, and no DestinationRule originates TLS", port.Protocol).
			so("the proxy reads it as plain HTTP, so both https:// and http:// calls fail").
			fix("declare it HTTPS or TLS, or add a DestinationRule with tls.mode SIMPLE").ifSure(whole(p.c, pool.Service.Namespace))
	}
}

func hasTLS(o *resource.Object) bool {
	policy := destinationRule(o).GetTrafficPolicy()
	return policy.GetTls() != nil || slices.ContainsFunc(policy.GetPortLevelSettings(), func(level *networking.TrafficPolicy_PortTrafficPolicy) bool { return level.GetTls() != nil })
}

// redirected reports whether a VirtualService sends the calls to a port of a service somewhere else.
func (p *pass) redirected(pool mesh.Pool) bool {
	return slices.ContainsFunc(resolved(p.c, routesByHost.Refs(p.c, pool.Service.Host)), func(vs *mesh.VirtualService) bool {
		return slices.ContainsFunc(legsOf(vs), func(l leg) bool {
			return len(l.hops) == 0 || slices.ContainsFunc(l.hops, func(h hop) bool {
				return h.GetHost() != pool.Service.Host || h.GetSubset() != "" || h.GetPort() != nil && h.GetPort().GetNumber() != pool.Port.Number
			})
		})
	})
}
