// Package feed takes a source's changes to rollout: at a steady pace, past a folder's admission policies, and with the
// JWT keys that they name. It says when the first load is whole, so that proxies may be answered.
//
// It decides nothing about which version of an object is in effect. From here, package rollout puts an edit to the engine,
// the engine recompiles and notifies each session that the edit concerns, and package proxies hands that config to xds.
package feed

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"telltale/internal/admission/gate"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/base/retry"
	"telltale/internal/compiler/engine"
	"telltale/internal/control/rollout"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
	"telltale/internal/source/jwks"
)

// At start, proxies wait this long for JWT keys, without which they would refuse every token.
const keysPatience = 3 * time.Second

// Source is where a server's objects come from.
type Source interface {
	// Run emits everything that there is, then each change, until ctx ends. An error stops the server.
	Run(ctx context.Context, emit func(resource.Update)) error
	// CatchUp returns once all that was written before the call has been emitted.
	CatchUp(ctx context.Context) error
}

// Options configure a Feed.
type Options struct {
	Source  Source
	Rollout rollout.Options
	Keys    jwks.Options
	// OnEdit is told of the objects that are written after the first load, just before they are applied.
	OnEdit func([]*resource.Object)
	Log    *slog.Logger
}

// Feed is safe for concurrent use.
type Feed struct {
	Rollout *rollout.Rollout
	Keys    *jwks.Fetcher

	options   Options
	engine    *engine.Engine
	pacer     *pacer
	gate      *gate.Gate // nil for an API server, which has run the admission policies already
	ready     chan struct{}
	readyOnce sync.Once
}

// Open reads the last good versions. Nothing reaches the engine until Run.
func Open(e *engine.Engine, options Options) (_ *Feed, err error) {
	f := &Feed{options: options, engine: e, ready: make(chan struct{})}
	f.pacer = newPacer(f.admit, f.preview, burstQuiet, burstCeiling)
	folder, isFolder := folderOf(options.Source)
	options.Rollout.Logger, options.Rollout.Folder = options.Log, isFolder
	options.Rollout.OnRemoval = func() { f.Add(resource.Batch{}) } // an admission policy may have gone
	if f.Rollout, err = rollout.New(e, options.Rollout); err != nil {
		return nil, err
	}
	if isFolder {
		folder.Remember(f.Rollout)
		f.gate = gate.New(f.Rollout, options.Log)
	}
	if wrapped, ok := options.Source.(*meshConfigFile); ok {
		wrapped.past = f.Rollout
	}
	options.Keys.Log = options.Log
	f.Keys = jwks.New(options.Keys, f.Add)
	return f, nil
}

func folderOf(source Source) (*files.Folder, bool) {
	if wrapped, ok := source.(*meshConfigFile); ok {
		return folderOf(wrapped.Source)
	}
	folder, ok := source.(*files.Folder)
	return folder, ok
}

// Run applies changes until ctx ends or the source fails.
func (f *Feed) Run(ctx context.Context) error {
	defer f.Keys.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return f.options.Source.Run(ctx, f.pacer.update) })
	group.Go(func() error { f.pacer.run(ctx); return nil })
	f.Rollout.Run(ctx)
	return group.Wait()
}

// Add takes objects that the server makes itself. They wait for the source's first update.
func (f *Feed) Add(batch resource.Batch) { f.pacer.add(batch) }

// CatchUp returns once all that was written before the call has been put to rollout. It fails only when ctx ends.
func (f *Feed) CatchUp(ctx context.Context) error {
	reason := errors.New("a file is still being written, or the source is slow")
	for {
		err := f.options.Source.CatchUp(ctx)
		if err == nil && f.pacer.flushNow(ctx) {
			return nil
		}
		if ctx.Err() == nil {
			reason = err
		}
		if !retry.Sleep(ctx, time.Second) {
			return reason
		}
	}
}

