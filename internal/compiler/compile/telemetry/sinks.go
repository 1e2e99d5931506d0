package telemetry

import (
	"cmp"
	"maps"
	"slices"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	grpclogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/grpc/v3"
	otellogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/open_telemetry/v3"
	otlp "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

type (
	httpLogProvider = meshconfig.MeshConfig_ExtensionProvider_EnvoyHttpGrpcV3LogProvider
	tcpLogProvider  = meshconfig.MeshConfig_ExtensionProvider_EnvoyTcpGrpcV3LogProvider
	otelLogProvider = meshconfig.MeshConfig_ExtensionProvider_EnvoyOpenTelemetryLogProvider
)

// sink is where log entries go.
type sink struct {
	name   string
	config proto.Message
}

// log sends to the sink what passes all of the filters.
func (s sink) log(filters ...*accesslogv3.AccessLogFilter) *accesslogv3.AccessLog {
	log := &accesslogv3.AccessLog{Name: s.name, ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: compiled.Any(s.config)}}
	switch len(filters) {
	case 0:
	case 1:
		log.Filter = filters[0]
	default:
		all := &accesslogv3.AccessLogFilter_AndFilter{AndFilter: &accesslogv3.AndFilter{Filters: filters}}
		log.Filter = &accesslogv3.AccessLogFilter{FilterSpecifier: all}
	}
	return log
}

// logSink returns false for a provider that takes no logs, or whose server is unknown.
func logSink(c *memo.Ctx, provider *meshconfig.MeshConfig_ExtensionProvider) (sink, bool) {
	if file := provider.GetEnvoyFileAccessLog(); file != nil {
		format := providerFormat(file)
		// The built-in provider follows the mesh config's format until it is given one of its own.
		if provider.GetName() == "envoy" && file.GetLogFormat() == nil {
			format = meshConfigFormat(mesh.Config(c))
		}
		return fileSink(cmp.Or(file.GetPath(), "/dev/stdout"), format), true
	}
	if service := provider.GetEnvoyHttpAls(); service != nil {
		backend, err := mesh.ProviderServerOf(c, service)
		return httpServiceSink(backend, service), err == nil
	}
	if service := provider.GetEnvoyTcpAls(); service != nil {
		backend, err := mesh.ProviderServerOf(c, service)
		return tcpServiceSink(backend, service), err == nil
	}
	if service := provider.GetEnvoyOtelAls(); service != nil {
		backend, err := mesh.ProviderServerOf(c, service)
		return otelSink(backend, service), err == nil
	}
	return sink{}, false
}

func fileSink(path string, format *corev3.SubstitutionFormatString) sink {
	return sink{"envoy.access_loggers.file", &filev3.FileAccessLog{
		Path: path, AccessLogFormat: &filev3.FileAccessLog_LogFormat{LogFormat: format},
	}}
}

// peerState names the filter state in which Istio's Envoy keeps what it knows of the other end. allPeerState adds the older names.
var (
	peerState    = []string{"upstream_peer", "downstream_peer"}
	allPeerState = slices.Concat(peerState,
		[]string{"wasm.upstream_peer", "wasm.upstream_peer_id", "wasm.downstream_peer", "wasm.downstream_peer_id"})
)

func logService(backend mesh.ProviderServer, logName string, state []string) *grpclogv3.CommonGrpcAccessLogConfig {
	if len(state) == 0 {
		state = peerState
	}
	return &grpclogv3.CommonGrpcAccessLogConfig{
		LogName:                 logName,
		GrpcService:             security.GRPCService(backend),
		TransportApiVersion:     corev3.ApiVersion_V3,
		FilterStateObjectsToLog: state,
	}
}

func httpServiceSink(backend mesh.ProviderServer, p *httpLogProvider) sink {
	return sink{"envoy.access_loggers.http_grpc", &grpclogv3.HttpGrpcAccessLogConfig{
		CommonConfig: logService(backend, cmp.Or(p.GetLogName(), "http_envoy_accesslog"),
			p.GetFilterStateObjectsToLog()),
		AdditionalRequestHeadersToLog:   p.GetAdditionalRequestHeadersToLog(),
		AdditionalResponseHeadersToLog:  p.GetAdditionalResponseHeadersToLog(),
		AdditionalResponseTrailersToLog: p.GetAdditionalResponseTrailersToLog(),
	}}
}

func tcpServiceSink(backend mesh.ProviderServer, p *tcpLogProvider) sink {
	return sink{"envoy.tcp_grpc_access_log", &grpclogv3.TcpGrpcAccessLogConfig{
		CommonConfig: logService(backend, cmp.Or(p.GetLogName(), "tcp_envoy_accesslog"), p.GetFilterStateObjectsToLog()),
	}}
}

func otelSink(backend mesh.ProviderServer, p *otelLogProvider) sink {
	body, labels := cmp.Or(p.GetLogFormat().GetText(), defaultTextFormat), p.GetLogFormat().GetLabels()
	config := &otellogv3.OpenTelemetryAccessLogConfig{
		//nolint:staticcheck // as Istio sends it
		CommonConfig:         logService(backend, cmp.Or(p.GetLogName(), "otel_envoy_accesslog"), allPeerState),
		DisableBuiltinLabels: true,
		Body:                 otlpValue(structpb.NewStringValue(body)),
		Formatters:           formatters(append(stringsOf(labels), body)...),
	}
	if labels != nil {
		config.Attributes = otlpAttributes(labels)
	}
	return sink{"envoy.access_loggers.open_telemetry", config}
}

func otlpAttributes(labels *structpb.Struct) *otlp.KeyValueList {
	list := &otlp.KeyValueList{}
	for _, key := range slices.Sorted(maps.Keys(labels.GetFields())) {
		list.Values = append(list.Values, &otlp.KeyValue{Key: key, Value: otlpValue(labels.GetFields()[key])})
	}
	return list
}

func otlpValue(v *structpb.Value) *otlp.AnyValue {
	return &otlp.AnyValue{Value: &otlp.AnyValue_StringValue{StringValue: v.GetStringValue()}}
}
