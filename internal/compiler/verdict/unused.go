package verdict

import (
	"reflect"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	grpclogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/grpc/v3"
	authzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	tometadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_to_metadata/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	netrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
)

// unusedFields are the fields of a message that Envoy decodes and then does not build.
// Only the API's own constraints hold in them, and no Any there is opened.
type unusedFields struct {
	message reflect.Type
	applies func(proto.Message) bool
	fields  []string
}

func unusedIf[M proto.Message](applies func(M) bool, fields ...string) unusedFields {
	return unusedFields{reflect.TypeFor[M](), func(m proto.Message) bool { return applies(m.(M)) }, fields}
}

func unused[M proto.Message](fields ...string) unusedFields {
	return unusedIf(func(M) bool { return true }, fields...)
}

var unusedByEnvoy = []unusedFields{
	unusedIf(func(l *listenerv3.Listener) bool { return !isUDP(l.GetAddress()) }, "udp_listener_config"),

	unusedIf(buildsOtherThan(clusterv3.Cluster_RING_HASH), "ring_hash_lb_config"),
	unusedIf(buildsOtherThan(clusterv3.Cluster_MAGLEV), "maglev_lb_config"),
	unusedIf(func(c *clusterv3.Cluster) bool {
		return !isDNS(c)
	}, "dns_failure_refresh_rate"),
	unusedIf(func(c *clusterv3.Cluster) bool { return isType(c, clusterv3.Cluster_EDS) }, "load_assignment"),
	unusedIf(func(c *clusterv3.Cluster) bool { return c.GetTypedExtensionProtocolOptions()[httpOptions] != nil }, "http_protocol_options",
		"http2_protocol_options"),
	unused[*clusterv3.Cluster]("lrs_server", "upstream_config"),

	unusedIf(func(f *httprbacv3.RBAC) bool { return f.GetMatcher() != nil }, "rules"),
	unusedIf(func(f *httprbacv3.RBAC) bool { return f.GetShadowMatcher() != nil }, "shadow_rules"),
	unusedIf(func(f *netrbacv3.RBAC) bool { return f.GetMatcher() != nil }, "rules"),
	unusedIf(func(f *netrbacv3.RBAC) bool { return f.GetShadowMatcher() != nil }, "shadow_rules"),

	unusedIf((*routev3.ClusterSpecifierPlugin).GetIsOptional, "extension"),
	unused[*rbacv3.Policy]("checked_condition"),
	unused[*endpointv3.LocalityLbEndpoints]("leds_cluster_locality_config"),
	unused[*tlsv3.CommonTlsContext_CombinedCertificateValidationContext]("default_validation_context"), // built with its secret
	unused[*authzv3.HttpService]("retry_policy"),
	unused[*authzv3.CheckSettings]("http_service", "grpc_service"),
	unused[*routev3.Vhds]("config_source"),
	unused[*grpclogv3.CommonGrpcAccessLogConfig]("grpc_stream_retry_policy"),
	unused[*corev3.HttpService]("request_headers_to_add"), // sent without the checks of a route's headers
	unused[*corev3.GrpcService]("retry_policy"),
	unused[*corev3.GrpcService_EnvoyGrpc]("retry_policy"),
	unusedIf(func(p *tometadatav3.Config_KeyValuePair) bool { return p.GetValue() != "" }, "regex_value_rewrite"),
	unused[*routev3.VirtualHost]("retry_policy_typed_config"),
	unused[*routev3.RouteAction]("retry_policy_typed_config"),
}

// With subsets, Envoy builds the balancer later, for each subset.
func buildsOtherThan(policy clusterv3.Cluster_LbPolicy) func(*clusterv3.Cluster) bool {
	return func(c *clusterv3.Cluster) bool {
		return c.GetLbPolicy() != policy || c.GetLoadBalancingPolicy() != nil || len(c.GetLbSubsetConfig().GetSubsetSelectors()) > 0
	}
}
