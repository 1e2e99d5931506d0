package telemetry

import (
	"fmt"
	"strings"
	"testing"

	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	statsapi "istio.io/api/envoy/extensions/stats"

	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/policytest"
)

var shopAPI = policytest.Workload("shop", "api")

// levelsOf builds a mesh in which shopAPI is under one resource at each level whose spec is not empty.
func levelsOf(t *testing.T, meshWide, namespaceWide, own string) *policytest.Mesh {
	m := policytest.New(t)
	m.Configure(`
accessLogFile: /legacy
extensionProviders:
- {name: a, envoyFileAccessLog: {path: /a}}
- {name: b, envoyFileAccessLog: {path: /b}}
- {name: lost, envoyOtelAls: {service: nowhere.example, port: 1}}
- {name: zipkin, zipkin: {service: spans.ops.svc.cluster.local, port: 1}}
- {name: otel, opentelemetry: {service: spans.ops.svc.cluster.local, port: 1}}`)
	m.Put(resource.Service, "ops", "spans", `spec: {ports: [{port: 1}]}`)
	put := func(namespace, name, selector, spec string) {
		if spec != "" {
			m.Put(resource.Telemetry, namespace, name, "spec: {"+selector+spec+"}")
		}
	}
	put("istio-system", "mesh", "", meshWide)
	put("shop", "namespace", "", namespaceWide)
	put("shop", "own", "selector: {matchLabels: {app: api}}, ", own)
	return m
}

func TestWhichLogsApply(t *testing.T) {
	const both = `accessLogging: [{providers: [{name: a}, {name: b}], filter: {expression: "true"}}]`
	for name, c := range map[string]struct{ meshWide, own, inbound, outbound string }{
		"the mesh config by default":    {"", "", "/legacy", "/legacy"},
		"inherited":                     {both, `tracing: [{}]`, "/a? /b?", "/a? /b?"},
		"providers and filter replaced": {both, `accessLogging: [{providers: [{name: b}]}]`, "/b", "/b"},
		"one side replaced":             {both, `accessLogging: [{providers: [{name: b}], match: {mode: CLIENT}}]`, "/a? /b?", "/b"},
		"disabled is not unset":         {both, `accessLogging: [{disabled: true, match: {mode: SERVER}}]`, "", "/a? /b?"},
		"a provider with no server":     {`accessLogging: [{providers: [{name: lost}]}]`, "", "/legacy", "/legacy"},
	} {
		m := levelsOf(t, c.meshWide, "", c.own)
		for side, want := range map[mesh.Side]string{mesh.SideInbound: c.inbound, mesh.SideOutbound: c.outbound} {
			var paths []string // with a ? if filtered
			for _, log := range LogsOf(m.Ctx, shopAPI, side).HTTP {
				file := &filev3.FileAccessLog{}
				if err := log.Value.GetTypedConfig().UnmarshalTo(file); err != nil {
					t.Fatal(err)
				}
				if log.Value.GetFilter() != nil {
					file.Path += "?"
				}
				paths = append(paths, file.GetPath())
			}
			if got := strings.Join(paths, " "); got != want {
				t.Errorf("%s: side %d logs to %q, want %q", name, side, got, want)
			}
		}
	}
}

func TestTracingInheritsValuesAndReplacesTags(t *testing.T) {
	m := levelsOf(t,
		`tracing: [{providers: [{name: zipkin}], randomSamplingPercentage: 25, enableIstioTags: false, `+
			`customTags: {wide: {literal: {value: x}}}}]`,
		`tracing: [{providers: [{name: otel}], customTags: {narrow: {header: {name: x}}}}]`,
		`tracing: [{match: {mode: CLIENT}, disableSpanReporting: true}]`)
	proxy := &mesh.Proxy{Class: shopAPI}
	in := TracingOf(m.Ctx, proxy, mesh.SideInbound).Config
	got := fmt.Sprintln(in.Value.GetProvider().GetName(), in.Value.GetRandomSampling().GetValue(),
		len(in.Value.GetCustomTags()), in.Value.GetCustomTags()[0].GetTag(), in.Marks.Blame("random_sampling")[0].Object.Name)
	if want := "envoy.tracers.opentelemetry 25 1 narrow mesh\n"; got != want {
		t.Errorf("inbound has %q, want %q", got, want)
	}
	if out := TracingOf(m.Ctx, proxy, mesh.SideOutbound).Config.Value; out != nil {
		t.Errorf("outbound traces with %v", out)
	}
}

func TestMetricOverridesAddUp(t *testing.T) {
	m := levelsOf(t,
		`metrics: [{providers: [{name: prometheus}], overrides: [
          {match: {metric: REQUEST_SIZE}, disabled: true},
          {match: {metric: REQUEST_COUNT}, tagOverrides: {host: {value: request.host}, path: {value: request.path}}}]}]`,
		`metrics: [{overrides: [{match: {metric: REQUEST_COUNT}, tagOverrides: {path: {operation: REMOVE}}}]}]`,
		`metrics: [{overrides: [{match: {mode: CLIENT}, disabled: true}]}]`)
	got, want := &statsapi.PluginConfig{}, &statsapi.PluginConfig{}
	if err := StatsOf(m.Ctx, shopAPI, mesh.SideInbound).HTTP[0].Value.GetTypedConfig().UnmarshalTo(got); err != nil {
		t.Fatal(err)
	}
	if err := protojson.Unmarshal([]byte(`{"disableHostHeaderFallback": true, "metrics": [
		{"name": "requests_total", "dimensions": {"host": "request.host"}, "tagsToRemove": ["path"]},
		{"name": "request_bytes", "drop": true}]}`), want); err != nil {
		t.Fatal(err)
	}
	if !proto.Equal(got, want) {
		t.Errorf("inbound has %v, want %v", got, want)
	}
	if out := StatsOf(m.Ctx, shopAPI, mesh.SideOutbound).HTTP; len(out) > 0 {
		t.Errorf("outbound has %v", out)
	}
}
