package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"telltale/test/testbed"
)

const ledgerService = `
apiVersion: v1
kind: Service
metadata: {name: ledger, namespace: default}
spec:
  clusterIP: 10.96.0.10
  selector: {app: ledger}
  ports: [{name: http, port: 80, targetPort: 8080}, {name: tcp, port: 7000}, {name: grpc, port: 9000}]
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: default, namespace: istio-system}
spec: {mtls: {mode: STRICT}}
`

const ledgerURL = "http://10.96.0.10/"

// ledgerMesh has the Service ledger under STRICT mutual TLS, with captured traffic.
func ledgerMesh(t *testing.T, serveArgs ...string) *testbed.Mesh {
	t.Helper()
	return testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Args: serveArgs, Files: map[string]string{"ledger.yaml": ledgerService}})
}

func TestCapturedTrafficCarriesTheCallersIdentity(t *testing.T) {
	t.Parallel()
	workloads := ledgerMesh(t).JoinAll(
		testbed.WorkloadOptions{Name: "till", Args: []string{"--xds-protocol", "sotw"}}, testbed.WorkloadOptions{Name: "ledger"})
	till, ledger := workloads[0], workloads[1]
	ledger.EchoHTTP(8080)
	ledger.EchoTCP(7000)
	ledger.EchoGRPC(9000)

	for _, caller := range workloads { // the second is balanced onto itself
		testbed.Eventually(t, caller.Expect(http.StatusOK, ledgerURL))
		reply, err := caller.Call(ledgerURL)
		testbed.Must(t, err)
		got := reply.Echo.Header.Get("X-Forwarded-Client-Cert")
		if !strings.Contains(got, "URI=spiffe://cluster.local/ns/default/sa/"+caller.Name) {
			t.Errorf("ledger saw %s as %q", caller.Name, got)
		}
	}
	if name, err := till.CallTCP("10.96.0.10:7000"); name != "ledger" {
		t.Errorf("TCP reached %q: %v", name, err)
	}
	if name, err := till.CallGRPC("10.96.0.10:9000", "ledger:9000"); name != "ledger" {
		t.Errorf("gRPC reached %q: %v", name, err)
	}
}

func TestTPROXYKeepsTheCallersAddress(t *testing.T) {
	t.Parallel()
	workloads := ledgerMesh(t).JoinAll(testbed.WorkloadOptions{Name: "till"},
		testbed.WorkloadOptions{Name: "ledger", Annotations: map[string]string{"sidecar.istio.io/interceptionMode": "TPROXY"}})
	till, ledger := workloads[0], workloads[1]
	ledger.EchoHTTP(8080)
	testbed.Eventually(t, till.Expect(http.StatusOK, ledgerURL))
	reply, err := till.Call(ledgerURL)
	testbed.Must(t, err)
	if !reply.Echo.MutualTLS() || !strings.HasPrefix(reply.Echo.Remote, till.IP+":") {
		t.Errorf("ledger was called from %s, not %s; mutual TLS: %t", reply.Echo.Remote, till.IP, reply.Echo.MutualTLS())
	}
}

func TestAnAgentDrainsOnSIGTERMAndFailsWithItsEnvoy(t *testing.T) {
	t.Parallel()
	workloads := ledgerMesh(t).JoinAll(testbed.WorkloadOptions{Name: "till"},
		testbed.WorkloadOptions{Name: "ledger", Env: []string{"EXIT_ON_ZERO_ACTIVE_CONNECTIONS=true"}})
	till, ledger := workloads[0], workloads[1]
	arrived, release := make(chan struct{}), make(chan struct{})
	ledger.ServeHTTP(8080, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(arrived)
			<-release
		}
	}))
	testbed.Eventually(t, till.Expect(http.StatusOK, ledgerURL))

	answered := make(chan error, 1)
	go func() { answered <- till.Expect(http.StatusOK, ledgerURL+"slow")() }()
	<-arrived
	ledger.Agent.Signal(syscall.SIGTERM)
	ledger.Agent.Eventually(func() error { return wantError(ledger.Ready(), "draining") })
	close(release)
	if err := <-answered; err != nil {
		t.Errorf("the request in flight: %v", err)
	}

	pid, err := strconv.Atoi(regexp.MustCompile(`pid=(\d+)`).FindStringSubmatch(till.Agent.Log())[1])
	testbed.Must(t, err)
	envoy, err := os.FindProcess(pid)
	testbed.Must(t, err)
	testbed.Must(t, envoy.Kill())
	if code := till.Agent.Wait(); code != 1 || !strings.Contains(till.Agent.Log(), "Envoy exited: signal: killed") {
		t.Errorf("the agent of a killed Envoy ended with %d", code)
	}
	// With its only client gone, it has no connection left to wait for.
	if code := ledger.Agent.Wait(); code != 0 {
		t.Errorf("the drained agent ended with %d", code)
	}
}

func wantError(err error, text string) error {
	if err == nil || !strings.Contains(err.Error(), text) {
		return fmt.Errorf("got the error %v, want one about %q", err, text)
	}
	return nil
}

