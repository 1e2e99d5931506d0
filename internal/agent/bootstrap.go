package agent

import (
	"encoding/json"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/agent/sds"
)

// The bootstrap is written as the JSON that Envoy's manual shows, and Envoy is the judge of it.
type (
	object = map[string]any
	list   = []any
)

const typePrefix = "type.googleapis.com/envoy."

// bootstrap holds what Envoy cannot learn over xDS.
type bootstrap struct {
	node            *corev3.Node
	proxy           *meshconfig.ProxyConfig
	annotations     map[string]string
	hostIP          string // the node's, in Kubernetes
	adminHost       string
	adminPort       int
	socket          string // serves both ADS and SDS
	stateOfTheWorld bool
}

func (b bootstrap) marshal() ([]byte, error) {
	node, err := protojson.Marshal(b.node)
	if err != nil {
		return nil, err
	}
	pipe := object{"pipe": object{"path": b.socket}}
	layers := list{object{"name": "bootstrap", "static_layer": b.runtime()}, object{"name": "admin", "admin_layer": object{}}}
	config := object{
		"node":              json.RawMessage(node),
		"admin":             object{"address": socketAddress(b.adminHost, b.adminPort)},
		"layered_runtime":   object{"layers": layers},
		"dynamic_resources": b.dynamicResources(),
		// Without a limit Envoy warns at every start.
		"overload_manager": object{"resource_monitors": list{extension("envoy.resource_monitors.global_downstream_max_connections",
			"extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
			object{"max_active_downstream_connections": b.connectionLimit()})}},
	}
	clusters := list{grpcCluster("xds-grpc", "STATIC", pipe), grpcCluster("sds-grpc", "STATIC", pipe)}
	for _, remote := range []struct {
		name    string
		service *meshconfig.RemoteService
	}{{"envoy_accesslog_service", b.proxy.GetEnvoyAccessLogService()}, {metricsCluster, b.proxy.GetEnvoyMetricsService()}} {
		if remote.service.GetAddress() == "" {
			continue
		}
		cluster, err := b.remoteCluster(remote.name, remote.service)
		if err != nil {
			return nil, err
		}
		clusters = append(clusters, cluster)
	}
	tracer, collector, err := b.tracer()
	if err != nil {
		return nil, err
	}
	if tracer != nil {
		config["tracing"], clusters = object{"http": tracer}, append(clusters, collector)
	}
	config["static_resources"] = object{"clusters": clusters}
	if err := b.addStats(config); err != nil {
		return nil, err
	}
	return json.MarshalIndent(config, "", "  ")
}

func (b bootstrap) connectionLimit() int32 {
	if limit := b.proxy.GetConnectionSettings().GetGlobalDownstreamConnectionLimit().GetValue(); limit > 0 {
		return limit
	}
	return math.MaxInt32
}

func (b bootstrap) runtime() object {
	// These are Istio's.
	values := object{
		"re2.max_program_size.error_level": 32768, // Envoy's own 100 refuses everyday regexes
		// A path is cut at its "#" before any route or policy sees it, where Envoy would answer 400.
		"envoy.reloadable_features.http_reject_path_with_fragment": false,
	}
	for key, text := range b.proxy.GetRuntimeValues() {
		var value any
		if text == "" {
			delete(values, key)
		} else if json.Unmarshal([]byte(text), &value) == nil && value != nil {
			values[key] = value // Envoy wants a flag or a number as one, not as a string
		} else {
			values[key] = text
		}
	}
	return values
}

func (b bootstrap) dynamicResources() object {
	apiType := corev3.ApiConfigSource_DELTA_GRPC
	if b.stateOfTheWorld {
		apiType = corev3.ApiConfigSource_GRPC
	}
	// With no time-out, a proxy that has no config stays unready and does not start empty.
	ads := object{"ads": object{}, "initial_fetch_timeout": "0s", "resource_api_version": "V3"}
	return object{"lds_config": ads, "cds_config": ads, "ads_config": object{
		"api_type": apiType.String(), "transport_api_version": "V3", "set_node_on_first_message_only": true,
		"grpc_services": list{object{"envoy_grpc": object{
			"cluster_name": "xds-grpc",
			// The relay does the real backing off.
			"retry_policy": object{"retry_back_off": object{"base_interval": "0.02s", "max_interval": "0.1s"}},
		}}},
	}}
}

func socketAddress(host string, port int) object {
	return object{"socket_address": object{"address": host, "port_value": port}}
}

