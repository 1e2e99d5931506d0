package xds

import (
	"testing"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"telltale/internal/envoy/compiled"
)

func routedTo(name string, port int) *Config {
	return config(cluster(name, 1), assignment(name, port), listener("l", 1, "r"), routes("r", name))
}

func TestMakeBeforeBreak(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, delta bool) {
		s := started(t, delta, routedTo("a", 1))
		s.want(s.set(routedTo("b", 1)), "CDS a b", "CDS b")
		s.want(s.ask(eds, "a", "b"), "EDS b") // before the clusters' ACK, which waits for it
		s.want(s.ack(eds), "")
		s.wantState(rds, Stale)
		s.want(s.ack(cds), "RDS r")
		s.want(s.pass(2*DefaultLinger), "")
		s.want(s.ack(rds), "")
		s.want(s.pass(DefaultLinger), "CDS b; EDS a(none)", "CDS -a; EDS a(none)")
	})
}

func TestUnorderedBreaksFirst(t *testing.T) {
	s := started(t, true, routedTo("a", 1))
	s.q.timing.Unordered = true
	s.want(s.set(routedTo("b", 1)), "CDS b -a; EDS a(none); RDS r")
}

func TestEveryWaitEnds(t *testing.T) {
	s := started(t, true, routedTo("a", 1))
	s.want(s.set(routedTo("b", 1)), "CDS b")
	s.want(s.pass(DefaultPatience-time.Millisecond), "")
	s.want(s.pass(time.Millisecond), "RDS r")
	s.want(s.pass(DefaultPatience), "")
	s.want(s.pass(DefaultLinger), "CDS -a; EDS a(none)")
	if len(s.q.timeouts) != 2 {
		t.Fatalf("timed out on %v, want CDS and RDS", s.q.timeouts)
	}
}

func TestNewerConfigReplacesWhatWaitsAndEndpointsDoNotWait(t *testing.T) {
	s := started(t, true, routedTo("a", 1))
	s.want(s.set(routedTo("b", 1)), "CDS b")
	s.want(s.ask(eds, "a", "b"), "EDS b")
	s.want(s.set(routedTo("b", 2)), "EDS b")
	s.want(s.set(routedTo("c", 1)), "")
	s.want(s.set(routedTo("d", 1)), "")
	s.want(s.ack(cds), "RDS r")
	s.want(s.ack(rds), "CDS d")
	s.want(s.pass(DefaultLinger), "CDS -a; EDS a(none)") // b is still routed to
	s.want(s.ack(cds), "RDS r")
	s.ack(rds)
	s.want(s.pass(DefaultLinger), "CDS -b; EDS b(none)")
}

func TestAClusterThatComesBackIsNotDropped(t *testing.T) {
	s := started(t, true, routedTo("a", 1))
	s.set(routedTo("b", 1))
	s.ack(cds)
	s.ack(rds)
	s.want(s.set(routedTo("a", 1)), "RDS r")
	s.want(s.pass(2*DefaultLinger), "")
	s.ack(rds)
	s.want(s.pass(DefaultLinger), "CDS -b")
}

func TestOldClustersStayWhileTheProxyIsLeftWithOldRoutes(t *testing.T) {
	s := started(t, true, routedTo("a", 1))
	s.set(routedTo("b", 1))
	s.ack(cds)
	s.want(s.nack(rds), "")
	s.want(s.pass(time.Hour), "")
	s.want(s.set(config(cluster("b", 1), routes("r", "fixed"), listener("l", 1, "r"))), "RDS r")
	s.ack(rds)
	s.want(s.pass(DefaultLinger), "CDS -a; EDS a(none)")
}

func TestOnlyTheVirtualHostThatNeedsARejectedClusterWaits(t *testing.T) {
	table := func(first, second string) *compiled.Resource {
		return compiled.Seal(&routev3.RouteConfiguration{
			Name: "r", VirtualHosts: []*routev3.VirtualHost{virtualHost("one", first), virtualHost("two", second)},
		}, nil)
	}
	inBothProtocols(t, func(t *testing.T, delta bool) {
		s := started(t, delta, config(cluster("a", 1), cluster("b", 1), listener("l", 1, "r"), table("a", "a")))
		s.set(config(cluster("b", 1), cluster("c", 1), listener("l", 1, "r"), table("c", "b")))
		s.want(s.nack(cds), "RDS r")
		if s.last[rds].resources[0].Hash != table("a", "b").Hash {
			t.Fatalf("sent %v", s.last[rds].resources[0].Message())
		}
		s.ack(rds)
		s.want(s.pass(time.Hour), "")
		s.set(config(cluster("b", 1), cluster("c", 2), listener("l", 1, "r"), table("c", "b")))
		s.want(s.ack(cds), "RDS r")
		s.ack(rds)
		s.want(s.pass(DefaultLinger), "CDS b c", "CDS -a")
	})
}

func TestARouteWaitsForAClusterThatIsWithheld(t *testing.T) {
	s := started(t, true, routedTo("a", 1))
	s.want(s.set(routedTo("b", 1).refusing(cds, "b")), "")
	s.wantState(rds, Stale)
}

func TestAReconnectedProxyHasPlaceholdersForItsOldClustersUntilItsRoutesMove(t *testing.T) {
	s := newScript(t, false, routedTo("b", 1))
	s.q.envoy = true
	s.want(s.request(&discovery.DiscoveryRequest{TypeUrl: cds.URL(), VersionInfo: "earlier"}), "")
	s.want(s.ask(eds, "a"), "CDS a b")
	s.want(s.ask(lds)+s.ask(rds, "r"), "")
	s.want(s.ask(eds, "a", "b", placeholderEndpoints), "EDS b")
	s.want(s.ack(eds), "LDS l; RDS r")
	s.ack(lds)
	s.ack(rds)
	s.want(s.pass(DefaultLinger), "CDS b")
}

func TestAProxyThatNeverAnswersIsRememberedInBoundedSpace(t *testing.T) {
	s := started(t, true, routedTo("a", 1))
	for port := range 10 * maxInFlight {
		s.want(s.set(routedTo("a", 2+port)), "EDS a")
	}
	if n := len(s.q.subs[eds].inFlight); n != maxInFlight {
		t.Fatalf("%d responses are remembered", n)
	}
}
