package verdict

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tracev3 "github.com/envoyproxy/go-control-plane/envoy/config/trace/v3"
	commonratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	filterstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/set_filter_state/v3"
	basicauthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/basic_auth/v3"
	authzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	tometadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_to_metadata/v3"
	healthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/health_check/v3"
	localratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	proxyprotocolv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/proxy_protocol/v3"
	connectionlimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/connection_limit/v3"
	netratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/local_ratelimit/v3"
	xffv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/original_ip_detection/xff/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

var filterRules = []*Rule{
	rule("local-rate-limit", finding.EnvoyInvalidFilter, "A bucket that refills in under 50 ms, none on a route, or a descriptor twice",
		"fill timer|token bucket must be set|duplicate descriptor|local_cluster_rate_limit|descriptor|'limit' field is not supported",
		on(localRateLimit),
		on(func(w *walk, l *netratelimitv3.LocalRateLimit) { w.fillInterval("token_bucket", l.GetTokenBucket()) })),
	rule("jwt", finding.EnvoyInvalidFilter, "An inline JWKS that is not valid; a provider or requirement that is not defined",
		"invalid local jwks|Required provider|Wrong requirement_name|invalid URI", on(jwtProvider), on(jwtNames)),
	rule("network-rbac", finding.EnvoyInvalidFilter, "A header rule in the network RBAC filter",
		"not supported by RBAC network filter", on(networkRBAC)),
	rule("filter-option", finding.EnvoyInvalidFilter,
		"Settings of Lua, health check, header-to-metadata, ext_proc and other common filters that exclude or need each other",
		"[Oo]nly one of|cache_time|[Oo]ne of|rules|must|Cannot|[Ii]nvalid|does not have an object factory|'disable_key' "+
			"field are not supported|unsupported htpasswd format",
		on(luaOptions), on(healthFilter), on(metadataRules), on(metadataRule), on(extProc), on(filterState), on(xff), on(authzService),
		on(connectionLimit), on(queryMutation),
		on(authzSettings), on(proxyProtocolVersions), on(zipkinVersion), on(authzAllowedHeaders),
		on(basicAuthUsers[*basicauthv3.BasicAuth]), on(basicAuthUsers[*basicauthv3.BasicAuthPerRoute]),
		on(func(w *walk, r *ratelimitv3.RateLimitPerRoute) { w.ownRateLimits(r.GetRateLimits()) })),
	rule("rbac", finding.EnvoyInvalidFilter, "An RBAC port range that is empty or out of bounds; a condition with an empty node",
		"range start|range end|failed to create an expression", on(portRange), on(condition)),
}

const minFillInterval = 50 * time.Millisecond

func (w *walk) fillInterval(path string, bucket *typev3.TokenBucket) {
	if d := bucket.GetFillInterval(); millis(d) > 0 && d.AsDuration() < minFillInterval && bucket.GetMaxTokens() > 0 {
		w.tooFast(path, bucket)
	}
}

func (w *walk) tooFast(path string, bucket *typev3.TokenBucket) {
	w.reject(path+".fill_interval", "a token bucket cannot refill every %s", bucket.GetFillInterval().AsDuration()).
		fix("use 50ms or more, with more tokens for each fill")
}

func localRateLimit(w *walk, l *localratelimitv3.LocalRateLimit) {
	bucket := l.GetTokenBucket()
	w.fillInterval("token_bucket", bucket)
	if bucket == nil && w.slot == routeConfig {
		w.reject("token_bucket", "a per-route rate limit needs a token bucket").fix("set token_bucket")
	}
	w.atMostOne(option{"local_rate_limit_per_downstream_connection", l.GetLocalRateLimitPerDownstreamConnection()},
		option{"local_cluster_rate_limit", l.GetLocalClusterRateLimit() != nil})
	if l.GetLocalClusterRateLimit() != nil {
		w.rejectUpstream("local_cluster_rate_limit", "local_cluster_rate_limit needs a bootstrap that names a local cluster")
	}
	w.ownRateLimits(l.GetRateLimits())
	for i, r := range l.GetRateLimits() {
		if r.GetLimit() != nil {
			w.rejectUpstream(compiled.Index("rate_limits", i)+".limit", "a local rate limit takes no limit override")
		}
	}
	for i, d := range l.GetDescriptors() {
		path := compiled.Index("descriptors", i) + ".token_bucket"
		b := d.GetTokenBucket()
		if b.GetMaxTokens() > 0 && b.GetFillInterval() != nil && b.GetFillInterval().AsDuration() < minFillInterval {
			w.tooFast(path, b)
		}
	}
	distinct(w, "descriptors", l.GetDescriptors(), func(d *commonratelimitv3.LocalRateLimitDescriptor) string {
		var entries []string
		for _, e := range d.GetEntries() {
			entries = append(entries, e.GetKey()+"="+e.GetValue())
		}
		return strings.Join(entries, ",")
	})
}

func (w *walk) ownRateLimits(limits []*routev3.RateLimit) {
	for i, r := range limits {
		if r.GetStage() != nil || r.GetDisableKey() != "" {
			w.reject(compiled.Index("rate_limits", i), "a filter's own rate_limits take no stage and no disable_key")
		}
	}
}

func authzAllowedHeaders(w *walk, a *authzv3.ExtAuthz) {
	w.atMostOne(option{"allowed_headers", a.GetAllowedHeaders() != nil},
		option{"http_service.authorization_request.allowed_headers",
			a.GetHttpService().GetAuthorizationRequest().GetAllowedHeaders() != nil})
}

