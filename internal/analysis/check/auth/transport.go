package auth

import (
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

func transports(p *rule.Pass) {
	for _, s := range p.Services() {
		calls := facts.CallsTo(p.Ctx, s.Host)
		clients := append(lists.Map(calls, func(in facts.Call) *mesh.Workload {
			return in.From.Workload
		}), facts.SidecarsFor(p.Ctx, s.Host)...)
		if len(clients) == 0 {
			clients = append(clients, facts.AssumedWorkload(s.Namespace, mesh.Sidecar, nil))
		}
		var tried []mesh.DestinationRuleID
		for _, w := range clients {
			id := mesh.DestinationRuleIDFor(p.Ctx, facts.Caller{Workload: w}.Client(p.Ctx), s.ServiceID)
			if w.Proxy == "" || !s.VisibleIn(w.Object.Namespace) || slices.Contains(tried, id) {
				continue
			}
			tried = append(tried, id)
			for pool := range (mesh.Outbound{Service: s, Rule: id}).Pools(p.Ctx) {
				origination(p, pool, calls)
				handshakes(p, pool)
			}
		}
	}
}

func handshakes(p *rule.Pass, pool mesh.Pool) {
	for _, e := range mesh.Endpoints(p.Ctx, pool.Service.ServiceID, pool.Port.Number) {
		server := mesh.WorkloadOf(p.Ctx, e.Workload)
		if server != nil && server.Proxy != mesh.Router && e.Match(pool.Rule.Subset(pool.Subset).GetLabels()) {
			handshake(p, pool, server, e.Port)
		}
	}
}

func handshake(p *rule.Pass, pool mesh.Pool, server *mesh.Workload, port uint32) {
	mode, setting, mutual := facts.PeerMode(p.Ctx, server, port), pool.Policy.TLS, facts.SendsMeshTLS(p.Ctx, pool, server, port)
	at, names := setting.Origin.At(".mode"), setting.Value.GetSubjectAltNames()
	bypassed := facts.Bypasses(server, port)
	mismatch := func(format string, args ...any) *finding.Draft {
		return p.Report(finding.MTLSMismatch, at, format, args...).
			Note("calls to %s on port %d fail with 503", pool.Service.Host, pool.Port.Number)
	}
	switch {
	case mutual && bypassed:
		at = facts.PodField(mesh.Object(p.Ctx, server.Object), "metadata.annotations")
		mismatch("port %d of %s bypasses its proxy, yet clients send it mutual TLS", port, server.FullName()).
			Help("set portLevelMtls for port %d to DISABLE, or stop excluding it", port)
	case mutual && server.Proxy == "" && setting.Value != nil:
		mismatch("clients send Istio's mutual TLS to %s, which has no proxy", server.FullName()).
			See(server.Object.AtName(), "the workload").
			Help("remove tls, so that it is chosen for each workload, or inject a sidecar")
	case mutual && mode.Mode == mesh.Disable:
		mismatch("clients send Istio's mutual TLS to %s, which accepts only plain text", server.FullName()).Istio("IST0113").
			See(mode.Origin, "mutual TLS is turned off here").
			Help("remove tls, so that it is chosen for each workload")
	case mutual && len(names) > 0 &&
		!slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, principal("", server)) }):
		at = setting.Origin.At(".subjectAltNames")
		mismatch("the certificate of %s has none of these names", server.FullName()).
			Help("remove them, or write spiffe://%s", principal(mesh.Config(p.Ctx).GetTrustDomain(), server))
	case facts.OriginatesTLS(setting.Value) && !bypassed && server.Proxy == mesh.Sidecar && mode.Mode != mesh.Strict &&
		pool.Port.Protocol.IsHTTP() &&
		facts.SidecarOf(p.Ctx, server).GetIngress() == nil:
		mismatch("clients use tls mode %s, and the proxy of %s expects HTTP or Istio's mutual TLS on this port", setting.Value.GetMode(),
			server.FullName()).
			See(pool.Port.Origin, "the port is declared %s", pool.Port.Protocol).
			Help("remove tls; or name the port https, if the application serves TLS")
	case mutual || bypassed || server.Proxy == "" || mode.Mode != mesh.Strict:
	case setting.Value != nil:
		mismatch("clients use tls mode %s with %s, which accepts only Istio's mutual TLS", setting.Value.GetMode(), server.FullName()).
			Istio("IST0113").
			See(mode.Origin, "the server is STRICT").Help("remove tls, or use ISTIO_MUTUAL")
	default:
		if at = mode.Origin; pool.Rule != nil {
			at = pool.Rule.Object.At("spec.host")
		}
		mismatch("clients send plain text to %s, which accepts only mutual TLS: it is not automatic here, and no rule asks for it",
			server.FullName()).
			See(mode.Origin, "the server is STRICT").
			Help("set trafficPolicy.tls.mode to ISTIO_MUTUAL in the rule that applies; a wider rule's is not inherited").
			IfSure(pool.Rule != nil || facts.HasAll(p.Ctx, pool.Service.Namespace))
	}
}

