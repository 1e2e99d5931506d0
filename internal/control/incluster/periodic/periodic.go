// Package periodic runs the loops that keep objects in a cluster as they should be.
//
// A step compares what is with what should be, so one that fails needs no memory: the next does its work.
package periodic

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"telltale/internal/base/beat"
)

// A step is cut off after this, so that one dead connection cannot stall a loop.
const stepTimeout = 30 * time.Second

// Run calls step at once and then on each beat of pause, until ctx ends. It logs when the job starts failing and when it stops.
func Run(ctx context.Context, log *slog.Logger, job string, pause time.Duration, step func(context.Context) error) {
	var never Alarm
	never.Run(ctx, log, job, pause, step)
}

// Alarm cuts a loop's pause short.
type Alarm chan struct{}

// NewAlarm returns one that has not rung.
func NewAlarm() Alarm { return make(Alarm, 1) }

// Ring has the next step taken at once. It never blocks.
func (a Alarm) Ring() {
	select {
	case a <- struct{}{}:
	default:
	}
}

// Run is the function Run, with pauses that end when the alarm rings. The pause after a step that failed is always whole.
func (a Alarm) Run(ctx context.Context, log *slog.Logger, job string, pause time.Duration, step func(context.Context) error) {
	defer note(ctx, job, nil)
	for failing := false; ; {
		limited, cancel := context.WithTimeout(ctx, stepTimeout)
		err := step(limited)
		cancel()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && !failing:
			log.Error("cannot "+job+"; will keep trying", "error", err)
		case err == nil && failing:
			log.Info("can " + job + " again")
		}
		failing = err != nil
		note(ctx, job, err)
		due, rung := beat.Next(pause), a
		if failing {
			due, rung = time.After(pause), nil
		}
		select {
		case <-due:
		case <-rung:
		case <-ctx.Done():
			return
		}
	}
}

// Failures collects the jobs whose last step failed. The zero value is ready for use.
type Failures struct {
	mu   sync.Mutex
	last map[string]error // by job
}

type failuresKey struct{}

// Collect returns a context under which Run reports to f.
func (f *Failures) Collect(ctx context.Context) context.Context {
	return context.WithValue(ctx, failuresKey{}, f)
}

// List returns a sentence for each failing job, sorted.
func (f *Failures) List() (sentences []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, job := range slices.Sorted(maps.Keys(f.last)) {
		sentences = append(sentences, "cannot "+job+": "+f.last[job].Error())
	}
	return sentences
}

func note(ctx context.Context, job string, err error) {
	f, collected := ctx.Value(failuresKey{}).(*Failures)
	if !collected {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last == nil {
		f.last = map[string]error{}
	}
	if f.last[job] = err; err == nil {
		delete(f.last, job)
	}
}
