package verdict

import (
	"bytes"
	"cmp"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

var httpRules = []*Rule{
	rule("connection-manager", finding.EnvoyInvalidFilter, "Settings of the HTTP connection manager that exclude each other",
		"[Oo]nly one of|can't be mixed|cannot be mixed|Only one|deprecated|header validator|HTTP/3", on(managerOptions), on(http3Codec)),
	rule("duplicate-upgrade", finding.EnvoyDuplicate, "An upgrade type twice, in a connection manager or a route",
		"multiple upgrade configs|Duplicate upgrade",
		on(func(w *walk, m *hcmv3.HttpConnectionManager) {
			distinct(w, "upgrade_configs", m.GetUpgradeConfigs(), upgradeType)
		}),
		on(func(w *walk, r *routev3.RouteAction) {
			distinct(w, "upgrade_configs", r.GetUpgradeConfigs(), upgradeType)
		})),
	rule("http2-settings", finding.EnvoyInvalidField, "Custom HTTP/2 settings that repeat, or clash with a named field",
		"SETTINGS|server push", on(http2Settings)),
	rule("tcp-proxy", finding.EnvoyInvalidFilter, "Settings of the TCP proxy that exclude or need each other",
		"[Oo]nly one of|max_early_data_bytes|[Bb]ackoff|TLV", on(tcpProxyOptions)),
}

const defaultHeadersKB = 60

func upgradeType[U interface{ GetUpgradeType() string }](u U) string {
	return strings.ToLower(u.GetUpgradeType())
}

func managerOptions(w *walk, m *hcmv3.HttpConnectionManager) {
	detection := option{"original_ip_detection_extensions", len(m.GetOriginalIpDetectionExtensions()) > 0}
	w.atMostOne(option{"use_remote_address", m.GetUseRemoteAddress().GetValue()}, detection)
	w.atMostOne(option{"xff_num_trusted_hops", m.GetXffNumTrustedHops() > 0}, detection)
	w.atMostOne(option{"strip_matching_host_port", m.GetStripMatchingHostPort()}, option{"strip_any_host_port", m.GetStripAnyHostPort()})
	logOptions := option{"access_log_options", m.GetAccessLogOptions() != nil}
	w.atMostOne(logOptions, option{"access_log_flush_interval", m.GetAccessLogFlushInterval() != nil})
	w.atMostOne(logOptions, option{"flush_access_log_on_new_request", m.GetFlushAccessLogOnNewRequest()})
	allHeadersKB := cmp.Or(m.GetMaxRequestHeadersKb().GetValue(), defaultHeadersKB)
	if m.GetHttp2ProtocolOptions().GetMaxHeaderFieldSizeKb().GetValue() > allHeadersKB {
		w.reject("http2_protocol_options.max_header_field_size_kb", "one header cannot be larger than max_request_headers_kb").
			with("max_request_headers_kb")
	}
	if m.GetTypedHeaderValidationConfig() != nil {
		w.rejectUpstream("typed_header_validation_config", "release builds of Envoy take no header validator")
	}
	if m.GetCommonHttpProtocolOptions().GetMaxResponseHeadersKb() != nil {
		w.reject("common_http_protocol_options.max_response_headers_kb", "max_response_headers_kb is only for clusters")
	}
}

func http2Settings(w *walk, o *corev3.Http2ProtocolOptions) {
	const enablePush, enableConnect = 2, 8
	named := map[uint32]bool{
		1: o.GetHpackTableSize() != nil, 3: o.GetMaxConcurrentStreams() != nil, 4: o.GetInitialStreamWindowSize() != nil,
	}
	values := map[uint32]uint32{}
	for i, setting := range o.GetCustomSettingsParameters() {
		id, value := setting.GetIdentifier().GetValue(), setting.GetValue().GetValue()
		path := compiled.Index("custom_settings_parameters", i)
		switch earlier, repeated := values[id]; {
		case named[id] || id == enableConnect:
			w.reject(path, "HTTP/2 setting %d must be set through its own field alone", id)
		case id == enablePush && value == 1:
			w.reject(path, "Envoy does not support server push")
		case repeated && earlier != value:
			w.reject(path, "HTTP/2 setting %d has two values", id)
		}
		values[id] = value
	}
}

func tcpProxyOptions(w *walk, p *tcpproxyv3.TcpProxy) {
	logOptions := option{"access_log_options", p.GetAccessLogOptions() != nil}
	w.atMostOne(logOptions, option{"access_log_flush_interval", p.GetAccessLogFlushInterval() != nil})
	w.atMostOne(logOptions, option{"flush_access_log_on_connected", p.GetFlushAccessLogOnConnected()})
	w.needs(option{"upstream_connect_mode", p.GetUpstreamConnectMode() != tcpproxyv3.UpstreamConnectMode_IMMEDIATE},
		option{"max_early_data_bytes", p.GetMaxEarlyDataBytes() != nil})
	for i, tlv := range p.GetProxyProtocolTlvs() {
		path := compiled.Index("proxy_protocol_tlvs", i)
		w.exactlyOne(option{path + ".value", len(tlv.GetValue()) > 0}, option{path + ".format_string", tlv.GetFormatString() != nil})
	}
}

func http3Codec(w *walk, chain *listenerv3.FilterChain) {
	if isQUIC(chain.GetTransportSocket()) {
		return
	}
	// codec_type is field 1 and so comes first, which spares decoding every connection manager a second time.
	http3 := []byte{1 << 3, byte(hcmv3.HttpConnectionManager_HTTP3)}
	for i, f := range chain.GetFilters() {
		config := f.GetTypedConfig()
		if bytes.HasPrefix(config.GetValue(), http3) && strings.HasSuffix(config.GetTypeUrl(), ".HttpConnectionManager") {
			w.reject(compiled.Index("filters", i)+".typed_config.codec_type", "the HTTP3 codec needs a QUIC listener").fix("use AUTO")
		}
	}
}
