package metrics

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"telltale/test/testbed"
)

const catalogService = `{apiVersion: v1, kind: Service, metadata: {name: catalog, namespace: shop},
  spec: {clusterIP: 10.96.0.1, selector: {app: catalog}, ports: [{name: http, port: 8080}, {name: grpc, port: 8081}]}}`

const metricsOn = `{apiVersion: telemetry.istio.io/v1, kind: Telemetry, metadata: {name: metrics, namespace: istio-system},
  spec: {metrics: [{providers: [{name: prometheus}]}]}}`

// pair is a client and a server, each with its sidecar, and what their requests have taken.
type pair struct {
	till, catalog *testbed.Workload
	call          func() error
	latencies     []time.Duration
}

func startPair(b *testing.B, protocol string, files map[string]string) *pair {
	m := testbed.NewMesh(b, testbed.MeshOptions{Capture: true, Files: files})
	all := m.JoinAll(member("till-v1", "till", "version=v1"), member("catalog-v2", "catalog", "version=v2"))
	p := &pair{till: all[0], catalog: all[1]}
	if protocol == "grpc" {
		p.catalog.EchoGRPC(8081)
		client := healthClient(b, p.till)
		p.call = func() error {
			_, err := client.Check(b.Context(), &healthpb.HealthCheckRequest{})
			return err
		}
	} else {
		p.catalog.EchoHTTP(8080)
		client := &http.Client{Transport: &http.Transport{DialContext: p.till.DialContext}}
		p.call = func() error {
			reply, err := testbed.Send(client, http.MethodGet, catalogHTTP, catalogHost)
			if err == nil && !reply.Echo.MutualTLS() {
				err = fmt.Errorf("no mutual TLS: %v", reply)
			}
			return err
		}
	}
	testbed.Must(b, p.call())
	return p
}

// cpu is the seconds that both Envoys and their agents have used.
func (p *pair) cpu(b *testing.B) (seconds float64) {
	for _, w := range []*testbed.Workload{p.till, p.catalog} {
		_, rest, _ := strings.Cut(w.Agent.Log(), " pid=")
		pid, err := strconv.Atoi(strings.Fields(rest)[0])
		testbed.Must(b, err)
		seconds += cpuOf(b, pid) + cpuOf(b, w.Agent.PID())
	}
	return seconds
}

func cpuOf(b *testing.B, pid int) float64 {
	process, err := procfs.NewProc(pid)
	testbed.Must(b, err)
	stat, err := process.Stat()
	testbed.Must(b, err)
	return stat.CPUTime()
}

// BenchmarkCost sends requests through two sidecars over mutual TLS, one at a time on one connection.
// A mesh with metrics and one without take turns, so that both meet the same noise.
func BenchmarkCost(b *testing.B) {
	for _, protocol := range []string{"http", "grpc"} {
		b.Run(protocol, func(b *testing.B) { measureCost(b, protocol) })
	}
}

func measureCost(b *testing.B, protocol string) {
	pairs := map[string]*pair{
		"off": startPair(b, protocol, map[string]string{"catalog.yaml": catalogService}),
		"on":  startPair(b, protocol, map[string]string{"catalog.yaml": catalogService, "metrics.yaml": metricsOn}),
	}
	before := map[string]float64{"off": pairs["off"].cpu(b), "on": pairs["on"].cpu(b)}
	for b.Loop() {
		for _, p := range pairs {
			began := time.Now()
			testbed.Must(b, p.call())
			p.latencies = append(p.latencies, time.Since(began))
		}
	}
	for name, p := range pairs {
		slices.Sort(p.latencies)
		b.ReportMetric(float64(p.latencies[len(p.latencies)/2].Microseconds()), fmt.Sprint(name, "-median-µs"))
		b.ReportMetric(float64(p.latencies[len(p.latencies)/100].Microseconds()), fmt.Sprint(name, "-p1-µs")) // for a busy machine
		b.ReportMetric((p.cpu(b)-before[name])*1e6/float64(b.N), fmt.Sprint(name, "-sidecars-cpu-µs"))
	}
	_, err := scrape(pairs["on"].catalog, "istio_requests_total", "source_principal=spiffe://cluster.local/ns/shop/sa/till")
	testbed.Must(b, err)
}
