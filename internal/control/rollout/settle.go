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
}

// settle brings the engine in line with the changed objects and the clock. before may put more into the same edit.
func (r *Rollout) settle(changed []*track, now time.Time, before func(*edit)) {
	e := &edit{Rollout: r, now: now, touched: map[*track]track{}}
	r.engine.Edit(func(tx *engine.Tx) {
		e.tx = tx
		if before != nil {
			before(e)
		}
		// Routes go last, because they wait for the others.
		var routes []*track
		for _, t := range changed {
			if e.touch(t); t.ref.Kind == resource.VirtualService {
				routes = append(routes, t)
			} else {
				e.take(t)
			}
		}
		for _, t := range r.heldTracks() {
			if t.heldFor(Waiting) && !slices.Contains(routes, t) {
				routes = append(routes, e.touch(t))
			}
		}
		for _, t := range routes {
			e.takeRoute(t)
		}
		e.judge()
		e.markOutside()
	})
	for t, before := range e.touched {
		r.report(t.ref, before.shownHold(), t.shownHold())
		if t.lasting() != before.lasting() || t.fallback != before.fallback {
			r.saver.note(t, before)
		}
		if t.wanted == nil && t.effect == nil {
			delete(r.tracks, t.ref)
		}
	}
}

func (e *edit) touch(t *track) *track {
	if _, ok := e.touched[t]; !ok {
		e.touched[t] = *t
	}
	return t
}

// take puts the wanted version into effect, unless it is invalid.
func (e *edit) take(t *track) {
	o := t.wanted
	if o != nil && o.Invalid {
		e.fallBack(t, Invalid, slices.DeleteFunc(slices.Clone(o.Findings), func(f finding.Finding) bool { return f.Severity != finding.Error }))
		return
	}
	switch {
	case o == nil || !canBeRejected(o.Kind):
		t.onTrial, t.fallback = false, nil
	case !sameContent(o, t.good) && t.fallback == nil:
		t.onTrial, t.fallback = true, t.good
	}
	t.good = o
	e.release(t)
	e.put(t, o)
}

// fallBack holds the wanted version. With no good one, what may guard a workload fails closed, and all else is left out.
func (e *edit) fallBack(t *track, reason Reason, findings []finding.Finding) {
	effect, version := LeftOut, t.good
	switch kind := t.ref.Kind; {
	case t.good != nil:
		effect = LastGood
	case reason == Invalid && resource.IsSecurityPolicy(kind):
		effect, version = Denying, t.wanted
	case t.wanted.AddsRequiredFilter(), reason == Rejected && (kind == resource.WasmPlugin || resource.IsSecurityPolicy(kind)):
		effect, version = Withholding, t.wanted
	}
	e.setHold(t, Hold{Reason: reason, Effect: effect, Findings: findings})
	e.put(t, version)
}

func (e *edit) put(t *track, o *resource.Object) {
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

var istioKinds = resource.IstioKinds()

// canBeRejected leaves out what endpoints come from, since those always flow.
func canBeRejected(kind string) bool {
	return kind != resource.WorkloadEntry && slices.Contains(istioKinds, kind)
}

func shapesConfig(kind string) bool {
	return canBeRejected(kind) || kind == resource.Service || kind == resource.ConfigMap
}
