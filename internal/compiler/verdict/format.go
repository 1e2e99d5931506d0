package verdict

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	filelogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	otellogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/open_telemetry/v3"
	oauth2v3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/oauth2/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	tracingv3 "github.com/envoyproxy/go-control-plane/envoy/type/tracing/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

var formatRules = []*Rule{
	rule("format", finding.EnvoyInvalidFormat, "A lone `%`, an unknown command or bad arguments, in a header value or a format",
		"Couldn't find valid command|Not supported field in StreamInfo|does not take any|requires parameters|does not allow "+
			"length|More than 1|[Ii]nvalid|not supported type of metadata",
		on(headerValueFormat), on(formatString), on(fileLogFormat), on(routeFormats), on(queryValue),
		on(spanNames[*hcmv3.HttpConnectionManager_Tracing]), on(spanNames[*routev3.Tracing]),
		on(serviceHeaders), on(otelLogFormat), on(tunnelFormat),
		on(func(w *walk, c *oauth2v3.OAuth2Config) { w.format("redirect_uri", c.GetRedirectUri(), nil) }),
		on(func(w *walk, t *tracingv3.CustomTag) { w.format("value", t.GetValue(), nil) }),
		on(func(w *walk, r *routev3.RedirectAction) { w.format("path_rewrite", r.GetPathRewrite(), nil) })),
}

// Header values may still use the JSON form of these two.
var legacyHeaderCommand = regexp.MustCompile(`%(UPSTREAM|DYNAMIC)_METADATA\(\s*\[.*?\]\s*\)%|%PER_REQUEST_STATE\(.+?\)%`)

// serviceHeaders are formats in Envoy 1.40, and plain text in 1.37.
func serviceHeaders(w *walk, s *corev3.HttpService) {
	start := len(w.faults)
	for i, h := range s.GetRequestHeadersToAdd() {
		w.format(compiled.Index("request_headers_to_add", i)+".header.value", h.GetHeader().GetValue(), s.GetFormatters())
	}
	if w.proxy.build != mesh.Upstream {
		w.markUnsure(start, "; older releases of Envoy send the value as it is")
	}
}

func otelLogFormat(w *walk, log *otellogv3.OpenTelemetryAccessLogConfig) {
	w.format("body.string_value", log.GetBody().GetStringValue(), log.GetFormatters())
	for i, attribute := range log.GetAttributes().GetValues() {
		w.format(compiled.Index("attributes.values", i)+".value.string_value", attribute.GetValue().GetStringValue(), log.GetFormatters())
	}
}

func tunnelFormat(w *walk, t *tcpproxyv3.TcpProxy_TunnelingConfig) {
	w.format("hostname", t.GetHostname(), t.GetFormatters())
}

func headerValueFormat(w *walk, h *corev3.HeaderValue) {
	metadata := w.under("initial_metadata") && len(h.GetRawValue()) == 0
	if !strings.Contains(h.GetValue(), "%") || !metadata && !w.under("header", "headers_to_add") {
		return
	}
	start := len(w.faults)
	w.format("value", legacyHeaderCommand.ReplaceAllString(h.GetValue(), ""), w.formatters)
	if metadata {
		w.markUnsure(start, "; Envoy may find out only when it makes the gRPC client")
	}
}

func routeFormats(w *walk, r *routev3.RouteAction) {
	w.format("path_rewrite", r.GetPathRewrite(), nil)
	w.format("host_rewrite", r.GetHostRewrite(), nil)
}

func formatString(w *walk, f *corev3.SubstitutionFormatString) {
	added := slices.Concat(w.formatters, f.GetFormatters())
	text, _ := inline(f.GetTextFormatSource())
	w.format("text_format", f.GetTextFormat(), added)
	w.format("text_format_source.inline_string", text, added)
	w.jsonFormat("json_format", f.GetJsonFormat(), added)
}

func fileLogFormat(w *walk, log *filelogv3.FileAccessLog) {
	w.format("format", log.GetFormat(), nil)
	w.jsonFormat("json_format", log.GetJsonFormat(), nil)
	w.jsonFormat("typed_json_format", log.GetTypedJsonFormat(), nil)
}

func (w *walk) jsonFormat(path string, object *structpb.Struct, added formatters) {
	for _, key := range slices.Sorted(maps.Keys(object.GetFields())) {
		w.jsonValue(compiled.Key(path, key), object.GetFields()[key], added)
	}
}

func (w *walk) jsonValue(path string, v *structpb.Value, added formatters) {
	w.format(path, v.GetStringValue(), added)
	w.jsonFormat(path, v.GetStructValue(), added)
	for i, entry := range v.GetListValue().GetValues() {
		w.jsonValue(compiled.Index(path, i), entry, added)
	}
}

func spanNames[M interface {
	proto.Message
	GetOperation() string
	GetUpstreamOperation() string
}](w *walk, tracing M) {
	w.format("operation", tracing.GetOperation(), nil)
	w.format("upstream_operation", tracing.GetUpstreamOperation(), nil)
}

func queryValue(w *walk, a *corev3.KeyValueAppend) {
	w.format("record.value", a.GetRecord().GetValue().GetStringValue(), w.formatters)
}