// parseAddress reads that of a collector. As in Istio, $(HOST_IP) names one that runs on each node.
func (b bootstrap) parseAddress(address string) (host string, port int, err error) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	if b.hostIP != "" {
		host = strings.ReplaceAll(host, "$(HOST_IP)", b.hostIP)
	}
	port, err = strconv.Atoi(digits)
	return host, port, err
}

func extension(name, messageType string, config object) object {
	config["@type"] = typePrefix + messageType
	return object{"name": name, "typed_config": config}
}

func staticCluster(name, discovery string, address object) object {
	endpoint := object{"endpoint": object{"address": address}}
	return object{
		"name": name, "type": discovery, "connect_timeout": "1s",
		"load_assignment": object{"cluster_name": name, "endpoints": list{object{"lb_endpoints": list{endpoint}}}},
	}
}

func grpcCluster(name, discovery string, address object) object {
	const options = "extensions.upstreams.http.v3.HttpProtocolOptions"
	cluster := staticCluster(name, discovery, address)
	// Every secret takes a stream, and the default limit is 1,024.
	cluster["circuit_breakers"] = object{"thresholds": list{object{"max_pending_requests": 100000, "max_requests": 100000}}}
	cluster["typed_extension_protocol_options"] = object{"envoy." + options: object{
		"@type": typePrefix + options, "explicit_http_config": object{"http2_protocol_options": object{}},
	}}
	return cluster
}

func (b bootstrap) remoteCluster(name string, service *meshconfig.RemoteService) (object, error) {
	host, port, err := b.parseAddress(service.GetAddress())
	if err != nil {
		return nil, fmt.Errorf("the address of %s must be HOST:PORT: %w", name, err)
	}
	cluster := grpcCluster(name, "STRICT_DNS", socketAddress(host, port))
	cluster["dns_lookup_family"] = "V4_PREFERRED"
	if keepalive := service.GetTcpKeepalive(); keepalive != nil {
		settings := object{}
		for key, value := range map[string]int64{
			"keepalive_probes":   int64(keepalive.GetProbes()),
			"keepalive_time":     keepalive.GetTime().GetSeconds(),
			"keepalive_interval": keepalive.GetInterval().GetSeconds(),
		} {
			if value > 0 {
				settings[key] = value
			}
		}
		cluster["upstream_connection_options"] = object{"tcp_keepalive": settings}
	}
	addTLS(cluster, service.GetTlsSettings(), "h2")
	return cluster, nil
}

func addTLS(cluster object, settings *networking.ClientTLSSettings, protocol string) {
	if settings.GetMode() != networking.ClientTLSSettings_DISABLE {
		cluster["transport_socket"] = extension("envoy.transport_sockets.tls",
			"extensions.transport_sockets.tls.v3.UpstreamTlsContext", upstreamTLS(settings, protocol))
	}
}

func upstreamTLS(settings *networking.ClientTLSSettings, protocol string) object {
	own, roots := "", sds.FileRootPrefix+"system"
	if file := settings.GetCaCertificates(); file != "" {
		roots = sds.FileRootPrefix + file
	}
	common := object{"alpn_protocols": list{protocol}}
	switch settings.GetMode() {
	case networking.ClientTLSSettings_MUTUAL:
		own = sds.FileCertPrefix + settings.GetClientCertificate() + "~" + settings.GetPrivateKey()
	case networking.ClientTLSSettings_ISTIO_MUTUAL:
		own, roots, common["alpn_protocols"] = sds.WorkloadName, sds.RootsName, list{"istio", protocol}
	}
	if own != "" {
		common["tls_certificate_sds_secret_configs"] = list{secretConfig(own)}
	}
	if !settings.GetInsecureSkipVerify().GetValue() {
		names := list{}
		for _, name := range settings.GetSubjectAltNames() {
			exactly := object{"exact": name}
			names = append(names, object{"san_type": "URI", "matcher": exactly}, object{"san_type": "DNS", "matcher": exactly})
		}
		common["combined_validation_context"] = object{
			"default_validation_context":           object{"match_typed_subject_alt_names": names},
			"validation_context_sds_secret_config": secretConfig(roots),
		}
	}
	return object{"sni": settings.GetSni(), "common_tls_context": common}
}

func secretConfig(name string) object {
	return object{"name": name, "sds_config": object{"api_config_source": object{
		"api_type": "GRPC", "grpc_services": list{object{"envoy_grpc": object{"cluster_name": "sds-grpc"}}},
	}}}
}
