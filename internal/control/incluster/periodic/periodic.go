// Package periodic runs the loops that keep objects in a cluster as they should be.
//
// A step compares what is with what should be, so one that fails needs no memory: the next does its work.
package periodic

import (
	"context"
	"log/slog"
	"time"
)

// A step is cut off after this, so that one dead connection cannot stall a loop.
const stepTimeout = 30 * time.Second

// Run calls step at once and then after each pause, until ctx ends. It logs when the job starts failing and when it stops.
func Run(ctx context.Context, log *slog.Logger, job string, pause time.Duration, step func(context.Context) error) {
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
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
