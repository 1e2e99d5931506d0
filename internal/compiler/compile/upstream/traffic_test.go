package upstream_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/model/resource"
	"telltale/test/testbed"
)

// The api's port names no protocol, so both proxies sniff it. Only web may call it.
const twoSidecars = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system},
  data: {mesh: "defaultProviders: {metrics: [prometheus]}"}}
---
{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: default}, spec: {mtls: {mode: STRICT}}}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: api}
spec:
  rules: [{from: [{source: {principals: [cluster.local/ns/shop/sa/web]}}]}]
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: api}
spec:
  hosts: [api.example.com]
  location: MESH_INTERNAL
  resolution: STATIC
  ports: [{name: any, number: %[1]d, targetPort: %[2]d}]
  endpoints: [{address: 127.0.0.1, serviceAccount: api, labels: {security.istio.io/tlsMode: istio}}]
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: api}
spec:
  workloadSelector: {labels: {app: api}}
  ingress: [{port: {name: any, number: %[2]d}, bind: 127.0.0.1, defaultEndpoint: %[3]q}]
  egress: [{hosts: ["~/*"]}]
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: outside}
spec:
  hosts: [outside.example.com]
  resolution: STATIC
  ports: [{name: http, number: %[4]d, protocol: HTTP, targetPort: %[5]d}]
  endpoints: [{address: 127.0.0.1}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: outside}
spec:
  host: outside.example.com
  trafficPolicy: {tls: {mode: SIMPLE, insecureSkipVerify: true}}
`

func node(t *testing.T, app string) *corev3.Node {
	metadata, err := structpb.NewStruct(map[string]any{
		"NAMESPACE": "shop", "WORKLOAD_NAME": app, "INTERCEPTION_MODE": "NONE", "LABELS": map[string]any{"app": app},
	})
	testbed.Must(t, err)
	return &corev3.Node{Id: "sidecar~127.0.0.1~" + app + ".shop~shop.svc.cluster.local", Cluster: app, Metadata: metadata}
}

func TestStockEnvoysCallEachOther(t *testing.T) {
	app := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, caller, _ := strings.Cut(r.Header.Get("X-Forwarded-Client-Cert"), "URI=")
		_, _ = fmt.Fprint(w, r.Proto, " from ", caller)
	}))
	app.Config.Protocols = protocols(true, true)
	app.Start()
	t.Cleanup(app.Close)

	offered := make(chan []string, 10)
	outside := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	outside.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offered <- hello.SupportedProtos
		return nil, nil
	}}
	outside.StartTLS()
	t.Cleanup(outside.Close)

	apiPort, outsidePort := testbed.FreePort(t), testbed.FreePort(t)
	manifests := fmt.Sprintf(twoSidecars, apiPort, testbed.FreePort(t), app.Listener.Addr(), outsidePort,
		outside.Listener.Addr().(*net.TCPAddr).Port)
	objects, unreadable := resource.Parse("mesh.yaml", []byte(manifests), resource.Options{Namespace: "shop"})
	for _, o := range objects {
		if o.Invalid || len(unreadable) > 0 {
			t.Fatal(o.Findings, unreadable)
		}
	}
	webKeys, apiKeys := selfSigned(t, "web"), selfSigned(t, "api")
	webKeys.roots, apiKeys.roots = apiKeys.certificate, webKeys.certificate
	api, web := startEnvoy(t, objects, node(t, "api"), apiKeys), startEnvoy(t, objects, node(t, "web"), webKeys)

	for _, version := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(version+" is sniffed through mutual TLS", func(t *testing.T) {
			got := get(t, "api.example.com", apiPort, version == "HTTP/2.0")
			if want := version + " from spiffe://cluster.local/ns/shop/sa/web"; got != want {
				t.Errorf("the application saw %q, want %q", got, want)
			}
		})
	}
	t.Run("other bytes pass as TCP", func(t *testing.T) {
		conn, err := net.Dial("tcp", testbed.Loopback(apiPort))
		testbed.Must(t, err)
		defer func() { _ = conn.Close() }()
		testbed.Must(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
		// The application speaks only HTTP, and words its refusal otherwise than Envoy would.
		_, err = conn.Write([]byte("\x01 not http\r\n\r\n"))
		testbed.Must(t, err)
		if answer, _ := io.ReadAll(conn); !strings.HasSuffix(string(answer), "\r\n\r\n400 Bad Request") {
			t.Errorf("the answer is not the application's: %q", answer)
		}
	})
	t.Run("servers outside the mesh are offered no mesh protocol", func(t *testing.T) {
		get(t, "outside.example.com", outsidePort, false)
		if got := <-offered; !slices.Equal(got, []string{"http/1.1"}) {
			t.Errorf("the server was offered %q", got)
		}
	})
	t.Run("both sides count", func(t *testing.T) {
		const caller = `source_principal="spiffe://cluster.local/ns/shop/sa/web"`
		wantSample(t, web, "envoy_istio_requests_total", " 2", `reporter="source"`, `source_workload="web"`,
			`destination_service="api.example.com"`, `response_code="200"`)
		wantSample(t, api, "envoy_istio_requests_total", " 2", `reporter="destination"`, `destination_workload="api"`, caller,
			`response_code="200"`)
		wantSample(t, api, "envoy_istio_request_duration_milliseconds_count", "", caller)
		wantSample(t, api, "envoy_istio_tcp_connections_closed_total", " 1", caller)
	})
}

func protocols(http1, http2 bool) *http.Protocols {
	var p http.Protocols
	p.SetHTTP1(http1)
	p.SetUnencryptedHTTP2(http2)
	return &p
}

func get(t *testing.T, host string, port int, http2 bool) string {
	t.Helper()
	client := &http.Client{Timeout: testbed.Patience, Transport: &http.Transport{Protocols: protocols(!http2, http2)}}
	defer client.CloseIdleConnections()
	request, err := http.NewRequest(http.MethodGet, "http://"+testbed.Loopback(port), nil)
	testbed.Must(t, err)
	request.Host = host
	response, err := client.Do(request)
	testbed.Must(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s: %s %v", host, response.Status, body, err)
	}
	return string(body)
}

// wantSample waits for a Prometheus sample that has the labels and ends in value.
func wantSample(t *testing.T, envoy *testbed.Envoy, metric, value string, labels ...string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		page, err := envoy.Get("/stats/prometheus?filter=^istio")
		for line := range strings.SplitSeq(page, "\n") {
			lacks := func(label string) bool { return !strings.Contains(line, label) }
			if strings.HasPrefix(line, metric+"{") && strings.HasSuffix(line, value) && !slices.ContainsFunc(labels, lacks) {
				return nil
			}
		}
		return fmt.Errorf("no %s%s has %s (%v)", metric, value, labels, err)
	})
}
