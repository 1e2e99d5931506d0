package upstream

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	statsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stats/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	istiostats "istio.io/api/envoy/extensions/stats"

	"telltale/internal/envoy/compiled"
)

// metric is one of Istio's standard metrics, as an access logger can measure it when a request or connection ends.
type metric struct {
	name  string
	value string                        // a format string; empty counts one
	unit  statsv3.Config_Histogram_Unit // of a histogram; a counter has none
	http  bool
}

var (
	httpMetrics = []metric{
		{name: "requests_total", http: true},
		{name: "request_duration_milliseconds", value: "%DURATION%", unit: statsv3.Config_Histogram_Milliseconds, http: true},
		{name: "request_bytes", value: "%BYTES_RECEIVED%", unit: statsv3.Config_Histogram_Bytes, http: true},
		{name: "response_bytes", value: "%BYTES_SENT%", unit: statsv3.Config_Histogram_Bytes, http: true},
	}
	tcpMetrics = []metric{
		{name: "tcp_connections_closed_total"},
		{name: "tcp_sent_bytes_total", value: "%BYTES_SENT%"},
		{name: "tcp_received_bytes_total", value: "%BYTES_RECEIVED%"},
	}
)

// labels returns Istio's standard labels, as far as a proxy knows them without asking its peer.
// Its own workload is read from the node at run time, so that workloads share the bytes.
func (m metric) labels(inbound bool) map[string]string {
	self, peer, side := "source", "destination", "UPSTREAM"
	if inbound {
		self, peer, side = "destination", "source", "DOWNSTREAM"
	}
	labels := map[string]string{
		"reporter":                      self,
		self + "_workload":              "%CEL(xds.node.metadata['WORKLOAD_NAME'])%",
		self + "_workload_namespace":    "%CEL(xds.node.metadata['NAMESPACE'])%",
		self + "_principal":             "%" + side + "_LOCAL_URI_SAN%",
		peer + "_principal":             "%" + side + "_PEER_URI_SAN%",
		"destination_service":           clusterMetadata(serviceKey),
		"destination_service_name":      clusterMetadata(nameKey),
		"destination_service_namespace": clusterMetadata(namespaceKey),
		"response_flags":                "%RESPONSE_FLAGS%",
	}
	if m.http {
		labels["response_code"] = "%RESPONSE_CODE%"
		labels["grpc_response_status"] = "%GRPC_STATUS_NUMBER%"
	}
	return labels
}

// override applies a Telemetry's changes to the labels, and reports whether the metric is kept.
func (m metric) override(labels map[string]string, overrides []*istiostats.MetricConfig) bool {
	for _, o := range overrides {
		if o.GetName() != "" && o.GetName() != m.name {
			continue
		}
		if o.GetDrop() {
			return false
		}
		for _, name := range o.GetTagsToRemove() {
			delete(labels, name)
		}
		for name, expression := range o.GetDimensions() {
			if format, ok := formatOf(expression); ok && name != "" {
				labels[name] = format
			}
		}
	}
	return true
}

// An expression that Envoy cannot compile would lose the whole listener, so only these two forms are passed on.
var (
	attribute = regexp.MustCompile(`^(request|response|connection|upstream|source|destination|xds)` +
		`(\.[a-z]+(_[a-z0-9]+)*|\['[\w.:/-]+'\]|\["[\w.:/-]+"\])+$`)
	literal = regexp.MustCompile(`^('[^'\\]+'|"[^"\\]+")$`)
)

func formatOf(expression string) (format string, ok bool) {
	expression = strings.TrimSpace(expression)
	if literal.MatchString(expression) {
		return strings.ReplaceAll(expression[1:len(expression)-1], "%", "%%"), true
	}
	return "%CEL(" + expression + ")%", attribute.MatchString(expression)
}

// statsLogger returns the access logger that replaces an istio.stats filter, or nil if the filter drops every metric.
func statsLogger(filterConfig *anypb.Any, metrics []metric, inbound bool) *accesslogv3.AccessLog {
	plugin := compiled.Unmarshal[*istiostats.PluginConfig](filterConfig.GetValue())
	// One shared scope keeps the counts when a listener is replaced.
	config := &statsv3.Config{StatsScope: &typev3.Scope{Prefix: "istio", SharingName: "istio"}}
	for _, m := range metrics {
		labels := m.labels(inbound)
		if !m.override(labels, plugin.GetMetrics()) {
			continue
		}
		stat := &statsv3.Config_Stat{Name: m.name}
		for _, name := range slices.Sorted(maps.Keys(labels)) {
			stat.Tags = append(stat.Tags, &statsv3.Config_Tag{Name: name, ValueFormat: labels[name]})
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
	return &accesslogv3.AccessLog{
		Name:       "envoy.access_loggers.stats",
		ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: compiled.Any(config)},
	}
}
