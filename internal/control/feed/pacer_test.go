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
		}, burstQuiet, burstCeiling)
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

func TestNothingIsAppliedBeforeTheSourceHasLoaded(t *testing.T) {
	withPacer(t, func(p *pacer) {
		p.add(upsert("keys").Batch)
		time.Sleep(time.Second)
		p.update(upsert("a"))
	}, "1s +2 -0")
}
