package metrics

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"telltale/test/testbed"
)

// wantAtBothEnds is for calls from till to catalog.
func (s shop) wantAtBothEnds(t *testing.T, counts map[string]float64) {
	t.Helper()
	for metric, count := range counts {
		wantCount(t, s.till, "istio_"+metric, count, "reporter=source connection_security_policy=mutual_tls"+fromTill+toCatalog)
		wantCount(t, s.catalog, "istio_"+metric, count, "reporter=destination connection_security_policy=mutual_tls"+fromTill+toCatalog)
	}
}

// testOpenConnection follows the one connection of trade, which sent 34 bytes and got 45.
func (s shop) testOpenConnection(t *testing.T) {
	conn, err := s.till.DialContext(t.Context(), "tcp", catalogTCP)
	testbed.Must(t, err)
	defer func() { _ = conn.Close() }()
	answers := bufio.NewReader(conn)
	say := func() { // 10 bytes there, and 21 back
		_, err := fmt.Fprintln(conn, "123456789")
		testbed.Must(t, err)
		_, err = answers.ReadString('\n')
		testbed.Must(t, err)
	}
	say()
	s.wantAtBothEnds(t, map[string]float64{
		"tcp_connections_opened_total": 2, "tcp_connections_closed_total": 1, "tcp_received_bytes_total": 44, "tcp_sent_bytes_total": 66,
	})
	say()
	testbed.Must(t, conn.Close())
	s.wantAtBothEnds(t, map[string]float64{
		"tcp_connections_opened_total": 2, "tcp_connections_closed_total": 2, "tcp_received_bytes_total": 54, "tcp_sent_bytes_total": 87,
	})
}

func healthClient(t testing.TB, from *testbed.Workload) healthpb.HealthClient {
	conn, err := grpc.NewClient("passthrough:///"+catalogGRPC, grpc.WithAuthority("catalog.shop"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return from.DialContext(ctx, "tcp", address)
		}))
	testbed.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return healthpb.NewHealthClient(conn)
}

// testMessages follows the one call of trade.
func (s shop) testMessages(t *testing.T) {
	watch, err := healthClient(t, s.till).Watch(t.Context(), &healthpb.HealthCheckRequest{})
	testbed.Must(t, err)
	for _, next := range []healthpb.HealthCheckResponse_ServingStatus{
		healthpb.HealthCheckResponse_NOT_SERVING, healthpb.HealthCheckResponse_SERVING,
	} {
		_, err := watch.Recv()
		testbed.Must(t, err)
		s.health.SetServingStatus("", next)
	}
	s.wantAtBothEnds(t, map[string]float64{"request_messages_total": 2, "response_messages_total": 4})
	wantCount(t, s.till, "istio_requests_total", 1, "request_protocol=grpc") // The open call is not one yet.
}

// checkHealth makes a gRPC call by hand, since gRPC's own client takes only ASCII in a header.
func (s shop) checkHealth(t *testing.T, tenant string) {
	transport := &http.Transport{DialContext: s.till.DialContext, Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	url, emptyMessage := "http://"+catalogGRPC+"/grpc.health.v1.Health/Check", bytes.NewReader(make([]byte, 5))
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, emptyMessage)
	testbed.Must(t, err)
	request.Host, request.Header = "catalog.shop", http.Header{"Content-Type": {"application/grpc"}, "X-Tenant": {tenant}}
	response, err := transport.RoundTrip(request)
	testbed.Must(t, err)
	_, err = io.ReadAll(response.Body)
	testbed.Must(t, err)
	testbed.Must(t, response.Body.Close())
}

// testAccessLogs follows a connection and a call that each lasted for several reports. See testdata/logs.yaml.
func (s shop) testAccessLogs(t *testing.T) {
	testbed.Eventually(t, func() error {
		log := s.catalog.Agent.Log()
		for _, line := range []string{"patched TcpConnectionEnd 20\n", "/grpc.health.v1.Health/Watch HTTP/2"} {
			if !strings.Contains(log, line) {
				return fmt.Errorf("no access log has %q", line)
			}
		}
		return nil
	})
	if log := s.catalog.Agent.Log(); strings.Contains(log, "patched TcpPeriodic") || strings.Count(log, "Health/Watch") != 1 {
		t.Errorf("an open connection or call was logged:\n%s", log)
	}
}
