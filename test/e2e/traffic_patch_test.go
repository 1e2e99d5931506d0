package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"telltale/test/testbed"
)

// inboundFilter is an EnvoyFilter that puts an HTTP filter before the router. Its operation is on line 11.
func inboundFilter(metadata, selector, filter string) string {
	return fmt.Sprintf(`apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {%s}
spec:
  workloadSelector: {labels: {%s}}
  configPatches:
  - applyTo: HTTP_FILTER
    match: {context: SIDECAR_INBOUND, listener: {filterChain: {filter: {
      name: envoy.filters.network.http_connection_manager, subFilter: {name: envoy.filters.http.router}}}}}
    patch:
      operation: INSERT_BEFORE
      value: %s
`, metadata, selector, filter)
}

func withoutSelector(patch string) string {
	return strings.Replace(patch, "workloadSelector: {labels: {}}", "# The whole namespace.", 1)
}

func afterTheRouter(patch string) string {
	return strings.Replace(patch, "INSERT_BEFORE", "INSERT_AFTER", 1)
}

// abortFilter answers requests for /teapot itself.
func abortFilter(status int) string {
	return fmt.Sprintf(`{name: teapot, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault, `+
		`abort: {http_status: %d, percentage: {numerator: 100}}, headers: [{name: ":path", string_match: {suffix: /teapot}}]}}`, status)
}

func (s *store) testFaultFilter(t *testing.T) {
	s.add(t, "patch.yaml", inboundFilter("name: teapot", "version: v1", abortFilter(418)))
	allHold(t, s.client.Expect(418, storeURL+"/teapot"), s.reaches("v1", storeURL), s.reaches("v2", storeURL+"/v2/teapot"))
}

func (s *store) testRateLimitFilter(t *testing.T) {
	s.add(t, "patch.yaml", withoutSelector(inboundFilter("name: limit, namespace: other", "", `
        name: envoy.filters.http.local_ratelimit
        typed_config:
          "@type": type.googleapis.com/udpa.type.v1.TypedStruct
          type_url: type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit
          value:
            stat_prefix: limit
            token_bucket: {max_tokens: 2, tokens_per_fill: 2, fill_interval: 3600s}
            filter_enabled: {default_value: {numerator: 100}}
            filter_enforced: {default_value: {numerator: 100}}`)))
	allHold(t, s.client.Expect(429, strangerURL))
	for range 5 {
		holdNow(t, s.reaches("v1", storeURL), s.reaches("v2", storeURL+"/v2"), s.client.Expect(429, strangerURL))
	}
}

func (s *store) testLuaFilter(t *testing.T) {
	s.add(t, "patch.yaml", inboundFilter("name: lua", "version: v1", `
        name: stamp
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
          default_source_code:
            inline_string: function envoy_on_response(handle) handle:headers():add("x-stamp", "lua") end`))
	testbed.Eventually(t, func() error {
		if v1, v2 := s.call(t, storeURL).Header.Get("x-stamp"), s.call(t, storeURL+"/v2").Header.Get("x-stamp"); v1 != "lua" || v2 != "" {
			return fmt.Errorf("v1 stamps %q and v2 %q", v1, v2)
		}
		return nil
	})
}

func (s *store) testDiscoveredFilter(t *testing.T) {
	const listenerPushes = `pilot_xds_pushes{type="lds"}`
	patch := func(status int) string {
		return inboundFilter("name: discovered", "version: v1", `{name: teapot, config_discovery: {config_source: {ads: {}}, `+
			`type_urls: [type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault]}}`) +
			"  - {applyTo: EXTENSION_CONFIG, patch: {operation: ADD, value: " + abortFilter(status) + "}}\n"
	}
	s.add(t, "patch.yaml", patch(418))
	allHold(t, s.client.Expect(418, storeURL+"/teapot"))
	before := s.Metric(listenerPushes)
	s.Apply("patch.yaml", patch(451))
	allHold(t, s.client.Expect(451, storeURL+"/teapot"))
	if after := s.Metric(listenerPushes); after != before {
		t.Errorf("an edit of the filter's config sent %v listener responses", after-before)
	}
}

// wantTrouble runs a command that must fail, and checks that each pattern matches what it says.
func wantTrouble(t *testing.T, m *testbed.Mesh, command string, patterns ...string) {
	t.Helper()
	_, err := m.Ask(strings.Fields(command)...)
	for _, pattern := range append(patterns, "exit status 1") {
		if err == nil || !regexp.MustCompile(pattern).MatchString(err.Error()) {
			t.Fatalf("telltale %s does not say %q: %v", command, pattern, err)
		}
	}
}

func (s *store) testBadPatch(t *testing.T) {
	const rejects = `pilot_total_xds_rejects{type="lds"}`
	t.Cleanup(func() { s.Apply("late.yaml", "") })
	requests := testbed.StartLoad(t, 1, loadPause, s.reaches("v1", storeURL))
	s.Write("late.yaml", afterTheRouter(inboundFilter("name: late", "app: store, version: v1", abortFilter(418))))
	wantTrouble(t, s.Mesh, "wait --drain=false --timeout 1m", `EnvoyFilter default/late is held`, `late.yaml:11:`)
	wantTrouble(t, s.Mesh, "proxy-status", `v1.default .*WITHHELD`, `late.yaml:11:.*must be last`)
	s.Serve.WaitForLog("late.yaml:11:")
	metrics, err := s.Get("/metrics")
	wantInPage(t, metrics, err, `late.yaml",kind="EnvoyFilter",line="11",name="late"`, "\n"+rejects+" 0\n")

	// The proxy whose listener is withheld still learns of endpoints.
	allHold(t, s.v1.Expect(200, strangerURL))
	s.Write("store-2.yaml", `{apiVersion: networking.istio.io/v1, kind: WorkloadEntry, metadata: {name: newcomer, namespace: other}, `+
		`spec: {address: `+s.outside.IP+`, labels: {app: stranger}}}`)
	testbed.Eventually(t, func() error {
		if reply, err := s.v1.Call(strangerURL); reply.Echo.Workload != "outside" {
			return fmt.Errorf("v1 does not reach the new endpoint: %s, %v", reply.Body, err)
		}
		return nil
	})
	s.Remove("store-2.yaml")

	s.Write("late.yaml", afterTheRouter(
		inboundFilter(`name: late, annotations: {telltale/send-anyway: "true"}`, "version: v1", abortFilter(418)),
	))
	wantTrouble(t, s.Mesh, "wait --drain=false --timeout 1m", `v1.default: LDS .*rejected: .*must be the last filter`, `late.yaml:\d+`)
	if s.Metric(rejects) == 0 {
		t.Error("the NACK is not counted")
	}
	requests.StopClean(t)
}
