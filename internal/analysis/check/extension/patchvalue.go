package extension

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

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/compiler/patch"
	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

var luaCall = regexp.MustCompile(`:httpCall\(\s*["']([^"']+)["']\s*,`)

// clusters returns the cluster names in a value.
func (p jsonValue) clusters() []string {
	switch text := p.GetStringValue(); {
	case text == "":
	case p.is(".envoygrpc.clustername", ".cluster", ".collectorcluster", ".weightedclusters.clusters.name"):
		return []string{text}
	case p.is(".inlinecode", ".inlinestring"):
		return lists.Map(luaCall.FindAllStringSubmatch(text, -1), func(match []string) string { return match[1] })
	}
	return nil
}

func namedClusters(p *proxyPass, fate patch.Fate) {
	clusters := p.config.Snapshot[compiled.Cluster]
	for _, value := range valuesOf(fate.Patch) {
		for _, name := range value.clusters() {
			if found := clusters.Get(name); found != nil && value.is(".envoygrpc.clustername") &&
				!speaksHTTP2(compiled.Decode[*clusterv3.Cluster](found)) {
				p.Report(finding.PortProtocol, value.at, "cluster %q does not use HTTP/2, which gRPC needs", name).Istio("").
					Note("every call to it fails").
					Help("name the Service's port grpc, or give the cluster http2_protocol_options").As(finding.Error)
			}
			exists := clusters.Get(name) != nil || slices.Contains(verdict.BootstrapClusters(), name)
			onlyMetadata := value.is(".cluster") && strings.Contains(value.path, "metadata")
			if exists || onlyMetadata || p.Has(finding.EnvoyUnknownCluster, value.at) {
				continue
			}
			d := p.Report(finding.PatchUnknownCluster, value.at, "the proxy has no cluster %q", name).
				Note("every call to it fails, and with it the request unless the filter fails open").
				Help("name an existing cluster, as outbound|PORT||FULL.HOST, or add one with a CLUSTER patch")
			d.IfSure(explainCluster(p, d, name) && p.config.Proxy.Annotations["sidecar.istio.io/bootstrapOverride"] == "")
		}
	}
}

func speaksHTTP2(cluster *clusterv3.Cluster) bool {
	options := new(upstreamv3.HttpProtocolOptions)
	if cluster.GetTypedExtensionProtocolOptions()[string(proto.MessageName(options))].UnmarshalTo(options) != nil {
		return cluster.GetHttp2ProtocolOptions() != nil //nolint:staticcheck // still honoured
	}
	return options.GetExplicitHttpConfig().GetHttp2ProtocolOptions() != nil || options.GetAutoConfig() != nil ||
		options.GetUseDownstreamProtocolConfig() != nil
}

// explainCluster says why a cluster is missing, and reports whether it surely is.
func explainCluster(p *proxyPass, d *finding.Draft, name string) bool {
	proxy := p.config.Proxy
	parsed, generated := clustername.Parse(name)
	if !generated || parsed.Inbound {
		return !p.assumed() && facts.HasAll(p.Ctx, proxy.Namespace)
	}
	services, scope := mesh.ServicesNamed(p.Ctx, parsed.Host), mesh.ScopeOf(p.Ctx, proxy.Class)
	if len(services) == 0 {
		meant, sure := facts.MissingHost(p.Ctx, mesh.Qualify(p.Ctx, parsed.Host, proxy.Namespace), proxy.Namespace)
		if full := mesh.Qualify(p.Ctx, parsed.Host, proxy.Namespace); len(mesh.ServicesNamed(p.Ctx, full)) > 0 {
			meant, sure = full, true
		}
		if meant != "" {
			d.Suggest(clustername.Outbound(parsed.Port, parsed.Subset, meant))
		}
		return sure
	}
	if _, ok := services[0].Port(parsed.Port); !ok {
		d.See(services[0].Object.AtName(), "its ports are %s", words.List(facts.PortNumbers(services[0])))
	} else if !mesh.InScope(p.Ctx, scope, parsed.Host) {
		d.See(scope.Sidecar.At("spec.egress"), "this does not import it").
			Help("import and export %s so that the proxy sees it", parsed.Host)
	}
	return true
}

func namedExtensions(p *proxyPass, fate patch.Fate) {
	value := valuesOf(fate.Patch)[0]
	name, source := valueName(fate.Patch), value.field("configdiscovery")
	if source.field("configsource").field("ads").set() && !source.field("defaultconfig").set() &&
		p.config.Snapshot[compiled.Extension].Get(name) == nil {
		p.Report(finding.PatchUnknownExtension, value.field("name").at, "no EXTENSION_CONFIG patch supplies a config named %q", name).
			Note("the listener waits for it, and then answers 500").
			Help("add an EXTENSION_CONFIG patch of that exact name").IfSure(!p.assumed())
	}
}

