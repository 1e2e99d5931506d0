// Package beat times a server's loops of upkeep so that they wake together. Their periods should be multiples of 250 ms.
//
// Most of their steps find nothing to do, and waking an idle process costs several times as much as such a step.
package beat

import (
	"context"
	"time"
)

// Next returns a channel that receives when the clock is next at a multiple of period.
func Next(period time.Duration) <-chan time.Time {
	now := time.Now()
	return time.After(period - now.Sub(now.Truncate(period)))
}

// Wait waits for Next, and reports whether that came before ctx ended.
func Wait(ctx context.Context, period time.Duration) bool {
	select {
	case <-Next(period):
		return true
	case <-ctx.Done():
		return false
	}
}
