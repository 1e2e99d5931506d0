package rollout

import (
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
)

func TestARouteWaitsForItsSubset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", service, subsets("", "v1"), routeTo("v1")).connect()
		p.apply(routeTo("v2"))
		p.expect(compiled.Route, "|v1|", "!|v2|")
		p.expectHolds("VirtualService waiting last-good")
		p.connect().expect(compiled.Route, "|v1|")

		p.apply(subsets("", "v2"))
		p.expect(compiled.Route, "|v2|", "!|v1|")
		p.expect(compiled.Cluster, "|v2|", "!|v1|")
		p.expectHolds()
	})
}

func TestEditsDoNotProlongTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", service, subsets("", "v1"), routeTo("v1")).connect()
		p.apply(routeTo("v2"))
		time.Sleep(DefaultGrace - time.Second)
		p.apply(routeTo("v3"))
		p.expect(compiled.Route, "|v1|")
		time.Sleep(time.Second)
		synctest.Wait()
		p.expect(compiled.Route, "|v3|")
		if now, later := p.LapsedSince(time.Now()), p.LapsedSince(time.Now().Add(1)); len(now) != 1 || now[0].Line == 0 || len(later) != 0 {
			t.Errorf("lapsed are %v, and later %v", now, later)
		}
		p.expectHolds()
	})
}

func TestARemovedSubsetStaysWhileARouteUsesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", service, subsets("", "v1"), routeTo("v1")).connect()
		p.apply(subsets("tls: {mode: SIMPLE, sni: new.example}"))
		p.expect(compiled.Cluster, "|v1|", "new.example")
		p.expect(compiled.Endpoint, "|v1|")
		p.expectHolds("DestinationRule keeping-subsets with-subsets")

		p.delete(resource.VirtualService, "cart")
		p.expect(compiled.Cluster, "!|v1|")
		p.expectHolds()
	})
}

func TestTheSubsetsOfADeletedRuleGoWhenTheGracePeriodEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", service, subsets("", "v1", "v2"), routeTo("v1")).connect()
		p.delete(resource.DestinationRule, "cart")
		p.expect(compiled.Cluster, "|v1|", "!|v2|")
		time.Sleep(DefaultGrace)
		synctest.Wait()
		p.expect(compiled.Cluster, "!|v1|")
		p.expectHolds()
	})
}

func TestAFirstLoadHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", service, routeTo("v1")).connect()
		p.expect(compiled.Route, "|v1|")
		p.expectHolds()
	})
}

func TestAWaitOutlivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		start(t, state, service, subsets("", "v1"), routeTo("v1")).stop()
		p := start(t, state, service, subsets(""), routeTo("v2")).connect()
		p.expect(compiled.Route, "|v1|")
		p.expect(compiled.Cluster, "|v1|")
		p.expectHolds("DestinationRule keeping-subsets with-subsets", "VirtualService waiting last-good")
	})
}

func TestAKeptSubsetOutlivesRestarts(t *testing.T) {
	for name, rule := range map[string][]string{"edited": {subsets("", "v2")}, "deleted": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				state := t.TempDir()
				start(t, state, service, subsets("", "v1"), routeTo("v1")).stop()
				for range 2 {
					p := start(t, state, append(rule, service, routeTo("v1"))...).connect()
					p.expect(compiled.Cluster, "|v1|")
					p.expectHolds("DestinationRule keeping-subsets with-subsets")
					p.stop()
				}
				start(t, state, append(rule, service)...).stop()
				start(t, state, append(rule, service, routeTo("v1"))...).connect().expect(compiled.Cluster, "!|v1|")
			})
		})
	}
}
