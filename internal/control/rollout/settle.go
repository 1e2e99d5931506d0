package rollout

import (
	"slices"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/resource"
)

// edit is one pass over changed and held objects. Proxies see only its outcome.
type edit struct {
	*Rollout
	tx      *engine.Tx
	now     time.Time
	touched map[*track]track // each as it was before
	// superseded maps a deleted object that was being kept to the new one that Envoy would refuse beside it.
	superseded map[*track]*track
	newProxies bool // the proxies that are judged have just connected
}

// settle brings the engine in line with the changed objects and the clock.
// If configs is not nil, it returns the proxies to judge, in place of those that the edit concerns.
func (r *Rollout) settle(changed []*track, now time.Time, configs func(*edit) []*engine.Config) {
	e := &edit{Rollout: r, now: now, touched: map[*track]track{}, superseded: map[*track]*track{}}
	r.engine.Edit(func(tx *engine.Tx) {
		e.tx = tx
		e.run(changed, configs)
		e.markOutside()
	})
	for t, before := range e.touched {
		r.report(t.ref, before.shownHold(), t.shownHold())
		if t.good != before.good || t.fallback != before.fallback {
			r.saver.note(t, before)
		}
		if t.good != nil && !sameContent(t.good, before.good) {
			r.expectLoad(t, now)
		}
		if before.deferred && before.effect != nil && t.effect == nil {
			r.removed(now)
		}
		if t.wanted == nil && t.effect == nil {
			delete(r.tracks, t.ref)
		}
	}
}

// removed follows up on a removal that was held: it may cure a rejection, or lift an admission policy.
func (r *Rollout) removed(now time.Time) {
	r.retrySoon(now)
	if r.options.OnRemoval != nil {
		r.options.OnRemoval()
	}
}

// run plans the changes and puts them to the proxies. Whatever Envoy would reject is
// taken back, and the rest is planned again, since it may depend on what was rejected.
func (e *edit) run(changed []*track, configs func(*edit) []*engine.Config) {
	if configs == nil {
		configs = (*edit).affected
	}
	pending := map[*track]bool{}
	for _, t := range changed {
		pending[e.touch(t)] = true
	}
	for {
		p := newPlan(e, pending)
		p.commit()
		judged := configs(e)
		rejected, again := e.reject(judged)
		if !again {
			p.logHarm()
			e.endTrials(judged)
			return
		}
		for _, t := range e.deferredTracks() {
			pending[e.touch(t)] = true
		}
		for _, t := range rejected {
			delete(pending, t)
		}
	}
}

func (e *edit) touch(t *track) *track {
	if _, ok := e.touched[t]; !ok {
		e.touched[t] = *t
	}
	return t
}

// take puts a sound version into effect, or removes the object if that is nil.
func (e *edit) take(t *track, o *resource.Object) {
	switch {
	case o == nil || !resource.Held.Of(o.Kind):
		t.onTrial, t.fallback = false, nil
	case !sameContent(o, t.good) && t.fallback == nil:
		t.onTrial, t.fallback = true, t.good
	}
	t.good = o
	e.put(t, o)
}

func (e *edit) put(t *track, o *resource.Object) {
	if o == t.effect {
		return
	}
	e.seen = usage{}
	if t.effect = o; o == nil {
		e.tx.Apply(resource.Batch{Deletes: []finding.Ref{t.ref}})
	} else {
		e.tx.Apply(resource.Batch{Upserts: []*resource.Object{o}})
	}
}

func sameContent(a, b *resource.Object) bool {
	return a == b || a != nil && b != nil && a.JSON != nil && slices.Equal(a.JSON, b.JSON)
}
