package xds

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"telltale/internal/envoy/compiled"
	"telltale/test/testbed"
)

// rig is a real Envoy with one listener, routed to the cluster a.
type rig struct {
	*testing.T
	source *fixedSource
	server *Server
	stop   func()
	envoy  *testbed.Envoy
	addr   string
	port   int
	a, b   int // backends that answer with their name
}

// A push that waited this out would fail the test, so none passes by timing out.
var patient = Options{Timing: Timing{Patience: 2 * testbed.Patience, Linger: 50 * time.Millisecond}}

func withEnvoy(t *testing.T, test func(r *rig, delta bool)) {
	t.Parallel()
	inBothProtocols(t, func(t *testing.T, delta bool) {
		r := &rig{T: t, addr: testbed.FreeAddr(t), port: testbed.FreePort(t), a: backend(t, "a"), b: backend(t, "b")}
		r.source = newSource(r.mesh())
		r.server, r.stop = start(t, r.addr, r.source, patient)
		r.envoy = testbed.StartEnvoy(t, testbed.EnvoyOptions{ADS: r.addr, Delta: delta})
		r.envoy.Eventually(r.envoy.Ready)
		r.reaches("a")
		test(r, delta)
	})
}

func backend(t *testing.T, name string) int {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, name) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

// mesh is the first config, with the resources given added or put in place of their namesakes.
func (r *rig) mesh(changes ...*compiled.Resource) *Config {
	edits := config(changes...)
	for _, base := range []*compiled.Resource{cluster("a", 1), assignment("a", r.a), listener("l", r.port, "r"), routes("r", "a")} {
		if edits.Snapshot[base.Type].Get(base.Name) == nil {
			changes = append(changes, base)
		}
	}
	return config(changes...)
}

func (r *rig) push(c *Config) Status {
	r.Helper()
	r.source.set(c)
	return settle(r, r.server, "")
}

func (r *rig) get() (string, error) {
	return testbed.Fetch(r.envoy.Client, "http://"+testbed.Loopback(r.port))
}

func (r *rig) reaches(want string) {
	r.Helper()
	r.envoy.Eventually(func() error {
		if got, err := r.get(); got != want {
			return fmt.Errorf("got %q (%v), want %q", got, err, want)
		}
		return nil
	})
}

func (r *rig) wantStat(name string, want int) {
	r.Helper()
	r.envoy.Eventually(func() error {
		if got, err := r.envoy.Stat(name); got != want || err != nil {
			return fmt.Errorf("%s is %d (%v), want %d", name, got, err, want)
		}
		return nil
	})
}

// steadily fails the test if any request fails while work runs.
func (r *rig) steadily(work func()) {
	var done atomic.Bool
	var load sync.WaitGroup
	load.Go(func() {
		for !done.Load() {
			if _, err := r.get(); err != nil {
				r.Errorf("a request failed: %v", err)
				return
			}
			time.Sleep(time.Millisecond)
		}
	})
	defer load.Wait()
	defer done.Store(true)
	work()
}

func count(c prometheus.Counter) int {
	var m dto.Metric
	if err := c.Write(&m); err != nil {
		panic(err)
	}
	return int(m.GetCounter().GetValue())
}

func TestEnvoyMovesBetweenClustersWithNoFailedRequest(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		r.steadily(func() {
			for i := range 10 {
				name := fmt.Sprint("v", i)
				r.push(config(cluster(name, 1), assignment(name, r.b), listener("l", r.port, "r"), routes("r", name)))
			}
		})
		r.reaches("b")
		r.wantStat("cluster_manager.cluster_removed", 10)
	})
}

func TestEnvoyWarmsAChangedClusterWhoseEndpointsAreTheSame(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		r.push(r.mesh(cluster("a", 2)))
		r.push(r.mesh(cluster("a", 3), cluster("b", 1), assignment("b", r.b)))
		r.wantStat("cluster_manager.cluster_modified", 2)
		r.wantStat("cluster_manager.warming_clusters", 0)
	})
}

