package parallel

import (
	"slices"
	"sync/atomic"
	"testing"
)

func TestMapDoesEachItemOnceAndKeepsTheOrder(t *testing.T) {
	for _, count := range []int{0, 1, 1000} {
		var items, want []int
		for i := range count {
			items, want = append(items, i), append(want, -i)
		}
		var calls atomic.Int64
		got := Map(items, func(i int) int { calls.Add(1); return -i })
		if !slices.Equal(got, want) || calls.Load() != int64(count) {
			t.Errorf("%d items: %d calls gave %v", count, calls.Load(), got)
		}
	}
}
