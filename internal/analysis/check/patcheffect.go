package check

import (
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/patch"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

func merges(p *patch.Patch) bool {
	return p.Spec.GetPatch().GetOperation() == networking.EnvoyFilter_Patch_MERGE
}

// touched decodes a sample of the resources of one type that a patch changed.
func touched[M proto.Message](p *proxyPass, fate patch.Fate, of compiled.Type) (all []M) {
	for _, touch := range fate.Touched[:min(len(fate.Touched), placesSampled)] {
		if r := p.config.Snapshot[of].Get(touch.Resource); r != nil && touch.Type == of {
			all = append(all, compiled.Decode[M](r))
		}
	}
	return all
}

// proxyProtocol asks whether a filter that reads a PROXY header gets exactly one, before anything else reads.
func proxyProtocol(p *proxyPass, fate patch.Fate) {
	const reader, inspector = ".ProxyProtocol", ".TlsInspector"
	parts := partsOf(fate.Patch)
	i := slices.IndexFunc(parts, func(v part) bool { _, ok := v.config("listener.proxy_protocol.v3" + reader); return ok })
	if i < 0 {
		return
	}
	optional := parts[i].field("allowrequestswithoutproxyprotocol").GetBoolValue()
	fails := func(format string, args ...any) *draft {
		return p.report(finding.PatchBreaksTraffic, parts[i].at, format, args...).so("Envoy loads the listener, and its connections fail")
	}
	if p.config.Proxy.Type == mesh.Sidecar && !optional && len(mesh.Selector(mesh.Object(p.c, fate.Patch.Origin.Object))) == 0 {
		fails("with no selector, sidecars demand a PROXY header too, and their callers send none").fix("select the gateway, or set match.context to GATEWAY")
	}
	for _, listener := range touched[*listenerv3.Listener](p, fate, compiled.Listener) {
		types := each(listener.GetListenerFilters(), func(f *listenerv3.ListenerFilter) string {
			return f.GetTypedConfig().GetTypeUrl()[max(0, strings.LastIndex(f.GetTypedConfig().GetTypeUrl(), ".")):]
		})
		switch first := slices.Index(types, reader); {
		case first < 0:
		case slices.Contains(types[first+1:], reader) && !optional:
			fails("listener %s now reads a PROXY header twice", listener.GetName()).fix("use either the patch or gatewayTopology.proxyProtocol")
		case slices.Contains(types[:first], inspector) && !slices.Contains(types[first:], inspector):
			fails("on listener %s the TLS inspector comes first, and finds the PROXY header in place of a handshake", listener.GetName()).
				fix("use applyTo: LISTENER_FILTER with INSERT_FIRST, or gatewayTopology.proxyProtocol")
		}
	}
}

// plainCluster asks whether a cluster that a patch adds, which gets no TLS from Istio, leads to a server that needs it.
func plainCluster(p *proxyPass, fate patch.Fate) {
	cluster, _ := fate.Patch.Value.Message.(*clusterv3.Cluster)
	if cluster == nil || !inserts(fate.Patch) || cluster.GetTransportSocket() != nil || len(cluster.GetTransportSocketMatches()) > 0 {
		return
	}
	at := partsOf(fate.Patch)[0].field("loadassignment").at
	for _, group := range cluster.GetLoadAssignment().GetEndpoints() {
		for _, endpoint := range group.GetLbEndpoints() {
			socket := endpoint.GetEndpoint().GetAddress().GetSocketAddress()
			if socket.GetPortValue() == 443 && !slices.ContainsFunc(p.config.Plan.Patches, func(other *patch.Patch) bool { return strings.Contains(other.Spec.String(), "tcp_proxy") }) {
				p.report(finding.PatchBreaksTraffic, at, "the cluster sends plain text to port 443").so("a TLS server resets each call").fix("add a transport_socket with an UpstreamTlsContext")
			}
			for _, s := range mesh.ServicesNamed(p.c, searchPath(socket.GetAddress(), p.config.Proxy.Namespace, mesh.OptionsOf(p.c))[0]) {
				if mode, strict := p.strictServer(mention{port: socket.GetPortValue()}, s); strict {
					p.report(finding.MTLSMismatch, at, "an added cluster gets no mutual TLS, which %s requires", s.Host).so("every call to it is reset").
						see(mode.Origin, "the server is STRICT").fix("use Istio's own cluster, %s", clustername.Outbound(socket.GetPortValue(), "", s.Host))
				}
			}
		}
	}
}

// removals asks what depended on the thing that a patch removes.
func removals(p *proxyPass, fate patch.Fate) {
	spec, at := fate.Patch.Spec, fate.Patch.Origin.At(".patch.operation")
	if spec.GetPatch().GetOperation() != networking.EnvoyFilter_Patch_REMOVE {
		return
	}
	if name := anchorOf(spec); strings.HasSuffix(name, ".rbac") && adding(p.config.Fates(), name) == nil {
		p.report(finding.PolicyNotEnforced, at, "%s is what enforces AuthorizationPolicies", name).so("every request is let in").fix("change the policies in place of removing their filter")
	}
	for _, touch := range fate.Touched {
		name, generated := clustername.Parse(touch.Resource)
		if touch.Type != compiled.Cluster || !generated || p.config.Snapshot[compiled.Cluster].Get(touch.Resource) != nil {
			continue
		}
		for _, in := range callsTo(p.c, name.Host) {
			if in.from.Object == p.config.Proxy.Workload && in.subset == name.Subset && (in.port == 0 || in.port == name.Port) {
				p.report(finding.PatchBreaksTraffic, at, "the patch removes cluster %s, which a route still uses", touch.Resource).so("those requests fail with 503").
					see(in.at, "the call").fix("narrow the match, or remove the route too")
			}
		}
	}
}

// overwrittenSettings finds a merge that wins over what one of Istio's own resources says.
func overwrittenSettings(p *proxyPass, fate patch.Fate) {
	if !merges(fate.Patch) {
		return
	}
	value := partsOf(fate.Patch)[0]
	wins := func(own part, theirs finding.Origin) {
		p.report(finding.SettingOverridden, own.at, "this replaces the value that %s sets", theirs.Object).see(theirs, "the value that has no effect").fix("set it in one place, or narrow the match")
	}
	switch written := fate.Patch.Value.Message.(type) {
	case *clusterv3.Cluster:
		for _, touch := range fate.Touched {
			name, generated := clustername.Parse(touch.Resource)
			if written.GetConnectTimeout() == nil || !generated || !touch.Changed || len(rulesByHost.Refs(p.c, name.Host)) == 0 {
				continue
			}
			for _, s := range mesh.ServicesNamed(p.c, name.Host) {
				if pool := mesh.RuleFor(p.c, mesh.ClientOf(p.c, p.config.Proxy.Class), s.ServiceID).Policy(name.Port, name.Subset).Pool; pool.Value.GetTcp().GetConnectTimeout() != nil {
					wins(value.field("connecttimeout"), pool.Origin.At(".tcp.connectTimeout"))
				}
			}
		}
	case *routev3.Route:
		for _, touch := range where(fate.Touched, func(t patch.Touch) bool { return t.Changed && written.GetRoute().GetTimeout() != nil }) {
			host, _, _ := strings.Cut(strings.TrimPrefix(touch.Part, "virtual host "), ":")
			for _, vs := range resolved(p.c, routesByHost.Refs(p.c, host)) {
				for _, rule := range vs.HTTP {
					if name := anchorOf(fate.Patch.Spec); rule.GetTimeout() != nil && (name == "" || name == rule.GetName()) && onMesh(vs) == (p.config.Proxy.Type == mesh.Sidecar) {
						wins(value.field("route").field("timeout"), rule.At("timeout"))
					}
				}
			}
		}
	case *routev3.VirtualHost:
		if written.GetRetryPolicy() != nil && every(touched[*routev3.RouteConfiguration](p, fate, compiled.Route), routesRetry) && fate.Touched[0].Type == compiled.Route {
			p.report(finding.PatchOverwritten, value.field("retrypolicy").at, "each route has a retry policy of its own, which replaces the virtual host's").
				fix("set retries in the VirtualService, or patch the routes")
		}
	}
}

func routesRetry(table *routev3.RouteConfiguration) bool {
	return every(table.GetVirtualHosts(), func(host *routev3.VirtualHost) bool {
		return host.GetName() == "allow_any" || every(host.GetRoutes(), func(route *routev3.Route) bool {
			return route.GetRoute() == nil || route.GetRoute().GetRetryPolicy() != nil
		})
	})
}

// secondLog finds an access log that reads as a change to the mesh's, and is appended to it.
func secondLog(p *proxyPass, fate patch.Fate) {
	file := mesh.Config(p.c).GetAccessLogFile()
	for _, value := range partsOf(fate.Patch) {
		if file != "" && merges(fate.Patch) && value.is(".accesslog.typedconfig.path") && value.GetStringValue() == file {
			p.report(finding.PatchRepeated, value.at, "a merge appends to a list, and the mesh config logs to %s already", file).so("each request is logged twice").
				see(mesh.ConfigOrigin(p.c), "the mesh config").fix("set the format in the mesh config or a Telemetry's provider")
		}
	}
}

// noHTTPServed finds an inbound HTTP filter that lands only on the chains for ports which no Service has.
func noHTTPServed(p *proxyPass, fate patch.Fate) {
	spec, targets := fate.Patch.Spec, mesh.Targets(p.c, p.config.Proxy)
	if spec.GetApplyTo() == networking.EnvoyFilter_HTTP_FILTER && spec.GetMatch().GetContext() == networking.EnvoyFilter_SIDECAR_INBOUND && inserts(fate.Patch) &&
		len(targets) > 0 && len(mesh.Selector(mesh.Object(p.c, fate.Patch.Origin.Object))) > 0 && every(targets, func(t mesh.Target) bool { return opaque(t.Port.Protocol) }) {
		p.report(finding.FilterConfigInert, fate.Patch.Origin.At(".applyTo"), "no port of the workload is read as HTTP, so no request passes this filter").
			see(targets[0].Port.Origin, "the port is declared %s", targets[0].Port.Protocol).fix("name the port http, or use a network filter")
	}
}
