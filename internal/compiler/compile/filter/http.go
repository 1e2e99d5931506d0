package filter

import (
	"cmp"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	preservecasev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/header_formatters/preserve_case/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// HTTP describes one chain's connection manager.
type HTTP struct {
	Port       uint32 // that Wasm plugins match on; 0 in a catch-all chain
	StatPrefix string
	// StatName, if set, is used unchanged in place of StatPrefix.
	StatName string
	Protocol mesh.Protocol
	// RDS names the route table. If it is empty, Routes go inline.
	RDS    string
	Routes compiled.Marked[*routev3.RouteConfiguration]
	// ForwardProxy accepts requests for absolute URLs.
	ForwardProxy bool
}

// HTTP returns the filters of a chain that ends in a connection manager.
func (s Stack) HTTP(h HTTP) Filters {
	manager := s.manager(h)
	filters := s.firstFilters(h.Port, security.None)
	filters.Marks.Nest(compiled.Index("filters", len(filters.Value))+".typed_config", manager.Marks)
	filters.Value = append(filters.Value, networkFilter("envoy.filters.network.http_connection_manager", manager.Value))
	return filters
}

func (s Stack) manager(h HTTP) compiled.Marked[*hcmv3.HttpConnectionManager] {
	var marks compiled.Marks
	m := &hcmv3.HttpConnectionManager{
		StatPrefix:         cmp.Or(h.StatName, h.StatPrefix+";"),
		HttpFilters:        s.httpFilters(h, &marks),
		AccessLog:          place(nil, &marks, "access_log", s.logs.HTTP),
		Tracing:            s.tracing.Config.Value,
		RequestIdExtension: s.tracing.RequestID,
		UpgradeConfigs:     []*hcmv3.HttpConnectionManager_UpgradeConfig{{UpgradeType: "websocket"}},
		UseRemoteAddress:   wrapperspb.Bool(s.side == mesh.SideGateway),
		// Envoy's default would end quiet long-lived streams after five minutes.
		StreamIdleTimeout: durationpb.New(0),
		Proxy_100Continue: true,
	}
	marks.Nest("tracing", s.tracing.Config.Marks)
	if h.RDS != "" {
		m.RouteSpecifier = &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: h.RDS, ConfigSource: overADS}}
	} else {
		m.RouteSpecifier = &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: h.Routes.Value}
		marks.Nest("route_config", h.Routes.Marks)
	}
	s.setProtocolOptions(m, h)
	s.setHeaders(m)
	s.setPathHandling(m)
	return compiled.Marked[*hcmv3.HttpConnectionManager]{Value: m, Marks: marks}
}

var overADS = &corev3.ConfigSource{
	ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	InitialFetchTimeout:   durationpb.New(0),
	ResourceApiVersion:    corev3.ApiVersion_V3,
}

func (s Stack) httpFilters(h HTTP, marks *compiled.Marks) []*hcmv3.HttpFilter {
	const path = "http_filters"
	filters := place([]*hcmv3.HttpFilter{s.exchange(h)}, marks, path, s.plugins.HTTP(s.side, h.Port, s.security))
	if h.Protocol == mesh.GRPCWeb {
		filters = append(filters, grpcWeb)
	}
	filters = append(filters, grpcStats)
	if s.side != mesh.SideInbound {
		filters = append(filters, meshALPN)
	}
	filters = place(append(filters, fault, cors), marks, path, s.stats.HTTP)
	return append(filters, httpFilter("envoy.filters.http.router", &routerv3.Router{SuppressEnvoyHeaders: s.http.noDebugHeaders}))
}

func (s Stack) exchange(h HTTP) *hcmv3.HttpFilter {
	switch {
	case s.side == mesh.SideInbound:
		return downstreamExchange
	case s.http.exchangeInMesh && !h.ForwardProxy:
		return inMeshExchange
	}
	return upstreamExchange
}

func (s Stack) setProtocolOptions(m *hcmv3.HttpConnectionManager, h HTTP) {
	if s.idleTimeout.set {
		m.CommonHttpProtocolOptions = &corev3.HttpProtocolOptions{IdleTimeout: durationpb.New(s.idleTimeout.value)}
	}
	if s.side == mesh.SideInbound && h.Protocol.IsHTTP2() {
		m.Http2ProtocolOptions = &corev3.Http2ProtocolOptions{}
	}
	if s.side != mesh.SideGateway && !s.http.acceptHTTP10 && !s.http.preserveCase && !h.ForwardProxy {
		return
	}
	m.HttpProtocolOptions = &corev3.Http1ProtocolOptions{AcceptHttp_10: s.http.acceptHTTP10}
	if h.ForwardProxy {
		m.HttpProtocolOptions.AllowAbsoluteUrl = wrapperspb.Bool(true)
	}
	if s.http.preserveCase {
		m.HttpProtocolOptions.HeaderKeyFormat = PreserveCase
	}
}

// PreserveCase keeps HTTP/1 header names as written. It takes both the listener and the cluster. Nobody may modify it.
var PreserveCase = &corev3.Http1ProtocolOptions_HeaderKeyFormat{
	HeaderFormat: &corev3.Http1ProtocolOptions_HeaderKeyFormat_StatefulFormatter{StatefulFormatter: &corev3.TypedExtensionConfig{
		Name:        "preserve_case",
		TypedConfig: compiled.Any(&preservecasev3.PreserveCaseFormatterConfig{}),
	}},
}

func (s Stack) setHeaders(m *hcmv3.HttpConnectionManager) {
	if s.http.noRequestID {
		m.GenerateRequestId = wrapperspb.Bool(false)
	}
	if s.http.keepServer {
		m.ServerHeaderTransformation = hcmv3.HttpConnectionManager_PASS_THROUGH
	}
	m.ServerName = s.http.serverName
	m.AppendXForwardedPort = s.http.forwardPort
	if s.side == mesh.SideOutbound {
		return
	}
	m.XffNumTrustedHops = s.http.trustedHops
	m.ForwardClientCertDetails = s.http.clientCert
	writes := s.http.clientCert == hcmv3.HttpConnectionManager_APPEND_FORWARD ||
		s.http.clientCert == hcmv3.HttpConnectionManager_SANITIZE_SET
	if s.side == mesh.SideGateway && !writes {
		return
	}
	details := s.http.certDetails
	m.SetCurrentClientCertDetails = &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{
		Subject: wrapperspb.Bool(details.subject),
		Cert:    details.cert,
		Chain:   details.chain,
		Dns:     details.dns,
		Uri:     details.uri,
	}
}

func (s Stack) setPathHandling(m *hcmv3.HttpConnectionManager) {
	m.NormalizePath = wrapperspb.Bool(s.http.normalization != meshconfig.MeshConfig_ProxyPathNormalization_NONE)
	m.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_KEEP_UNCHANGED
	switch s.http.normalization {
	case meshconfig.MeshConfig_ProxyPathNormalization_MERGE_SLASHES:
		m.MergeSlashes = true
	case meshconfig.MeshConfig_ProxyPathNormalization_DECODE_AND_MERGE_SLASHES:
		m.MergeSlashes = true
		m.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_UNESCAPE_AND_FORWARD
	}
}
