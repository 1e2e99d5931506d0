package server

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/control/health"
)

// absent is a source that cannot be read again before a time.
type absent struct {
	quiet
	until time.Time
}

func (a absent) CatchUp(context.Context) error {
	if time.Now().Before(a.until) {
		return errors.New("connection refused")
	}
	return nil
}

func TestWaitTriesASourceAgainAndSaysWhyItGaveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := run(t, Options{Source: absent{until: time.Now().Add(15 * time.Second)}})
		for _, want := range []string{"connection refused", ""} {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			if got := s.health.Wait(ctx, health.WaitOptions{}); got.Unread != want || got.OK != (want == "") || got.TimedOut == got.OK {
				t.Errorf("got %+v, want the reason %q", got, want)
			}
			cancel()
		}
	})
}
