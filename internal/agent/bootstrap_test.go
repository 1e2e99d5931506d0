package agent

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"telltale/internal/protocol/proxyconfig"
	"telltale/internal/protocol/spiffe"
	"telltale/test/testbed"
)

func TestEnvoyAcceptsTheBootstrap(t *testing.T) {
	for name, settings := range map[string]string{
		"defaults":              "",
		"a tracer with no port": `tracing: {zipkin: {address: zipkin.test}}`,
		"datadog":               `{tracing: {datadog: {address: "$(HOST_IP):8126"}}, statsdUdpAddress: "$(HOST_IP):8125"}`,
		"everything": `
statsdUdpAddress: 127.0.0.1:9125
tracing: {zipkin: {address: "zipkin.test:9411"}, tlsSettings: {mode: SIMPLE, sni: zipkin.test}}
fileFlushMinSizeKb: 8
fileFlushInterval: 2s
envoyAccessLogService:
  address: "logs.test:9000"
  tlsSettings: {mode: ISTIO_MUTUAL, subjectAltNames: [spiffe://a/b]}
  tcpKeepalive: {probes: 3, time: 10s}
envoyMetricsService: {address: "metrics.test:9000", tlsSettings: {mode: MUTUAL, clientCertificate: /c, privateKey: /k, sni: metrics.test}}
runtimeValues: {re2.max_program_size.error_level: "", some.flag: "true", some.word: word}
proxyStatsMatcher: {inclusionPrefixes: [cluster.outbound], inclusionSuffixes: [upstream_rq_timeout], inclusionRegexps: [".*outlier.*"]}`,
	} {
		t.Run(name, func(t *testing.T) {
			layer, err := proxyconfig.Parse("test", settings)
			testbed.Must(t, err)
			proxy := proxyconfig.Merge(proxyconfig.Defaults(), layer)
			config := &Config{Name: "web", Identity: spiffe.Identity{Namespace: "shop"}, IPs: []string{"127.0.0.1"}}
			node, err := newNode(config, proxy, nil)
			testbed.Must(t, err)
			annotations := map[string]string{
				statsAnnotation + "FlushInterval": "1m", statsAnnotation + "HistogramBuckets": `{"istio": [1, 5]}`,
				statsAnnotation + "EvictionInterval": "90s",
			}
			text, err := bootstrap{
				node: node, proxy: proxy, adminHost: "127.0.0.1", hostIP: "127.0.0.9", socket: "/unused", annotations: annotations,
			}.marshal()
			testbed.Must(t, err)
			if got, want := strings.Count(string(text), `"address": "127.0.0.9"`), strings.Count(settings, "$(HOST_IP)"); got != want {
				t.Errorf("the node's address is there %d times, want %d:\n%s", got, want, text)
			}
			file := filepath.Join(t.TempDir(), "bootstrap.json")
			testbed.WriteFile(t, file, string(text))
			args, err := envoyArgs(config, proxy, nil, file, file+".address")
			testbed.Must(t, err)
			// An unknown field here would be a typing mistake.
			strict := []string{"--mode", "validate"}
			for _, arg := range args {
				if arg != "--allow-unknown-static-fields" {
					strict = append(strict, arg)
				}
			}
			if output, err := exec.Command(testbed.EnvoyPath(t), strict...).CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}
