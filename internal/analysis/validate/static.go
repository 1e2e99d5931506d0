package validate

import (
	"slices"
	"strconv"
	"strings"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/compiled"
	"telltale/internal/envoy/wasmconfig"
)

// A part is a resource in the form of a static cluster or listener.
type part struct {
	source   *compiled.Resource
	cluster  *clusterv3.Cluster
	listener *listenerv3.Listener
}

// staticParts puts clusters first, since inline routes need them.
//
// Validation never fetches, so references to EDS, RDS, SDS and ECDS can stay. What they
// refer to goes in a cluster or listener of its own, and so takes its own blame.
func staticParts(s compiled.Snapshot) []part {
	var parts []part
	for _, t := range []compiled.Type{compiled.Cluster, compiled.Endpoint, compiled.Listener, compiled.Route, compiled.Extension} {
		for r := range s[t].All() {
			p := part{source: r}
			name := "telltale-carrier-" + strconv.Itoa(len(parts))
			switch m := r.Message().(type) {
			case *clusterv3.Cluster:
				p.cluster = m
			case *endpointv3.ClusterLoadAssignment:
				p.cluster = &clusterv3.Cluster{Name: name, LoadAssignment: m}
			case *listenerv3.Listener:
				p.listener = m
			case *routev3.RouteConfiguration:
				p.listener = carrier(name, managerOf(m))
			case *corev3.TypedExtensionConfig:
				p.listener = extensionCarrier(name, m)
			}
			parts = append(parts, p)
		}
	}
	return parts
}

func bootstrap(parts []part) *bootstrapv3.Bootstrap {
	ads := &corev3.ApiConfigSource{ApiType: corev3.ApiConfigSource_GRPC, GrpcServices: []*corev3.GrpcService{{
		TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: "xds-grpc"}},
	}}}
	runtime := &structpb.Struct{Fields: map[string]*structpb.Value{
		"re2.max_program_size.error_level": structpb.NewNumberValue(verdict.MaxRegexProgram),
	}}
	b := &bootstrapv3.Bootstrap{
		Node:             &corev3.Node{Id: "telltale", Cluster: "telltale"},
		DynamicResources: &bootstrapv3.Bootstrap_DynamicResources{AdsConfig: ads},
		StaticResources:  &bootstrapv3.Bootstrap_StaticResources{},
		LayeredRuntime: &bootstrapv3.LayeredRuntime{Layers: []*bootstrapv3.RuntimeLayer{
			{Name: "static", LayerSpecifier: &bootstrapv3.RuntimeLayer_StaticLayer{StaticLayer: runtime}},
		}},
	}
	static := b.GetStaticResources()
	for _, name := range verdict.BootstrapClusters() {
		static.Clusters = append(static.Clusters, &clusterv3.Cluster{Name: name})
	}
	for _, p := range parts {
		switch {
		case p.listener != nil:
			static.Listeners = append(static.Listeners, p.listener)
		case !slices.Contains(verdict.BootstrapClusters(), p.cluster.GetName()): // over CDS, Envoy would ignore it
			static.Clusters = append(static.Clusters, p.cluster)
		}
	}
	return b
}

func managerOf(table *routev3.RouteConfiguration, filters ...*hcmv3.HttpFilter) *anypb.Any {
	if table.GetValidateClusters() == nil {
		table.ValidateClusters = wrapperspb.Bool(false) // as over RDS
	}
	return compiled.Any(&hcmv3.HttpConnectionManager{
		StatPrefix:     "carrier",
		RouteSpecifier: &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: table},
		HttpFilters:    append(filters, httpFilter("router", compiled.Any(&routerv3.Router{}))),
	})
}

func httpFilter(name string, config *anypb.Any) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: config}}
}

// extensionCarrier puts a discovered filter in the kind of list that it is for.
func extensionCarrier(name string, e *corev3.TypedExtensionConfig) *listenerv3.Listener {
	config, table := withPlaceholderModule(e), new(routev3.RouteConfiguration)
	switch kind, terminal := verdict.KindOfFilter(config); {
	case kind == verdict.ListenerFilter:
		l := carrier(name)
		l.ListenerFilters = []*listenerv3.ListenerFilter{
			{Name: e.GetName(), ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: config}},
		}
		return l
	case kind == verdict.NetworkFilter && terminal:
		return carrier(name, config)
	case kind == verdict.NetworkFilter:
		return carrier(name, config, managerOf(table))
	case terminal:
		return carrier(name)
	}
	return carrier(name, managerOf(table, httpFilter(e.GetName(), config)))
}

// withPlaceholderModule returns an extension's config with a placeholder for the source of a remote Wasm module.
// The agent fetches that module, so Envoy's own demands on a download, such as a checksum, do not apply.
func withPlaceholderModule(e *corev3.TypedExtensionConfig) *anypb.Any {
	filter := wasmconfig.Of(e)
	if filter == nil || filter.GetConfig().GetVmConfig().GetCode().GetRemote() == nil {
		return e.GetTypedConfig()
	}
	// The module is not at hand. Validation never starts a download, so one that is well formed lets Envoy judge the rest.
	filter.GetConfig().GetVmConfig().GetCode().Specifier = &corev3.AsyncDataSource_Remote{Remote: &corev3.RemoteDataSource{
		Sha256: strings.Repeat("0", 64),
		HttpUri: &corev3.HttpUri{
			Uri: "http://module.invalid", Timeout: durationpb.New(time.Second), HttpUpstreamType: &corev3.HttpUri_Cluster{Cluster: "_"},
		},
	}}
	return compiled.Any(filter)
}

// carrier is a listener on a Unix socket, which clashes with no address of the mesh. Validation binds nothing.
func carrier(name string, configs ...*anypb.Any) *listenerv3.Listener {
	chain := new(listenerv3.FilterChain)
	for _, config := range configs {
		chain.Filters = append(chain.Filters, &listenerv3.Filter{Name: name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: config}})
	}
	return &listenerv3.Listener{
		Name:         name,
		Address:      &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: name}}},
		FilterChains: []*listenerv3.FilterChain{chain},
	}
}
