package feed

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
	burstQuiet   = 30 * time.Millisecond // a burst is over after this long with no change
	burstCeiling = time.Second           // a change waits at most this long for its burst to end
)

// pacer merges changes. A lone change is applied at once. Those that follow it closely are applied
// together, when they stop coming or when the first of them has waited long enough.
type pacer struct {
	apply          func(resource.Update)
	preview        func(resource.Batch)
	previewed      changes // as last given to preview
	quiet, ceiling time.Duration
	arrivals       chan struct{}
	flushes        chan chan struct{}

	mu         sync.Mutex
	loaded     bool // the source has given its first update
	waiting    bool // something is yet to be applied
	pending    changes
	applying   []*resource.Object // the upserts of the update under way
	lost       map[finding.Ref]bool
	unreadable []finding.Finding
}

func newPacer(apply func(resource.Update), preview func(resource.Batch), quiet, ceiling time.Duration) *pacer {
	return &pacer{
		apply: apply, preview: preview, quiet: quiet, ceiling: ceiling,
		arrivals: make(chan struct{}, 1), flushes: make(chan chan struct{}),
		pending: changes{}, lost: map[finding.Ref]bool{},
	}
}

// update takes the source's changes.
func (p *pacer) update(update resource.Update) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.loaded, p.unreadable = true, update.Unreadable
	p.merge(update.Batch)
	for _, ref := range update.Lost {
		p.lost[ref] = true
	}
}

// add takes objects that the server makes itself, such as fetched keys. They wait for the source's first update.
func (p *pacer) add(batch resource.Batch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.merge(batch)
}

func (p *pacer) merge(batch resource.Batch) {
	for _, ref := range batch.Deletes {
		p.pending[ref] = nil
		delete(p.lost, ref)
	}
	for _, o := range batch.Upserts {
		p.pending[o.Ref] = o
		delete(p.lost, o.Ref)
	}
	p.waiting = true
	select {
	case p.arrivals <- struct{}{}:
	default:
	}
}

func (p *pacer) run(ctx context.Context) {
	var quiet, ceiling <-chan time.Time // quiet is nil outside a burst
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.arrivals:
			if quiet == nil {
				p.flush()
			} else if ceiling == nil {
				ceiling = time.After(p.ceiling)
			}
			quiet = time.After(p.quiet)
		case <-quiet:
			p.flush()
			quiet, ceiling = nil, nil
		case <-ceiling:
			p.flush()
			quiet, ceiling = time.After(p.quiet), nil
		case done := <-p.flushes:
			p.flush()
			close(done)
		}
	}
}

// flushNow applies what is pending without waiting for the burst to end. It reports whether that was done before ctx ended.
func (p *pacer) flushNow(ctx context.Context) bool {
	done := make(chan struct{})
	select {
	case p.flushes <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

func (p *pacer) flush() {
	if update, endpoints, ok := p.take(); ok {
		p.applyWithPreviews(update, endpoints)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.applying = nil
	}
}

// onTheWay returns the objects that have arrived and are yet to be applied, oldest first.
func (p *pacer) onTheWay() []*resource.Object {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Concat(p.applying, p.pending.batch().Upserts)
}

func (p *pacer) take() (update resource.Update, endpoints changes, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.loaded || !p.waiting {
		return update, nil, false
	}
	update.Batch, update.Unreadable, endpoints = p.pending.batch(), p.unreadable, p.pending.endpoints(p.lost)
	update.Lost = slices.Collect(maps.Keys(p.lost))
	p.applying = update.Upserts
	p.pending, p.lost, p.waiting = changes{}, map[finding.Ref]bool{}, false
	return update, endpoints, true
}
