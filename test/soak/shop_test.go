package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"telltale/test/testbed"
)

var (
	rollouts = flag.Int("rollouts", 3, "how many roll-outs")
	kills    = flag.Int("kills", len(faults), "how many times serve is killed")
	slips    = flag.Int("slips", 2*len(slipKinds), "how many slips are made in the folder")
	proxies  = flag.Int("proxies", 40, "how many simulated proxies reconnect at once")
	churn    = flag.Duration("churn", 3*time.Second, "how long the churn lasts")
	pause    = flag.Duration("pause", 25*time.Millisecond, "between one caller's requests")
	seed     = flag.Uint64("seed", 1, "of the orders, moments and faults")
)

// The trials share one mesh, and each leaves it in order.
func TestSoak(t *testing.T) {
	t.Parallel()
	s := openShop(t).staff(t)
	t.Run("roll-outs", s.testRollouts)
	t.Run("kills", s.testKills)
	t.Run("slips", s.testSlips)
	t.Run("reconnects", s.testReconnects)
	t.Run("churn", s.testChurn)
	t.Run("restarts", s.testNothingIsResent)
}

const webService = `apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.96.0.10, selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: default, namespace: istio-system}
spec: {mtls: {mode: STRICT}}
`

const guardPolicy = `apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: guard}
spec:
  selector: {matchLabels: {app: web}}
  action: DENY
  rules: [{to: [{operation: {paths: [/admin], ports: ["8080"]}}]}]
`

// guardPatch stands for a team's own auth filter.
const guardPatch = `apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: guard}
spec:
  workloadSelector: {labels: {app: web}}
  configPatches:
  - applyTo: HTTP_FILTER
    match:
      context: SIDECAR_INBOUND
      listener: {filterChain: {filter: {name: envoy.filters.network.http_connection_manager, subFilter: {name: envoy.filters.http.router}}}}
    patch:
      operation: INSERT_BEFORE
      value:
        name: guard
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault
          abort: {http_status: 401, percentage: {numerator: 100}}
          headers: [{name: ":path", string_match: {exact: /private}}]
`

const (
	webURL      = "http://10.96.0.10"
	shopProxies = 4
)

// shop is a caller of each xDS protocol, and the service web on the workloads blue and green.
type shop struct {
	*testbed.Mesh
	delta, sotw *testbed.Workload
	servers     []*testbed.Workload // blue and green
	random      *rand.Rand
	release     int // the one that the route names
}

func openShop(t *testing.T, serveArgs ...string) *shop {
	m := testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Args: serveArgs, Files: map[string]string{
		"service.yaml": webService, "policy.yaml": guardPolicy, "patch.yaml": guardPatch, "route.yaml": route(0), "subsets.yaml": subsets(0),
	}})
	return &shop{Mesh: m, random: rand.New(rand.NewPCG(*seed, 0))}
}

// staff starts the workloads.
func (s *shop) staff(t *testing.T) *shop {
	speaking := func(protocol string) []string { return []string{"--xds-protocol", protocol} }
	all := s.JoinAll(
		testbed.WorkloadOptions{Name: "delta", Args: speaking("delta")},
		testbed.WorkloadOptions{Name: "sotw", Args: speaking("sotw")},
		testbed.WorkloadOptions{Name: "blue", Labels: map[string]string{"app": "web", "track": "blue"}},
		testbed.WorkloadOptions{Name: "green", Labels: map[string]string{"app": "web", "track": "green"}},
	)
	s.delta, s.sotw, s.servers = all[0], all[1], all[2:]
	all[2].EchoHTTP(8080)
	all[3].EchoHTTP(8080)
	s.awaitRelease(t)
	return s
}

// Each release has a subset of its own, on the other workload than the release before.
func track(release int) string { return [...]string{"blue", "green"}[release%2] }

func (s *shop) serving() *testbed.Workload { return s.servers[s.release%2] }

func subsets(releases ...int) string {
	var list []string
	for _, release := range releases {
		list = append(list, fmt.Sprintf("{name: r%d, labels: {track: %s}}", release, track(release)))
	}
	return "apiVersion: networking.istio.io/v1\nkind: DestinationRule\nmetadata: {name: web}\n" +
		"spec: {host: web, subsets: [" + strings.Join(list, ", ") + "]}\n"
}

func route(release int) string {
	return fmt.Sprintf(`apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: web}
spec:
  hosts: [web]
  http:
  - retries: {attempts: 0}
    route: [{destination: {host: web, subset: r%d}}]
`, release)
}

// awaitRelease waits until both callers reach the current release.
func (s *shop) awaitRelease(t *testing.T) {
	t.Helper()
	for _, caller := range []*testbed.Workload{s.delta, s.sotw} {
		testbed.Eventually(t, func() error {
			reply, err := caller.Call(webURL)
			if err == nil && reply.Echo.Workload != track(s.release) {
				err = fmt.Errorf("%s does not reach release %d: %d %s", caller.Name, s.release, reply.Status, reply.Body)
			}
			return err
		})
	}
}

// sync runs telltale wait, for at least that many proxies.
func (s *shop) sync(t *testing.T, proxies int) {
	t.Helper()
	_, err := s.Ask("wait", "--drain=false", "--timeout", (3 * testbed.Patience).String(), "--proxies", strconv.Itoa(proxies))
	testbed.Must(t, err)
}

// dawdle lets a random time pass, so that what follows comes at any point of what is under way.
func (s *shop) dawdle(most time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(most)))) }

// traffic is several steady loads.
type traffic []*testbed.Load

// ask has each caller request the service, on a kept connection and on new ones.
func ask(t *testing.T, callers ...*testbed.Workload) (all traffic) {
	for _, caller := range callers {
		kept := &http.Client{Timeout: testbed.Patience, Transport: &http.Transport{DialContext: caller.DialContext}}
		t.Cleanup(kept.CloseIdleConnections)
		for client, pause := range map[*http.Client]time.Duration{kept: *pause, caller.Client(): 4 * *pause} {
			all = append(all, testbed.StartLoad(t, 1, pause, func() error {
				reply, err := testbed.Send(client, http.MethodGet, webURL)
				if err != nil || reply.Status != http.StatusOK || !reply.Echo.MutualTLS() {
					return fmt.Errorf("%s, from %s: %d %q, error %v", time.Now().Format(time.StampMilli), caller.Name, reply.Status, reply.Body, err)
				}
				return nil
			}))
		}
	}
	return all
}

func (all traffic) stop() (sent int, failures []error) {
	for _, load := range all {
		n, failed := load.Stop()
		sent, failures = sent+n, append(failures, failed...)
	}
	return sent, failures
}

const requestsFailed = "requests failed"

func (all traffic) stopClean(t *testing.T, trial, outcome string) {
	t.Helper()
	sent, failures := all.stop()
	figure("%s: %d of %d %s", trial, len(failures), sent, outcome)
	if sent == 0 || len(failures) > 0 {
		t.Errorf("want some and none wrong; the first: %v", failures[:min(len(failures), 5)])
	}
}
