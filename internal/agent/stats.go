package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	metricsCluster  = "envoy_metrics_service"
	statsAnnotation = "sidecar.istio.io/stats"

	defaultFlushInterval = 5 * time.Second // Envoy's own
)

// A full set of stats for every cluster costs more memory than the clusters do, so only these are kept unless more are asked for.
var (
	keptPrefixes = []string{
		"cluster_manager.", "listener_manager.", "server.", "control_plane.", "cluster.xds-grpc.",
		"sds.", "extension_config_discovery.", "runtime.", "access_logs.", "wasm", "istio",
	}
	keptSuffixes = []string{activeConnections, activeRequests}
	keptParts    = []string{"istio_", "rbac."}
)

// These give Envoy's own series the names and labels that they have under Istio.
// Istio ends a name that may hold dots with a semicolon. Envoy's own tags would cut such a name at its first dot.
var statTags = [][2]string{
	{"cluster_name", `^cluster\.((.+?);\.)`},
	{"cluster_name", `^cluster\.(([\w-]+)\.)[^;]*$`},
	{"http_conn_manager_prefix", `^http\.((.+?);\.)`},
	{"http_conn_manager_prefix", `^http\.(([\w-]+)\.)[^;]*$`},
	{"listener_address", `^listener\.(((?:[\d.]+|\[[\w.]+\])_\d+)\.)`},
	{"tcp_prefix", `^tcp\.((.+)\.)\w+$`},
	{"thread_name", `^server\.((\w+)\.)watchdog_`},
	{"authz_enforce_result", `\.rbac(\.(allowed|denied))$`},
	{"authz_dry_run_action", `(\.istio_dry_run_(allow|deny)_)\.`},
	{"authz_dry_run_result", `(\.shadow_(allowed|denied))$`},
	{"response_code", `_rq(_(\d{3}))$`},
	{"response_code_class", `_rq(_(\dxx))$`},
}

func (b bootstrap) addStats(config object) error {
	tags := list{}
	for _, tag := range statTags {
		tags = append(tags, object{"tag_name": tag[0], "regex": tag[1]})
	}
	buckets, err := b.histogramBuckets()
	if err != nil {
		return err
	}
	config["stats_config"] = object{
		"use_all_default_tags": false, "stats_tags": tags, "histogram_bucket_settings": buckets,
		"stats_matcher": object{"inclusion_list": object{"patterns": b.keptStats()}},
	}
	flush, flushErr := b.interval("FlushInterval", defaultFlushInterval)
	eviction, evictionErr := b.interval("EvictionInterval", 0)
	if err := cmp.Or(flushErr, evictionErr); err != nil {
		return err
	}
	config["stats_flush_interval"] = seconds(flush)
	if eviction > 0 {
		config["stats_eviction_interval"] = seconds((eviction + flush - 1).Truncate(flush)) // Envoy takes only a multiple.
	}
	config["stats_sinks"], err = b.statsSinks()
	return err
}

func (b bootstrap) interval(annotation string, otherwise time.Duration) (time.Duration, error) {
	text := b.annotations[statsAnnotation+annotation]
	if text == "" {
		return otherwise, nil
	}
	interval, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("the annotation %s%s: %w", statsAnnotation, annotation, err)
	}
	return interval, nil
}

func seconds(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', -1, 64) + "s" }

func (b bootstrap) keptStats() list {
	matcher, patterns := b.proxy.GetProxyStatsMatcher(), list{}
	asked := func(kind string) []string { return fields(b.annotations[statsAnnotation+"Inclusion"+kind]) }
	for _, prefix := range slices.Concat(keptPrefixes, matcher.GetInclusionPrefixes(), asked("Prefixes")) {
		patterns = append(patterns, object{"prefix": prefix})
	}
	for _, suffix := range slices.Concat(keptSuffixes, matcher.GetInclusionSuffixes(), asked("Suffixes")) {
		patterns = append(patterns, object{"suffix": suffix})
	}
	for _, part := range keptParts {
		patterns = append(patterns, object{"contains": part})
	}
	for _, regex := range slices.Concat(matcher.GetInclusionRegexps(), asked("Regexps")) {
		patterns = append(patterns, object{"safe_regex": object{"regex": regex}})
	}
	return patterns
}

// stockPrefix renames the standard metrics from what they are called inside Istio's Envoy, and so in people's annotations.
var stockPrefix = strings.NewReplacer("istiocustom.istio_", "istio.", "istiocustom", "istio")

func (b bootstrap) histogramBuckets() (list, error) {
	var byPrefix map[string][]float64
	if text := b.annotations[statsAnnotation+"HistogramBuckets"]; text != "" {
		if err := json.Unmarshal([]byte(text), &byPrefix); err != nil {
			return nil, fmt.Errorf("the annotation %sHistogramBuckets: %w", statsAnnotation, err)
		}
	}
	for _, prefix := range slices.Sorted(maps.Keys(byPrefix)) {
		if stock := stockPrefix.Replace(prefix); stock != prefix {
			byPrefix[stock] = byPrefix[prefix]
		}
	}
	settings := list{}
	// Envoy takes the first match, so a longer prefix goes before its own beginning.
	for _, prefix := range slices.Backward(slices.Sorted(maps.Keys(byPrefix))) {
		settings = append(settings, object{"match": object{"prefix": prefix}, "buckets": byPrefix[prefix]})
	}
	return settings, nil
}

func (b bootstrap) statsSinks() (list, error) {
	sinks := list{}
	if address := b.proxy.GetStatsdUdpAddress(); address != "" {
		host, port, err := b.parseAddress(address)
		if err != nil {
			return nil, fmt.Errorf("statsdUdpAddress: %w", err)
		}
		resolved, err := net.ResolveIPAddr("ip", host) // Envoy takes no name here
		if err != nil {
			return nil, fmt.Errorf("statsdUdpAddress: %w", err)
		}
		sinks = append(sinks, extension("envoy.stat_sinks.statsd", "config.metrics.v3.StatsdSink",
			object{"address": socketAddress(resolved.IP.String(), port)}))
	}
	if b.proxy.GetEnvoyMetricsService().GetAddress() != "" {
		sinks = append(sinks, extension("envoy.stat_sinks.metrics_service", "config.metrics.v3.MetricsServiceConfig",
			object{"transport_api_version": "V3", "grpc_service": object{"envoy_grpc": object{"cluster_name": metricsCluster}}}))
	}
	return sinks, nil
}
