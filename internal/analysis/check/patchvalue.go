package check

import (
	"regexp"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	upstreamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/patch"
	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

var luaCall = regexp.MustCompile(`:httpCall\(\s*["']([^"']+)["']\s*,`)

// clusters returns the cluster names in a part.
func (p part) clusters() []string {
	switch text := p.GetStringValue(); {
	case text == "":
	case p.is(".envoygrpc.clustername", ".cluster", ".collectorcluster", ".weightedclusters.clusters.name"):
		return []string{text}
	case p.is(".inlinecode", ".inlinestring"):
		return each(luaCall.FindAllStringSubmatch(text, -1), func(match []string) string { return match[1] })
	}
	return nil
}

// namedClusters finds the references that Envoy accepts and only follows when a request comes.
func namedClusters(p *proxyPass, fate patch.Fate) {
	clusters := p.config.Snapshot[compiled.Cluster]
	for _, value := range partsOf(fate.Patch) {
		for _, name := range value.clusters() {
			if found := clusters.Get(name); found != nil && value.is(".envoygrpc.clustername") && !speaksHTTP2(compiled.Decode[*clusterv3.Cluster](found)) {
				p.report(finding.PortProtocol, value.at, "cluster %q does not use HTTP/2, which gRPC needs", name).istio("").so("every call to it fails").
					fix("name the Service's port grpc, or give the cluster http2_protocol_options").when(true, finding.Error)
			}
			refused := func(d *draft) bool { return d.Code == finding.EnvoyUnknownCluster && d.Origin == value.at }
			if clusters.Get(name) != nil || slices.Contains(verdict.BootstrapClusters(), name) || slices.ContainsFunc(p.drafts, refused) ||
				value.is(".cluster") && strings.Contains(value.path, "metadata") {
				continue
			}
			d := p.report(finding.PatchUnknownCluster, value.at, "the proxy has no cluster %q", name).
				so("every call to it fails, and with it the request unless the filter fails open").
				fix("name an existing cluster, as outbound|PORT||FULL.HOST, or add one with a CLUSTER patch")
			d.ifSure(p.explainCluster(d, name) && p.config.Proxy.Annotations["sidecar.istio.io/bootstrapOverride"] == "")
		}
	}
}

func speaksHTTP2(cluster *clusterv3.Cluster) bool {
	options := new(upstreamv3.HttpProtocolOptions)
	if cluster.GetTypedExtensionProtocolOptions()[string(proto.MessageName(options))].UnmarshalTo(options) != nil {
		return cluster.GetHttp2ProtocolOptions() != nil //nolint:staticcheck // still honoured
	}
	return options.GetExplicitHttpConfig().GetHttp2ProtocolOptions() != nil || options.GetAutoConfig() != nil || options.GetUseDownstreamProtocolConfig() != nil
}

// explainCluster says why a cluster is missing, and reports whether it surely is.
func (p *proxyPass) explainCluster(d *draft, name string) bool {
	proxy := p.config.Proxy
	parsed, generated := clustername.Parse(name)
	if !generated || parsed.Inbound {
		return !p.assumed() && whole(p.c, proxy.Namespace)
	}
	services, scope := mesh.ServicesNamed(p.c, parsed.Host), mesh.ScopeOf(p.c, proxy.Class)
	if len(services) == 0 {
		meant, sure := missingHost(p.c, mesh.Qualify(p.c, parsed.Host, proxy.Namespace), proxy.Namespace)
		if full := mesh.Qualify(p.c, parsed.Host, proxy.Namespace); len(mesh.ServicesNamed(p.c, full)) > 0 {
			meant, sure = full, true
		}
		if meant != "" {
			d.suggest(clustername.Outbound(parsed.Port, parsed.Subset, meant))
		}
		return sure
	}
	if _, ok := services[0].Port(parsed.Port); !ok {
		d.see(nameOf(services[0].Object), "its ports are %s", some(portNumbers(services[0])))
	} else if !mesh.InScope(p.c, scope, parsed.Host) {
		d.see(scope.Sidecar.At("spec.egress"), "this does not import it").fix("import and export %s so that the proxy sees it", parsed.Host)
	}
	return true
}

func portNumbers(s *mesh.Service) []uint32 {
	return distinct(each(s.Ports, func(p mesh.Port) uint32 { return p.Number }))
}

// namedExtensions finds a filter that waits for a config which nothing supplies.
func namedExtensions(p *proxyPass, fate patch.Fate) {
	value := partsOf(fate.Patch)[0]
	name, source := valueName(fate.Patch), value.field("configdiscovery")
	if source.field("configsource").field("ads").set() && !source.field("defaultconfig").set() && p.config.Snapshot[compiled.Extension].Get(name) == nil {
		p.report(finding.PatchUnknownExtension, value.field("name").at, "no EXTENSION_CONFIG patch supplies a config named %q", name).
			so("the listener waits for it, and then answers 500").
			fix("add an EXTENSION_CONFIG patch of that exact name").ifSure(!p.assumed())
	}
}

// namedFilters finds per-route settings for a filter that no chain has.
func namedFilters(p *proxyPass, fate patch.Fate) {
	for _, value := range partsOf(fate.Patch) {
		if !value.is(".typedperfilterconfig") {
			continue
		}
		have := p.httpFilters()
		for _, name := range sortedKeys(value.GetStructValue().GetFields()) {
			if !slices.Contains(have, name) {
				p.report(finding.FilterConfigInert, keyOf(value.at, name), "no HTTP filter on the proxy is named %q, so nothing reads this", name).
					fix("insert the filter with an HTTP_FILTER patch; the key must be the name given there").
					suggest(nearest(name, have)).ifSure(!p.assumed() && whole(p.c, fate.Patch.Origin.Object.Namespace))
			}
		}
	}
}

func (p *proxyPass) httpFilters() []string {
	var all []string
	for r := range p.config.Snapshot[compiled.Listener].All() {
		names, known := p.look.filters[r]
		if !known {
			listener := compiled.Decode[*listenerv3.Listener](r)
			for _, chain := range append(listener.GetFilterChains(), listener.GetDefaultFilterChain()) {
				for _, filter := range chain.GetFilters() {
					if manager := new(hcmv3.HttpConnectionManager); filter.GetTypedConfig().UnmarshalTo(manager) == nil {
						names = append(names, each(manager.GetHttpFilters(), (*hcmv3.HttpFilter).GetName)...)
					}
				}
			}
			names = distinct(names)
			p.look.filters[r] = names
		}
		all = append(all, names...)
	}
	return distinct(all)
}

// guardsBothWays finds a filter that guards a server, put on a sidecar's outgoing calls as well.
func guardsBothWays(p *proxyPass, fate patch.Fate) {
	spec := fate.Patch.Spec
	if p.config.Proxy.Type != mesh.Sidecar || p.assumed() || spec.GetMatch().GetContext() != networking.EnvoyFilter_ANY || !inserts(fate.Patch) ||
		!slices.ContainsFunc(fate.Touched, func(t patch.Touch) bool { return t.Resource != "virtualInbound" }) {
		return
	}
	value := partsOf(fate.Patch)[0].field("typedconfig")
	for _, kind := range []string{".ExtAuthz", ".JwtAuthentication", ".RBAC", ".OAuth2", ".RateLimit", ".LocalRateLimit"} {
		if _, guards := value.config(kind); guards {
			p.report(finding.PatchRepeated, fate.Patch.Origin.At(".applyTo"), "with no context, the filter also guards the workload's own outgoing calls").
				fix("set match.context to SIDECAR_INBOUND or GATEWAY")
		}
	}
}

// A few places are enough to see what a patch does, and decoding them all would cost more than compiling.
const placesSampled = 8

// buriedRoute finds an added route that follows one which takes every request.
func buriedRoute(p *proxyPass, fate patch.Fate) {
	added, isRoute := fate.Patch.Value.Message.(*routev3.Route)
	if !isRoute || !inserts(fate.Patch) {
		return
	}
	var blocker *routev3.Route
	for _, touch := range fate.Touched[:min(len(fate.Touched), placesSampled)] {
		r := p.config.Snapshot[touch.Type].Get(touch.Resource)
		if r == nil || touch.Type != compiled.Route {
			continue
		}
		for _, host := range compiled.Decode[*routev3.RouteConfiguration](r).GetVirtualHosts() {
			routes := host.GetRoutes()
			at := slices.IndexFunc(routes, func(route *routev3.Route) bool {
				return route.GetName() == added.GetName() && route.GetMatch().String() == added.GetMatch().String()
			})
			if at < 0 {
				continue
			}
			first := slices.IndexFunc(routes[:at], takesEverything)
			if first < 0 {
				return
			}
			blocker = routes[first]
		}
	}
	if blocker != nil {
		p.report(finding.UnreachableRoute, fate.Patch.Origin.At(".patch.operation"), "the route lands behind one that takes every request").
			so("routes are tried in order, so it never matches").fix("use INSERT_FIRST")
	}
}

func takesEverything(route *routev3.Route) bool {
	m := route.GetMatch()
	return m.GetPrefix() == "/" && len(m.GetHeaders())+len(m.GetQueryParameters())+len(m.GetDynamicMetadata()) == 0 && m.GetRuntimeFraction() == nil && m.GetGrpc() == nil
}

// buriedThreshold finds circuit breakers that a merge appended behind Istio's own.
func buriedThreshold(p *proxyPass, fate patch.Fate) {
	written, _ := fate.Patch.Value.Message.(*clusterv3.Cluster)
	if len(written.GetCircuitBreakers().GetThresholds()) == 0 || !merges(fate.Patch) {
		return
	}
	r := p.config.Snapshot[compiled.Cluster].Get(fate.Touched[0].Resource)
	if r == nil {
		return
	}
	priorities := each(compiled.Decode[*clusterv3.Cluster](r).GetCircuitBreakers().GetThresholds(), (*clusterv3.CircuitBreakers_Thresholds).GetPriority)
	if len(distinct(priorities)) < len(priorities) {
		p.report(finding.PatchOverwritten, partsOf(fate.Patch)[0].field("circuitbreakers").at, "a merge appends to a list, and Envoy reads only the first threshold of each priority").
			so("Istio's own threshold comes first, so these limits never apply").fix("set the limits in a DestinationRule's connectionPool")
	}
}
