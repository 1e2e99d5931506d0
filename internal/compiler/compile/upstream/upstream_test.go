package upstream

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	statsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stats/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"telltale/internal/compiler/compile/listener"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/policytest"
	"telltale/test/testbed"
)

func sidecar(app string, build mesh.Build) *mesh.Proxy {
	p := &mesh.Proxy{Class: policytest.Workload("shop", app)}
	p.Build = build
	return p
}

func adaptedListeners(m *policytest.Mesh, p *mesh.Proxy) compiled.Layers {
	return Adapt(m.Ctx, p, compiled.Listener, listener.Compile(m.Ctx, p))
}

func meshWithMetrics(t *testing.T, overrides string) *policytest.Mesh {
	m := policytest.New(t)
	m.Put(resource.Service, "shop", "db", "spec: {clusterIP: 10.96.0.1, ports: [{name: http, port: 80}, {name: tcp, port: 81}]}")
	m.Put(resource.Telemetry, "shop", "metrics", "spec: {metrics: [{providers: [{name: prometheus}], overrides: ["+overrides+"]}]}")
	return m
}

// inboundManager returns the first connection manager of virtualInbound, and its path.
func inboundManager(t *testing.T, r *compiled.Resource) (*hcmv3.HttpConnectionManager, string) {
	for i, chain := range compiled.Decode[*listenerv3.Listener](r).GetFilterChains() {
		for j, f := range chain.GetFilters() {
			if manager := new(hcmv3.HttpConnectionManager); f.GetTypedConfig().UnmarshalTo(manager) == nil {
				return manager, compiled.Index(r.PiecePath(i)+".filters", j) + ".typed_config"
			}
		}
	}
	t.Fatal("no chain takes HTTP")
	return nil, ""
}

func TestOnlyIstiosBuildGetsIstiosFilters(t *testing.T) {
	m := meshWithMetrics(t, "")
	for _, build := range []mesh.Build{mesh.Istio, mesh.Upstream} {
		var all []byte
		for r := range adaptedListeners(m, sidecar("web", build)).All() {
			all = append(all, r.Bytes()...)
		}
		for _, name := range []string{"istio.stats", "istio.alpn", "istio.metadata_exchange"} {
			if got, want := bytes.Contains(all, []byte(name)), build == mesh.Istio; got != want {
				t.Errorf("the %s build has %s: %t, want %t", build, name, got, want)
			}
		}
	}
}

func TestSharedListenersStayShared(t *testing.T) {
	m := meshWithMetrics(t, "")
	web, api := adaptedListeners(m, sidecar("web", mesh.Upstream)), adaptedListeners(m, sidecar("api", mesh.Upstream))
	if r := web.Get("10.96.0.1_81"); r == nil || r != api.Get("10.96.0.1_81") {
		t.Error("two workloads have their own copies of one TCP listener")
	}
}

func TestBlameFollowsPartsThatMove(t *testing.T) {
	m := meshWithMetrics(t, "")
	m.Put(resource.AuthorizationPolicy, "shop", "nobody", "spec: {}")
	r := adaptedListeners(m, sidecar("web", mesh.Upstream)).Get("virtualInbound")
	manager, path := inboundManager(t, r)
	if name := manager.GetHttpFilters()[0].GetName(); name != "envoy.filters.http.rbac" {
		t.Fatalf("the first filter is %s", name)
	}
	for part, want := range map[string]string{"http_filters[0]": "nobody", "http_filters[1]": "", "access_log[0]": "metrics"} {
		got := ""
		if origins := r.Blame(path + "." + part); len(origins) > 0 {
			got = origins[0].Object.Name
		}
		if got != want {
			t.Errorf("%s is blamed on %q, want %q", part, got, want)
		}
	}
}

func TestTelemetryOverridesReachTheStatsLogger(t *testing.T) {
	m := meshWithMetrics(t, `{match: {metric: REQUEST_DURATION}, disabled: true},
  {match: {metric: REQUEST_COUNT}, tagOverrides: {response_flags: {operation: REMOVE}, host: {value: request.host}, share: {value: "'5%'"},
  odd: {value: "f(1)"}}}`)
	manager, _ := inboundManager(t, adaptedListeners(m, sidecar("web", mesh.Upstream)).Get("virtualInbound"))
	var config statsv3.Config
	testbed.Must(t, manager.GetAccessLog()[0].GetTypedConfig().UnmarshalTo(&config))

	labels := map[string]string{}
	for _, tag := range config.GetCounters()[0].GetStat().GetTags() {
		labels[tag.GetName()] = tag.GetValueFormat()
	}
	labelsWanted := map[string]string{
		"reporter": "destination", "host": "%CEL(request.host):256%", "share": "5%%", "response_flags": "", "odd": "",
	}
	for name, want := range labelsWanted {
		if labels[name] != want {
			t.Errorf("label %s is %q, want %q", name, labels[name], want)
		}
	}
	timed := func(h *statsv3.Config_Histogram) bool { return strings.Contains(h.GetStat().GetName(), "duration") }
	if histograms := config.GetHistograms(); len(histograms) != 2 || slices.ContainsFunc(histograms, timed) {
		t.Errorf("want only the two size histograms, got %v", histograms)
	}
}