func basicAuthUsers[M interface {
	proto.Message
	GetUsers() *corev3.DataSource
}](w *walk, auth M) {
	users, _ := inline(auth.GetUsers())
	for i, line := range strings.Split(users, "\n") {
		if _, hash, ok := strings.Cut(line, ":"); ok && line[0] != '#' && !strings.HasPrefix(hash, "{SHA}") {
			w.rejectUpstream("users.inline_string", "line %d of the users has a hash other than {SHA}", i+1).fix("make it with htpasswd -s")
			return
		}
	}
}

func luaOptions(w *walk, l *luav3.Lua) {
	w.atMostOne(option{"default_source_code", l.GetDefaultSourceCode() != nil}, option{"inline_code", l.GetInlineCode() != ""})
}

func healthFilter(w *walk, h *healthv3.HealthCheck) {
	w.needs(option{"cache_time", millis(h.GetCacheTime()) > 0}, option{"pass_through_mode", h.GetPassThroughMode().GetValue()})
}

func metadataRules(w *walk, c *tometadatav3.Config) {
	if w.slot == routeConfig && len(c.GetRequestRules())+len(c.GetResponseRules()) == 0 {
		w.reject("", "per-route config needs request_rules or response_rules")
	}
}

func metadataRule(w *walk, r *tometadatav3.Config_Rule) {
	present, missing := r.GetOnHeaderPresent(), r.GetOnHeaderMissing()
	w.exactlyOne(option{"header", r.GetHeader() != ""}, option{"cookie", r.GetCookie() != ""})
	w.atMostOne(option{"cookie", r.GetCookie() != ""}, option{"remove", r.GetRemove()})
	w.atMostOne(option{"on_header_present.value", present.GetValue() != ""},
		option{"on_header_present.regex_value_rewrite", present.GetRegexValueRewrite() != nil})
	w.needs(option{"on_header_missing", missing != nil}, option{"on_header_missing.value", missing.GetValue() != ""})
	if present == nil && missing == nil {
		w.reject("", "the rule needs on_header_present or on_header_missing")
	}
}

func extProc(w *walk, p *extprocv3.ExternalProcessor) {
	w.exactlyOne(option{"grpc_service", p.GetGrpcService() != nil}, option{"http_service", p.GetHttpService() != nil})
	w.atMostOne(option{"disable_clear_route_cache", p.GetDisableClearRouteCache()},
		option{"route_cache_action", p.GetRouteCacheAction() != 0})
	mode, duplex, send := p.GetProcessingMode(), extprocv3.ProcessingMode_FULL_DUPLEX_STREAMED, extprocv3.ProcessingMode_SEND
	w.needs(option{"processing_mode.request_body_mode", mode.GetRequestBodyMode() == duplex},
		option{"processing_mode.request_trailer_mode", mode.GetRequestTrailerMode() == send})
	w.needs(option{"processing_mode.response_body_mode", mode.GetResponseBodyMode() == duplex},
		option{"processing_mode.response_trailer_mode", mode.GetResponseTrailerMode() == send})
}

func filterState(w *walk, v *filterstatev3.FilterStateValue) {
	key := cmp.Or(v.GetFactoryKey(), v.GetObjectKey())
	inIstioBuild := w.proxy.build != mesh.Upstream && isIstioType(key)
	if key != "" && !w.factories.has("filter_state.object", key) && !inIstioBuild {
		w.rejectUpstream("factory_key", "no filter state factory %q is known to be in this proxy", key).with("object_key").
			fix("set factory_key: envoy.string")
	}
}

func xff(w *walk, x *xffv3.XffConfig) {
	w.atMostOne(option{"xff_num_trusted_hops", x.GetXffNumTrustedHops() > 0}, option{"xff_trusted_cidrs", x.GetXffTrustedCidrs() != nil})
}

func authzService(w *walk, s *authzv3.HttpService) {
	prefix, override := option{"path_prefix", s.GetPathPrefix() != ""}, option{"path_override", s.GetPathOverride() != ""}
	w.atMostOne(prefix, override)
	if path := s.GetPathPrefix() + s.GetPathOverride(); path != "" && path[0] != '/' {
		field := override.field
		if prefix.set {
			field = prefix.field
		}
		w.rejectUpstream(field, "%s must start with /", field).fix("put a / in front")
	}
}

func connectionLimit(w *walk, l *connectionlimitv3.ConnectionLimit) {
	if l.GetMaxConnections() == nil {
		w.reject("max_connections", "max_connections is required").fix("set it")
	}
}

func queryMutation(w *walk, m *corev3.KeyValueMutation) {
	w.exactlyOne(option{"append", m.GetAppend() != nil}, option{"remove", m.GetRemove() != ""})
	w.needs(option{"append", m.GetAppend() != nil}, option{"append.record.value", m.GetAppend().GetRecord().GetValue() != nil})
}

func authzSettings(w *walk, s *authzv3.CheckSettings) {
	w.atMostOne(option{"disable_request_body_buffering", s.GetDisableRequestBodyBuffering()},
		option{"with_request_body", s.GetWithRequestBody() != nil})
}

func proxyProtocolVersions(w *walk, p *proxyprotocolv3.ProxyProtocol) {
	off := p.GetDisallowedVersions()
	if slices.Contains(off, corev3.ProxyProtocolConfig_V1) && slices.Contains(off, corev3.ProxyProtocolConfig_V2) {
		w.reject("disallowed_versions", "every version of the PROXY protocol is disallowed")
	}
}

func zipkinVersion(w *walk, z *tracev3.ZipkinConfig) {
	if z.GetCollectorEndpointVersion() == tracev3.ZipkinConfig_GRPC {
		w.reject("collector_endpoint_version", "Envoy does not implement Zipkin over gRPC, and crashes on it").
			fix("use HTTP_JSON or HTTP_PROTO")
	}
}