const teamSettings = `
apiVersion: networking.istio.io/v1beta1
kind: ProxyConfig
metadata: {name: all, namespace: default}
spec:
  environmentVariables: {ISTIO_META_TEAM: payments, ISTIO_META_TIER: bronze}
`

func wantInPage(t *testing.T, page string, err error, parts ...string) {
	t.Helper()
	testbed.Must(t, err)
	for _, part := range parts {
		if !strings.Contains(page, part) {
			t.Errorf("no %s in:\n%.3000s", part, page)
		}
	}
}

func TestAProxyConfigReachesTheBootstrapWithNoInjector(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{Files: map[string]string{"settings.yaml": teamSettings}})
	till := m.Join(testbed.WorkloadOptions{Name: "till", Annotations: map[string]string{
		"proxy.istio.io/config": "{drainDuration: 1m30s, proxyMetadata: {ISTIO_META_TIER: gold}}",
	}})
	dump, err := m.Ask("proxy-config", "bootstrap", till.ProxyName(), "-o", "json")
	wantInPage(t, dump, err, `"TEAM": "payments"`, `"TIER": "gold"`, `"ISTIO_VERSION": "1.29.6"`)
	info, err := till.Admin.Get("/server_info")
	wantInPage(t, info, err, `"drain_time": "90s"`)
}

func TestAnAgentRunsOnWhatAnInjectedPodHas(t *testing.T) {
	t.Parallel()
	m := ledgerMesh(t)
	pod := m.Add(testbed.WorkloadOptions{Name: "ledger-7d9", ServiceAccount: "ledger", Labels: map[string]string{"app": "ledger"}})
	pod.ServeHTTP(8080, testbed.EchoHandler("ledger"))
	metrics := &http.Server{Handler: probedApplication()}
	listener := pod.Listen(t, pod.Addr(9102)) // not on loopback, where the agent asks first
	go func() { _ = metrics.Serve(listener) }()
	info := t.TempDir()
	testbed.WriteFile(t, filepath.Join(info, "labels"), "app=\"ledger\"\nversion=\"v7\"")
	testbed.WriteFile(t, filepath.Join(info, "annotations"), `note="two\nlines"`)

	_, err := pod.Run(exec.Command(testbed.Binary(t), "agent", "capture", "--pod-info-dir", info))
	testbed.Must(t, err)
	agent := exec.Command(testbed.Binary(t), "agent", "sidecar", "--pod-info-dir", info, "--work-dir", testbed.ShortTempDir(t),
		"--token-file", m.Token("default", "ledger"), "--root-cert", filepath.Join(m.StateDir, "ca", "root-cert.pem"))
	agent.Env = []string{
		"TELLTALE_ENVOY=" + testbed.EnvoyPath(t),
		"POD_NAME=ledger-7d9", "POD_NAMESPACE=default", "SERVICE_ACCOUNT=ledger", "INSTANCE_IP=" + pod.IP,
		`PROXY_CONFIG={"discoveryAddress": "` + m.TLSAddr + `", "concurrency": 1}`, "ISTIO_META_WORKLOAD_NAME=ledger",
		`ISTIO_PROMETHEUS_ANNOTATIONS={"scrape": "true", "path": "/metrics", "port": "9102"}`,
		`ISTIO_KUBE_APP_PROBERS={"/app-health/app/readyz": {"httpGet": {"path": "/", "port": 8080, "scheme": "HTTP"}, "timeoutSeconds": 30},
			"/app-health/app/livez": {"httpGet": {"path": "/?status=500", "port": 8080}},
			"/app-health/app/startupz": {"tcpSocket": {"port": 8081}}}`,
	}
	pod.Agent = pod.StartAsProxy(t, "agent", agent)
	_, err = pod.Run(exec.Command(testbed.Binary(t), "agent", "wait"))
	testbed.Must(t, err)

	// The kubelet has no certificate, so it gets only to the agent's ports.
	for url, status := range map[string]int{
		":15021/healthz/ready": 200, ":15020/app-health/app/readyz": 200, ":15020/app-health/app/livez": 500,
		":15020/app-health/app/startupz": 500, ":15020/app-health/other/readyz": 404, ":15021/stats/prometheus": 404,
	} {
		testbed.Must(t, m.Expect(status, "http://"+pod.IP+url)())
	}
	if reply, err := m.Call("http://" + pod.Addr(8080)); err == nil {
		t.Errorf("plain text got through STRICT: %+v", reply)
	}
	reply, err := testbed.Send(m.Client(), http.MethodPost, "http://"+pod.IP+":15020/quitquitquit")
	if err != nil || reply.Status != http.StatusForbidden {
		t.Errorf("another host asked the agent to quit, and got %d, %v", reply.Status, err)
	}
	page, err := testbed.Fetch(m.Client(), "http://"+pod.IP+":15020/stats/prometheus")
	wantInPage(t, page, err, "envoy_server_live{} 1", `{cluster_name="xds-grpc"}`, "istio_agent_cert_expiry_seconds", "orders_total 7")
	dump, err := m.Ask("proxy-config", "bootstrap", pod.ProxyName(), "-o", "json")
	wantInPage(t, dump, err, `"version": "v7"`, `"note": "two\nlines"`, `"WORKLOAD_NAME": "ledger"`, `"cluster": "ledger.default"`)
}
