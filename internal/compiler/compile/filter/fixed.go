package filter

import (
	udpav1 "github.com/cncf/xds/go/udpa/type/v1"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	grpcstatsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_stats/v3"
	grpcwebv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_web/v3"
	httpinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/http_inspector/v3"
	originaldstv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	originalsrcv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_src/v3"
	proxyprotocolv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/proxy_protocol/v3"
	tlsinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	alpn "istio.io/api/envoy/config/filter/http/alpn/v2alpha1"

	"telltale/internal/envoy/compiled"
)

// The names of Istio's own filters, which stock Envoy lacks.
const (
	ALPNName     = "istio.alpn"
	ExchangeName = "istio.metadata_exchange"
)

// The application protocols by which one proxy tells another what mutual TLS carries.
const (
	MeshTCP      = "istio"
	MeshExchange = "istio-peer-exchange"
	MeshHTTP10   = "istio-http/1.0"
	MeshHTTP11   = "istio-http/1.1"
	MeshHTTP2    = "istio-h2"
)

// MeshProtocols lists every application protocol of mutual TLS.
func MeshProtocols() []string {
	return []string{MeshTCP, MeshExchange, MeshHTTP10, MeshHTTP11, MeshHTTP2}
}

// Filters that never vary are packed once and shared.
var (
	cors      = httpFilter("envoy.filters.http.cors", &corsv3.Cors{})
	fault     = httpFilter("envoy.filters.http.fault", &faultv3.HTTPFault{})
	grpcWeb   = httpFilter("envoy.filters.http.grpc_web", &grpcwebv3.GrpcWeb{})
	grpcStats = httpFilter("envoy.filters.http.grpc_stats", &grpcstatsv3.FilterConfig{
		EmitFilterState:        true,
		PerMethodStatSpecifier: &grpcstatsv3.FilterConfig_StatsForAllMethods{StatsForAllMethods: wrapperspb.Bool(false)},
	})
	meshALPN = httpFilter(ALPNName, &alpn.FilterConfig{AlpnOverride: []*alpn.FilterConfig_AlpnOverride{
		{UpstreamProtocol: alpn.FilterConfig_HTTP10, AlpnOverride: []string{MeshHTTP10, MeshTCP, "http/1.0"}},
		{UpstreamProtocol: alpn.FilterConfig_HTTP11, AlpnOverride: []string{MeshHTTP11, MeshTCP, "http/1.1"}},
		{UpstreamProtocol: alpn.FilterConfig_HTTP2, AlpnOverride: []string{MeshHTTP2, MeshTCP, "h2"}},
	}})

	downstreamExchange = httpExchange("downstream", nil)
	upstreamExchange   = httpExchange("upstream", nil)
	inMeshExchange     = httpExchange("upstream", map[string]*structpb.Value{"skip_external_clusters": structpb.NewBoolValue(true)})

	tcpExchange = networkFilter(ExchangeName, typedStruct("envoy.tcp.metadataexchange.config.MetadataExchange", map[string]*structpb.Value{
		"protocol":         structpb.NewStringValue(MeshExchange),
		"enable_discovery": structpb.NewBoolValue(true),
	}))
)

// TCPExchangeConfig is the config of the filter that trades workload metadata over mutual TLS. The caller must not modify it.
func TCPExchangeConfig() *anypb.Any { return tcpExchange.GetTypedConfig() }

// httpExchange trades workload metadata in headers with the peer in that direction.
func httpExchange(direction string, propagation map[string]*structpb.Value) *hcmv3.HttpFilter {
	method := func(name string, options map[string]*structpb.Value) *structpb.Value {
		inner := structpb.NewStructValue(&structpb.Struct{Fields: options})
		return structpb.NewStructValue(&structpb.Struct{Fields: map[string]*structpb.Value{name: inner}})
	}
	list := func(values ...*structpb.Value) *structpb.Value {
		return structpb.NewListValue(&structpb.ListValue{Values: values})
	}
	return httpFilter(ExchangeName, typedStruct("io.istio.http.peer_metadata.Config", map[string]*structpb.Value{
		direction + "_discovery":   list(method("istio_headers", nil), method("workload_discovery", nil)),
		direction + "_propagation": list(method("istio_headers", propagation)),
	}))
}

func typedStruct(message string, fields map[string]*structpb.Value) *udpav1.TypedStruct {
	return &udpav1.TypedStruct{TypeUrl: "type.googleapis.com/" + message, Value: &structpb.Struct{Fields: fields}}
}

func httpFilter(name string, config proto.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: compiled.Any(config)}}
}

func networkFilter(name string, config proto.Message) *listenerv3.Filter {
	return &listenerv3.Filter{Name: name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: compiled.Any(config)}}
}

func listenerFilter(name string, config proto.Message) *listenerv3.ListenerFilter {
	return &listenerv3.ListenerFilter{
		Name:       "envoy.filters.listener." + name,
		ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: compiled.Any(config)},
	}
}

// TLSInspector reads the server name and application protocols of a TLS handshake.
func TLSInspector() *listenerv3.ListenerFilter {
	return listenerFilter("tls_inspector", &tlsinspectorv3.TlsInspector{InitialReadBufferSize: wrapperspb.UInt32(512)})
}

// HTTPInspector tells plain HTTP from other traffic.
func HTTPInspector() *listenerv3.ListenerFilter {
	return listenerFilter("http_inspector", &httpinspectorv3.HttpInspector{})
}

// OriginalDestination restores the address that a captured connection was meant for.
func OriginalDestination() *listenerv3.ListenerFilter {
	return listenerFilter("original_dst", &originaldstv3.OriginalDst{})
}

// OriginalSource connects to the application from the caller's address, under the packet mark that TPROXY capture routes by.
func OriginalSource() *listenerv3.ListenerFilter {
	return listenerFilter("original_src", &originalsrcv3.OriginalSrc{Mark: 1337})
}

// ProxyProtocol reads the caller's address from a PROXY protocol header.
func ProxyProtocol() *listenerv3.ListenerFilter {
	return listenerFilter("proxy_protocol", &proxyprotocolv3.ProxyProtocol{})
}
