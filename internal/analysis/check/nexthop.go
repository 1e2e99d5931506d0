package check

import (
	"regexp"
	"slices"

	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// encryption compares what leaves a gateway with what the port behind it expects.
func (j journey) encryption(pool mesh.Pool) {
	switch setting := pool.Policy.TLS; {
	case j.leg.kind == "http" && pool.Port.Protocol.IsTLS() && !originates(setting.Value) && !j.hop.idle:
		j.report(finding.TLSOrigination, j.hop.at.At(".host"), "the gateway sends plain HTTP to port %d of %s, which is declared %s", pool.Port.Number, pool.Service.Host, pool.Port.Protocol).
			so("the server expects a TLS handshake, and answers 400 or resets the connection").see(pool.Port.Origin, "the port").
			fix("add a DestinationRule with tls.mode SIMPLE for that port, or route to a plain HTTP port").ifSure(whole(j.c, pool.Service.Namespace))
	case j.leg.kind == "tls" && pool.Port.Protocol.IsHTTP() && pool.Service.Kubernetes():
		j.report(finding.RouteProtocolMismatch, j.hop.at.At(".host"), "the gateway passes TLS through to port %d of %s, which is declared %s", pool.Port.Number, pool.Service.Host, pool.Port.Protocol).
			so("the server reads the handshake as HTTP, and the connection fails").see(pool.Port.Origin, "the port").
			fix("name the port https or tls if the application serves TLS; else terminate TLS at the gateway").when(true, finding.Error)
	}
}

// unencrypted reports a sidecar's HTTP route to a port that expects TLS.
func (j journey) unencrypted(pool mesh.Pool) {
	if j.leg.kind == "http" && pool.Service.External && pool.Port.Protocol.IsTLS() && pool.Policy.TLS.Value == nil && !j.hop.idle &&
		len(j.incomingPorts()) > 0 && !slices.Contains(j.incomingPorts(), pool.Port.Number) {
		j.report(finding.TLSOrigination, j.hop.at.At(".port.number"), "the route sends plain HTTP to port %d of %s, which is declared %s", pool.Port.Number, pool.Service.Host, pool.Port.Protocol).
			so("the server expects a TLS handshake, and answers 400 or resets the connection").see(pool.Port.Origin, "the port").
			fix("add a DestinationRule with tls.mode SIMPLE for that port").ifSure(whole(j.c, pool.Service.Namespace))
	}
}

var grpcPath = regexp.MustCompile(`^/([a-z]\w*\.)+[A-Z]\w*(/|$)`)

// grpc reports a gateway that turns gRPC into HTTP/1.1, as it does for any port not declared to be HTTP/2.
func (j journey) grpc(pool mesh.Pool) {
	http := pool.Policy.Pool.Value.GetHttp()
	if pool.Port.Protocol != mesh.Auto && pool.Port.Protocol != mesh.HTTP || http.GetUseClientProtocol() || http.GetH2UpgradePolicy() == networking.ConnectionPoolSettings_HTTPSettings_UPGRADE ||
		mesh.Config(j.c).GetH2UpgradePolicy() == meshconfig.MeshConfig_UPGRADE {
		return
	}
	onlyGRPC := every(gatewayCallers(j.c, j.vs), func(from caller) bool { return from.server.Protocol == mesh.GRPC })
	if j.leg.kind == "http" && onlyGRPC || slices.ContainsFunc(httpMatches(j.vs), func(m placed[*networking.HTTPMatchRequest]) bool {
		kind := m.match.GetHeaders()["content-type"]
		return m.route == j.leg.at && (grpcPath.MatchString(m.match.GetUri().GetPrefix()+m.match.GetUri().GetExact()) || kind.GetExact()+kind.GetPrefix() == "application/grpc")
	}) {
		j.report(finding.PortProtocol, pool.Port.Origin, "a gateway routes gRPC to this port, and uses HTTP/1.1 since it is declared %s", protocolName(pool.Port.Protocol)).
			so("every call fails").see(j.leg.at, "the route").fix("name the port grpc, or set appProtocol: grpc").when(true, finding.Error)
	}
}

// foreignHost reports a gateway that asks a server outside the mesh for the gateway's own host.
func (j journey) foreignHost(pool mesh.Pool) {
	s := pool.Service
	entry := resource.Spec[*networking.ServiceEntry](mesh.Object(j.c, s.Object))
	if j.leg.kind != "http" || j.hop.idle || j.hop.mirror || !s.External || entry.GetResolution() != networking.ServiceEntry_DNS || len(entry.GetEndpoints()) > 0 ||
		slices.ContainsFunc(j.vs.Hosts, func(host string) bool { return mesh.HostsOverlap(host, s.Host) }) {
		return
	}
	setsHeaders := func(to *networking.HTTPRouteDestination) bool { return to.GetHeaders() != nil }
	if slices.ContainsFunc(j.vs.HTTP, func(rule mesh.HTTPRule) bool {
		return rule.Origin == j.leg.at && rule.GetRewrite().GetAuthority() == "" && rule.GetHeaders() == nil && !slices.ContainsFunc(rule.GetRoute(), setsHeaders)
	}) {
		// A server of one's own may well answer to the public name. One reached by TLS under its own name is seldom that.
		j.report(finding.RouteSuspect, j.hop.at.At(".host"), "%s is asked for the host %s, since a route does not change the Host header", s.Host, some(j.vs.Hosts)).
			so("a server that hosts several sites answers 404, 403 or 421").fix("add rewrite: {authority: %s}", s.Host).
			when(!originates(pool.Policy.TLS.Value), finding.Info)
	}
}

// hashedSource reports affinity by the client's address at a gateway that sees only that of a load balancer.
func (j journey) hashedSource(pool mesh.Pool) {
	balancer := pool.Policy.LoadBalancer
	if balancer.Value.GetConsistentHash().GetUseSourceIp() && mesh.Config(j.c).GetDefaultConfig().GetGatewayTopology().GetNumTrustedProxies() > 0 {
		j.report(finding.TrafficSettingInert, balancer.Origin, "the gateway is behind a proxy, so the address that it hashes is that proxy's").
			so("clients share a few endpoints, and move when their connection does").see(j.leg.at, "the gateway's route").fix("hash a cookie or a header")
	}
}

// loop reports a gateway that takes the route which was meant to bring traffic to it.
func (j journey) loop(pool mesh.Pool) {
	if slices.ContainsFunc(targetsOf(j.c, j.from.Workload), func(t mesh.Target) bool {
		return t.Service == pool.Service.ServiceID && t.Port == pool.Port && t.Port.Number == j.from.server.Spec.GetPort().GetNumber()
	}) && onMesh(j.vs) {
		j.report(finding.RedirectLoop, j.hop.at.At(".host"), "the gateway %s takes this route too, and so sends traffic to itself", called(j.from.Workload)).
			so("it never leaves the gateway").fix("give the route a match with gateways: [mesh], and the gateway a route of its own")
	}
}

// passedOn reports a choice of destination that a sidecar cannot act on, since it keeps the address that was dialled.
func (j journey) passedOn(pool mesh.Pool) {
	service := pool.Service
	switch {
	case service.Resolution != networking.ServiceEntry_NONE || j.hop.idle || len(j.vs.Hosts) == 0:
	case !slices.ContainsFunc(j.vs.Hosts, func(host string) bool { return mesh.HostsOverlap(host, service.Host) }):
		j.report(finding.NoEndpoints, j.hop.at.At(".host"), "%s is headless or has resolution NONE, so traffic for it keeps the address that the application dialled", service.Host).
			so("it never reaches this destination").see(nameOf(service.Object), "the service").fix("give it a cluster IP, or resolution DNS")
	case len(pool.Rule.Subset(pool.Subset).GetLabels()) > 0:
		j.report(finding.RouteSettingInert, j.hop.at.At(".subset"), "%s is headless or has resolution NONE, so the application picks the workload, and the subset does not", service.Host).
			see(nameOf(service.Object), "the service").fix("give it a cluster IP")
	}
}

// viaGateway compares what a sidecar sends to a gateway with what the server there accepts.
func (j journey) viaGateway(pool mesh.Pool) {
	for _, w := range routers.Get(j.c, struct{}{}) {
		if w.Object.Namespace != pool.Service.Namespace {
			continue
		}
		for _, t := range where(targetsOf(j.c, w), func(t mesh.Target) bool { return t.Service == pool.Service.ServiceID && t.Port == pool.Port }) {
			servers := where(mesh.Servers(j.c, mesh.EdgeOf(j.c, mesh.ProxyOf(j.c, w))), func(s *mesh.Server) bool { return s.Port == t.TargetPort })
			mutual := sendsMeshTLS(j.c, pool, w, t.TargetPort)
			agrees := func(s *mesh.Server) bool {
				return s.AutoPassthrough() || mutual == (s.Spec.GetTls().GetMode() == networking.ServerTLSSettings_ISTIO_MUTUAL)
			}
			switch {
			case len(servers) == 0:
				j.broken(finding.UndefinedPort, "host", "the gateway %s has no server on port %d", called(w), pool.Port.Number).istio("").
					fix("add a Gateway server for that port").ifSure(whole(j.c, w.Object.Namespace))
			case !slices.ContainsFunc(servers, agrees):
				j.broken(finding.MTLSMismatch, "host", "only one of the sidecar and the gateway's server uses ISTIO_MUTUAL on port %d", pool.Port.Number).
					see(servers[0].Origin, "the server").see(pool.Policy.TLS.Origin, "what the sidecar sends").
					fix("use ISTIO_MUTUAL in both the server and a DestinationRule for the gateway, or in neither")
			case !servers[0].AutoPassthrough() && !slices.ContainsFunc(j.vs.HTTP, func(rule mesh.HTTPRule) bool {
				return rule.GetRewrite().GetAuthority() != "" || rule.GetHeaders() != nil
			}) &&
				!j.served(j.vs.Hosts, func(s *mesh.Server) bool {
					return slices.ContainsFunc(servers, func(running *mesh.Server) bool { return running.Origin == s.Origin })
				}):
				j.report(finding.GatewayNotBound, j.hop.at.At(".host"), "the gateway %s has no route onwards for %s", called(w), some(j.vs.Hosts)).
					so("traffic ends there, with 404 for HTTP").see(servers[0].Origin, "the server").
					fix("list %s in gateways, and add a route that matches it", servers[0].Gateway()).ifSure(whole(j.c, j.vs.Namespace))
			}
		}
	}
}
