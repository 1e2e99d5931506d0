package metrics

import (
	"fmt"
	"net/http"
	"testing"

	"telltale/test/testbed"
)

// The histograms are off, since 2,000 of each would make a page of 100 MB.
const onlyCounters = `
apiVersion: telemetry.istio.io/v1
kind: Telemetry
metadata: {name: counters, namespace: shop}
spec:
  metrics:
  - providers: [{name: prometheus}]
    overrides:
    - {match: {metric: REQUEST_DURATION}, disabled: true}
    - {match: {metric: REQUEST_SIZE}, disabled: true}
    - {match: {metric: RESPONSE_SIZE}, disabled: true}
---
apiVersion: v1
kind: Service
metadata: {name: catalog, namespace: shop}
spec: {clusterIP: 10.96.0.1, ports: [{name: http, port: 8080}]}
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: closed, namespace: shop}
spec: {outboundTrafficPolicy: {mode: REGISTRY_ONLY}}
`

// The limits are those of docs/metrics.md.
func TestSeriesAreLimitedAndEvicted(t *testing.T) {
	m := testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Files: map[string]string{"shop.yaml": onlyCounters}})
	evicting := member("evicting", "evicting")
	evicting.Annotations = map[string]string{ // Envoy would refuse the second as it is, since it is no multiple of the first.
		"sidecar.istio.io/statsFlushInterval": "400ms", "sidecar.istio.io/statsEvictionInterval": "500ms",
	}
	all := m.JoinAll(member("crawler", "crawler"), evicting)
	call := func(w *testbed.Workload, host int) error {
		return w.Expect(http.StatusBadGateway, catalogHTTP, fmt.Sprintf("Host: h%d.example", host))()
	}

	t.Run("past 2,000 hosts the known ones go on counting", func(t *testing.T) {
		const most, more = 2000, 7
		for host := range most + more {
			testbed.Must(t, call(all[0], host))
		}
		testbed.Must(t, call(all[0], 0))
		wantCount(t, all[0], "istio_requests_total", 2, "destination_service=h0.example")
		wantCount(t, all[0], "envoy_server_stats_overflow_counter", more, "")
		if found, err := scrape(all[0], "istio_requests_total", ""); len(found) != most {
			t.Errorf("got %d series (%v)", len(found), err)
		}
	})

	t.Run("an idle series is dropped, and a busy one is kept", func(t *testing.T) {
		const idle, busy = 1, 2
		hasOnlyAfterCalling := func(hosts ...int) {
			testbed.Eventually(t, func() error {
				for _, host := range hosts {
					testbed.Must(t, call(all[1], host))
				}
				found, err := scrape(all[1], "istio_requests_total", "")
				if err == nil && len(found) != len(hosts) {
					err = fmt.Errorf("got %v", found)
				}
				return err
			})
		}
		hasOnlyAfterCalling(idle, busy)
		hasOnlyAfterCalling(busy)
	})
}
