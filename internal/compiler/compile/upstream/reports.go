package upstream

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	alsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/grpc/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	tracingv3 "github.com/envoyproxy/go-control-plane/envoy/type/tracing/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	istiostats "istio.io/api/envoy/extensions/stats"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/protocol/stattag"
)

// This file has Envoy report TCP connections and gRPC calls to the agent, which counts them. Envoy's stats logger cannot: it reads
// no message counts, and it keeps nothing from one report of a connection to the next, so it would add the same bytes again.

const (
	// reportLog begins the name of these access logs. The rest is how often an open connection or call is to be reported.
	reportLog        = "telltale.metrics.every-"
	defaultInterval  = 5 * time.Second
	shortestInterval = 100 * time.Millisecond
	// agentCluster is in every bootstrap. An agent that counts nothing refuses the stream, and Envoy drops the reports.
	agentCluster = "sds-grpc"
)

var onlyGRPC = &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_HeaderFilter{
	HeaderFilter: &accesslogv3.HeaderFilter{Header: &routev3.HeaderMatcher{
		Name: "content-type",
		HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: &matcherv3.StringMatcher{
			MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: "application/grpc"},
		}},
	}},
}}

func (e chainEdit) tcpLoggers(plugin *istiostats.PluginConfig) []*accesslogv3.AccessLog {
	loggers := e.statsLogger(plugin, tcpMetrics)
	for _, report := range e.reports(plugin, stattag.TCP, stattag.TCPMetrics) {
		config := compiled.Any(&alsv3.TcpGrpcAccessLogConfig{CommonConfig: report})
		loggers = append(loggers, &accesslogv3.AccessLog{
			Name: "envoy.access_loggers.tcp_grpc", ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: config},
		})
	}
	return loggers
}

func (e chainEdit) httpLoggers(plugin *istiostats.PluginConfig) []*accesslogv3.AccessLog {
	loggers := e.statsLogger(plugin, httpMetrics)
	for _, report := range e.reports(plugin, stattag.GRPC, stattag.GRPCMetrics) {
		report.FilterStateObjectsToLog = []string{stattag.MessageCounts}
		config := compiled.Any(&alsv3.HttpGrpcAccessLogConfig{CommonConfig: report})
		loggers = append(loggers, &accesslogv3.AccessLog{
			Name: "envoy.access_loggers.http_grpc", Filter: onlyGRPC, ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: config},
		})
	}
	return loggers
}

// reports returns one log for all the metrics that have the same labels.
func (e chainEdit) reports(plugin *istiostats.PluginConfig, protocol string, metrics []string) (logs []*alsv3.CommonGrpcAccessLogConfig) {
	type group struct {
		labels  map[string]string
		metrics []string
	}
	var groups []group
	for _, name := range metrics {
		s := e.standardSeries(protocol, plugin)
		if !s.override(name, plugin.GetMetrics()) {
			continue
		}
		if i := slices.IndexFunc(groups, func(g group) bool { return maps.Equal(g.labels, s.labels) }); i >= 0 {
			groups[i].metrics = append(groups[i].metrics, name)
		} else {
			groups = append(groups, group{s.labels, []string{name}})
		}
	}
	interval := min(max(cmp.Or(plugin.GetTcpReportingDuration().AsDuration(), defaultInterval), shortestInterval), stattag.LongestInterval)
	for _, g := range groups {
		g.labels[stattag.MetricsTag] = strings.Join(g.metrics, ",")
		g.labels[stattag.ConnectionTag], g.labels[stattag.MomentTag] = "%CONNECTION_ID%", "%ACCESS_LOG_TYPE%"
		log := &alsv3.CommonGrpcAccessLogConfig{
			LogName:             reportLog + interval.String(),
			BufferFlushInterval: durationpb.New(min(interval, time.Second)),
			TransportApiVersion: corev3.ApiVersion_V3,
			GrpcService: &corev3.GrpcService{TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{
				EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: agentCluster},
			}},
		}
		for _, name := range lists.SortedKeys(g.labels) {
			value := &tracingv3.CustomTag_Value{Value: stattag.ValueMark + g.labels[name]}
			log.CustomTags = append(log.CustomTags, &tracingv3.CustomTag{Tag: name, Type: value})
		}
		logs = append(logs, log)
	}
	return logs
}

// Finish has open connections and calls reported at intervals. Envoy then writes to all the access logs of a chain, so the others
// get a filter against that. This comes after EnvoyFilters, which may add a log or choose an interval of their own.
func Finish(c *memo.Ctx, p *mesh.Proxy, listeners compiled.Layers) compiled.Layers {
	if p.Build != mesh.Upstream {
		return listeners
	}
	return listeners.Map(func(set *compiled.Set) *compiled.Set { return finishedSets.Get(c, set) })
}

func hasReports(body []byte) bool { return bytes.Contains(body, []byte(reportLog)) }

