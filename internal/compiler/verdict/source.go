package verdict

import (
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	ratelimitconfv3 "github.com/envoyproxy/go-control-plane/envoy/config/ratelimit/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	grpclogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/grpc/v3"
	authzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	netauthzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/ext_authz/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

var sourceRules = []*Rule{
	rule("config-source", finding.EnvoyInvalidField,
		"A config source that is `self` or a path with no folder, or whose API type and servers do not fit",
		"API configs must have|ApiConfigSource|Missing config source|refresh_delay|Unsupported config source|[Ii]nvalid API "+
			"config|AGGREGATED",
		on(configSource), on(apiSource)),
	rule("static-cluster", finding.EnvoyUnknownCluster, "An EDS, RDS or ECDS server behind a cluster that is not in the bootstrap",
		"must have a statically defined non-EDS cluster", on(staticServer)),
	rule("transport-version", finding.EnvoyInvalidField, "`transport_api_version: V2`", "V2 xDS transport protocol version",
		on(transportVersion[*corev3.ApiConfigSource]), on(transportVersion[*ratelimitconfv3.RateLimitServiceConfig]),
		on(transportVersion[*netauthzv3.ExtAuthz]),
		on(transportVersion[*grpclogv3.CommonGrpcAccessLogConfig]), on(func(w *walk, a *authzv3.ExtAuthz) {
			if a.GetHttpService() == nil {
				transportVersion(w, a)
			}
		})),
	rule("vhds", finding.EnvoyInvalidRoute, "VHDS over anything but delta gRPC", "vhds: ", on(vhds)),
	rule("static-secret", finding.EnvoyInvalidTLS, "An SDS secret with no `sds_config`, which must then be in the bootstrap",
		"Unknown static", on(staticSecret)),
	rule("discovered-filter", finding.EnvoyInvalidFilter, "ECDS with an unknown type, or with no default where one is needed",
		"no factory found for a required type URL|applied without warming but has no default|filter config has type URL",
		on(discovery[*hcmv3.HttpFilter]), on(discovery[*listenerv3.ListenerFilter]),
		on(func(w *walk, f *listenerv3.Filter) { w.defaultConfig(f.GetConfigDiscovery()) })),
}

func configSource(w *walk, s *corev3.ConfigSource) {
	switch source := s.GetConfigSourceSpecifier().(type) {
	case *corev3.ConfigSource_Self:
		w.reject("self", "Envoy does not implement the source self").fix("use ads: {}")
	case *corev3.ConfigSource_Path:
		w.watchedFile("path", source.Path)
	case *corev3.ConfigSource_PathConfigSource:
		if source.PathConfigSource.GetWatchedDirectory() == nil && source.PathConfigSource.GetPollInterval() == nil {
			w.watchedFile("path_config_source.path", source.PathConfigSource.GetPath())
		} else {
			w.file("path_config_source.path", source.PathConfigSource.GetPath())
		}
	}
}

// Envoy watches the folder of the file, and so needs a path that has one.
func (w *walk) watchedFile(field, path string) {
	if strings.Contains(path, "/") {
		w.file(field, path)
		return
	}
	w.reject(field, "%q is not a path with a folder", path).fix("use an absolute path")
}

func apiSource(w *walk, s *corev3.ApiConfigSource) {
	names, services := option{"cluster_names", len(s.GetClusterNames()) > 0}, option{"grpc_services", len(s.GetGrpcServices()) > 0}
	w.exactlyOne(services, names)
	switch s.GetApiType() {
	case corev3.ApiConfigSource_GRPC, corev3.ApiConfigSource_DELTA_GRPC:
		w.needs(option{"api_type", true}, services)
		if services.set && s.GetGrpcServices()[0].GetTargetSpecifier() == nil {
			w.reject("grpc_services[0]", "the gRPC service names no server").fix("set envoy_grpc")
		}
		if len(s.GetGrpcServices()) > 1 {
			w.reject("grpc_services[1]", "a config source takes one server")
		}
	case corev3.ApiConfigSource_REST:
		w.needs(option{"api_type", true}, names)
		w.needs(option{"api_type", true}, option{"refresh_delay", s.GetRefreshDelay() != nil})
		if len(s.GetClusterNames()) > 1 {
			w.reject("cluster_names[1]", "a config source takes one server")
		}
	default:
		w.reject("api_type", "%s cannot be the API type of a config source", s.GetApiType()).fix("use GRPC, or ads: {}")
	}
}

// Envoy 1.40 no longer asks this of an SDS server.
func staticServer(w *walk, source *corev3.ConfigSource) {
	s, sds := source.GetApiConfigSource(), w.under("sds_config")
	static := func(path, name string) {
		if name != "" && !slices.Contains(bootstrapClusters, name) && (!sds || w.proxy.build != mesh.Upstream) {
			w.reject("api_config_source."+path, "a config server must be a cluster of the bootstrap, and %q is not", name).
				fix("use ads: {}, or the cluster sds-grpc or xds-grpc").unsure = sds
		}
	}
	if names := s.GetClusterNames(); len(names) > 0 {
		static("cluster_names[0]", names[0])
	}
	if services := s.GetGrpcServices(); len(services) > 0 {
		static("grpc_services[0].envoy_grpc.cluster_name", services[0].GetEnvoyGrpc().GetClusterName())
	}
}

func staticSecret(w *walk, s *tlsv3.SdsSecretConfig) {
	if s.GetSdsConfig() == nil {
		w.reject("sds_config", "the secret %q has no sds_config, and the bootstrap holds no secrets", s.GetName()).fix("set sds_config")
	}
}

func vhds(w *walk, v *routev3.Vhds) {
	if source := v.GetConfigSource(); source.GetApiConfigSource().GetApiType() != corev3.ApiConfigSource_DELTA_GRPC {
		w.reject("config_source", "VHDS needs a delta gRPC stream").unsure = source.GetAds() != nil
	}
}

func transportVersion[M interface {
	proto.Message
	GetTransportApiVersion() corev3.ApiVersion
}](w *walk, m M) {
	if m.GetTransportApiVersion() == corev3.ApiVersion_V2 {
		w.reject("transport_api_version", "Envoy has removed the v2 API").fix("use V3")
	}
}

// Of a network filter, Envoy checks only the default config.
func discovery[M interface {
	proto.Message
	GetConfigDiscovery() *corev3.ExtensionConfigSource
}](w *walk, f M) {
	s := f.GetConfigDiscovery()
	w.needs(option{"config_discovery.apply_default_config_without_warming", s.GetApplyDefaultConfigWithoutWarming()},
		option{"config_discovery.default_config", s.GetDefaultConfig() != nil})
	for i, url := range s.GetTypeUrls() {
		name := typeName(url)
		linked := func(category string) bool { return w.factories.hasType(category, name) }
		if !isIstioType(name) && !slices.ContainsFunc(discoveredFilter.categories, linked) {
			w.rejectUpstream(compiled.Index("config_discovery.type_urls", i), "no filter of type %q is known to be in this proxy", name).
				fix("give the URL of the filter's config type")
		}
	}
	w.defaultConfig(s)
}

func (w *walk) defaultConfig(s *corev3.ExtensionConfigSource) {
	name := nameOf(s.GetDefaultConfig())
	if s.GetDefaultConfig() != nil && !slices.ContainsFunc(s.GetTypeUrls(), func(url string) bool { return typeName(url) == name }) {
		w.reject("config_discovery.default_config", "%s is not among type_urls", name).with("config_discovery.type_urls")
	}
}
