// Package rollout stands between the sources and the engine, and decides which
// version of each object is in effect.
//
// A broken edit leaves that object's last good version in force while all else
// flows. An edit that comes ahead of its other half waits a bounded time, and so
// does a removal that may be an accident. The clock and all memory of the past
// live here, so the engine needs neither.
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

// DefaultGrace is the length of the grace period.
const DefaultGrace = 10 * time.Second

// Options configure a Rollout.
type Options struct {
	// Store keeps last good versions across restarts. If nil, it is a file in StateDir; if that is empty too, nothing is kept.
	Store    Store
	StateDir string
	// Grace is how long an edit waits for its other half, and a removal for being undone. With 0, neither waits.
	Grace time.Duration
	// Folder is set if the source is a folder, where an object can vanish by accident.
	Folder bool
	// AllowEmpty lets a folder with no objects remove all those that are in force.
	AllowEmpty bool
	// PluginProgress reports whether some proxy has yet to answer for a WasmPlugin, and whether one cannot load it. It may be nil.
	PluginProgress func(finding.Ref) (pending, rejected bool)
	// OnRemoval is called, with the Rollout locked, when a removal that was held takes effect. It may be nil.
	OnRemoval func()
	Logger    *slog.Logger
}

// Rollout is safe for concurrent use.
type Rollout struct {
	engine  *engine.Engine
	options Options
	log     *slog.Logger
	saver   *saver
	wake    chan struct{}

	arrivals struct {
		sync.Mutex // taken under the engine's lock, so never with mu
		sessions   []*engine.Session
	}

	mu         sync.Mutex
	tracks     map[finding.Ref]*track
	held       map[finding.Ref]*track // those with a hold
	fromFiles  int                    // how many wanted objects come from the folder
	unreadable []finding.Finding
	unloaded   map[*track]unloadedPlugin
	lapses     []lapse   // the latest
	seen       usage     // what new proxies have shown since the last change
	retryAt    time.Time // when rejected objects are next tried; zero if nothing has changed

	saved      map[finding.Ref]Saved // until the first update
	savedFiles map[string]bool       // the files that saved versions came from, with "" for a cluster
	loaded     bool                  // the first update has come
	ready      bool
}

// track is the versions of one object: what the source has, the last good one, and what the engine has.
// The three are the same unless the object is held.
type track struct {
	ref    finding.Ref
	wanted *resource.Object // the source's; nil once deleted
	good   *resource.Object // the last that was valid, let through and not rejected
	effect *resource.Object // the engine's: good, or else what fails closed in its place

	// lost is set if wanted is what was left when the object's file went missing or was cut short.
	lost bool
	// onTrial is set until some proxy has been given config from good. Until then
	// a rejection puts fallback, which may be nil, in its place.
	onTrial  bool
	fallback *resource.Object

	hold *Hold
	// deferred is set while wanted is sound, and held only for the sake of other objects or of the grace period.
	deferred bool
	// graceEnd is zero unless a grace period is running. Further edits do not prolong it.
	graceEnd time.Time
	// outside is set while a held object is outside the discoverySelectors. Its hold is kept
	// for when its namespace is taken in, and is not shown, since the object would do nothing.
	outside bool
}

// New opens the store. It fails if that is damaged, but not if it is merely read-only.
func New(e *engine.Engine, options Options) (*Rollout, error) {
	r := &Rollout{
		engine: e, options: options, log: cmp.Or(options.Logger, slog.Default()), wake: make(chan struct{}, 1),
		tracks: map[finding.Ref]*track{}, held: map[finding.Ref]*track{},
		unloaded: map[*track]unloadedPlugin{}, savedFiles: map[string]bool{},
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
	for _, saved := range r.saved {
		r.savedFiles[saved.File] = true
	}
	r.saver = newSaver(store, r.log)
	e.OnConnect(r.arrive)
	return r, nil
}

// Update takes a source's changes. The first call must hold all of the source's objects.
func (r *Rollout) Update(update resource.Update) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, wasEmpty := time.Now(), r.sourceIsEmpty()
	sameProblems := slices.EqualFunc(r.unreadable, update.Unreadable, func(a, b finding.Finding) bool { return a.File == b.File })
	r.unreadable = update.Unreadable
	changed := r.want(update)
	if !r.loaded {
		changed = append(changed, r.restore(now)...)
	}
	if slices.ContainsFunc(changed, func(t *track) bool { return resource.ShapesConfig.Of(t.ref.Kind) }) {
		r.retrySoon(now)
	}
	// Endpoints change all the time, and few holds depend on them.
	onlyEndpoints := !slices.ContainsFunc(changed, func(t *track) bool { return !resource.Endpoint.Of(t.ref.Kind) })
	if !onlyEndpoints || !sameProblems || wasEmpty {
		changed = append(changed, r.deferredTracks()...)
	}
	r.settle(changed, now, nil)
	r.loaded = true
	if !r.ready && r.incomplete() == "" {
		r.ready = true
		r.settle(r.deferredTracks(), now, nil) // their grace periods begin
		r.saver.begin()
	}
	if len(r.held)+len(r.unloaded) > 0 {
		signal(r.wake)
	}
}

func (r *Rollout) want(update resource.Update) []*track {
	var changed []*track
	set := func(ref finding.Ref, o *resource.Object) {
		t := r.trackOf(ref)
		r.fromFiles += countFromFile(o) - countFromFile(t.wanted)
		t.wanted, t.lost = o, false
		changed = append(changed, t)
	}
	for _, ref := range update.Deletes {
		set(ref, nil)
	}
	for _, o := range update.Upserts {
		set(o.Ref, o)
	}
	for _, ref := range update.Lost {
		if t := r.tracks[ref]; t != nil {
			t.lost = true
		}
	}
	return changed
}

func (r *Rollout) trackOf(ref finding.Ref) *track {
	if r.tracks[ref] == nil {
		r.tracks[ref] = &track{ref: ref}
	}
	return r.tracks[ref]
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

func (r *Rollout) heldTracks() []*track { return slices.SortedFunc(maps.Values(r.held), compareTracks) }

func (r *Rollout) deferredTracks() []*track {
	return slices.DeleteFunc(r.heldTracks(), func(t *track) bool { return !t.deferred })
}

func compareTracks(a, b *track) int { return a.ref.Compare(b.ref) }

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
		if next := earliest(r.followPlugins(time.Now()), r.tick(time.Now())); !next.IsZero() {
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
		r.settle(r.deferredTracks(), now, nil)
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
