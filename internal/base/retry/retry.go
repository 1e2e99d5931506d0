// Package retry spaces out the attempts of a loop that waits for something else to come back.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff gives pauses that double up to a limit. Each is shortened by up to half, at random,
// so that a fleet that lost its server does not come back in step. It is not safe for concurrent use.
type Backoff struct{ pauses backoff.ExponentialBackOff }

// NewBackoff returns a Backoff whose first pause is at most first, and whose pauses never pass longest.
func NewBackoff(first, longest time.Duration) *Backoff {
	// The library spreads a pause to both sides: three quarters, give or take a third, is from a half to the whole.
	return &Backoff{backoff.ExponentialBackOff{
		InitialInterval: min(first, longest) * 3 / 4, MaxInterval: longest * 3 / 4, RandomizationFactor: 1.0 / 3, Multiplier: 2,
	}}
}

// Next returns how long to wait after one more failure.
func (b *Backoff) Next() time.Duration { return b.pauses.NextBackOff() }

// Reset starts again from the first pause.
func (b *Backoff) Reset() { b.pauses.Reset() }

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
