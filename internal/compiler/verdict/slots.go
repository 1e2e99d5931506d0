package verdict

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A slot is a place in Envoy's API that takes an extension.
type slot struct {
	noun       string   // unique among slots
	categories []string // of the factories that fit; with none, only the payload is judged
	byName     bool     // Envoy finds the factory by the name beside the config, and not by its type
	noStruct   bool     // Envoy does not look inside a TypedStruct
	unsure     bool     // Envoy may never look inside
}

const httpFilters = "envoy.filters.http"

func slotByType(noun string, categories ...string) *slot {
	return &slot{noun: noun, categories: categories}
}

func slotByName(noun, category string) *slot {
	return &slot{noun: noun, categories: []string{category}, byName: true}
}

func slotNoStruct(noun, category string) *slot {
	return &slot{noun: noun, categories: []string{category}, noStruct: true}
}

var (
	httpFilter       = slotByType("HTTP filter", httpFilters)
	upstreamFilter   = slotByType("upstream HTTP filter", httpFilters+".upstream")
	routeConfig      = slotByType("per-route config", httpFilters, httpFilters+".upstream")
	networkFilter    = slotByType("network filter", "envoy.filters.network")
	listenerFilter   = slotByType("listener filter", "envoy.filters.listener", "envoy.filters.udp_listener", "envoy.filters.quic_listener")
	discoveredFilter = slotByType("discovered filter", httpFilters, httpFilters+".upstream", "envoy.filters.network",
		"envoy.filters.upstream_network", "envoy.filters.listener")
	serverSocket   = slotByType("listener transport socket", "envoy.transport_sockets.downstream")
	clientSocket   = slotByType("cluster transport socket", "envoy.transport_sockets.upstream")
	accessLogger   = slotByType("access logger", "envoy.access_loggers")
	formatter      = slotByType("formatter", "envoy.formatter")
	hostPredicate  = slotByType("retry host predicate", "envoy.retry_host_predicates")
	retryPriority  = slotByType("retry priority", "envoy.retry_priorities")
	stringMatcher  = slotByType("string matcher", "envoy.string_matcher")
	pathMatcher    = slotByType("path matcher", "envoy.path.match")
	routeSpecifier = slotByType("route specifier", "envoy.router.route_specifiers")
	matcherInput   = slotByType("matcher input", "envoy.matching.http.input", "envoy.matching.network.input",
		"envoy.matching.common_inputs",
		"envoy.matching.transport_socket.input", "envoy.matching.generic_proxy_request_input.input",
		"envoy.matching.stat_matching_data.input", "envoy.matching.stat_tag_matching_data.input")

	connectionBalancer    = slotNoStruct("connection balancer", "envoy.network.connection_balance")
	ipDetectionExtension  = slotByType("IP detection extension", "envoy.http.original_ip_detection")
	requestIDExtension    = slotNoStruct("request ID extension", "envoy.request_id")
	compressor            = slotNoStruct("compressor", "envoy.compression.compressor")
	decompressor          = slotNoStruct("decompressor", "envoy.compression.decompressor")
	sessionState          = slotByName("session state", "envoy.http.stateful_session")
	earlyDataPolicy       = slotByType("early data policy", "envoy.route.early_data_policy")
	retryOptionsPredicate = slotByType("retry options predicate", "envoy.retry_options_predicates")
	clusterSpecifier      = slotByType("cluster specifier", "envoy.router.cluster_specifier_plugin")
	redirectPredicate     = slotByType("redirect predicate", "envoy.internal_redirect_predicates")
	rateLimitDescriptor   = slotByType("rate limit descriptor", "envoy.rate_limit_descriptors", "envoy.matching.http.input",
		"envoy.matching.common_inputs")
	certificateSelector = slotByType("certificate selector", "envoy.tls.certificate_selectors",
		"envoy.tls.upstream_certificate_selectors")
	requestModifier   = slotByType("request modifier", "envoy.http.ext_proc.processing_request_modifiers")
	wrappedFilter     = slotByType("wrapped filter", httpFilters, httpFilters+".upstream", "envoy.filters.network")
	accessLogFilter   = slotByType("access log filter", "envoy.access_loggers.extension_filters")
	headerFormatter   = slotByType("header formatter", "envoy.http.stateful_header_formatters")
	responseProcessor = slotByType("response processor", "envoy.http.ext_proc.response_processors")

	// unlisted is every other Any, and opaque one that is only data.
	unlisted = &slot{noun: "extension", unsure: true}
	opaque   = &slot{noun: "data"}
)

const (
	cluster           = "envoy.config.cluster.v3.Cluster."
	listener          = "envoy.config.listener.v3."
	core              = "envoy.config.core.v3."
	rbac              = "envoy.config.rbac.v3."
	tls               = "envoy.extensions.transport_sockets.tls.v3."
	route             = "envoy.config.route.v3."
	extProcessor      = filters + "http.ext_proc.v3.ExternalProcessor."
	filters           = "envoy.extensions.filters."
	connectionManager = filters + "network.http_connection_manager.v3.HttpConnectionManager."
)

