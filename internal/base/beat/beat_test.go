package beat

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestLoopsThatStartApartWakeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now() // a whole second
		for _, step := range []struct{ work, period, wakesAt time.Duration }{
			{0, time.Second, time.Second},
			{10 * time.Millisecond, 250 * time.Millisecond, 1250 * time.Millisecond},
			{900 * time.Millisecond, time.Second, 3 * time.Second},
		} {
			time.Sleep(step.work)
			if !Wait(t.Context(), step.period) || time.Since(start) != step.wakesAt {
				t.Errorf("%+v: woke at %s", step, time.Since(start))
			}
		}
		ended, cancel := context.WithCancel(t.Context())
		if cancel(); Wait(ended, time.Second) {
			t.Error("it outlasted its context")
		}
	})
}
