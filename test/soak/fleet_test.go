package soak

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"

	"telltale/internal/envoy/compiled"
	"telltale/test/testbed"
)

const (
	fleetServices   = 20
	fleetNamespaces = 10
)

func fleetHost(n int) string { return fmt.Sprintf("s%d.example", n) }

// fleetService is a service with a subset and a route, all under names that no other n gives.
func fleetService(n int) string {
	return fmt.Sprintf(`apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: s%[1]d, namespace: fleet}
spec:
  hosts: [%[2]s]
  ports: [{number: 8000, name: http, protocol: HTTP}]
  resolution: STATIC
  endpoints: [{address: 10.1.%[3]d.%[4]d, labels: {version: v%[1]d}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: s%[1]d, namespace: fleet}
spec: {host: %[2]s, subsets: [{name: v%[1]d, labels: {version: v%[1]d}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: s%[1]d, namespace: fleet}
spec: {hosts: [%[2]s], http: [{route: [{destination: {host: %[2]s, subset: v%[1]d}}]}]}
`, n, fleetHost(n), n/256%256, n%256)
}

// writeFleetService replaces the service that is fleetServices older.
func (s *shop) writeFleetService(n int) {
	s.Write(fmt.Sprintf("fleet-%d.yaml", n%fleetServices), fleetService(n))
}

func (s *shop) writeFleet() {
	for n := range fleetServices {
		s.writeFleetService(n)
	}
}

// simulate connects a client that subscribes and ACKs as a sidecar does. Even ones speak delta.
func (s *shop) simulate(t *testing.T, n int, namespace string) *testbed.XDSClient {
	node := &corev3.Node{Id: fmt.Sprintf("sidecar~10.2.%d.%d~p%d.%s~%[4]s.svc.cluster.local", n/256%256, n%256, n, namespace)}
	client := testbed.DialXDS(t, s.XDSAddr, n%2 == 0, node,
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)), // a dial that times out in the crowd is tried again, as by a proxy
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return s.DialContext(ctx, "tcp", address) }))
	go func() { _ = client.Follow("") }() // until the stream ends
	return client
}

func (s *shop) simulateAtOnce(t *testing.T, count int) []*testbed.XDSClient {
	fleet := make([]*testbed.XDSClient, count)
	var dials sync.WaitGroup
	for n := range fleet {
		dials.Go(func() { fleet[n] = s.simulate(t, n, fmt.Sprint("team-", n%fleetNamespaces)) })
	}
	if dials.Wait(); t.Failed() {
		t.FailNow()
	}
	return fleet
}

// awaitService waits until every client has the cluster, the endpoints and the route of a service.
func awaitService(t *testing.T, fleet []*testbed.XDSClient, n int) {
	t.Helper()
	cluster := fmt.Sprintf("outbound|8000|v%d|%s", n, fleetHost(n))
	for i, client := range fleet {
		testbed.Eventually(t, func() error {
			routes := client.Held(compiled.Route)["8000"]
			if client.Held(compiled.Cluster)[cluster] == nil || client.Held(compiled.Endpoint)[cluster] == nil ||
				routes == nil || !bytes.Contains(routes.Bytes(), []byte(cluster)) {
				return fmt.Errorf("proxy %d lacks a part of %s", i, cluster)
			}
			return nil
		})
	}
}

func (s *shop) testReconnects(t *testing.T) {
	s.writeFleet()
	requests := ask(t, s.delta, s.sotw)
	fleet := s.simulateAtOnce(t, *proxies)
	awaitService(t, fleet, 0)

	s.Serve.Kill()
	for _, client := range fleet {
		testbed.Must(t, client.Conn.Close())
	}
	s.writeFleetService(fleetServices)
	s.StartServe()
	s.WaitReady()
	start := time.Now()
	fleet = s.simulateAtOnce(t, *proxies)
	awaitService(t, fleet, fleetServices)
	s.sync(t, shopProxies+*proxies)
	trial := fmt.Sprintf("%d proxies reconnecting", *proxies)
	figure("%s: all synced in %s; serve used %.1f s of CPU and holds %.0f MiB", trial, time.Since(start).Round(100*time.Millisecond),
		s.Metric("process_cpu_seconds_total"), s.Metric("process_resident_memory_bytes")/mebibyte)
	requests.stopClean(t, trial, requestsFailed)
}

const (
	mebibyte     = 1 << 20
	churnProxies = 20
	churnPause   = 250 * time.Millisecond
	churnSamples = 20
)

// Every name is new, so whatever serve forgets to drop piles up.
func (s *shop) testChurn(t *testing.T) {
	s.writeFleet()
	requests := ask(t, s.delta, s.sotw)
	fleet := s.simulateAtOnce(t, churnProxies)
	s.sync(t, shopProxies+churnProxies)

	var heap, goroutines []float64
	n, start := fleetServices, time.Now()
	for len(heap) < churnSamples {
		n++
		s.writeFleetService(n)
		testbed.Must(t, fleet[n%churnProxies].Conn.Close())
		fleet[n%churnProxies] = s.simulate(t, n, fmt.Sprint("team-", n))
		if n%20 == 0 {
			s.rollOut(t)
		}
		time.Sleep(min(churnPause, *churn/churnSamples))
		if time.Since(start) > *churn*time.Duration(len(heap)+1)/churnSamples {
			_, err := s.Get("/debug/pprof/heap?gc=1")
			testbed.Must(t, err)
			heap, goroutines = append(heap, s.Metric("go_memstats_heap_alloc_bytes")/mebibyte), append(goroutines, s.Metric("go_goroutines"))
		}
	}
	awaitService(t, fleet, n)
	s.sync(t, shopProxies+churnProxies)
	trial := fmt.Sprint(*churn, " of churn")
	figure("%s: %d services and as many proxies replaced", trial, n-fleetServices)
	wantFlat(t, trial+": MiB of live heap", heap, 2)
	wantFlat(t, trial+": goroutines", goroutines, 10)
	requests.stopClean(t, trial, requestsFailed)
}

// wantFlat compares the last quarter of the samples with the second, since the first is warm-up.
// A leak raises the lowest sample, which a collection that is late does not.
func wantFlat(t *testing.T, what string, samples []float64, noise float64) {
	t.Helper()
	quarter := len(samples) / 4
	early, late := slices.Min(samples[quarter:2*quarter]), slices.Min(samples[len(samples)-quarter:])
	figure("%s: %.1f in the second quarter, %.1f in the last; all samples %.0f", what, early, late, samples)
	if late > 1.1*early+noise {
		t.Errorf("%s grew from %.1f to %.1f", what, early, late)
	}
}
