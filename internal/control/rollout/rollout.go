// Package rollout stands between the sources and the engine, and decides which
// version of each object is in effect.
//
// A broken edit leaves that object's last good version in force while all else
// flows. An edit that arrives before what it refers to waits a bounded time.
// The clock and all memory of the past live here, so the engine needs neither.
package rollout

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/resource"
)

// DefaultGrace is how long an edit waits for what it refers to.
const DefaultGrace = 10 * time.Second

// Options configure a Rollout.
type Options struct {
	// Store keeps last good versions across restarts. If nil, it is a file in StateDir; if that is empty too, nothing is kept.
	Store    Store
	StateDir string
	// Grace bounds the wait for a missing host or subset. 0 applies every edit at once.
	Grace time.Duration
	// Mentions returns a test for the objects that a file which does not parse seems to define. It may be nil.
	Mentions func(file string) func(finding.Ref) bool
	Logger   *slog.Logger
}

// Rollout is safe for concurrent use.
type Rollout struct {
	engine   *engine.Engine
	grace    time.Duration
	mentions func(file string) func(finding.Ref) bool
	log      *slog.Logger
	saver    *saver
	wake     chan struct{}

	arrivals struct {
		sync.Mutex // taken under the engine's lock, so never with mu
		sessions   []*engine.Session
	}

	mu         sync.Mutex
	tracks     map[finding.Ref]*track
	held       map[finding.Ref]*track // those with a hold
	frozen     map[string]bool        // files that have not parsed since the start, and whose saved objects stand in for them
	standIns   map[finding.Ref]standIn
	saved      map[finding.Ref]Saved // until the first update
	unreadable []finding.Finding
	lapses     []lapse   // the latest
	seen       usage     // what new proxies have shown since the last change
	retryAt    time.Time // when rejected objects are next tried; zero if nothing has changed
	loaded     bool
	ready      bool
}

// track is the versions of one object.
type track struct {
	ref    finding.Ref
	wanted *resource.Object // the source's; nil once deleted
	good   *resource.Object // the last that was valid, let through and not rejected
	effect *resource.Object // the engine's: good, but for kept subsets and objects that fail closed

	// onTrial is set until some proxy has been given config from good. Until then
	// a rejection puts fallback, which may be nil, in its place.
	onTrial  bool
	fallback *resource.Object

	hold *Hold
	// outside is set while a held object is outside the discoverySelectors. Its hold is kept
	// for when its namespace is taken in, and is not shown, since the object would do nothing.
	outside bool
}

// New opens the store. It fails if that is damaged, but not if it is merely read-only.
func New(e *engine.Engine, options Options) (*Rollout, error) {
	r := &Rollout{
		engine: e, grace: options.Grace, log: cmp.Or(options.Logger, slog.Default()), wake: make(chan struct{}, 1),
		tracks: map[finding.Ref]*track{}, held: map[finding.Ref]*track{},
		mentions: options.Mentions, frozen: map[string]bool{}, standIns: map[finding.Ref]standIn{},
	}
	store := options.Store
	if store == nil && options.StateDir != "" {
		store = NewJournal(options.StateDir)
	}
	if store != nil {
		var err error
		if r.saved, err = store.Load(); err != nil {
			return nil, err
		}
	}
	r.saver = newSaver(store, r.log)
	e.OnConnect(r.arrive)
	return r, nil
}

// Update takes a source's changes. The first call must hold all of the main source's objects.
func (r *Rollout) Update(update resource.Update) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unreadable = update.Unreadable
	if !r.loaded {
		r.freeze()
	}
	changed := r.want(r.withoutFrozen(update.Batch))
	if r.loaded {
		changed = append(changed, r.thaw()...)
	} else {
		changed = append(changed, r.restore()...)
	}
	r.edited(changed)
	r.loaded = true
	if !r.ready && r.complete() {
		r.ready = true
		r.saver.begin()
	}
}

// Apply takes changes from a second source, such as fetched keys. It leaves readiness alone.
func (r *Rollout) Apply(batch resource.Batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.edited(r.want(batch))
}

func (r *Rollout) want(batch resource.Batch) []*track {
	var changed []*track
	set := func(ref finding.Ref, o *resource.Object) {
		if r.tracks[ref] == nil {
			r.tracks[ref] = &track{ref: ref}
		}
		r.tracks[ref].wanted = o
		delete(r.standIns, ref)
		changed = append(changed, r.tracks[ref])
	}
	for _, ref := range batch.Deletes {
		set(ref, nil)
	}
	for _, o := range batch.Upserts {
		set(o.Ref, o)
	}
	return changed
}

func (r *Rollout) edited(changed []*track) {
	now := time.Now()
	if r.retryAt.IsZero() && slices.ContainsFunc(changed, func(t *track) bool { return shapesConfig(t.ref.Kind) }) && r.anyRejected() {
		r.retryAt = now.Add(retryDelay)
	}
	r.settle(changed, now, nil)
	if len(r.held) > 0 {
		signal(r.wake)
	}
}

// Ready is false until a first load that left nothing out: every file read or restored, and the mesh config usable.
func (r *Rollout) Ready() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ready
}

func (r *Rollout) complete() bool {
	if t := r.tracks[resource.MeshConfigRef]; t != nil && t.effect == nil {
		return false
	}
	return !slices.ContainsFunc(r.unreadable, func(f finding.Finding) bool { return lostInput(f) && !r.frozen[f.File] })
}

// Unreadable has the findings about input that gave no objects.
func (r *Rollout) Unreadable() []finding.Finding {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unreadable
}

// Holds lists the objects whose latest version is not the one in effect, sorted.
// It leaves out those outside the discoverySelectors.
func (r *Rollout) Holds() []Hold {
	r.mu.Lock()
	defer r.mu.Unlock()
	holds := make([]Hold, 0, len(r.held))
	for _, t := range r.heldTracks() {
		if hold := t.shownHold(); hold != nil {
			holds = append(holds, *hold)
		}
	}
	return holds
}

func (r *Rollout) heldTracks() []*track {
	return slices.SortedFunc(maps.Values(r.held), func(a, b *track) int { return a.ref.Compare(b.ref) })
}

// StateError is why last good versions cannot be saved just now, or nil.
func (r *Rollout) StateError() error { return r.saver.failure() }

// Saving reports whether a crash would lose an edit that is about to be saved.
func (r *Rollout) Saving() bool { return r.saver.busy() }

// Run ends grace periods, judges what new proxies show, and saves last good versions, until ctx ends.
func (r *Rollout) Run(ctx context.Context) {
	var saving sync.WaitGroup
	saving.Go(func() { r.saver.run(ctx) })
	defer saving.Wait()
	for {
		var due <-chan time.Time
		if next := r.tick(time.Now()); !next.IsZero() {
			due = time.After(time.Until(next))
		}
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		case <-due:
		}
	}
}

// tick does what is due, and returns when something next is.
func (r *Rollout) tick(now time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.judgeArrivals(now)
	if !r.retryAt.IsZero() && !now.Before(r.retryAt) {
		r.retry(now)
	}
	if until := r.firstGraceEnd(); !until.IsZero() && !now.Before(until) {
		r.settle(nil, now, nil)
	}
	return earliest(r.retryAt, r.firstGraceEnd())
}

func (r *Rollout) firstGraceEnd() (first time.Time) {
	for _, t := range r.held {
		first = earliest(first, t.hold.Until)
	}
	return first
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