var finishedSets = memo.Define("upstream.finishedSet", func(c *memo.Ctx, set *compiled.Set) *compiled.Set {
	finished := memo.Map(c, set.Resources(), func(c *memo.Ctx, r *compiled.Resource) *compiled.Resource {
		if hasReports(r.Head) || slices.ContainsFunc(r.Pieces, func(p *compiled.Piece) bool { return hasReports(p.Body()) }) {
			return finishedListeners.Get(c, r)
		}
		return r
	})
	if slices.Equal(finished, set.Resources()) {
		return set
	}
	return compiled.NewSet(finished)
}, nil)

var finishedListeners = memo.Define("upstream.finishedListener", func(c *memo.Ctx, r *compiled.Resource) *compiled.Resource {
	head := compiled.Unmarshal[*listenerv3.Listener](r.Head)
	reportAtIntervals(head.GetDefaultFilterChain())
	return compiled.JoinListener(head, r.HeadMarks(), memo.Map(c, r.Pieces, finishedChains.Get))
}, nil)

var finishedChains = memo.Define("upstream.finishedChain", func(_ *memo.Ctx, piece *compiled.Piece) *compiled.Piece {
	chain := compiled.Unmarshal[*listenerv3.FilterChain](piece.Body())
	reportAtIntervals(chain)
	return compiled.SealChain(chain, piece.Marks())
}, nil)

//nolint:staticcheck // An EnvoyFilter may set the deprecated fields, which Envoy refuses beside the options.
func reportAtIntervals(chain *listenerv3.FilterChain) {
	for _, f := range chain.GetFilters() {
		edit(f.GetTypedConfig(), &tcpv3.TcpProxy{}, func(p *tcpv3.TcpProxy) {
			if p.GetAccessLogOptions().GetAccessLogFlushInterval() != nil || p.AccessLogFlushInterval != nil {
				return
			}
			if interval := onlyReportsArePeriodic(p.AccessLog, datav3.AccessLogType_TcpPeriodic); interval != nil {
				p.AccessLogOptions = cmp.Or(p.AccessLogOptions,
					&tcpv3.TcpProxy_TcpAccessLogOptions{FlushAccessLogOnConnected: p.FlushAccessLogOnConnected})
				p.AccessLogOptions.AccessLogFlushInterval, p.FlushAccessLogOnConnected = interval, false
			}
		})
		edit(f.GetTypedConfig(), &hcmv3.HttpConnectionManager{}, func(m *hcmv3.HttpConnectionManager) {
			if m.GetAccessLogOptions().GetAccessLogFlushInterval() != nil || m.AccessLogFlushInterval != nil {
				return
			}
			if interval := onlyReportsArePeriodic(m.AccessLog, datav3.AccessLogType_DownstreamPeriodic); interval != nil {
				m.AccessLogOptions = cmp.Or(m.AccessLogOptions,
					&hcmv3.HttpConnectionManager_HcmAccessLogOptions{FlushAccessLogOnNewRequest: m.FlushAccessLogOnNewRequest})
				m.AccessLogOptions.AccessLogFlushInterval, m.FlushAccessLogOnNewRequest = interval, false
			}
		})
	}
}

// onlyReportsArePeriodic returns the interval that the reports among the logs ask for. If there is none it changes nothing.
func onlyReportsArePeriodic(logs []*accesslogv3.AccessLog, periodic datav3.AccessLogType) (interval *durationpb.Duration) {
	var others []*accesslogv3.AccessLog
	for _, log := range logs {
		if asked, isReport := intervalOf(log); isReport {
			interval = durationpb.New(asked)
		} else if only := log.GetFilter().GetLogTypeFilter(); only == nil || only.GetExclude() {
			others = append(others, log)
		}
	}
	if interval == nil {
		return nil
	}
	notPeriodic := logTypes(&accesslogv3.LogTypeFilter{Types: []datav3.AccessLogType{periodic}, Exclude: true})
	for _, log := range others {
		if log.Filter == nil {
			log.Filter = notPeriodic
			continue
		}
		both := &accesslogv3.AndFilter{Filters: []*accesslogv3.AccessLogFilter{notPeriodic, log.Filter}}
		log.Filter = &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_AndFilter{AndFilter: both}}
	}
	return interval
}

func intervalOf(log *accesslogv3.AccessLog) (interval time.Duration, isReport bool) {
	if !hasReports(log.GetTypedConfig().GetValue()) {
		return 0, false
	}
	config, _ := log.GetTypedConfig().UnmarshalNew()
	report, isReport := config.(interface {
		GetCommonConfig() *alsv3.CommonGrpcAccessLogConfig
	})
	if !isReport {
		return 0, false
	}
	interval, err := time.ParseDuration(strings.TrimPrefix(report.GetCommonConfig().GetLogName(), reportLog))
	return interval, err == nil
}
