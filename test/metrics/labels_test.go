package metrics

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"telltale/test/testbed"
)

const (
	fromTill = ` source_workload=till-v1 source_workload_namespace=shop source_app=till source_version=v1 source_cluster=Kubernetes
		source_canonical_service=checkout source_canonical_revision=v1 source_principal=spiffe://cluster.local/ns/shop/sa/till `
	toCatalog = ` destination_workload=catalog-v2 destination_workload_namespace=shop destination_app=catalog destination_version=v2
		destination_cluster=Kubernetes destination_canonical_service=catalog destination_canonical_revision=2.4.1
		destination_service=catalog.shop.svc.cluster.local destination_service_name=catalog destination_service_namespace=shop `
	mutual = ` connection_security_policy=mutual_tls destination_principal=spiffe://cluster.local/ns/shop/sa/catalog response_flags=- `

	fromNobody = ` source_workload=unknown source_workload_namespace=unknown source_app=unknown source_version=unknown
		source_canonical_service=unknown source_canonical_revision=latest source_principal=unknown connection_security_policy=none `
)

const fewerLabels = `
apiVersion: telemetry.istio.io/v1
kind: Telemetry
metadata: {name: fewer, namespace: shop}
spec:
  selector: {matchLabels: {app: till}}
  metrics:
  - overrides:
    - tagOverrides:
        destination_workload: {operation: REMOVE}
        destination_app: {value: "'hidden'"}
        host: {value: request.host}
        x-tenant: {value: "'x-tenant' in request.headers ? request.headers['x-tenant'] : 'none'"}
        port: {value: string(destination.port)}
        area:
          value: |
            has(request.url_path) && request.url_path.startsWith('/') && !request.host.endsWith('.com')
              && size(request.host) > int('1')
              ? (response.code in [200, 201] || request.path.contains(')') ? 'good' : 'bad') : 'other'
        deepest: {value: "[[[[[1]]]]][0][0][0][0][0] == 1"}
        # Envoy or Prometheus would refuse these.
        le: {value: "'1'"}
        2xx: {value: "'1'"}
        peer: {value: upstream_peer.app}
        lower: {value: request.host.lowerAscii()}
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: closed, namespace: shop}
spec: {workloadSelector: {labels: {app: legacy}}, outboundTrafficPolicy: {mode: REGISTRY_ONLY}}
`