// origination asks whether TLS is started exactly once on the way to a server outside the mesh.
func origination(p *rule.Pass, pool mesh.Pool, calls []facts.Call) {
	setting, port := pool.Policy.TLS, pool.Port
	endpoints := mesh.Endpoints(p.Ctx, pool.Service.ServiceID, port.Number)
	lands := func(number uint32) bool { return len(endpoints) > 0 && endpoints[0].Port == number }
	fed := routedInPlain(p.Ctx, pool)
	ownHost := len(endpoints) > 0 && endpoints[0].Address == pool.Service.Host
	noTLSAnywhere := setting.Value == nil && !facts.AnyDestinationRule(p.Ctx, pool.Service.Host, facts.HasTLS)
	poolInUse := pool.Subset == "" && (len(pool.Rule.Subsets()) == 0 || !redirected(p.Ctx, pool))
	plainCall := slices.ContainsFunc(calls, func(in facts.Call) bool { return in.Port == port.Number && in.FromGateway() })
	switch at := setting.Origin.At(".mode"); {
	case facts.OriginatesTLS(setting.Value) && port.Protocol.IsTLS() && !fed && !plainCall:
		p.Report(finding.TLSOrigination, at,
			"port %d is declared %s, so the application encrypts already, and this rule encrypts again", port.Number, port.Protocol).
			Note("the server gets TLS inside TLS, and every call fails").See(port.Origin, "the port").
			Help("remove tls; or declare an HTTP port with targetPort %d, and have the application call that", port.Number).
			IfSure(pool.Service.External || facts.HasAll(p.Ctx, pool.Service.Namespace))
	case pool.Service.External && setting.Value.GetMode() == networking.ClientTLSSettings_ISTIO_MUTUAL && ownHost:
		p.Report(finding.MTLSMismatch, at, "clients send Istio's mutual TLS to %s, which is outside the mesh", pool.Service.Host).
			Note("calls fail with 503").See(pool.Service.Object.AtName(), "it is MESH_EXTERNAL").
			Help("narrow the rule's host, or use SIMPLE or DISABLE for this one")
	case !pool.Service.External || !port.Protocol.IsHTTP():
	case facts.OriginatesTLS(setting.Value) && lands(80) && !redirected(p.Ctx, pool):
		p.Report(finding.TLSOrigination, at, "TLS is originated to port 80 of %s", pool.Service.Host).
			Note("a plain HTTP server cannot answer the handshake, so calls fail with 503").See(port.Origin, "the port").
			Help("give the port targetPort: 443")
	case lands(443) && noTLSAnywhere && poolInUse:
		p.Report(finding.TLSOrigination, port.Origin,
			"the port is declared %s and leads to port 443, and no DestinationRule originates TLS", port.Protocol).
			Note("the proxy reads it as plain HTTP, so both https:// and http:// calls fail").
			Help("declare it HTTPS or TLS, or add a DestinationRule with tls.mode SIMPLE").
			IfSure(facts.HasAll(p.Ctx, pool.Service.Namespace))
	}
}

// redirected reports whether a VirtualService sends the calls to a port of a service somewhere else.
func redirected(c *memo.Ctx, pool mesh.Pool) bool {
	return slices.ContainsFunc(facts.VirtualServicesFor(c, pool.Service.Host), func(vs *mesh.Route) bool {
		return slices.ContainsFunc(vs.Rules(), func(r *mesh.RouteRule) bool {
			return len(r.Backends) == 0 || slices.ContainsFunc(r.Destinations(), func(b mesh.Backend) bool {
				otherPort := b.Port != 0 && b.Port != pool.Port.Number
				return b.Host != pool.Service.Host || b.Subset != "" || otherPort
			})
		})
	})
}

// routedInPlain reports whether an HTTP route, or a gateway, brings plain requests to a port, whatever the port is called.
func routedInPlain(c *memo.Ctx, pool mesh.Pool) bool {
	for _, vs := range facts.VirtualServicesTo(c, pool.Service.Host) {
		leadsHere := func(b mesh.Backend) bool {
			onPort := b.Port == pool.Port.Number || b.Port == 0 && !vs.ForSidecars()
			return b.Host == pool.Service.Host && onPort
		}
		for _, route := range vs.Rules() {
			if (route.Kind == mesh.HTTPRules || !vs.ForSidecars()) && slices.ContainsFunc(route.Destinations(), leadsHere) {
				return true
			}
		}
	}
	return false
}
