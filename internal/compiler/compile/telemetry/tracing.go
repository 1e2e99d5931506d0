package telemetry

import (
	"cmp"
	"fmt"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	uuidv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/request_id/uuid/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
	meshconfig "istio.io/api/mesh/v1alpha1"
	api "istio.io/api/telemetry/v1alpha1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

const defaultSampling = 1 // percent

// Tracing is what a connection manager needs in order to trace.
type Tracing struct {
	Config    compiled.Marked[*hcmv3.HttpConnectionManager_Tracing] // Value is nil if tracing is off
	RequestID *hcmv3.RequestIDExtension
}

// TracingOf returns the tracing on one side of a proxy, with placeholders for its names. So most workloads get the same pointer.
func TracingOf(c *memo.Ctx, p *mesh.Proxy, side mesh.Side) *Tracing {
	key := traced{view: viewOf(c, p.Class, side), reporter: reporterOf(p), oldZipkin: predates(p.IstioVersion, 29)}
	if p.Config != nil {
		// The proxy's settings came from the wire or from YAML, so they marshal.
		settings, _ := proto.MarshalOptions{Deterministic: true}.Marshal(p.Config.GetTracing())
		key.hasSettings, key.settings = true, string(settings)
	}
	return tracings.Get(c, key)
}

// predates reports whether an Istio version is before 1.minor. One that cannot be read counts as new.
func predates(version string, minor int) bool {
	var own int
	_, err := fmt.Sscanf(version, "1.%d", &own)
	return err == nil && own < minor
}

type traced struct {
	view
	reporter    reporter
	oldZipkin   bool // the proxy has no collector_service
	hasSettings bool
	settings    string // the proxy's own meshconfig.Tracing, marshalled
}

var tracings = memo.Define("telemetry.tracing", compileTracing, func(a, b *Tracing) bool {
	return compiled.SamePart(a.Config, b.Config) && proto.Equal(a.RequestID, b.RequestID)
})

// traceChoice is what all levels together ask for.
type traceChoice struct {
	*api.Tracing
	provider                 string
	origins                  []finding.Origin
	samplingOrigin, tagsFrom finding.Origin
}

func compileTracing(c *memo.Ctx, key traced) *Tracing {
	config := mesh.Config(c)
	settings := config.GetDefaultConfig().GetTracing()
	if key.hasSettings {
		settings = &meshconfig.Tracing{}
		_ = proto.Unmarshal([]byte(key.settings), settings) // marshalled by TracingOf
	}
	choice := key.traceChoice(key.levels(c), config.GetDefaultProviders().GetTracing())
	provider := mesh.Provider(c, choice.provider)
	tracer, usable := tracerOf(c, provider, key)
	// With no provider and no Telemetry, a tracer in the proxy's bootstrap may take the spans.
	byBootstrap := choice.provider == "" && len(choice.origins) == 0 && config.GetEnableTracing()
	if !usable && !byBootstrap || choice.GetDisableSpanReporting().GetValue() {
		return &Tracing{RequestID: requestID(nil)}
	}
	tracing := &hcmv3.HttpConnectionManager_Tracing{
		ClientSampling:  &typev3.Percent{Value: 100},
		OverallSampling: &typev3.Percent{Value: 100},
		RandomSampling:  &typev3.Percent{Value: choice.sampling(provider, settings)},
	}
	t := &Tracing{Config: compiled.Part(tracing, choice.origins...)}
	t.Config.Marks.Add("random_sampling", choice.samplingOrigin)
	t.setTags(choice, settings, key.reporter)
	maxTagLength := settings.GetMaxPathTagLength()
	if usable {
		tracing.Provider = tracer.provider()
		t.Config.Marks.Add("provider", mesh.ConfigOrigin(c))
		maxTagLength = cmp.Or(tracer.maxTagLength, maxTagLength)
		if key.side == mesh.SideGateway || provider.GetSkywalking() != nil {
			tracing.SpawnUpstreamSpan = wrapperspb.Bool(true)
		}
	}
	if maxTagLength > 0 {
		tracing.MaxPathTagLength = wrapperspb.UInt32(maxTagLength)
	}
	tracing.NoContextPropagation = choice.GetDisableContextPropagation().GetValue()
	t.RequestID = requestID(choice.GetUseRequestIdForTraceSampling())
	return t
}

func requestID(useForSampling *wrapperspb.BoolValue) *hcmv3.RequestIDExtension {
	config := &uuidv3.UuidRequestIdConfig{UseRequestIdForTraceSampling: cmp.Or(useForSampling, wrapperspb.Bool(true))}
	return &hcmv3.RequestIDExtension{TypedConfig: compiled.Any(config)}
}

// traceChoice lays each entry over the ones before it. Envoy has one tracer, so only an entry's first provider counts.
func (v view) traceChoice(levels []level, defaults []string) traceChoice {
	choice := traceChoice{Tracing: &api.Tracing{}}
	providers := defaults
	for _, l := range levels {
		for i, entry := range l.GetTracing() {
			at := l.object.At("spec.tracing[%d]", i)
			choice.origins = append(choice.origins, at)
			if !v.covers(entry.GetMatch().GetMode()) {
				continue
			}
			providers = providersOr(entry.GetProviders(), providers)
			choice.DisableSpanReporting = cmp.Or(entry.GetDisableSpanReporting(), choice.DisableSpanReporting)
			choice.UseRequestIdForTraceSampling = cmp.Or(entry.GetUseRequestIdForTraceSampling(), choice.UseRequestIdForTraceSampling)
			choice.EnableIstioTags = cmp.Or(entry.GetEnableIstioTags(), choice.EnableIstioTags)
			choice.DisableContextPropagation = cmp.Or(entry.GetDisableContextPropagation(), choice.DisableContextPropagation)
			if percent := entry.GetRandomSamplingPercentage(); percent != nil {
				choice.RandomSamplingPercentage, choice.samplingOrigin = percent, at.At(".randomSamplingPercentage")
			}
			if tags := entry.GetCustomTags(); len(tags) > 0 {
				choice.CustomTags, choice.tagsFrom = tags, at.At(".customTags")
			}
		}
	}
	if len(providers) > 0 {
		choice.provider = providers[0]
	}
	return choice
}

func (t traceChoice) sampling(provider *meshconfig.MeshConfig_ExtensionProvider, settings *meshconfig.Tracing) float64 {
	switch percent := settings.GetSampling(); {
	case provider.GetOpentelemetry().GetSampling() != nil:
		return 100 // the provider's own sampler must see every request
	case t.GetRandomSamplingPercentage() != nil:
		return t.GetRandomSamplingPercentage().GetValue()
	case percent > 0 && percent <= 100:
		return percent
	}
	return defaultSampling
}
