package e2e

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"telltale/test/testbed"
)

func (g guardedMesh) testTelemetry(t *testing.T, collector *otlpCollector) {
	g.enforce(serverPolicy("Telemetry", "all", `
    accessLogging: [{providers: [{name: logs}], filter: {expression: "response.code >= 400"}}],
    tracing: [{providers: [{name: spans}], randomSamplingPercentage: 100, customTags: {user: {header: {name: x-user}}}}]`))
	allHold(t,
		g.answers(200, "8001/fine", "x-user: ana"), g.answers(404, "8001/?status=404"),
		collector.got("log /?status=404 404"), collector.got("span user=ana"), collector.got("span istio.namespace=default"))
	if collector.has("log /fine 200") {
		t.Error("a request that the filter leaves out was logged")
	}
}

func (g guardedMesh) testBootstrapTracer(t *testing.T) {
	g.enforce()
	collector := &otlpCollector{}
	defer g.ops.ServeHTTP(9411, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if spans, _ := io.ReadAll(r.Body); strings.Contains(string(spans), `"serviceName":"traced.default"`) {
			collector.lines.Store(r.URL.Path, true)
		}
	}))()
	traced := g.Join(testbed.WorkloadOptions{Name: "traced", Env: []string{"HOST_IP=" + g.ops.IP}, Annotations: map[string]string{
		"proxy.istio.io/config": `{tracing: {zipkin: {address: "$(HOST_IP):9411"}, sampling: 100}}`,
	}})
	defer traced.Agent.Stop()
	testbed.Eventually(t, func() error {
		return errors.Join(traced.Expect(200, "http://"+guardedIP+":8001")(), collector.got("/api/v2/spans")())
	})
}
