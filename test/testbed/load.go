package testbed

import (
	"context"
	"sync"
	"testing"
	"time"
)

// Load is steady requests in the background.
type Load struct {
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	sent     int
	failures []error
}

// StartLoad has each worker call request over and over, with a pause between, until Stop or the test's end.
func StartLoad(t testing.TB, workers int, pause time.Duration, request func() error) *Load {
	ctx, stop := context.WithCancel(context.Background())
	load := &Load{stop: stop}
	for range workers {
		load.workers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				load.record(request())
			}
		})
	}
	t.Cleanup(func() { load.Stop() })
	return load
}

func (l *Load) record(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent++
	if err != nil {
		l.failures = append(l.failures, err)
	}
}

// Sent returns how many requests have ended so far.
func (l *Load) Sent() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent
}

// Stop waits for the requests in flight, and returns how many were sent and the errors of those that failed.
func (l *Load) Stop() (sent int, failures []error) {
	l.stop()
	l.workers.Wait()
	return l.sent, l.failures
}

// StopClean is Stop for a load that must have sent requests and lost none.
func (l *Load) StopClean(t testing.TB) {
	t.Helper()
	sent, failures := l.Stop()
	t.Logf("%d of %d requests failed", len(failures), sent)
	if sent == 0 || len(failures) > 0 {
		t.Errorf("want some requests and no failure; the first failures: %v", failures[:min(len(failures), 3)])
	}
}