func TestStandardMetrics(t *testing.T) {
	s := startShop(t)
	testbed.Must(t, s.trade())

	t.Run("both ends name both workloads", func(t *testing.T) {
		for reporter, w := range map[string]*testbed.Workload{"source": s.till, "destination": s.catalog} {
			both := "telltale_peer= reporter=" + reporter + fromTill + toCatalog + mutual
			for _, metric := range []string{"requests_total", "request_duration_milliseconds", "request_bytes", "response_bytes"} {
				wantCount(t, w, "istio_"+metric, 1, both+"request_protocol=http response_code=404 grpc_response_status=")
				wantCount(t, w, "istio_"+metric, 1, both+"request_protocol=grpc response_code=200 grpc_response_status=0")
			}
			wantCount(t, w, "istio_tcp_connections_opened_total", 1, both+"request_protocol=tcp")
			wantCount(t, w, "istio_tcp_connections_closed_total", 1, both+"request_protocol=tcp")
			wantCount(t, w, "istio_tcp_received_bytes_total", 34, both)
			wantCount(t, w, "istio_tcp_sent_bytes_total", 45, both)
		}
		wantCount(t, s.catalog, "istio_tcp_connections_opened_total", 1, fromNobody+toCatalog)
		wantCount(t, s.ingress, "istio_requests_total", 1, "reporter=source source_workload=ingress"+toCatalog+mutual)
		wantCount(t, s.catalog, "istio_requests_total", 1, "source_workload=ingress source_version=unknown"+toCatalog+mutual)
		wantCount(t, s.catalog, "istio_requests_total", 1, "destination_service=ledger.example destination_workload=ledger")
		wantCount(t, s.catalog, "istio_requests_total", 1, "destination_workload=archive connection_security_policy=unknown")
	})

	t.Run("buckets are chosen by Istio's name for the metrics", func(t *testing.T) {
		testbed.Eventually(t, func() error {
			found, err := scrape(s.ingress, "istio_request_duration_milliseconds", "")
			if err == nil && found[0].GetHistogram().GetBucket()[0].GetUpperBound() != 7 {
				t.Errorf("got %v", found[0].GetHistogram())
			}
			return err
		})
	})
	t.Run("an open connection is counted as it goes", s.testOpenConnection)
	t.Run("gRPC messages are counted as they go", s.testMessages)
	t.Run("reports add no line to an access log", s.testAccessLogs)

	t.Run("a name given in plain text is not believed or passed on", func(t *testing.T) {
		for _, url := range []string{"http://" + s.catalog.Addr(8080), "http://" + s.ingress.Addr(8080)} {
			reply, err := s.Call(url+"?status=202", "Host: shop.example", "X-Envoy-Peer-Metadata: till-v1", "X-Envoy-Peer-Metadata-Id: till-v1")
			testbed.Must(t, err)
			if reply.Status != http.StatusAccepted || strings.Contains(reply.Body, "till-v1") {
				t.Errorf("through %s the application got: %s", url, reply.Body)
			}
		}
		wantCount(t, s.catalog, "istio_requests_total", 1, "response_code=202"+fromNobody+toCatalog)
	})

	t.Run("no application or stranger sees a workload's name", func(t *testing.T) {
		for url, host := range map[string]string{catalogHTTP: catalogHost, "http://" + s.archive.Addr(8080): "Host: outside.example"} {
			reply, err := s.till.Call(url+"?status=201", host)
			testbed.Must(t, err)
			if seen := fmt.Sprint(reply.Echo.Header, reply.Header); reply.Status != http.StatusCreated ||
				strings.Contains(seen, "till-v1") || strings.Contains(seen, "catalog-v2") {
				t.Errorf("a call to %s showed: %s", url, seen)
			}
		}
		reply, err := s.till.Call("http://10.96.0.4:8443/", "Host: egress.shop")
		testbed.Must(t, err)
		told := reply.Echo.Header.Get("X-Forwarded-Client-Cert") // A certificate in it would have the name.
		if !strings.Contains(told, "sa/till") || strings.Contains(told, "CERTIFICATE") {
			t.Errorf("a host behind an egress gateway was told: %s", told)
		}
		if leaf := certificateShownBy(t, s, s.catalog); len(leaf.URIs) != 1 || bytes.Contains(leaf.Raw, []byte("catalog-v2")) {
			t.Errorf("a stranger was shown %q", leaf.Raw)
		}
		wantCount(t, s.till, "istio_requests_total", 1,
			"destination_service=outside.example destination_service_name=PassthroughCluster destination_workload=unknown")
	})

	t.Run("a Telemetry changes any label, and blocked hosts are counted", func(t *testing.T) {
		s.Apply("fewer.yaml", fewerLabels)
		testbed.Must(t, s.till.Expect(http.StatusOK, catalogHTTP, catalogHost)())
		wantCount(t, s.till, "istio_requests_total", 1, "host=catalog.shop destination_workload= destination_app=hidden"+
			" destination_version=v2 x_tenant=none port=8080 area=good deepest=true peer= lower=")
		_, err := s.till.CallTCP(catalogTCP)
		testbed.Must(t, err)
		wantCount(t, s.till, "istio_tcp_connections_opened_total", 1, "destination_workload= port=7000 host=unknown")
		// One report that is not UTF-8 must not spoil the others.
		for _, tenant := range []string{"caf\xe9", "a" + strings.Repeat("é", 200), "plain"} {
			s.checkHealth(t, tenant)
		}
		wantCount(t, s.till, "istio_request_messages_total", 1, "x_tenant=plain")
		wantCount(t, s.till, "istio_request_messages_total", 1, "x_tenant=caf?")
		s.Serve.WaitForLog("this value of peer is left out")
		testbed.Must(t, s.legacy.Expect(http.StatusBadGateway, "http://"+s.archive.Addr(8080), "Host: outside.example")())
		wantCount(t, s.legacy, "istio_requests_total", 1, "destination_service=outside.example destination_service_name=BlackHoleCluster")
	})
}

// certificateShownBy begins mutual TLS with a sidecar from outside the mesh.
func certificateShownBy(t *testing.T, s shop, w *testbed.Workload) (leaf *x509.Certificate) {
	conn, err := s.DialContext(t.Context(), "tcp", w.Addr(7000))
	testbed.Must(t, err)
	defer func() { _ = conn.Close() }()
	keep := func(state tls.ConnectionState) error {
		leaf = state.PeerCertificates[0]
		return nil
	}
	err = tls.Client(conn, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"istio"}, VerifyConnection: keep}).Handshake()
	if leaf == nil {
		t.Fatal("no certificate was shown:", err)
	}
	return leaf
}
