package retry

import (
	"testing"
	"time"
)

func TestPausesGrowToALimitAndAreJittered(t *testing.T) {
	const first, longest = 100 * time.Millisecond, 5 * time.Second
	pauses, distinct := NewBackoff(first, longest), map[time.Duration]bool{}
	for i, ceiling := 0, first; i < 30; i, ceiling = i+1, min(2*ceiling, longest) {
		pause := pauses.Next()
		if distinct[pause] = true; pause < ceiling/2 || pause > ceiling {
			t.Errorf("pause %d is %s, want between half of %s and all", i, pause, ceiling)
		}
	}
	if len(distinct) < 20 {
		t.Errorf("30 pauses had %d lengths", len(distinct))
	}
	if pauses.Reset(); pauses.Next() > first {
		t.Error("a reset did not start afresh")
	}
}
