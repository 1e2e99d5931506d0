package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/control/ca"
	"telltale/internal/envoy/compiled"
	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/spiffe"
	"telltale/test/testbed"
)

const edgeGateway = `apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: %s, namespace: shop}
spec:
  selector: {istio: ingress}
  servers:
  - port: {number: %d, name: http, protocol: HTTP}
    bind: 127.0.0.1
    hosts: ["*"]
`

const edgeRoute = `apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: web, namespace: shop}
spec:
  hosts: ["*"]
  gateways: [edge]
  http:
  - retries: {attempts: 0}
    route: [{destination: {host: web.example, subset: %s}}]
`

const webSubsets = `apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: web, namespace: shop}
spec:
  host: web.example
  subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]
`

const webService = `apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: web, namespace: shop}
spec:
  hosts: [web.example]
  ports: [{number: 80, name: http, protocol: HTTP}]
  resolution: STATIC
  endpoints:
`

// edge is a gateway Envoy in front of three backends, which answer v1, v2-a and v2-b.
type edge struct {
	*testbed.Serve
	t        *testing.T
	port     int
	backends map[string]int
}

func startEdge(t *testing.T, protocol string) *edge {
	e := &edge{Serve: testbed.NewServe(t), t: t, port: testbed.FreePort(t), backends: map[string]int{}}
	for _, name := range []string{"v1", "v2-a", "v2-b"} {
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, name) }))
		t.Cleanup(backend.Close)
		e.backends[name] = backend.Listener.Addr().(*net.TCPAddr).Port
	}
	e.Write("gateway.yaml", fmt.Sprintf(edgeGateway, "edge", e.port))
	e.Write("route.yaml", fmt.Sprintf(edgeRoute, "v1"))
	e.Write("subsets.yaml", webSubsets)
	e.run("v1", "v2-a", "v2-b")
	e.Start()
	testbed.Start(t, "agent", exec.Command(testbed.Binary(t), "agent", "router", "--name", "ingress", "-n", "shop",
		"-l", "istio=ingress", "--ip", "127.0.0.1", "--xds-addr", e.XDSAddr, "--xds-protocol", protocol,
		"--envoy", testbed.EnvoyPath(t), "--concurrency", "1", "--work-dir", testbed.ShortTempDir(t),
		"--admin-port", "0", "--status-port", "0", "--health-port", "0", "--prometheus-port", "0"))
	e.Sync(1)
	return e
}

func (e *edge) run(backends ...string) {
	service := webService
	for _, name := range backends {
		service += fmt.Sprintf("  - {address: 127.0.0.1, ports: {http: %d}, labels: {version: %s}}\n", e.backends[name], name[:2])
	}
	e.Write("service.yaml", service)
}

func (e *edge) request() (string, error) {
	return testbed.Fetch(testbed.NewClient(), "http://"+testbed.Loopback(e.port))
}

// reaches waits until a run of requests finds exactly these backends.
func (e *edge) reaches(want ...string) {
	e.t.Helper()
	testbed.Eventually(e.t, func() error {
		seen := map[string]bool{}
		for range 20 {
			body, err := e.request()
			if err != nil {
				return err
			}
			seen[body] = true
		}
		for _, name := range want {
			if !seen[name] || len(seen) != len(want) {
				return fmt.Errorf("reached %v, want %v", seen, want)
			}
		}
		return nil
	})
}

// keepAsking sends requests until the test ends, and fails it if one fails.
func (e *edge) keepAsking() {
	var done atomic.Bool
	var load sync.WaitGroup
	load.Go(func() {
		for ; !done.Load(); time.Sleep(5 * time.Millisecond) {
			if _, err := e.request(); err != nil {
				e.t.Errorf("a request failed: %v", err)
				return
			}
		}
	})
	e.t.Cleanup(func() {
		done.Store(true)
		load.Wait()
	})
}

// wantCommand runs a command against serve, and checks its exit code and that each pattern matches.
func wantCommand(t *testing.T, s *testbed.Serve, command string, wantCode int, patterns ...string) string {
	t.Helper()
	output, code := s.Ask(strings.Fields(command)...)
	for _, pattern := range append(patterns, "") {
		if code != wantCode || !regexp.MustCompile(pattern).MatchString(output) {
			t.Fatalf("telltale %s exited with %d; want %d and %q in:\n%s", command, code, wantCode, pattern, output)
		}
	}
	return output
}

func (e *edge) pushes() (counts [4]float64) {
	for i, t := range []string{"cds", "eds", "lds", "rds"} {
		counts[i] = e.Metric(`pilot_xds_pushes{type="` + t + `"}`)
	}
	return counts
}

