package telemetry

import (
	"cmp"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tracev3 "github.com/envoyproxy/go-control-plane/envoy/config/trace/v3"
	detectorsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/tracers/opentelemetry/resource_detectors/v3"
	samplersv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/tracers/opentelemetry/samplers/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

type (
	otelProvider = meshconfig.MeshConfig_ExtensionProvider_OpenTelemetryTracingProvider
	httpExport   = meshconfig.MeshConfig_ExtensionProvider_HttpService
	exportHeader = meshconfig.MeshConfig_ExtensionProvider_HttpHeader
)

const zipkinTimeout = 5 * time.Second

// tracer is where spans go.
type tracer struct {
	name         string
	config       proto.Message
	maxTagLength uint32
}

func (t tracer) provider() *tracev3.Tracing_Http {
	return &tracev3.Tracing_Http{Name: t.name, ConfigType: &tracev3.Tracing_Http_TypedConfig{TypedConfig: compiled.Any(t.config)}}
}

// tracerOf returns false for a provider that takes no spans, or whose server is unknown.
// Envoy no longer has tracers for OpenCensus and Stackdriver.
func tracerOf(c *memo.Ctx, provider *meshconfig.MeshConfig_ExtensionProvider, key traced) (tracer, bool) {
	if p := provider.GetZipkin(); p != nil {
		backend, err := mesh.ProviderServerOf(c, p)
		return tracer{"envoy.tracers.zipkin", zipkin(p, backend, key.oldZipkin), p.GetMaxTagLength()}, err == nil
	}
	if p := provider.GetDatadog(); p != nil {
		backend, err := mesh.ProviderServerOf(c, p)
		config := &tracev3.DatadogConfig{
			CollectorCluster: backend.Cluster, CollectorHostname: backend.Host, ServiceName: compiled.Placeholders.Service,
		}
		return tracer{"envoy.tracers.datadog", config, p.GetMaxTagLength()}, err == nil
	}
	if p := provider.GetSkywalking(); p != nil {
		backend, err := mesh.ProviderServerOf(c, p)
		return tracer{"envoy.tracers.skywalking", &tracev3.SkyWalkingConfig{GrpcService: security.GRPCService(backend)}, 0}, err == nil
	}
	//nolint:staticcheck // Deprecated, but still honoured: Lightstep takes OTLP.
	if p := provider.GetLightstep(); p != nil {
		backend, err := mesh.ProviderServerOf(c, p)
		service := security.GRPCService(backend)
		service.InitialMetadata = []*corev3.HeaderValue{{Key: "lightstep-access-token", Value: p.GetAccessToken()}}
		return tracer{"envoy.tracers.opentelemetry", &tracev3.OpenTelemetryConfig{GrpcService: service}, p.GetMaxTagLength()}, err == nil
	}
	if p := provider.GetOpentelemetry(); p != nil {
		config, err := openTelemetry(c, p, compiled.Placeholders.Service)
		return tracer{"envoy.tracers.opentelemetry", config, p.GetMaxTagLength()}, err == nil
	}
	return tracer{}, false
}

func zipkin(p *meshconfig.MeshConfig_ExtensionProvider_ZipkinTracingProvider, backend mesh.ProviderServer, old bool) *tracev3.ZipkinConfig {
	config := &tracev3.ZipkinConfig{
		CollectorEndpointVersion: tracev3.ZipkinConfig_HTTP_JSON,
		TraceId_128Bit:           !p.GetEnable_64BitTraceId(),
		SharedSpanContext:        wrapperspb.Bool(false),
	}
	path := cmp.Or(p.GetPath(), "/api/v2/spans")
	if old {
		config.CollectorCluster, config.CollectorHostname, config.CollectorEndpoint = backend.Cluster, backend.Host, path
		return config
	}
	config.CollectorService = httpService(backend, &httpExport{
		Path: path, Timeout: cmp.Or(p.GetTimeout(), durationpb.New(zipkinTimeout)), Headers: p.GetHeaders(),
	})
	config.CollectorService.HttpUri.Uri = "http://" + config.CollectorService.GetHttpUri().GetUri()
	if p.GetTraceContextOption() == meshconfig.MeshConfig_ExtensionProvider_ZipkinTracingProvider_USE_B3_WITH_W3C_PROPAGATION {
		config.TraceContextOption = tracev3.ZipkinConfig_USE_B3_WITH_W3C_PROPAGATION
	}
	return config
}

func openTelemetry(c *memo.Ctx, p *otelProvider, service string) (*tracev3.OpenTelemetryConfig, error) {
	backend, err := mesh.ProviderServerOf(c, p)
	if err != nil {
		return nil, err
	}
	config := &tracev3.OpenTelemetryConfig{ServiceName: service}
	if p.GetHttp() != nil {
		config.HttpService = httpService(backend, p.GetHttp())
	} else {
		config.GrpcService = security.GRPCService(backend)
		config.GrpcService.Timeout = p.GetGrpc().GetTimeout()
		for _, h := range p.GetGrpc().GetInitialMetadata() {
			config.GrpcService.InitialMetadata = append(config.GrpcService.InitialMetadata, headerValue(h))
		}
	}
	if p.GetResourceDetectors().GetEnvironment() != nil {
		config.ResourceDetectors = append(config.ResourceDetectors,
			otelExtension("resource_detectors.environment", &detectorsv3.EnvironmentResourceDetectorConfig{}))
	}
	if p.GetResourceDetectors().GetDynatrace() != nil {
		config.ResourceDetectors = append(config.ResourceDetectors,
			otelExtension("resource_detectors.dynatrace", &detectorsv3.DynatraceResourceDetectorConfig{}))
	}
	if p.GetDynatraceSampler() != nil {
		config.Sampler, err = dynatraceSampler(c, p, backend)
	}
	return config, err
}

// dynatraceSampler reads its settings from the server that takes the spans, unless it is given another.
func dynatraceSampler(c *memo.Ctx, p *otelProvider, backend mesh.ProviderServer) (_ *corev3.TypedExtensionConfig, err error) {
	sampler := p.GetDynatraceSampler()
	export := &httpExport{Path: "/api/v2/samplingConfiguration", Timeout: p.GetHttp().GetTimeout(), Headers: p.GetHttp().GetHeaders()}
	if own := sampler.GetHttpService(); own != nil {
		export = own.GetHttp()
		backend, err = mesh.ProviderServerOf(c, own)
	}
	return otelExtension("samplers.dynatrace", &samplersv3.DynatraceSamplerConfig{
		Tenant:             sampler.GetTenant(),
		ClusterId:          sampler.GetClusterId(),
		RootSpansPerMinute: sampler.GetRootSpansPerMinute(),
		HttpService:        httpService(backend, export),
	}), err
}

func otelExtension(name string, config proto.Message) *corev3.TypedExtensionConfig {
	return &corev3.TypedExtensionConfig{Name: "envoy.tracers.opentelemetry." + name, TypedConfig: compiled.Any(config)}
}

func httpService(backend mesh.ProviderServer, export *httpExport) *corev3.HttpService {
	service := &corev3.HttpService{HttpUri: &corev3.HttpUri{
		Uri:              backend.Host + rooted(export.GetPath()),
		HttpUpstreamType: &corev3.HttpUri_Cluster{Cluster: backend.Cluster},
		Timeout:          export.GetTimeout(),
	}}
	for _, h := range export.GetHeaders() {
		service.RequestHeadersToAdd = append(service.RequestHeadersToAdd,
			&corev3.HeaderValueOption{Header: headerValue(h), AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD})
	}
	return service
}

func rooted(path string) string {
	if path == "" {
		return ""
	}
	return "/" + strings.TrimPrefix(path, "/")
}

// A header given by envName is empty: compiling reads no environment, so that every replica and command agrees.
func headerValue(h *exportHeader) *corev3.HeaderValue {
	return &corev3.HeaderValue{Key: h.GetName(), Value: h.GetValue()}
}
