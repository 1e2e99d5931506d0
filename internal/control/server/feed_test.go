package server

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

// withFeed runs test on a fake clock, and checks when updates were applied and what they held.
func withFeed(t *testing.T, test func(*feed), want ...string) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var got []string
		start := time.Now()
		f := newFeed(func(u resource.Update) {
			mu.Lock()
			defer mu.Unlock()
			got = append(got, fmt.Sprintf("%s +%d -%d", time.Since(start), len(u.Upserts), len(u.Deletes)))
		}, burstQuiet, burstCeiling)
		go f.run(t.Context())
		test(f)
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
	withFeed(t, func(f *feed) {
		f.update(upsert("a"))
		time.Sleep(time.Second)
		f.update(upsert("a"))
	}, "0s +1 -0", "1s +1 -0")
}

func TestABurstIsAppliedInFewBatchesWithACeiling(t *testing.T) {
	withFeed(t, func(f *feed) {
		for i := range 200 {
			f.update(upsert(strconv.Itoa(i)))
			time.Sleep(7 * time.Millisecond)
		}
	}, "0s +1 -0", "1.007s +143 -0", "1.423s +56 -0")
}

func TestTheLastWordOnAnObjectCounts(t *testing.T) {
	withFeed(t, func(f *feed) {
		f.update(upsert("a"))
		synctest.Wait()
		f.update(upsert("a"))
		f.update(resource.Update{Batch: resource.Batch{Deletes: []finding.Ref{{Name: "a"}, {Name: "b"}}}})
		f.update(upsert("b"))
	}, "0s +1 -0", "30ms +1 -1")
}

func TestNothingIsAppliedBeforeTheSourceHasLoaded(t *testing.T) {
	withFeed(t, func(f *feed) {
		f.add(upsert("keys").Batch)
		time.Sleep(time.Second)
		f.update(upsert("a"))
	}, "1s +2 -0")
}
