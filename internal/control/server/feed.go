package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

const (
	burstQuiet   = 30 * time.Millisecond // with no change, after which a burst is over
	burstCeiling = time.Second           // the longest that a change waits for that
)

// feed merges changes and paces them: a lone one is applied at once, and those
// that follow hard on it together, when they stop or have waited long enough.
type feed struct {
	apply          func(resource.Update)
	quiet, ceiling time.Duration
	arrivals       chan struct{}
	flushes        chan func()

	mu         sync.Mutex
	loaded     bool                             // the source has given its first update
	waiting    bool                             // something is yet to be applied
	pending    map[finding.Ref]*resource.Object // nil for a deletion
	lost       map[finding.Ref]bool
	unreadable []finding.Finding
}

func newFeed(apply func(resource.Update), quiet, ceiling time.Duration) *feed {
	return &feed{
		apply: apply, quiet: quiet, ceiling: ceiling, arrivals: make(chan struct{}, 1), flushes: make(chan func()),
		pending: map[finding.Ref]*resource.Object{}, lost: map[finding.Ref]bool{},
	}
}

// update takes the source's changes.
func (f *feed) update(update resource.Update) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.loaded, f.unreadable = true, update.Unreadable
	f.merge(update.Batch)
	for _, ref := range update.Lost {
		f.lost[ref] = true
	}
}

// add takes objects that the server makes itself, such as fetched keys. They wait for the source's first update.
func (f *feed) add(batch resource.Batch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.merge(batch)
}

func (f *feed) merge(batch resource.Batch) {
	for _, ref := range batch.Deletes {
		f.pending[ref] = nil
		delete(f.lost, ref)
	}
	for _, o := range batch.Upserts {
		f.pending[o.Ref] = o
		delete(f.lost, o.Ref)
	}
	f.waiting = true
	select {
	case f.arrivals <- struct{}{}:
	default:
	}
}

func (f *feed) run(ctx context.Context) {
	var quiet, ceiling <-chan time.Time // quiet is nil outside a burst
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.arrivals:
			if quiet == nil {
				f.flush()
			} else if ceiling == nil {
				ceiling = time.After(f.ceiling)
			}
			quiet = time.After(f.quiet)
		case <-quiet:
			f.flush()
			quiet, ceiling = nil, nil
		case <-ceiling:
			f.flush()
			quiet, ceiling = time.After(f.quiet), nil
		case done := <-f.flushes:
			f.flush()
			done()
		}
	}
}

func (f *feed) flush() {
	if update, ok := f.take(); ok {
		f.apply(update)
	}
}

func (f *feed) take() (update resource.Update, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.loaded || !f.waiting {
		return update, false
	}
	update.Unreadable = f.unreadable
	for _, ref := range slices.SortedFunc(maps.Keys(f.pending), finding.Ref.Compare) {
		if o := f.pending[ref]; o != nil {
			update.Upserts = append(update.Upserts, o)
		} else {
			update.Deletes = append(update.Deletes, ref)
		}
	}
	update.Lost = slices.Collect(maps.Keys(f.lost))
	f.pending, f.lost, f.waiting = map[finding.Ref]*resource.Object{}, map[finding.Ref]bool{}, false
	return update, true
}
