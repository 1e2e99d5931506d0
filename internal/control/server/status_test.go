package server

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/base/memo"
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

func TestADeadlockedServerSaysSo(t *testing.T) {
	t.Parallel()
	s, _ := run(t, Options{Source: quiet{}})
	<-s.Ready()
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	s.engine.Read(func(*memo.Ctx) {
		var asking sync.WaitGroup
		for name, ask := range map[string]func() health.Status{
			"status": func() health.Status { return s.health.Status(t.Context()) },
			"wait":   func() health.Status { return s.health.Wait(ctx, health.WaitOptions{}).Status },
		} {
			asking.Go(func() {
				if got := ask(); !got.Failing() || got.Problems[0].Kind != health.KindStalled {
					t.Errorf("%s says %+v", name, got.Problems)
				}
			})
		}
		asking.Wait()
	})
}
