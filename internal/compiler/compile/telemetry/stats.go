package telemetry

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"
	statsapi "istio.io/api/envoy/extensions/stats"
	api "istio.io/api/telemetry/v1alpha1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

const statsFilter = "istio.stats"

// Stats are the filters that count requests and connections, one for each Prometheus provider in use.
type Stats struct {
	HTTP []security.HTTPFilter
	TCP  []security.NetworkFilter
}

// StatsOf returns the filters on one side of a workload. Workloads under the same resources get the same pointer.
func StatsOf(c *memo.Ctx, class mesh.Class, side mesh.Side) *Stats {
	return stats.Get(c, viewOf(c, class, side))
}

var stats = memo.Define("telemetry.stats", compileStats, func(a, b *Stats) bool { return compiled.SameParts(a.HTTP, b.HTTP) })

// metricNames maps the API's standard metrics to the stats filter's names for them.
var metricNames = map[string]string{
	"GRPC_REQUEST_MESSAGES":  "request_messages_total",
	"GRPC_RESPONSE_MESSAGES": "response_messages_total",
	"REQUEST_COUNT":          "requests_total",
	"REQUEST_DURATION":       "request_duration_milliseconds",
	"REQUEST_SIZE":           "request_bytes",
	"RESPONSE_SIZE":          "response_bytes",
	"TCP_CLOSED_CONNECTIONS": "tcp_connections_closed_total",
	"TCP_OPENED_CONNECTIONS": "tcp_connections_opened_total",
	"TCP_RECEIVED_BYTES":     "tcp_received_bytes_total",
	"TCP_SENT_BYTES":         "tcp_sent_bytes_total",
}

// metering is what all levels together ask of one provider.
type metering struct {
	off      bool
	interval *durationpb.Duration
	metrics  map[string]*metric // by the API's name
	origins  []finding.Origin
}

type metric struct {
	drop    bool
	tags    map[string]*api.MetricsOverrides_TagOverride
	origins []finding.Origin
}

func compileStats(c *memo.Ctx, v view) *Stats {
	byProvider := map[string]*metering{}
	of := func(provider string) *metering {
		if byProvider[provider] == nil {
			byProvider[provider] = &metering{metrics: map[string]*metric{}}
		}
		return byProvider[provider]
	}
	inUse := mesh.Config(c).GetDefaultProviders().GetMetrics()
	for _, l := range v.levels(c) {
		for i, entry := range l.GetMetrics() {
			inUse = providersOr(entry.GetProviders(), inUse)
			for _, provider := range inUse {
				of(provider).apply(v, entry, l.object.At("spec.metrics[%d]", i))
			}
		}
	}
	all := &Stats{}
	for _, provider := range lists.Distinct(inUse) {
		if m := of(provider); !m.off && mesh.Provider(c, provider).GetPrometheus() != nil {
			config := m.config(v.side)
			config.Marks.Add("", mesh.ConfigOrigin(c))
			all.HTTP = append(all.HTTP, security.NewHTTPFilter(statsFilter, config.Value, config.Marks))
			all.TCP = append(all.TCP, security.NewNetworkFilter(statsFilter, config.Value, config.Marks))
		}
	}
	return all
}

func (m *metering) apply(v view, entry *api.Metrics, at finding.Origin) {
	m.origins = append(m.origins, at)
	m.interval = cmp.Or(entry.GetReportingInterval(), m.interval)
	for i, override := range entry.GetOverrides() {
		if !v.covers(override.GetMatch().GetMode()) {
			continue
		}
		names := selectedMetrics(override.GetMatch())
		m.off = len(names) == len(metricNames) && override.GetDisabled().GetValue()
		if m.off {
			continue
		}
		for _, name := range names {
			if m.metrics[name] == nil {
				m.metrics[name] = &metric{tags: map[string]*api.MetricsOverrides_TagOverride{}}
			}
			changed := m.metrics[name]
			if disabled := override.GetDisabled(); disabled != nil {
				changed.drop = disabled.GetValue()
			}
			maps.Copy(changed.tags, override.GetTagOverrides())
			changed.origins = append(changed.origins, at.At(".overrides[%d]", i))
		}
	}
}

func selectedMetrics(match *api.MetricSelector) []string {
	switch {
	case match.GetCustomMetric() != "":
		return []string{match.GetCustomMetric()}
	case match.GetMetric() != api.MetricSelector_ALL_METRICS:
		return []string{match.GetMetric().String()}
	}
	return slices.Collect(maps.Keys(metricNames))
}

func (m *metering) config(side mesh.Side) compiled.Marked[*statsapi.PluginConfig] {
	// Only an application's own Host header is trusted as a label; anyone else's could make any number of series.
	config := compiled.Part(&statsapi.PluginConfig{
		DisableHostHeaderFallback: side != mesh.SideOutbound,
		TcpReportingDuration:      m.interval,
	}, m.origins...)
	for i, name := range slices.Sorted(maps.Keys(m.metrics)) {
		config.Value.Metrics = append(config.Value.Metrics, m.metrics[name].config(cmp.Or(metricNames[name], name)))
		for _, origin := range m.metrics[name].origins {
			config.Marks.Add(compiled.Index("typed_config.metrics", i), origin)
		}
	}
	return config
}

func (m *metric) config(name string) *statsapi.MetricConfig {
	config := &statsapi.MetricConfig{Name: name, Drop: m.drop, Dimensions: map[string]string{}}
	for _, tag := range slices.Sorted(maps.Keys(m.tags)) {
		if m.tags[tag].GetOperation() == api.MetricsOverrides_TagOverride_REMOVE {
			config.TagsToRemove = append(config.TagsToRemove, tag)
		} else {
			config.Dimensions[tag] = m.tags[tag].GetValue()
		}
	}
	return config
}
