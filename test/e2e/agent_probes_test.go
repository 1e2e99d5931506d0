package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"telltale/test/testbed"
)

func probedApplication() http.Handler {
	app := http.NewServeMux()
	for from, to := range map[string]string{
		"/to-sick": "/sick", "/to-well": "/well", "/loop": "/loop", "/to-other-host": "http://localhost:1/", "/metrics": "/metrics/",
	} {
		app.Handle(from, http.RedirectHandler(to, http.StatusTemporaryRedirect))
	}
	for path, passes := range map[string]func(*http.Request) bool{
		"/well":      func(*http.Request) bool { return true },
		"/sick":      func(*http.Request) bool { return false },
		"/100%25":    func(*http.Request) bool { return true },
		"/http2":     func(r *http.Request) bool { return r.ProtoMajor == 2 },
		"/no-accept": func(r *http.Request) bool { return r.Header["Accept"] == nil && r.Header["Accept-Encoding"] == nil },
	} {
		app.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			if !passes(r) {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
	}
	app.HandleFunc("/cut-short", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "10") })
	app.HandleFunc("/metrics/", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "orders_total 7") })
	return app
}

func TestARewrittenProbeAnswersAsTheKubeletsOwnWould(t *testing.T) {
	t.Parallel()
	portOf := func(l net.Listener) string { return strconv.Itoa(l.Addr().(*net.TCPAddr).Port) }
	plain, secure := httptest.NewUnstartedServer(probedApplication()), httptest.NewUnstartedServer(probedApplication())
	plain.Config.Protocols, secure.EnableHTTP2 = &http.Protocols{}, true
	plain.Config.Protocols.SetHTTP1(true)
	plain.Config.Protocols.SetUnencryptedHTTP2(true)
	plain.Start()
	t.Cleanup(plain.Close)
	secure.StartTLS()
	t.Cleanup(secure.Close)
	rpc, rpcListener := grpc.NewServer(grpc.Creds(credentials.NewTLS(secure.TLS))), (*testbed.Network)(nil).Listen(t, "127.0.0.1:0")
	healthpb.RegisterHealthServer(rpc, health.NewServer())
	go func() { _ = rpc.Serve(rpcListener) }()
	t.Cleanup(rpc.Stop)

	const noAnswer = 0
	get, closed := `"httpGet": {"port": `+portOf(plain.Listener), fmt.Sprint(`"httpGet": {"port": `, testbed.FreePort(t))
	cases := []struct {
		path, handler string
		want          int
	}{
		{"redirect-to-sick/readyz", get + `, "path": "/to-sick"}`, 503},
		{"redirect-to-well/readyz", get + `, "path": "/to-well"}`, 200},
		{"redirect-loop/readyz", get + `, "path": "/loop"}`, 500},
		{"redirect-to-other-host/readyz", get + `, "path": "/to-other-host"}`, 200},
		{"lone-percent/readyz", get + `, "path": "/100%"}`, 200},
		{"body-cut-short/readyz", get + `, "path": "/cut-short"}`, 500},
		{"header-turned-off/readyz", get + `, "path": "/no-accept", "httpHeaders": [{"name": "Accept", "value": ""}]}`, 200},
		{"http1/readyz", get + `, "path": "/http2"}`, 503},
		{"h2c/readyz", get + `, "path": "/http2", "protocol": "HTTP2"}`, 200},
		{"h2/readyz", `"httpGet": {"path": "/http2", "scheme": "HTTPS", "port": ` + portOf(secure.Listener) + `}`, 200},
		{"grpc-tls/readyz", `"grpc": {"mode": "TLS", "port": ` + portOf(rpcListener) + `}`, 200},
		{"grpc-plain/readyz", `"grpc": {"port": ` + portOf(rpcListener) + `}`, 500},
		{"hook-not-delivered/poststartz", closed + `}`, noAnswer},
		{"hook-without-tls/prestopz", get + `, "path": "/well", "scheme": "HTTPS"}`, 200},
	}
	hookArrived, hookMayEnd := make(chan struct{}), make(chan struct{})
	slow := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(hookArrived)
		select {
		case <-hookMayEnd:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(slow.Close)
	probes := []string{`"/app-health/slow/prestopz": {"timeoutSeconds": 60, "httpGet": {"port": ` + portOf(slow.Listener) + `}}`}
	for _, c := range cases {
		probes = append(probes, fmt.Sprintf(`"/app-health/%s": {"timeoutSeconds": 60, %s}`, c.path, c.handler))
	}
	serve, statusPort := testbed.NewServe(t), testbed.FreePort(t)
	serve.Start()
	token, _ := testbed.Run(t, "token", "create", "--state-dir", serve.StateDir)
	testbed.WriteFile(t, serve.StateDir+"/token", token)
	serve.Stop()
	cmd := exec.Command(testbed.Binary(t), "agent", "--name", "app", "--ip", "127.0.0.1", "--interception", "NONE", "--pod-info-dir", "",
		"--xds-tls-addr", serve.TLSAddr, "--token-file", serve.StateDir+"/token", "--work-dir", testbed.ShortTempDir(t),
		"--admin-port", "0", "--health-port", "0", "--prometheus-port", "0", "--termination-drain", "0s")
	cmd.Env = []string{
		"TELLTALE_ENVOY=" + testbed.EnvoyPath(t), "ISTIO_KUBE_APP_PROBERS={" + strings.Join(probes, ",") + "}",
		fmt.Sprintf("PROXY_CONFIG={\"concurrency\": 1, \"statusPort\": %d, \"proxyMetadata\": {\"NOTE\": \"it\u0092s\"}}", statusPort),
		`ISTIO_PROMETHEUS_ANNOTATIONS={"port": "` + portOf(plain.Listener) + `"}`,
	}
	agent, status := testbed.Start(t, "agent", cmd), "http://"+testbed.Loopback(statusPort)

	// The control plane is away, which is no reason for the application to fail its liveness probe.
	agent.Eventually(func() error {
		_, err := testbed.Fetch(testbed.NewClient(), status+"/healthz/ready")
		return wantError(err, "cannot get a certificate yet")
	})
	for _, c := range cases {
		if reply, err := testbed.Send(testbed.NewClient(), http.MethodGet, status+"/app-health/"+c.path); reply.Status != c.want {
			t.Errorf("%s: got %d %s %v, want %d", c.path, reply.Status, reply.Body, err, c.want)
		}
	}

	serve.Start()
	agent.WaitForLog("the proxy is ready")
	page, err := testbed.Fetch(testbed.NewClient(), status+"/stats/prometheus")
	wantInPage(t, page, err, "orders_total 7")

	// The kubelet stops the proxy and runs the application's preStop hook at the same time.
	hookEnded := make(chan error)
	go func() {
		_, err := testbed.Fetch(testbed.NewClient(), status+"/app-health/slow/prestopz")
		hookEnded <- err
	}()
	<-hookArrived
	agent.Signal(syscall.SIGTERM)
	agent.WaitForLog("waiting for the application's hook")
	close(hookMayEnd)
	testbed.Must(t, <-hookEnded)
	if code := agent.Wait(); code != 0 {
		t.Errorf("the agent ended with %d", code)
	}
}