// Expected returns the objects in effect, and after them the valid ones that have been written and are yet to be applied.
// Of two with one name, the later is the newer.
func (f *Feed) Expected() []*resource.Object {
	// These are read first, so that none is missed as it takes effect.
	coming := slices.DeleteFunc(f.pacer.onTheWay(), func(o *resource.Object) bool { return o.Invalid })
	return append(f.engine.Objects(), coming...)
}

// Ready is closed once proxies may be answered.
func (f *Feed) Ready() <-chan struct{} { return f.ready }

// IsReady reports whether Ready is closed.
func (f *Feed) IsReady() bool {
	select {
	case <-f.ready:
		return true
	default:
		return false
	}
}

func (f *Feed) becomeReady() {
	f.readyOnce.Do(func() {
		close(f.ready)
		f.options.Log.Info("ready")
	})
}

// admit applies an update as the admission policies leave it. Only the pacer calls it.
func (f *Feed) admit(update resource.Update) {
	if f.gate == nil {
		f.apply(update)
		return
	}
	// An update can change the policies themselves, after which other objects must be reviewed again.
	for f.apply(f.gate.Review(update)); f.gate.Unsettled(); {
		f.apply(f.gate.Review(resource.Update{Unreadable: update.Unreadable}))
	}
}

func (f *Feed) apply(update resource.Update) {
	ready := f.IsReady()
	if ready {
		f.options.OnEdit(update.Upserts)
	}
	f.logUnreadable(update.Unreadable)
	before, keysMayChange := f.Rollout.NotReady(), f.mayChangeKeys(update.Batch)
	f.Rollout.Update(update)
	if reason := f.Rollout.NotReady(); reason != "" && reason != before {
		f.options.Log.Error("not ready", "cause", reason)
	}
	if ready && !keysMayChange {
		return
	}
	switch fetched := f.wantKeys(); {
	case ready || !f.Rollout.Ready():
	case fetched:
		f.becomeReady()
	default:
		time.AfterFunc(keysPatience, f.becomeReady)
	}
}

// logUnreadable logs each finding once, when it first appears.
func (f *Feed) logUnreadable(now []finding.Finding) {
	before, log := f.Rollout.Unreadable(), f.options.Log
	for _, found := range now {
		same := func(old finding.Finding) bool { return old.Position == found.Position && old.Message == found.Message }
		switch at := found.Position.String(); {
		case slices.ContainsFunc(before, same):
		case found.Severity == finding.Error:
			log.Error("cannot read input; objects last read from it stay in force", "at", at, "code", found.Code, "problem", found.Message)
		default:
			log.Warn(found.Message, "at", at, "code", found.Code, "fix", found.Fix)
		}
	}
}

// mayChangeKeys reports whether a batch may change which JWT keys are needed. An edit of any object may end another's hold.
func (f *Feed) mayChangeKeys(batch resource.Batch) bool {
	// The last two decide which namespaces are discovered.
	matters := func(ref finding.Ref) bool {
		return ref.Kind == resource.RequestAuthentication || ref.Kind == resource.Namespace || ref == resource.MeshConfigRef
	}
	return slices.ContainsFunc(batch.Deletes, matters) ||
		slices.ContainsFunc(batch.Upserts, func(o *resource.Object) bool { return matters(o.Ref) }) ||
		slices.ContainsFunc(f.Rollout.Holds(), func(hold rollout.Hold) bool { return matters(hold.Object) })
}

// wantKeys has the keys fetched that the objects in effect name, and reports whether all are there already.
func (f *Feed) wantKeys() (fetched bool) {
	var uses []jwks.Use
	f.engine.Read(func(c *memo.Ctx) { uses = jwks.Uses(c) })
	needs, fetched := make([]jwks.Need, len(uses)), true
	for i, use := range uses {
		needs[i], fetched = use.Need, fetched && use.InEffect
	}
	f.Keys.Want(needs)
	return fetched
}