// slots are keyed by the field that holds the Any, or the message whose typed_config it is.
var slots = map[protoreflect.FullName]*slot{
	listener + "Listener.listener_filters":                       listenerFilter,
	listener + "Listener.access_log":                             accessLogger,
	listener + "FilterChain.filters":                             networkFilter,
	listener + "FilterChain.transport_socket":                    serverSocket,
	listener + "Listener.ConnectionBalanceConfig.extend_balance": connectionBalancer,

	connectionManager + "http_filters":                     httpFilter,
	connectionManager + "UpgradeConfig.filters":            httpFilter,
	connectionManager + "access_log":                       accessLogger,
	connectionManager + "Tracing.provider":                 slotByType("tracer", "envoy.tracers"),
	connectionManager + "original_ip_detection_extensions": ipDetectionExtension,
	connectionManager + "early_header_mutation_extensions": slotByType("early header mutation", "envoy.http.early_header_mutation"),

	filters + "network.http_connection_manager.v3.RequestIDExtension.typed_config": requestIDExtension,
	filters + "network.tcp_proxy.v3.TcpProxy.access_log":                           accessLogger,
	filters + "http.router.v3.Router.upstream_log":                                 accessLogger,
	filters + "http.router.v3.Router.upstream_http_filters":                        upstreamFilter,
	filters + "http.compressor.v3.Compressor.compressor_library":                   compressor,
	filters + "http.decompressor.v3.Decompressor.decompressor_library":             decompressor,
	filters + "http.stateful_session.v3.StatefulSession.session_state":             sessionState,

	route + "RouteConfiguration.typed_per_filter_config":            routeConfig,
	route + "VirtualHost.typed_per_filter_config":                   routeConfig,
	route + "Route.typed_per_filter_config":                         routeConfig,
	route + "WeightedCluster.ClusterWeight.typed_per_filter_config": routeConfig,
	route + "RouteMatch.path_match_policy":                          pathMatcher,
	route + "RouteAction.path_rewrite_policy":                       slotByType("path rewriter", "envoy.path.rewrite"),
	route + "RouteAction.early_data_policy":                         earlyDataPolicy,
	route + "RetryPolicy.retry_host_predicate":                      hostPredicate,
	route + "RetryPolicy.retry_priority":                            retryPriority,
	route + "RetryPolicy.retry_options_predicates":                  retryOptionsPredicate,
	route + "RouteConfiguration.route_specifiers":                   routeSpecifier,
	route + "VirtualHost.route_specifiers":                          routeSpecifier,
	route + "ClusterSpecifierPlugin.extension":                      clusterSpecifier,
	route + "Route.route_specifiers":                                routeSpecifier,
	route + "InternalRedirectPolicy.predicates":                     redirectPredicate,
	route + "RateLimit.Action.extension":                            rateLimitDescriptor,

	rbac + "Permission.matcher":                                      slotByType("RBAC matcher", "envoy.rbac.matchers"),
	rbac + "Permission.uri_template":                                 pathMatcher,
	rbac + "RBAC.AuditLoggingOptions.AuditLoggerConfig.audit_logger": opaque,
	rbac + "Principal.custom":                                        slotByType("RBAC principal", "envoy.rbac.principals"),

	tls + "CommonTlsContext.custom_handshaker":               slotByType("TLS handshaker", "envoy.tls_handshakers"),
	tls + "CommonTlsContext.custom_tls_certificate_selector": certificateSelector,

	core + "RetryPolicy.retry_host_predicate":  hostPredicate,
	core + "RetryPolicy.retry_priority":        retryPriority,
	core + "HttpService.formatters":            formatter,
	core + "ApiConfigSource.config_validators": slotByType("config validator", "envoy.config.validators"),
	core + "BindConfig.local_address_selector": slotByType("address selector", "envoy.upstream.local_address_selector"),
	core + "HealthCheck.event_logger":          slotByType("health event sink", "envoy.health_check.event_sinks"),
	core + "HealthCheck.custom_health_check":   slotByName("health checker", "envoy.health_checkers"),

	extProcessor + "processing_request_modifier":                         requestModifier,
	extProcessor + "on_processing_response":                              responseProcessor,
	filters + "http.header_mutation.v3.Mutations.formatters":             formatter,
	filters + "network.tcp_proxy.v3.TcpProxy.TunnelingConfig.formatters": formatter,

	"envoy.type.matcher.v3.StringMatcher.custom":                                stringMatcher,
	"envoy.extensions.common.matching.v3.ExtensionWithMatcher.extension_config": wrappedFilter,
	"xds.type.matcher.v3.StringMatcher.custom":                                  stringMatcher,
	"xds.type.matcher.v3.Matcher.MatcherTree.input":                             matcherInput,
	"xds.type.matcher.v3.Matcher.MatcherList.Predicate.SinglePredicate.input":   matcherInput,

	cluster + "QueuingPolicies.pending_rq_policy":     slotByType("queue policy", "envoy.queue_policy"),
	cluster + "transport_socket":                      clientSocket,
	cluster + "TransportSocketMatch.transport_socket": clientSocket,
	cluster + "filters":                               slotByType("upstream network filter", "envoy.filters.upstream_network"),
	cluster + "typed_extension_protocol_options":      slotByType("protocol options"),

	"envoy.extensions.upstreams.http.v3.HttpProtocolOptions.http_filters":                                  upstreamFilter,
	"envoy.extensions.transport_sockets.proxy_protocol.v3.ProxyProtocolUpstreamTransport.transport_socket": clientSocket,
	"envoy.extensions.transport_sockets.internal_upstream.v3.InternalUpstreamTransport.transport_socket":   clientSocket,

	"envoy.config.accesslog.v3.AccessLogFilter.extension_filter":     accessLogFilter,
	core + "SubstitutionFormatString.formatters":                     formatter,
	core + "Http1ProtocolOptions.HeaderKeyFormat.stateful_formatter": headerFormatter,
	core + "Metadata.typed_filter_metadata":                          opaque,
	"envoy.extensions.wasm.v3.PluginConfig.configuration":            opaque,
	"envoy.extensions.wasm.v3.VmConfig.configuration":                opaque,
}

func isDiscovered(m proto.Message) bool {
	f, ok := m.(interface {
		GetConfigDiscovery() *corev3.ExtensionConfigSource
	})
	return ok && f.GetConfigDiscovery() != nil
}
