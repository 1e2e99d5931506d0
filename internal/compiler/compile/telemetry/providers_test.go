package telemetry

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/policytest"
)

// The shapes are istiod's. An empty one means that the provider gives neither a tracer nor a log.
func TestProviders(t *testing.T) {
	expand := strings.NewReplacer(
		"ADDRESS", "service: c.ops.svc.cluster.local, port: 1",
		"GRPC", `envoy_grpc {cluster_name: "outbound|1||c.ops.svc.cluster.local" authority: "c.ops.svc.cluster.local"}`,
		"CLUSTER", "outbound|1||c.ops.svc.cluster.local",
		"SERVICE", compiled.Placeholders.Service,
		"HOST", "c.ops.svc.cluster.local",
	).Replace
	for provider, shape := range map[string]string{
		`zipkin: {ADDRESS, enable64bitTraceId: true, headers: [{name: a, value: b}]}`: `collector_endpoint_version: HTTP_JSON
			shared_span_context {}
			collector_service {http_uri {uri: "http://HOST/api/v2/spans" cluster: "CLUSTER" timeout {seconds: 5}}
				request_headers_to_add {header {key: "a" value: "b"} append_action: OVERWRITE_IF_EXISTS_OR_ADD}}`,
		`datadog: {ADDRESS}`:    `collector_cluster: "CLUSTER" collector_hostname: "HOST" service_name: "SERVICE"`,
		`skywalking: {ADDRESS}`: `grpc_service {GRPC}`,
		`opentelemetry: {ADDRESS, grpc: {timeout: 2s, initialMetadata: [{name: a, value: b}]}}`: `service_name: "SERVICE"
			grpc_service {GRPC timeout {seconds: 2} initial_metadata {key: "a" value: "b"}}`,
		`opentelemetry: {ADDRESS, http: {path: v1/traces, timeout: 2s}}`: `service_name: "SERVICE"
			http_service {http_uri {uri: "HOST/v1/traces" cluster: "CLUSTER" timeout {seconds: 2}}}`,
		`envoyTcpAls: {ADDRESS, filterStateObjectsToLog: [a]}`: `common_config {log_name: "tcp_envoy_accesslog" grpc_service {GRPC}
			transport_api_version: V3 filter_state_objects_to_log: "a"}`,
		`envoyFileAccessLog: {logFormat: {text: "%PROTOCOL%"}}`: `path: "/dev/stdout" log_format {text_format_source ` +
			`{inline_string: "%PROTOCOL%\n"}}`,
		`opencensus: {ADDRESS}`:                       ``,
		`zipkin: {service: nowhere.example, port: 1}`: ``,
	} {
		m := policytest.New(t)
		m.Configure("extensionProviders: [{name: p, " + expand(provider) + "}]")
		m.Put(resource.Service, "ops", "c", `spec: {ports: [{port: 1}]}`)
		var got proto.Message
		if tracer, ok := tracerOf(m.Ctx, mesh.Provider(m.Ctx, "p"), traced{}); ok {
			got = tracer.config
		} else if sink, ok := logSink(m.Ctx, mesh.Provider(m.Ctx, "p")); ok {
			got = sink.config
		}
		if got == nil {
			if shape != "" {
				t.Errorf("%s gives nothing", provider)
			}
			continue
		}
		want := got.ProtoReflect().New().Interface()
		if err := prototext.Unmarshal([]byte(expand(shape)), want); err != nil || !proto.Equal(got, want) {
			t.Errorf("%s:\n got %v\nwant %v (%v)", provider, got, want, err)
		}
	}
}

func TestTracingFollowsTheProxyAndTheProvider(t *testing.T) {
	for _, c := range []struct{ provider, version, want string }{
		{"zipkin", "1.29.0", "collector_service"}, {"zipkin", "1.28.3", "collector_cluster"},
		{"skywalking", "1.29.0", "spawn_upstream_span"},
	} {
		m := policytest.New(t)
		m.Configure("{defaultProviders: {tracing: [p]}, extensionProviders: [{name: p, " + c.provider + ": {service: " +
			"c.ops.svc.cluster.local, port: 1}}]}")
		m.Put(resource.Service, "ops", "c", `spec: {ports: [{port: 1}]}`)
		p := &mesh.Proxy{Class: shopAPI}
		p.IstioVersion = c.version
		if got := prototext.Format(TracingOf(m.Ctx, p, mesh.SideInbound).Config.Value); !strings.Contains(got, c.want) {
			t.Errorf("%s on %s has no %s: %s", c.provider, c.version, c.want, got)
		}
	}
}