// edit makes a change and checks how many responses of CDS, EDS, LDS and RDS it takes.
func (e *edge) edit(want [4]float64, change func()) {
	e.t.Helper()
	before := e.pushes()
	change()
	e.Sync(1)
	got := e.pushes()
	for i := range got {
		got[i] -= before[i]
	}
	if got != want {
		e.t.Fatalf("the edit took %v responses, want %v", got, want)
	}
}

func TestServeDrivesAnEnvoyThroughEditsANackAndARestart(t *testing.T) {
	for _, protocol := range []string{"sotw", "delta"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			e := startEdge(t, protocol)
			e.reaches("v1")
			e.keepAsking()
			wantCommand(t, e.Serve, "proxy-status", 0, `ingress.shop +Kubernetes +SYNCED +SYNCED +SYNCED +SYNCED +NOT SENT`)
			wantCommand(t, e.Serve, "ps -o json", 0, `"protocol": "`+protocol+`"`)

			e.edit([4]float64{3: 1}, func() { e.Write("route.yaml", fmt.Sprintf(edgeRoute, "v2")) })
			e.reaches("v2-a", "v2-b")
			e.edit([4]float64{1: 1}, func() { e.run("v1", "v2-b") })
			e.reaches("v2-b")
			e.edit([4]float64{}, func() { e.Write("subsets.yaml", "# A comment.\n"+webSubsets) })

			e.showsItsConfig()
			e.reportsANack()

			e.Kill()
			e.Start()
			e.Sync(1)
			for _, typ := range []string{"cds", "eds", "lds", "rds"} {
				// An empty response is about 100 bytes.
				if sent := e.Metric(`telltale_xds_sent_bytes_total{type="` + typ + `"}`); protocol == "delta" && sent > 100 {
					t.Errorf("%v bytes of %s were sent again after the restart", sent, typ)
				}
			}
			e.Write("route.yaml", fmt.Sprintf(edgeRoute, "v1"))
			e.reaches("v1")
			if code := e.Stop(); code != 0 {
				t.Errorf("serve exited with %d on SIGTERM", code)
			}
			e.reaches("v1")
		})
	}
}

func (e *edge) showsItsConfig() {
	wantCommand(e.t, e.Serve, "pc c ingress.shop --subset v2", 0, `web.example +80 +v2 +outbound +EDS +web.shop\n$`)
	wantCommand(e.t, e.Serve, "pc ep ingress -n shop --cluster outbound|80|v2|web.example", 0,
		fmt.Sprintf(`CLUSTER\n127.0.0.1:%d +HEALTHY +OK +outbound\S+\n$`, e.backends["v2-b"]))
	wantCommand(e.t, e.Serve, "pc all ingress.shop", 0,
		fmt.Sprintf(`127.0.0.1 +%d +ALL +Route: http.%[1]d`, e.port), `\* +/\* +web.shop`, `router~127.0.0.1~ingress.shop\S+ +1.29.6 +1.\d+`)
	wantCommand(e.t, e.Serve, "pc r nobody.shop", 2, "no such proxy is connected")
}

// Only the proxy can know that a port is taken.
func (e *edge) reportsANack() {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(e.t, err)
	defer func() { _ = taken.Close() }()
	e.Write("clash.yaml", fmt.Sprintf(edgeGateway, "clash", taken.Addr().(*net.TCPAddr).Port))
	blame := `clash.yaml:\d+:\d+: Gateway shop/clash spec.servers\[0\]`
	wantCommand(e.t, e.Serve, "wait --timeout 1m", 1, `ingress.shop: LDS \S+ rejected: .*cannot bind`, blame)
	wantCommand(e.t, e.Serve, "proxy-status", 1, `SYNCED +REJECTED`, blame)
	e.WaitForLog("Gateway shop/clash spec.servers[0]")
	e.reaches("v2-b")
	if n := e.Metric(`pilot_total_xds_rejects{type="lds"}`); n != 1 {
		e.t.Errorf("%v rejections, want the one", n)
	}
	e.Write("clash.yaml", "# Nothing is left.\n")
	e.Sync(1)
}

func gatewayNode(name, namespace string) *corev3.Node {
	metadata, _ := structpb.NewStruct(map[string]any{"LABELS": map[string]any{"istio": "ingress"}})
	return &corev3.Node{Id: fmt.Sprintf("router~10.0.0.1~%s.%s~%[2]s.svc.cluster.local", name, namespace), Metadata: metadata}
}

