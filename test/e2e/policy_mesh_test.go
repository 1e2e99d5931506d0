package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"telltale/test/testbed"
)

// guardedMesh is a client and a server with sidecars, and a workload with none for the providers to run on.
type guardedMesh struct {
	*testbed.Mesh
	client, server, ops *testbed.Workload
}

// The server answers HTTP on 8001 to 8003 and TCP on 9001 to 9003, behind each of these addresses.
const (
	guardedIP = "10.96.0.10"
	mutualIP  = "10.96.0.11" // clients insist on mutual TLS
	plainIP   = "10.96.0.12" // clients send plain text
)

// The parts share one mesh, and each replaces the policies of the one before.
func TestPoliciesOnRealEnvoys(t *testing.T) {
	t.Parallel()
	g := newGuardedMesh(t)
	providers := serveProviders(t, g)
	t.Run("server mode by client mode by auto mTLS", g.testMutualTLS)
	t.Run("tokens", g.testTokens)
	t.Run("the first ALLOW policy denies the rest", g.testFirstAllow)
	t.Run("HTTP fields on TCP", g.testHTTPFieldsOnTCP)
	t.Run("evaluation order", g.testEvaluationOrder)
	t.Run("logs and spans reach a collector", func(t *testing.T) { g.testTelemetry(t, providers) })
	t.Run("spans reach the tracer of a ProxyConfig", g.testBootstrapTracer)
	t.Run("Wasm plugins run in their phases", g.testWasmPhases)
	t.Run("a broken policy opens nothing", g.testFailClosed)
}

func newGuardedMesh(t *testing.T) guardedMesh {
	m := testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Args: []string{"--grace", shortGrace}, Files: map[string]string{
		"mesh.yaml": providersConfig(""),
		"services.yaml": guardedService("server", guardedIP) + guardedService("mutual", mutualIP) + guardedService("plain", plainIP) + `
apiVersion: v1
kind: Service
metadata: {name: ops}
spec: {clusterIP: 10.96.0.20, selector: {app: ops}, ports: [{name: http, port: 8000}, {name: grpc, port: 4317}]}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: mutual}
spec: {host: mutual, trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: plain}
spec: {host: plain, trafficPolicy: {tls: {mode: DISABLE}}}
`}})
	workloads := m.JoinAll(
		testbed.WorkloadOptions{Name: "client"},
		testbed.WorkloadOptions{Name: "server"},
		testbed.WorkloadOptions{Name: "ops", NoProxy: true},
	)
	g := guardedMesh{m, workloads[0], workloads[1], workloads[2]}
	for i := 1; i <= 3; i++ {
		g.server.EchoHTTP(8000 + i)
		g.server.EchoTCP(9000 + i)
	}
	return g
}

func guardedService(name, ip string) string {
	var ports []string
	for i := 1; i <= 3; i++ {
		ports = append(ports, fmt.Sprintf("{name: http-%d, port: 800%[1]d}, {name: tcp-%[1]d, port: 900%[1]d}", i))
	}
	return fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: %s}\n"+
		"spec: {clusterIP: %s, selector: {app: server}, ports: [%s]}\n---\n",
		name, ip, strings.Join(ports, ", "))
}

func providersConfig(setting string) string {
	return `
apiVersion: v1
kind: ConfigMap
metadata: {name: istio, namespace: istio-system}
data:
  mesh: |
    extensionProviders:
    - {name: authz-http, envoyExtAuthzHttp: {service: ops.default.svc.cluster.local, port: 8000, headersToUpstreamOnAllow: [x-checked]}}
    - {name: authz-grpc, envoyExtAuthzGrpc: {service: ops.default.svc.cluster.local, port: 4317}}
    - {name: spans, opentelemetry: {service: ops.default.svc.cluster.local, port: 4317}}
    - name: logs
      envoyOtelAls: {service: ops.default.svc.cluster.local, port: 4317, logFormat: {text: "%REQ(:PATH)% %RESPONSE_CODE%"}}
    ` + setting + "\n"
}

// serverPolicy is a document that selects the server. Spec is the inside of a YAML flow mapping.
func serverPolicy(kind, name, spec string) string {
	others := map[string]string{"Telemetry": "telemetry.istio.io/v1", "WasmPlugin": "extensions.istio.io/v1alpha1"}
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s}\nspec: {selector: {matchLabels: {app: server}}, %s}\n---\n",
		cmp.Or(others[kind], "security.istio.io/v1"), kind, name, spec)
}

func authorization(name, spec string) string { return serverPolicy("AuthorizationPolicy", name, spec) }

// enforce replaces all policies.
func (g guardedMesh) enforce(policies ...string) {
	g.Apply("policies.yaml", strings.Join(policies, ""))
}

// answers checks the status of the client's request to a port and path of the server, such as "8001/admin".
func (g guardedMesh) answers(status int, portAndPath string, headers ...string) func() error {
	return g.client.Expect(status, "http://"+guardedIP+":"+portAndPath, headers...)
}

// connects checks whether the client gets through to a TCP application.
func (g guardedMesh) connects(want bool, ip string, port int) func() error {
	return func() error {
		if name, err := g.client.CallTCP(fmt.Sprintf("%s:%d", ip, port)); (name == "server") != want {
			return fmt.Errorf("TCP to %s:%d gave %q and %v; should get through: %v", ip, port, name, err, want)
		}
		return nil
	}
}

// allHold waits until every check passes in one round, so that none passes on a config that is being replaced.
func allHold(t *testing.T, checks ...func() error) {
	t.Helper()
	testbed.Eventually(t, func() error {
		for _, check := range checks {
			if err := check(); err != nil {
				return err
			}
		}
		return nil
	})
}
