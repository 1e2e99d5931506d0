package agent

import (
	"os/exec"
	"path/filepath"
	"testing"

	"telltale/internal/protocol/proxyconfig"
	"telltale/internal/protocol/spiffe"
	"telltale/test/testbed"
)

func TestEnvoyAcceptsTheBootstrap(t *testing.T) {
	for name, settings := range map[string]string{
		"defaults": "",
		"everything": `
statsdUdpAddress: 127.0.0.1:9125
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
			text, err := bootstrap{node: node, proxy: proxy, adminHost: "127.0.0.1", socket: "/unused", annotations: map[string]string{
				statsAnnotation + "FlushInterval": "1m", statsAnnotation + "HistogramBuckets": `{"istio": [1, 5]}`,
				statsAnnotation + "EvictionInterval": "90s",
			}}.marshal()
			testbed.Must(t, err)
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
