package upstream

import (
	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	statsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stats/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	istiostats "istio.io/api/envoy/extensions/stats"

	"telltale/internal/base/lists"
	"telltale/internal/envoy/compiled"
	"telltale/internal/protocol/stattag"
)

// metric is one of Istio's standard metrics, as an access logger can measure it when a request or connection ends.
type metric struct {
	name  string
	value string                        // a format string; empty counts one
	unit  statsv3.Config_Histogram_Unit // of a histogram; a counter has none
}

// metricGroup is the metrics of one access logger.
type metricGroup struct {
	protocol string // as in a stattag.Tag
	end      datav3.AccessLogType
	metrics  []metric
}

const (
	grpcStatus = "%GRPC_STATUS_NUMBER%"
	httpOrGRPC = stattag.HTTP + grpcStatus
)

var (
	httpMetrics = metricGroup{httpOrGRPC, datav3.AccessLogType_DownstreamEnd, []metric{
		{name: "requests_total"},
		{name: "request_duration_milliseconds", value: "%DURATION%", unit: statsv3.Config_Histogram_Milliseconds},
		{name: "request_bytes", value: "%BYTES_RECEIVED%", unit: statsv3.Config_Histogram_Bytes},
		{name: "response_bytes", value: "%BYTES_SENT%", unit: statsv3.Config_Histogram_Bytes},
	}}
	// These are for Envoy's own page and stats sinks. The agent serves its own count, which has open connections too.
	tcpMetrics = metricGroup{stattag.TCP, datav3.AccessLogType_TcpConnectionEnd, []metric{
		{name: stattag.ConnectionsClosed},
		{name: stattag.SentBytes, value: "%BYTES_SENT%"},
		{name: stattag.ReceivedBytes, value: "%BYTES_RECEIVED%"},
	}}
)

// mostHostSeries is the limit where a Host header may be a label, and so an application may make any number of series.
const mostHostSeries = 2_000

// scope is shared, which keeps the counts when a listener is replaced. Each direction has its own, and its own limit.
func (e chainEdit) scope(plugin *istiostats.PluginConfig) *typev3.Scope {
	name, series := "istio-outbound", uint32(stattag.MostSeries)
	if e.inbound {
		name = "istio-inbound"
	}
	if !plugin.GetDisableHostHeaderFallback() {
		series = mostHostSeries
	}
	const histogramsEach = 3
	return &typev3.Scope{
		Prefix: "istio", SharingName: name, EnableEviction: true,
		MaxCounters: wrapperspb.UInt32(series), MaxHistograms: wrapperspb.UInt32(histogramsEach * series),
	}
}

// statsLogger returns the access logger in which Envoy counts, or none if a Telemetry drops every metric.
func (e chainEdit) statsLogger(plugin *istiostats.PluginConfig, group metricGroup) []*accesslogv3.AccessLog {
	config := &statsv3.Config{StatsScope: e.scope(plugin)}
	for _, m := range group.metrics {
		s := e.standardSeries(group.protocol, plugin)
		if s.nameSelf(); !s.override(m.name, plugin.GetMetrics()) {
			continue
		}
		stat := &statsv3.Config_Stat{Name: m.name}
		for _, name := range lists.SortedKeys(s.labels) {
			stat.Tags = append(stat.Tags, &statsv3.Config_Tag{Name: name, ValueFormat: s.labels[name]})
		}
		switch {
		case m.unit != statsv3.Config_Histogram_Unspecified:
			config.Histograms = append(config.Histograms, &statsv3.Config_Histogram{Stat: stat, Unit: m.unit, ValueFormat: m.value})
		case m.value != "":
			config.Counters = append(config.Counters, &statsv3.Config_Counter{Stat: stat, ValueFormat: m.value})
		default:
			config.Counters = append(config.Counters, &statsv3.Config_Counter{Stat: stat, ValueFixed: wrapperspb.UInt64(1)})
		}
	}
	if len(config.Counters)+len(config.Histograms) == 0 {
		return nil
	}
	return []*accesslogv3.AccessLog{{
		Name:       "envoy.access_loggers.stats",
		Filter:     logTypes(&accesslogv3.LogTypeFilter{Types: []datav3.AccessLogType{group.end}}),
		ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: compiled.Any(config)},
	}}
}

func logTypes(filter *accesslogv3.LogTypeFilter) *accesslogv3.AccessLogFilter {
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_LogTypeFilter{LogTypeFilter: filter}}
}
