package telemetry

import (
	"cmp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	noqueryv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/formatter/req_without_query/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/structpb"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/envoy/compiled"
)

// The default formats are Istio's documented ones, which log parsers depend on.
const defaultTextFormat = `[%START_TIME%] "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%" ` +
	`%RESPONSE_CODE% %RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS% ` +
	`"%UPSTREAM_TRANSPORT_FAILURE_REASON%" %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% ` +
	`"%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%" ` +
	`%UPSTREAM_CLUSTER_RAW% %UPSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_REMOTE_ADDRESS% ` +
	"%REQUESTED_SERVER_NAME% %ROUTE_NAME%\n"

func defaultJSONFormat() *structpb.Struct {
	fields := map[string]*structpb.Value{}
	for key, command := range map[string]string{
		"authority":             "REQ(:AUTHORITY)",
		"method":                "REQ(:METHOD)",
		"path":                  "REQ(X-ENVOY-ORIGINAL-PATH?:PATH)",
		"request_id":            "REQ(X-REQUEST-ID)",
		"upstream_cluster":      "UPSTREAM_CLUSTER_RAW",
		"upstream_service_time": "RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)",
		"user_agent":            "REQ(USER-AGENT)",
		"x_forwarded_for":       "REQ(X-FORWARDED-FOR)",
	} {
		fields[key] = structpb.NewStringValue("%" + command + "%")
	}
	for key := range strings.FieldsSeq(`bytes_received bytes_sent connection_termination_details downstream_local_address
		downstream_remote_address duration protocol requested_server_name response_code response_code_details response_flags
		route_name start_time upstream_host upstream_local_address upstream_transport_failure_reason`) {
		fields[key] = structpb.NewStringValue("%" + strings.ToUpper(key) + "%")
	}
	return &structpb.Struct{Fields: fields}
}

func providerFormat(p *meshconfig.MeshConfig_ExtensionProvider_EnvoyFileAccessLogProvider) *corev3.SubstitutionFormatString {
	format := textFormat(p.GetLogFormat().GetText())
	if labels := p.GetLogFormat().GetLabels(); labels != nil {
		format = jsonFormat(labels)
	}
	format.OmitEmptyValues = p.GetOmitEmptyValues()
	return format
}

func meshConfigFormat(config *meshconfig.MeshConfig) *corev3.SubstitutionFormatString {
	if config.GetAccessLogEncoding() != meshconfig.MeshConfig_JSON {
		return textFormat(config.GetAccessLogFormat())
	}
	labels := &structpb.Struct{}
	if protojson.Unmarshal([]byte(config.GetAccessLogFormat()), labels) != nil {
		labels = nil
	}
	return jsonFormat(labels)
}

func textFormat(text string) *corev3.SubstitutionFormatString {
	text = strings.TrimSuffix(cmp.Or(text, defaultTextFormat), "\n") + "\n"
	source := &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}
	return &corev3.SubstitutionFormatString{
		Format:     &corev3.SubstitutionFormatString_TextFormatSource{TextFormatSource: source},
		Formatters: formatters(text),
	}
}

func jsonFormat(labels *structpb.Struct) *corev3.SubstitutionFormatString {
	if len(labels.GetFields()) == 0 {
		labels = defaultJSONFormat()
	}
	return &corev3.SubstitutionFormatString{
		Format:            &corev3.SubstitutionFormatString_JsonFormat{JsonFormat: labels},
		JsonFormatOptions: &corev3.JsonFormatOptions{}, //nolint:staticcheck // as Istio sends it
		Formatters:        formatters(stringsOf(labels)...),
	}
}

// stringsOf returns the string values of labels, in no order.
func stringsOf(labels *structpb.Struct) []string {
	var texts []string
	for _, v := range labels.GetFields() {
		texts = append(texts, v.GetStringValue())
	}
	return texts
}

// formatters returns the extension for REQ_WITHOUT_QUERY if a text uses that command. All other commands are built into Envoy.
func formatters(texts ...string) []*corev3.TypedExtensionConfig {
	if !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, "%REQ_WITHOUT_QUERY") }) {
		return nil
	}
	config := compiled.Any(&noqueryv3.ReqWithoutQuery{}) //nolint:staticcheck // as Istio sends it
	return []*corev3.TypedExtensionConfig{{Name: "envoy.formatter.req_without_query", TypedConfig: config}}
}
