package feed

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
)

// withPacer runs test on a fake clock, and checks when updates were applied and what they held.
func withPacer(t *testing.T, test func(*pacer), want ...string) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var got []string
		start := time.Now()
		p := newPacer(func(u resource.Update) {
			mu.Lock()
			defer mu.Unlock()
			got = append(got, fmt.Sprintf("%s +%d -%d", time.Since(start), len(u.Upserts), len(u.Deletes)))
		}, func(resource.Batch) { t.Error("a quick update was previewed") }, burstQuiet, burstCeiling)
		go p.run(t.Context())
		test(p)
		time.Sleep(time.Minute)
		mu.Lock()
		defer mu.Unlock()
		if !slices.Equal(got, want) {
			t.Errorf("applied %q, want %q", got, want)
		}
	})
}

func upsert(name string) resource.Update {
	return resource.Update{Batch: resource.Batch{Upserts: []*resource.Object{{Ref: finding.Ref{Name: name}}}}}
}

func TestALoneChangeIsAppliedAtOnce(t *testing.T) {
	withPacer(t, func(p *pacer) {
		p.update(upsert("a"))
		time.Sleep(time.Second)
		p.update(upsert("a"))
	}, "0s +1 -0", "1s +1 -0")
}

func TestABurstIsAppliedInFewBatchesWithACeiling(t *testing.T) {
	withPacer(t, func(p *pacer) {
		for i := range 200 {
			p.update(upsert(strconv.Itoa(i)))
			time.Sleep(7 * time.Millisecond)
		}
	}, "0s +1 -0", "1.007s +143 -0", "1.423s +56 -0")
}

func TestTheLastWordOnAnObjectCounts(t *testing.T) {
	withPacer(t, func(p *pacer) {
		p.update(upsert("a"))
		synctest.Wait()
		p.update(upsert("a"))
		p.update(resource.Update{Batch: resource.Batch{Deletes: []finding.Ref{{Name: "a"}, {Name: "b"}}}})
		p.update(upsert("b"))
	}, "0s +1 -0", "30ms +1 -1")
}

func TestAnObjectIsOnTheWayUntilItHasBeenApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPacer(func(resource.Update) { time.Sleep(time.Second) }, func(resource.Batch) {}, burstQuiet, burstCeiling)
		go p.run(t.Context())
		expect := func(want ...string) {
			t.Helper()
			synctest.Wait()
			if got := lists.Map(p.onTheWay(), func(o *resource.Object) string { return o.Name }); !slices.Equal(got, want) {
				t.Errorf("%q are on the way, want %q", got, want)
			}
		}
		p.update(upsert("first"))
		expect("first")
		p.update(upsert("behind"))
		expect("first", "behind")
		time.Sleep(time.Second)
		expect("behind")
		time.Sleep(time.Minute)
		expect()
	})
}

func TestNothingIsAppliedBeforeTheSourceHasLoaded(t *testing.T) {
	withPacer(t, func(p *pacer) {
		p.add(upsert("keys").Batch)
		time.Sleep(time.Second)
		p.update(upsert("a"))
	}, "1s +2 -0")
}

func TestEndpointsArePreviewedWhileAnUpdateIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var got []string
		start := time.Now()
		note := func(what string, b resource.Batch) {
			mu.Lock()
			defer mu.Unlock()
			names := lists.Map(b.Upserts, func(o *resource.Object) string { return o.Name })
			got = append(got, fmt.Sprint(time.Since(start), " ", what, " ", names))
		}
		p := newPacer(func(u resource.Update) {
			if u.Upserts[0].Name == "slow" {
				time.Sleep(time.Second)
			}
			note("applied", u.Batch)
		}, func(b resource.Batch) { note("previewed", b) }, burstQuiet, burstCeiling)
		go p.run(t.Context())

		p.update(upsert("slow"))
		time.Sleep(100 * time.Millisecond)
		p.add(resource.Batch{Upserts: []*resource.Object{
			{Ref: finding.Ref{Kind: resource.EndpointSlice, Name: "broken"}, Invalid: true},
			{Ref: finding.Ref{Kind: resource.EndpointSlice, Name: "cart"}},
			{Ref: finding.Ref{Kind: resource.VirtualService, Name: "route"}},
		}})
		time.Sleep(time.Minute)
		mu.Lock()
		defer mu.Unlock()
		want := []string{"110ms previewed [cart]", "1s applied [slow]", "1.03s applied [broken cart route]", "1.03s previewed []"}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
