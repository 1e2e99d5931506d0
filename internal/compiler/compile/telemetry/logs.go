package telemetry

import (
	"maps"
	"slices"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	celv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/filters/cel/v3"
	meshconfig "istio.io/api/mesh/v1alpha1"
	api "istio.io/api/telemetry/v1alpha1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Log is an access log with its provenance.
type Log = compiled.Marked[*accesslogv3.AccessLog]

// Logs are the access logs of a connection manager, of a TCP proxy and of a listener.
// A listener logs only the connections that matched no filter chain.
type Logs struct{ HTTP, TCP, Listener []Log }

// LogsOf returns the logs on one side of a workload. Workloads under the same resources get the same pointer.
func LogsOf(c *memo.Ctx, class mesh.Class, side mesh.Side) *Logs {
	return logs.Get(c, viewOf(c, class, side))
}

var logs = memo.Define("telemetry.logs", compileLogs, func(a, b *Logs) bool {
	return compiled.SameParts(a.HTTP, b.HTTP) && compiled.SameParts(a.TCP, b.TCP) && compiled.SameParts(a.Listener, b.Listener)
})

// logChoice is the setting for one provider once all levels have been applied.
type logChoice struct {
	disabled     bool
	origin       finding.Origin
	filter       *api.AccessLogging_Filter
	filterOrigin finding.Origin
}

func compileLogs(c *memo.Ctx, v view) *Logs {
	config, configOrigin := mesh.Config(c), mesh.ConfigOrigin(c)
	choices := v.logChoices(v.levels(c), config.GetDefaultProviders().GetAccessLogging())
	all, chosen := &Logs{}, false
	for _, name := range slices.Sorted(maps.Keys(choices)) {
		sink, ok := logSink(c, mesh.Provider(c, name))
		choice := choices[name]
		chosen = chosen || ok
		if !ok || choice.disabled {
			continue
		}
		filtered := func(filters ...*accesslogv3.AccessLogFilter) Log {
			log := compiled.Part(sink.log(filters...), choice.origin, configOrigin)
			log.Marks.Add("filter", choice.filterOrigin)
			log.Marks.Add("typed_config", configOrigin)
			return log
		}
		all.HTTP = append(all.HTTP, filtered(expression(choice.filter)...))
		all.Listener = append(all.Listener, filtered(slices.Concat(unmatchedOnly(), expression(choice.filter))...))
	}
	all.TCP = all.HTTP
	if !chosen {
		all = meshConfigLogs(config, configOrigin)
	}
	if config.GetDisableEnvoyListenerLog() {
		all.Listener = nil
	}
	return all
}

// logChoices settles each provider. Only the providers of the narrowest level that names any are in use.
func (v view) logChoices(levels []level, defaults []string) map[string]logChoice {
	choices := map[string]logChoice{}
	levels = slices.DeleteFunc(levels, func(l level) bool { return len(l.GetAccessLogging()) == 0 })
	if len(levels) == 0 {
		for _, name := range defaults {
			choices[name] = logChoice{}
		}
	}
	inUse, inherited := defaults, defaults
	filters := map[string]logChoice{}
	for _, l := range levels {
		var named []string
		for i, entry := range l.GetAccessLogging() {
			inherited = providersOr(entry.GetProviders(), inherited) // even from an entry for the other side
			if !v.covers(entry.GetMatch().GetMode()) {
				continue
			}
			at := l.object.At("spec.accessLogging[%d]", i)
			own := providersOr(entry.GetProviders(), nil)
			named = append(named, own...)
			for _, name := range own {
				filters[name] = logChoice{filter: entry.GetFilter(), filterOrigin: at.At(".filter.expression")}
			}
			for _, name := range inherited {
				choice := filters[name]
				choice.disabled, choice.origin = entry.GetDisabled().GetValue(), at
				choices[name] = choice
			}
		}
		if len(named) > 0 {
			inUse = named
		}
	}
	maps.DeleteFunc(choices, func(name string, _ logChoice) bool { return !slices.Contains(inUse, name) })
	return choices
}

// meshConfigLogs follows accessLogFile and its neighbours, which count only where no provider is chosen.
func meshConfigLogs(config *meshconfig.MeshConfig, origin finding.Origin) *Logs {
	all := &Logs{}
	add := func(http, tcp, listener sink) {
		all.HTTP = append(all.HTTP, compiled.Part(http.log(), origin))
		all.TCP = append(all.TCP, compiled.Part(tcp.log(), origin))
		all.Listener = append(all.Listener, compiled.Part(listener.log(unmatchedOnly()...), origin))
	}
	if path := config.GetAccessLogFile(); path != "" {
		file := fileSink(path, meshConfigFormat(config))
		add(file, file, file)
	}
	if config.GetEnableEnvoyAccessLogService() {
		backend := mesh.ProviderServer{Cluster: "envoy_accesslog_service"} // a cluster of the bootstrap
		add(
			httpServiceSink(backend, &httpLogProvider{FilterStateObjectsToLog: allPeerState}),
			tcpServiceSink(backend, &tcpLogProvider{FilterStateObjectsToLog: allPeerState}),
			tcpServiceSink(backend, &tcpLogProvider{FilterStateObjectsToLog: allPeerState, LogName: "listener_envoy_accesslog"}),
		)
	}
	return all
}

func unmatchedOnly() []*accesslogv3.AccessLogFilter {
	return []*accesslogv3.AccessLogFilter{{FilterSpecifier: &accesslogv3.AccessLogFilter_ResponseFlagFilter{
		ResponseFlagFilter: &accesslogv3.ResponseFlagFilter{Flags: []string{"NR"}},
	}}}
}

func expression(filter *api.AccessLogging_Filter) []*accesslogv3.AccessLogFilter {
	if filter == nil {
		return nil
	}
	config := compiled.Any(&celv3.ExpressionFilter{Expression: filter.GetExpression()})
	return []*accesslogv3.AccessLogFilter{{FilterSpecifier: &accesslogv3.AccessLogFilter_ExtensionFilter{
		ExtensionFilter: &accesslogv3.ExtensionFilter{
			Name:       "envoy.access_loggers.extension_filters.cel",
			ConfigType: &accesslogv3.ExtensionFilter_TypedConfig{TypedConfig: config},
		},
	}}}
}