func TestNoProxyIsAnsweredWhileAFileCannotBeRead(t *testing.T) {
	t.Parallel()
	s := testbed.NewServe(t)
	s.Write("service.yaml", webService+"  - {address: 10.0.0.9")
	s.Launch()
	s.WaitForLog("service.yaml")
	proxy := testbed.DialXDS(t, s.XDSAddr, true, gatewayNode("early", "shop"))
	proxy.Subscribe(compiled.Cluster)
	wantCommand(t, s, "wait", 1, "not ready", `service.yaml:\d+`)
	if _, err := s.Get("/ready"); err == nil {
		t.Fatal("serve is ready")
	}
	s.Write("service.yaml", webService+"  - {address: 10.0.0.9}")
	if _, err := proxy.Recv(); err != nil || proxy.Held(compiled.Cluster)["outbound|80||web.example"] == nil {
		t.Fatalf("the first response lacks the service: %v", err)
	}
}

func TestWaitSeesAFileWrittenInPlaceAndNamesAHold(t *testing.T) {
	t.Parallel()
	s := testbed.NewServe(t)
	s.Write("subsets.yaml", webSubsets)
	s.Start()
	testbed.Must(t, os.WriteFile(filepath.Join(s.ConfigDir, "subsets.yaml"),
		[]byte(strings.Replace(webSubsets, "host: web.example", "host: ''", 1)), 0o600))
	wantCommand(t, s, "wait", 1, `DestinationRule shop/web is held \(invalid`, `subsets.yaml:5:`)
	if n := s.Metric(`telltale_held_objects{kind="DestinationRule",reason="invalid"}`); n != 1 {
		t.Errorf("%v objects are held", n)
	}
	s.Write("subsets.yaml", webSubsets)
	wantCommand(t, s, "wait", 0, "in effect on 0 proxies")
	wantCommand(t, s, "wait --proxies 1 --timeout 1s", 1, "0 of the 1 proxies")
}

func TestWaitFailsWhenAGracePeriodRunsOut(t *testing.T) {
	t.Parallel()
	s := testbed.NewServe(t, "--grace", "2s")
	s.Write("service.yaml", webService+"  - {address: 10.0.0.9}\n---\n"+webSubsets)
	s.Start()
	// On a busy machine the period may be over before the command has begun.
	subset := 0
	testbed.Eventually(t, func() error {
		subset++
		s.Write("route.yaml", fmt.Sprintf(edgeRoute, fmt.Sprint("typo-", subset)))
		output, code := s.Ask("wait")
		if code != 1 || !regexp.MustCompile(`VirtualService shop/web: the grace period ran out.*\n.*route.yaml:9:.*"typo-`).MatchString(output) {
			return fmt.Errorf("telltale wait exited with %d:\n%s", code, output)
		}
		return nil
	})
	wantCommand(t, s, "wait", 0)
}

const tlsGateway = `apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: secure, namespace: shop}
spec:
  selector: {istio: ingress}
  servers:
  - port: {number: 8443, name: https, protocol: HTTPS}
    hosts: ["*"]
    tls: {mode: SIMPLE, credentialName: site}
---
apiVersion: v1
kind: Secret
metadata: {name: site, namespace: shop}
type: kubernetes.io/tls
stringData: {tls.crt: %q, tls.key: %q}
`

// provenAs has a connection present a certificate for the default service account of a namespace, or none.
func provenAs(t *testing.T, s *testbed.Serve, namespace string) grpc.DialOption {
	root, err := ca.Load(t.Context(), ca.StateFolder(s.StateDir))
	testbed.Must(t, err)
	config := &tls.Config{ServerName: pki.ServerName, RootCAs: x509.NewCertPool()}
	roots, err := os.ReadFile(filepath.Join(s.StateDir, "ca", pki.RootFile))
	testbed.Must(t, err)
	config.RootCAs.AppendCertsFromPEM(roots)
	if namespace != "" {
		key, keyPEM, err := pki.NewKey()
		testbed.Must(t, err)
		chain, err := root.Issue(spiffe.Identity{Namespace: namespace, ServiceAccount: "default"},
			spiffe.DefaultTrustDomain, key.Public(), time.Hour)
		testbed.Must(t, err)
		pair, err := tls.X509KeyPair([]byte(strings.Join(chain, "\n")), keyPEM)
		testbed.Must(t, err)
		config.Certificates = []tls.Certificate{pair}
	}
	return grpc.WithTransportCredentials(credentials.NewTLS(config))
}