func TestEnvoyHoldsItsAckAndSoTheRoutesWhileAClusterWarms(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		next := func() *Config { return r.mesh(cluster("b", 1), assignment("b", r.b), routes("r", "b")) }
		r.steadily(func() {
			r.source.set(next().refusing(eds, "b"))
			r.wantStat("cluster_manager.warming_clusters", 1)
			r.reaches("a")
			if status, err := statusOf(r.server, ""); err != nil || status.Types[cds].State != Stale || status.Types[rds].State != Stale {
				r.Fatalf("the status is %+v, %v", status.Types, err)
			}
			r.push(next())
		})
		r.reaches("b")
	})
}

func TestEnvoyLosesTheEndpointsOfAMissingAssignment(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		r.push(config(cluster("a", 1), listener("l", r.port, "r"), routes("r", "a")))
		r.reaches("no healthy upstream")
	})
}

func TestEnvoyReusesARouteTableForAChangedListener(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		r.port = testbed.FreePort(r)
		r.push(r.mesh())
		r.reaches("a")
		if n := count(r.server.metrics.pushes[rds]); n != 1 {
			r.Fatalf("the route table was sent %d times", n)
		}
	})
}

func TestEnvoyKeepsServingThroughANack(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		r.steadily(func() {
			// The old cluster is gone from the config, and the route that Envoy keeps still needs it.
			got := r.push(config(cluster("b", 1), assignment("b", r.b), listener("l", r.port, "r"), routes("r", "b", "b"))).Types[rds]
			if got.State != Rejected || !strings.Contains(got.Rejection.Reason, "single wildcard domain") {
				r.Fatalf("the routes are %+v", got)
			}
			r.reaches("a")
			mended := config(cluster("b", 1), assignment("b", r.b), listener("l", r.port, "r"), routes("r", "b"))
			if got := r.push(mended).Types[rds]; got.State != Synced {
				r.Fatalf("the routes are %+v", got)
			}
		})
		r.reaches("b")
		r.wantStat("http.l.rds.r.update_rejected", 1)
	})
}

// One cluster that does not decode makes Envoy drop the whole response.
func TestEnvoyGetsTheGoodHalfOfARejectedResponseOnceTheBadHalfGoes(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		if got := r.push(r.mesh(cluster("a", -1), cluster("b", 1), assignment("b", r.b))).Types[cds]; got.State != Rejected {
			r.Fatalf("the clusters are %+v", got)
		}
		if got := r.push(r.mesh(cluster("b", 1), assignment("b", r.b), routes("r", "b"))).Types[cds]; got.State != Synced {
			r.Fatalf("the clusters are %+v", got)
		}
		r.reaches("b")
	})
}

func TestEnvoyIsNotRoutedToAClusterThatItRejected(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		unbuildable := compiled.Decode[*clusterv3.Cluster](cluster("b", 1))
		unbuildable.LbPolicy = clusterv3.Cluster_CLUSTER_PROVIDED
		to := func(name string, clusters ...*compiled.Resource) *Config {
			return config(append(clusters, assignment("b", r.b), assignment("c", r.b), listener("l", r.port, "r"), routes("r", name))...)
		}
		r.steadily(func() {
			for _, bad := range []*compiled.Resource{cluster("b", -1), compiled.Seal(unbuildable, nil)} {
				if got := r.push(to("b", bad)).Types; got[cds].State != Rejected || got[rds].State != Stale {
					r.Fatalf("the status is %+v", got)
				}
				r.reaches("a")
			}
			// Envoy takes the good clusters of a response that it rejects, so those may be routed to.
			r.push(to("c", compiled.Seal(unbuildable, nil), cluster("c", 1)))
			r.reaches("b")
		})
	})
}