func namedFilters(p *proxyPass, fate patch.Fate) {
	for _, value := range valuesOf(fate.Patch) {
		if !value.is(".typedperfilterconfig") {
			continue
		}
		have := httpFilters(p)
		for _, name := range lists.SortedKeys(value.GetStructValue().GetFields()) {
			if !slices.Contains(have, name) {
				p.Report(finding.FilterConfigInert, value.at.Key(name),
					"no HTTP filter on the proxy is named %q, so nothing reads this", name).
					Help("insert the filter with an HTTP_FILTER patch; the key must be the name given there").
					Suggest(words.Nearest(name, have)).IfSure(!p.assumed() && facts.HasAll(p.Ctx, fate.Patch.Origin.Object.Namespace))
			}
		}
	}
}

func httpFilters(p *proxyPass) []string {
	var all []string
	for r := range p.config.Snapshot[compiled.Listener].All() {
		names, known := p.inspector.filters[r]
		if !known {
			listener := compiled.Decode[*listenerv3.Listener](r)
			for _, chain := range append(listener.GetFilterChains(), listener.GetDefaultFilterChain()) {
				for _, filter := range chain.GetFilters() {
					if manager := new(hcmv3.HttpConnectionManager); filter.GetTypedConfig().UnmarshalTo(manager) == nil {
						names = append(names, lists.Map(manager.GetHttpFilters(), (*hcmv3.HttpFilter).GetName)...)
					}
				}
			}
			names = lists.Distinct(names)
			p.inspector.filters[r] = names
		}
		all = append(all, names...)
	}
	return lists.Distinct(all)
}

func guardsBothWays(p *proxyPass, fate patch.Fate) {
	spec := fate.Patch.Spec
	anyContext := spec.GetMatch().GetContext() == networking.EnvoyFilter_ANY
	outbound := slices.ContainsFunc(fate.Touched, func(t patch.Touch) bool { return t.Resource != "virtualInbound" })
	if p.config.Proxy.Type != mesh.Sidecar || p.assumed() || !anyContext || !outbound || !inserts(fate.Patch) {
		return
	}
	value := valuesOf(fate.Patch)[0].field("typedconfig")
	for _, kind := range []string{".ExtAuthz", ".JwtAuthentication", ".RBAC", ".OAuth2", ".RateLimit", ".LocalRateLimit"} {
		if _, guards := value.config(kind); guards {
			p.Report(finding.PatchRepeated, fate.Patch.Origin.At(".applyTo"),
				"with no context, the filter also guards the workload's own outgoing calls").
				Help("set match.context to SIDECAR_INBOUND or GATEWAY")
		}
	}
}

// A few places are enough to see what a patch does, and decoding them all would cost more than compiling.
const placesSampled = 8

func shadowedAddedRoute(p *proxyPass, fate patch.Fate) {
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
		p.Report(finding.UnreachableRoute, fate.Patch.Origin.At(".patch.operation"), "the route lands behind one that takes every request").
			Note("routes are tried in order, so it never matches").Help("use INSERT_FIRST")
	}
}

func takesEverything(route *routev3.Route) bool {
	m := route.GetMatch()
	conditions := len(m.GetHeaders()) + len(m.GetQueryParameters()) + len(m.GetDynamicMetadata())
	return m.GetPrefix() == "/" && conditions == 0 && m.GetRuntimeFraction() == nil && m.GetGrpc() == nil
}

func shadowedThreshold(p *proxyPass, fate patch.Fate) {
	written, _ := fate.Patch.Value.Message.(*clusterv3.Cluster)
	if len(written.GetCircuitBreakers().GetThresholds()) == 0 || !merges(fate.Patch) {
		return
	}
	r := p.config.Snapshot[compiled.Cluster].Get(fate.Touched[0].Resource)
	if r == nil {
		return
	}
	priorities := lists.Map(compiled.Decode[*clusterv3.Cluster](r).GetCircuitBreakers().GetThresholds(),
		(*clusterv3.CircuitBreakers_Thresholds).GetPriority)
	if len(lists.Distinct(priorities)) < len(priorities) {
		p.Report(finding.PatchOverwritten, valuesOf(fate.Patch)[0].field("circuitbreakers").at,
			"a merge appends to a list, and Envoy reads only the first threshold of each priority").
			Note("Istio's own threshold comes first, so these limits never apply").
			Help("set the limits in a DestinationRule's connectionPool")
	}
}
