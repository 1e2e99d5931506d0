package verdict

import (
	"maps"
	"math/big"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	maglevv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/maglev/v3"
	ringhashv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/ring_hash/v3"
	upstreamhttpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

var clusterRules = []*Rule{
	rule("original-dst", finding.EnvoyInvalidCluster, "ORIGINAL_DST without CLUSTER_PROVIDED, or with endpoints",
		"is not valid for Cluster type|must have no load assignment", on(originalDestination)),
	rule("cluster-provided", finding.EnvoyInvalidCluster, "CLUSTER_PROVIDED on an ordinary cluster, or with subsets",
		"cluster provided LB specified|cannot be combined with lb_subset_config", on(clusterProvided)),
	rule("logical-dns", finding.EnvoyInvalidCluster, "LOGICAL_DNS without exactly one endpoint",
		"LOGICAL_DNS clusters must|single", on(logicalDNS)),
	rule("eds-config", finding.EnvoyInvalidCluster, "EDS without `eds_cluster_config`, or that on another type",
		"without an EDS config|eds_cluster_config set in a non-EDS|Missing config source", on(edsConfig)),
	rule("endpoint-address", finding.EnvoyInvalidCluster, "A STATIC or EDS endpoint that is not an IP address and a port",
		"malformed IP address|port specifier|Address must be set", on(endpointAddresses), on(staticEndpoints), on(dnsEndpoints)),
	rule("drop-overloads", finding.EnvoyInvalidCluster, "More than one category of dropped requests, or over 100% of them",
		"drop_overloads config", on(dropOverloads)),
	rule("cluster-type", finding.EnvoyUnknownExtension, "A custom cluster type that is not linked in",
		"Didn't find a registered cluster factory", on(clusterType)),
	rule("protocol-options", finding.EnvoyInvalidCluster,
		"Protocol options under a wrong key, `auto_config` on a socket without ALPN, HTTP/1 and HTTP/2 at once, "+
			"a request limit in two places",
		"non-ALPN transport socket|Didn't find a registered|Unable to unpack|Both HTTP1 and HTTP2|HTTP3|HTTP/3|Only one of max_requests",
		on(protocolOptions)),
	rule("hash-table", finding.EnvoyInvalidCluster, "A ring's minimum above its maximum; a Maglev size that is not prime",
		"minimum_ring_size|must be prime number",
		on(ringSizes[*clusterv3.Cluster_RingHashLbConfig]), on(ringSizes[*ringhashv3.RingHash]),
		on(maglevSize[*clusterv3.Cluster_MaglevLbConfig]), on(maglevSize[*maglevv3.Maglev])),
	rule("load-balancer", finding.EnvoyInvalidCluster, "Load balancer settings that exclude or need each other",
		"load_balancing_policy|load balancer|subset|fallback_keys", on(loadBalancer), on(subsetSelector)),
	rule("health-check", finding.EnvoyInvalidCluster, "A health check with a bad status range or payload, or gRPC without HTTP/2",
		"Invalid http|invalid hex|must support HTTP/2|Multiple health checks", on(healthChecks), on(statusRanges), on(healthPayload)),
	rule("cluster-option", finding.EnvoyInvalidCluster,
		"Per-host thresholds other than `max_connections`; a socket match with no socket; a header for ORIGINAL_DST that is turned off",
		"Unsupported field in per_host_thresholds|Didn't find a registered|use_http_header", on(clusterOptions)),
	rule("ejection-time", finding.EnvoyInvalidCluster, "A `max_ejection_time` below `base_ejection_time`",
		"max_ejection_time cannot be smaller", on(ejectionTimes)),
	rule("dns-refresh", finding.EnvoyInvalidCluster, "A DNS failure refresh whose maximum is below its base",
		"max_interval", on(dnsRefresh)),
	rule("bind-address", finding.EnvoyInvalidCluster, "A source address that is not an IP, or two of one family",
		"malformed IP address|upstream binding config|port specifier", on(bindAddresses)),
}

// isType is false for every type if the cluster has a custom one.
func isType(c *clusterv3.Cluster, t clusterv3.Cluster_DiscoveryType) bool {
	return c.GetClusterType() == nil && c.GetType() == t
}

func originalDestination(w *walk, c *clusterv3.Cluster) {
	if !isType(c, clusterv3.Cluster_ORIGINAL_DST) {
		return
	}
	if c.GetLbPolicy() != clusterv3.Cluster_CLUSTER_PROVIDED {
		w.reject("lb_policy", "an ORIGINAL_DST cluster cannot have the policy %s", c.GetLbPolicy()).with("type").
			fix("use CLUSTER_PROVIDED, or leave this cluster out of the match")
	}
	if c.GetLoadAssignment() != nil {
		w.reject("load_assignment", "an ORIGINAL_DST cluster takes no endpoints").with("type")
	}
}

func clusterProvided(w *walk, c *clusterv3.Cluster) {
	switch {
	case c.GetLbPolicy() != clusterv3.Cluster_CLUSTER_PROVIDED || c.GetLoadBalancingPolicy() != nil:
	case c.GetClusterType() == nil && c.GetType() != clusterv3.Cluster_ORIGINAL_DST:
		w.reject("lb_policy", "a cluster of type %s provides no load balancer", c.GetType()).with("type").
			fix("use another policy, such as LEAST_REQUEST")
	case len(c.GetLbSubsetConfig().GetSubsetSelectors()) > 0:
		w.reject("lb_subset_config", "CLUSTER_PROVIDED takes no subsets").with("lb_policy")
	}
}

func logicalDNS(w *walk, c *clusterv3.Cluster) {
	groups := c.GetLoadAssignment().GetEndpoints()
	oneEndpoint := len(groups) == 1 && len(groups[0].GetLbEndpoints()) == 1
	if isType(c, clusterv3.Cluster_LOGICAL_DNS) && !oneEndpoint {
		w.reject("load_assignment", "a LOGICAL_DNS cluster needs exactly one endpoint").with("type").
			fix("keep one endpoint, or use STRICT_DNS")
	}
}

func edsConfig(w *walk, c *clusterv3.Cluster) {
	switch eds := isType(c, clusterv3.Cluster_EDS); {
	case eds && c.GetEdsClusterConfig().GetEdsConfig() == nil && !strings.HasPrefix(c.GetEdsClusterConfig().GetServiceName(), "xdstp:"):
		w.reject("eds_cluster_config", "an EDS cluster needs eds_cluster_config.eds_config").with("type").fix("set it to {ads: {}}")
	case !eds && c.GetEdsClusterConfig() != nil && c.GetClusterType().GetName() != "envoy.cluster.eds":
		w.reject("eds_cluster_config", "only an EDS cluster takes eds_cluster_config").with("type").
			fix("MERGE cannot clear a field: add a cluster of your own, or use a ServiceEntry")
	}
}

func isDNS(c *clusterv3.Cluster) bool {
	return isType(c, clusterv3.Cluster_STRICT_DNS) || isType(c, clusterv3.Cluster_LOGICAL_DNS)
}

const httpOptions = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"

func protocolOptions(w *walk, c *clusterv3.Cluster) {
	all := c.GetTypedExtensionProtocolOptions()
	for _, key := range slices.Sorted(maps.Keys(all)) {
		path, config := compiled.Key("typed_extension_protocol_options", key), configOf(all[key])
		switch has := func(category string) bool { return w.factories.has(category, key) }; {
		case !has("envoy.upstream_options") && !has("envoy.filters.network") && !has(httpFilters):
			w.rejectUpstream(path, "no extension is named %q", key).fix("use the key " + httpOptions)
		case key == httpOptions && config.name != key && (config.asStruct == nil || len(config.asStruct.GetValue().GetFields()) == 0):
			w.reject(path, "%s cannot be used under the key %s", config.name, key)
		}
	}
	options := unpack[*upstreamhttpv3.HttpProtocolOptions](all[httpOptions])
	if options == nil && c.GetProtocolSelection() == clusterv3.Cluster_USE_CONFIGURED_PROTOCOL {
		w.atMostOne(option{"http_protocol_options", c.GetHttpProtocolOptions() != nil},
			option{"http2_protocol_options", c.GetHttp2ProtocolOptions() != nil})
	}
	path := compiled.Key("typed_extension_protocol_options", httpOptions)
	w.atMostOne(option{path + ".common_http_protocol_options.max_requests_per_connection",
		options.GetCommonHttpProtocolOptions().GetMaxRequestsPerConnection() != nil},
		option{"max_requests_per_connection", c.GetMaxRequestsPerConnection() != nil})
	if options.GetHeaderValidationConfig() != nil {
		w.rejectUpstream(path+".header_validation_config", "release builds of Envoy take no header validator")
	}
	if options.GetAutoConfig() != nil && !mayUseALPN(c) {
		w.reject(path+".auto_config", "auto_config needs ALPN, and the cluster has a socket without TLS").with("transport_socket").
			fix("use explicit_http_config or use_downstream_protocol_config")
	}
	http3 := options.GetExplicitHttpConfig().GetHttp3ProtocolOptions() != nil || options.GetAutoConfig().GetHttp3ProtocolOptions() != nil ||
		options.GetUseDownstreamProtocolConfig().GetHttp3ProtocolOptions() != nil
	if http3 && !isQUIC(c.GetTransportSocket()) {
		w.reject(path, "HTTP/3 needs a QUIC transport socket").with("transport_socket")
	}
}

// mayUseALPN is false only if a socket of the cluster surely has no ALPN.
func mayUseALPN(c *clusterv3.Cluster) bool {
	plain := func(s *corev3.TransportSocket) bool {
		return s == nil || strings.HasSuffix(nameOf(s.GetTypedConfig()), ".RawBuffer")
	}
	plainMatch := func(m *clusterv3.Cluster_TransportSocketMatch) bool { return plain(m.GetTransportSocket()) }
	return !plain(c.GetTransportSocket()) && !slices.ContainsFunc(c.GetTransportSocketMatches(), plainMatch)
}

func ringSizes[M interface {
	proto.Message
	GetMinimumRingSize() *wrapperspb.UInt64Value
	GetMaximumRingSize() *wrapperspb.UInt64Value
}](w *walk, ring M) {
	least := uint64(1024)
	if size := ring.GetMinimumRingSize(); size != nil {
		least = size.GetValue()
	}
	if most := ring.GetMaximumRingSize(); most != nil && least > most.GetValue() {
		w.reject("maximum_ring_size", "the ring's maximum size, %d, is less than its minimum, %d", most.GetValue(), least).
			with("minimum_ring_size")
	}
}

func maglevSize[M interface {
	proto.Message
	GetTableSize() *wrapperspb.UInt64Value
}](w *walk, maglev M) {
	// The test is exact for 64 bits. Envoy takes 1 for a prime.
	if size := maglev.GetTableSize(); size != nil && size.GetValue() != 1 && !new(big.Int).SetUint64(size.GetValue()).ProbablyPrime(0) {
		w.reject("table_size", "the Maglev table size %d is not prime", size.GetValue()).fix("use a prime, such as 65537")
	}
}

func loadBalancer(w *walk, c *clusterv3.Cluster) {
	policy := option{"load_balancing_policy", c.GetLoadBalancingPolicy() != nil}
	w.needs(option{"lb_policy", c.GetLbPolicy() == clusterv3.Cluster_LOAD_BALANCING_POLICY_CONFIG}, policy)
	w.needs(option{"lb_subset_config.locality_weight_aware", c.GetLbSubsetConfig().GetLocalityWeightAware()},
		option{"common_lb_config.locality_weighted_lb_config", c.GetCommonLbConfig().GetLocalityWeightedLbConfig() != nil})
	if !policy.set {
		return
	}
	common := c.GetCommonLbConfig()
	w.atMostOne(policy, option{"lb_subset_config", c.GetLbSubsetConfig() != nil})
	w.atMostOne(policy,
		option{"common_lb_config", common.GetLocalityConfigSpecifier() != nil || common.GetConsistentHashingLbConfig() != nil})
	linked := func(p *clusterv3.LoadBalancingPolicy_Policy) bool {
		return w.factories.hasType("envoy.load_balancing_policies", configOf(p.GetTypedExtensionConfig().GetTypedConfig()).name)
	}
	if !slices.ContainsFunc(c.GetLoadBalancingPolicy().GetPolicies(), linked) {
		w.rejectUpstream("load_balancing_policy", "none of the load balancing policies is known to be in this proxy")
	}
}

func subsetSelector(w *walk, s *clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector) {
	keys, fallback := s.GetKeys(), s.GetFallbackKeysSubset()
	if len(keys) == 0 {
		return
	}
	subset := option{"fallback_keys_subset", len(fallback) > 0}
	policy := option{"fallback_policy", s.GetFallbackPolicy() == clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_KEYS_SUBSET}
	w.needs(subset, policy)
	w.needs(policy, subset)
}

func dnsRefresh(w *walk, r *clusterv3.Cluster_RefreshRate) {
	if r.GetMaxInterval() != nil && millis(r.GetMaxInterval()) < millis(r.GetBaseInterval()) {
		w.intervalsReversed()
	}
}

func bindAddresses(w *walk, b *corev3.BindConfig) {
	extra, additional := b.GetExtraSourceAddresses(), b.GetAdditionalSourceAddresses()
	w.atMostOne(option{"extra_source_addresses", len(extra) > 0}, option{"additional_source_addresses", len(additional) > 0})
	w.needs(option{"extra_source_addresses", len(extra)+len(additional) > 0}, option{"source_address", b.GetSourceAddress() != nil})
	families := map[bool]bool{}
	take := func(path string, socket *corev3.SocketAddress) {
		if ip, ok := w.resolveSocket(path, socket); ok && b.GetLocalAddressSelector() == nil {
			if families[ip.Is4()] {
				w.reject(path, "a cluster takes one source address for each IP version")
			}
			families[ip.Is4()] = true
		}
	}
	if b.GetSourceAddress() != nil {
		take("source_address", b.GetSourceAddress())
	}
	for i, e := range extra {
		take(compiled.Index("extra_source_addresses", i)+".address", e.GetAddress())
	}
	for i, socket := range additional {
		take(compiled.Index("additional_source_addresses", i), socket)
	}
}

func clusterType(w *walk, t *clusterv3.Cluster_CustomClusterType) {
	byType := w.factories.hasType("envoy.clusters", nameOf(t.GetTypedConfig()))
	if !byType && !w.factories.has("envoy.clusters", t.GetName()) {
		w.rejectUpstream("name", "no cluster type %q is known to be in this proxy", t.GetName()).fix("check its name and typed_config")
	}
}

func clusterOptions(w *walk, c *clusterv3.Cluster) {
	for i, t := range c.GetCircuitBreakers().GetPerHostThresholds() {
		limitsRequests := t.GetMaxPendingRequests() != nil || t.GetMaxRequests() != nil
		limitsRetries := t.GetMaxRetries() != nil || t.GetRetryBudget() != nil
		if limitsRequests || limitsRetries || t.GetMaxConnectionPools() != nil {
			w.reject("circuit_breakers."+compiled.Index("per_host_thresholds", i), "a per-host threshold can limit only max_connections").
				unsure = i > 0 // only the first of each priority is read
		}
	}
	for i, m := range c.GetTransportSocketMatches() {
		if m.GetTransportSocket() == nil {
			w.reject(compiled.Index("transport_socket_matches", i), "the match %q has no transport_socket", m.GetName()).
				fix("set one; raw_buffer is plain text")
		}
	}
	if lb := c.GetOriginalDstLbConfig(); isType(c, clusterv3.Cluster_ORIGINAL_DST) {
		w.needs(option{"original_dst_lb_config.http_header_name", lb.GetHttpHeaderName() != ""},
			option{"original_dst_lb_config.use_http_header", lb.GetUseHttpHeader()})
	}
}