func TestEnvoyMovesBetweenClustersAcrossARestartWithNoFailedRequest(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		r.steadily(func() {
			for i := range 5 {
				name := fmt.Sprint("v", i)
				r.stop()
				r.source.set(config(cluster(name, 1), assignment(name, r.b), listener("l", r.port, "r"), routes("r", name)))
				r.server, r.stop = start(r, r.addr, r.source, patient)
				settle(r, r.server, "")
			}
		})
		r.reaches("b")
		r.wantStat("cluster_manager.cluster_removed", 5)
		r.wantStat("cluster_manager.warming_clusters", 0)
	})
}

func TestEnvoyKeepsTheEndpointsOfAnOldClusterAfterACrashInMidWarming(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		r.source.set(r.mesh(cluster("b", 1)).refusing(eds, "b"))
		r.wantStat("cluster_manager.warming_clusters", 1)
		r.stop()
		r.steadily(func() {
			r.source.set(config(cluster("b", 1), assignment("b", r.b), listener("l", r.port, "r"), routes("r", "b")))
			r.server, r.stop = start(r, r.addr, r.source, patient)
			r.reaches("b")
		})
	})
}

func TestEnvoyGivesUpWarmingAClusterThatWentDuringACrash(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		r.source.set(r.mesh(cluster("b", 1)).refusing(eds, "b"))
		r.wantStat("cluster_manager.warming_clusters", 1)
		r.stop()
		r.steadily(func() {
			r.source.set(r.mesh())
			r.server, r.stop = start(r, r.addr, r.source, patient)
			r.wantStat("cluster_manager.cluster_removed", 1)
		})
	})
}

func TestEnvoyRidesOutARestart(t *testing.T) {
	withEnvoy(t, func(r *rig, delta bool) {
		r.steadily(func() {
			r.stop()
			r.server, r.stop = start(r, r.addr, r.source, patient)
			r.push(r.mesh())
			for _, t := range []compiled.Type{cds, eds, lds, rds} {
				// An empty response is about 100 bytes.
				if sent := count(r.server.metrics.sentBytes[t]); delta && sent > 100 {
					r.Errorf("%d bytes of %s were sent again", sent, t)
				}
			}
			r.stop()
			r.source.set(r.mesh(cluster("a", 2), assignment("a", r.b)))
			r.server, r.stop = start(r, r.addr, r.source, patient)
			settle(r, r.server, "")
		})
		r.reaches("b")
		r.wantStat("cluster_manager.warming_clusters", 0)
	})
}

func TestEnvoyFinishesTheWarmingThatACrashInterrupted(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		unfollowed := cluster("a", 2)
		unfollowed.Needs = compiled.Needs{} // so the server stops short of the endpoints
		r.source.set(r.mesh(unfollowed))
		r.wantStat("cluster_manager.warming_clusters", 1)
		r.stop()
		r.steadily(func() {
			r.source.set(r.mesh(cluster("a", 2), cluster("b", 1), assignment("b", r.b), routes("r", "b")))
			r.server, r.stop = start(r, r.addr, r.source, patient)
			r.reaches("b")
		})
		r.wantStat("cluster_manager.warming_clusters", 0)
	})
}

func TestANewEnvoyStaysUnreadyWithoutARefusedListener(t *testing.T) {
	withEnvoy(t, func(r *rig, delta bool) {
		r.push(r.mesh(listener("l", r.port, "other"), routes("other", "none")).refusing(lds, "l"))
		r.reaches("a")

		r.envoy.Kill()
		r.envoy = testbed.StartEnvoy(r, testbed.EnvoyOptions{ADS: r.addr, Delta: delta})
		r.wantStat("listener_manager.lds.update_attempt", 1)
		if got := settle(r, r.server, "").Types[lds]; got.State != Withheld || r.envoy.Ready() == nil {
			r.Fatalf("Envoy is ready, or its listeners are not withheld: %+v", got)
		}
		r.push(r.mesh())
		r.reaches("a")
	})
}