func TestAKeyReachesOnlyAProxyThatHasProvedWhoItIs(t *testing.T) {
	t.Parallel()
	site, err := ca.NewMaterial()
	testbed.Must(t, err)
	s := testbed.NewServe(t)
	s.Write("secure.yaml", fmt.Sprintf(tlsGateway, site.Cert, site.Key))
	s.Start()
	ask := func(addr string, options ...grpc.DialOption) (testbed.XDSResponse, error) {
		proxy := testbed.DialXDS(t, addr, true, gatewayNode("ingress", "shop"), options...)
		proxy.Subscribe(compiled.Secret, "kubernetes://site")
		return proxy.Recv()
	}
	if r, err := ask(s.TLSAddr, provenAs(t, s, "shop")); err != nil || len(r.Resources) != 1 {
		t.Errorf("the gateway got %+v, %v", r, err)
	}
	if r, err := ask(s.XDSAddr); err != nil || len(r.Resources) != 0 {
		t.Errorf("the plain-text port gave %+v, %v", r, err)
	}
	for namespace, want := range map[string]codes.Code{"": codes.Unauthenticated, "other": codes.PermissionDenied} {
		if _, err := ask(s.TLSAddr, provenAs(t, s, namespace)); status.Code(err) != want {
			t.Errorf("a caller from %q got %v, want %s", namespace, err, want)
		}
	}
	if dump := wantCommand(t, s, "dump", 0, "name: site", "tls.key"); strings.Contains(dump, strings.Split(string(site.Key), "\n")[1]) ||
		strings.Contains(dump, "LS0tLS1CRUdJTi") {
		t.Errorf("the dump has the Secret's content:\n%s", dump)
	}
}

func TestADumpRendersAsItsFolderDoes(t *testing.T) {
	t.Parallel()
	s := testbed.NewServe(t)
	s.Write("mesh.yaml", strings.Join([]string{
		fmt.Sprintf(edgeGateway, "edge", 8080), fmt.Sprintf(edgeRoute, "v1"), webSubsets, webService + "  - {address: 10.0.0.9}\n", `
apiVersion: v1
kind: Pod
metadata: {name: ingress, namespace: shop, labels: {istio: ingress}}
spec:
  containers:
  - {name: istio-proxy, image: auto, args: [proxy, router]}
  - {name: app, image: app, env: [{name: DB, value: hunter2}]}
status: {podIP: 10.0.0.1}
`}, "---\n"))
	s.Start()
	want, _ := testbed.Run(t, "render", "-o", "json", "--proxy", "ingress.shop", s.ConfigDir)
	if !json.Valid([]byte(want)) || !strings.Contains(want, "outbound|80|v1|web.example") {
		t.Fatalf("the folder renders as:\n%s", want)
	}
	for _, format := range []string{"yaml", "json"} {
		file, dump := filepath.Join(t.TempDir(), "dump."+format), wantCommand(t, s, "dump -o "+format, 0)
		testbed.WriteFile(t, file, dump)
		if got, _ := testbed.Run(t, "render", "-o", "json", "--proxy", "ingress.shop", file); got != want || strings.Contains(dump, "hunter2") {
			t.Errorf("the dump has a password, or renders otherwise:\n%s\n%.500s", dump, got)
		}
	}
}

func TestTheCommandsAskEveryReplica(t *testing.T) {
	t.Parallel()
	first, second := testbed.NewServe(t), testbed.NewServe(t, "--xds-addr", "127.0.0.1:0")
	second.ConfigDir = first.ConfigDir
	first.Start()
	second.Start()
	second.XDSAddr = regexp.MustCompile(`listening: xds=(\S+)`).FindStringSubmatch(second.Log())[1]
	proxies := []*testbed.XDSClient{
		testbed.DialXDS(t, first.XDSAddr, true, gatewayNode("a", "shop")),
		testbed.DialXDS(t, second.XDSAddr, false, gatewayNode("b", "shop")),
	}
	for _, proxy := range proxies {
		go proxy.Follow("") //nolint:errcheck // it ends with the test
	}
	both := " --server " + second.HTTPAddr
	wantCommand(t, first, "wait --timeout 1m --proxies 2"+both, 0, "in effect on 2 proxies")

	first.Write("service.yaml", webService+"  - {address: 10.0.0.9}")
	wantCommand(t, first, "wait --timeout 1m"+both, 0)
	for i, proxy := range proxies {
		if proxy.Held(compiled.Endpoint)["outbound|80||web.example"] == nil {
			t.Errorf("wait ended before proxy %d had the service", i)
		}
	}
	wantCommand(t, first, "proxy-status"+both, 0, `a.shop .*`+first.HTTPAddr, `b.shop .*`+second.HTTPAddr)
	wantCommand(t, first, "pc c b.shop"+both, 2, "does not run under telltale agent")
	second.Kill()
	wantCommand(t, first, "wait"+both, 2, "cannot reach the control plane at "+second.HTTPAddr)
}
