package rollout

import (
	"maps"
	"slices"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// plan decides what becomes of the changed objects, before the engine sees any of them.
//
// It starts by letting every sound change through, and then holds those that break a rule, until
// none does. So the two halves of an edit take effect together as soon as both have arrived.
type plan struct {
	*edit
	c     *memo.Ctx
	mesh  mesh.Options
	steps map[*track]*step
	order []*step

	brokenGuards []brokenGuard
	lookups
}

// step is what is to become of one object.
type step struct {
	*track
	before  track            // as it was when the edit began
	version *resource.Object // to be put in effect
	hold    *Hold            // nil if version is the wanted one
	broken  bool             // the wanted version is unsound
	timed   bool             // the hold ends with the grace period
	lapsed  []finding.Finding
}

// holdRules each hold a step, or leave it alone. The first that holds it decides.
var holdRules = []func(*plan, *step){
	(*plan).holdBehindBrokenGuard,
	(*plan).holdRemoval,
	(*plan).holdForTargets,
	(*plan).holdForUsers,
	(*plan).holdClashingGateway,
}

func newPlan(e *edit, pending map[*track]bool) *plan {
	c := e.tx.Read()
	p := &plan{edit: e, c: c, mesh: mesh.OptionsOf(c), steps: make(map[*track]*step, len(pending)), lookups: newLookups()}
	var changes []*step
	for _, t := range slices.SortedFunc(maps.Keys(pending), compareTracks) {
		s := &step{track: t, before: e.touched[t], version: t.wanted}
		p.steps[t], p.order = s, append(p.order, s)
		mayWait := !resource.Endpoint.Of(t.ref.Kind) || s.lostLabels()
		if p.holdBroken(s); s.hold == nil && mayWait && !sameContent(s.wanted, s.before.effect) && discovered(c, t.ref) {
			changes = append(changes, s)
		}
	}
	if len(changes) == 0 || !e.hasPast() {
		return p // on a first start there is no order of edits, and no earlier version to protect
	}
	p.findBrokenGuards()
	for more := true; more; {
		more = false
		for _, s := range changes {
			more = p.applyRules(s) || more
		}
	}
	return p
}

// applyRules reports whether it has changed the step.
func (p *plan) applyRules(s *step) bool {
	if s.hold != nil && !s.partial() {
		return false
	}
	hold, version := s.hold, s.version
	s.hold, s.version, s.lapsed = nil, s.wanted, nil
	for _, rule := range holdRules {
		if rule(p, s); s.hold != nil {
			break
		}
	}
	if hold != nil && (s.hold == nil || sameContent(s.version, version)) {
		s.hold, s.version = hold, version
	}
	return s.hold != hold
}

// partial reports whether the step keeps only the parts that are in use, of which there may turn out to be more.
func (s *step) partial() bool { return s.hold.Reason == KeepingSubsets }

// keep holds a step at the version that was in effect.
func (s *step) keep(reason Reason, findings ...finding.Finding) {
	effect := LastGood
	switch {
	case s.before.effect == nil:
		effect = LeftOut
	case s.before.good == nil:
		effect = s.before.hold.Effect
	}
	s.version, s.hold = s.before.effect, &Hold{Reason: reason, Effect: effect, Findings: findings}
}

// graceEnd is when a step's grace period ends. None begins before the server is ready.
func (p *plan) graceEnd(s *step) time.Time {
	if s.before.graceEnd.IsZero() {
		return p.now.Add(p.options.Grace)
	}
	return s.before.graceEnd
}

// keepForGrace is keep until the grace period ends. It reports whether any of that is left.
func (p *plan) keepForGrace(s *step, reason Reason, findings ...finding.Finding) bool {
	if !p.now.Before(p.graceEnd(s)) {
		return false
	}
	s.keep(reason, findings...)
	s.timed = true
	return true
}

// planned returns the version of an object that will be in effect if the plan stays as it is.
func (p *plan) planned(t *track) *resource.Object {
	if s := p.steps[t]; s != nil {
		return s.version
	}
	return t.effect
}

// previous returns the version that was in effect when the edit began.
func (p *plan) previous(t *track) *resource.Object {
	if before, touched := p.touched[t]; touched {
		return before.effect
	}
	return t.effect
}

// eventual returns the version that will be in effect once every grace period has ended.
func (p *plan) eventual(t *track) *resource.Object {
	if s := p.steps[t]; s != nil && !s.broken || s == nil && t.deferred {
		return t.wanted
	}
	return p.planned(t)
}

// lasts reports whether a test holds of an object both now and once every grace period has ended.
func (p *plan) lasts(t *track, test func(*resource.Object) bool) bool {
	now, later := p.planned(t), p.eventual(t)
	return now != nil && later != nil && test(now) && (later == now || test(later))
}

func (p *plan) commit() {
	for _, s := range p.order {
		t := s.track
		t.good, t.onTrial, t.fallback = s.before.good, s.before.onTrial, s.before.fallback
		if s.broken || s.hold != nil && s.version == s.before.effect {
			p.put(t, s.version)
		} else {
			p.take(t, s.version)
		}
		if s.hold == nil {
			p.release(t)
			continue
		}
		var graceEnd time.Time
		if s.timed && p.ready {
			graceEnd = p.graceEnd(s)
			s.hold.Until = graceEnd
		}
		p.setHold(t, *s.hold)
		t.deferred, t.graceEnd = !s.broken, graceEnd
	}
}

// logHarm tells of the harm that the plan has done.
func (p *plan) logHarm() {
	for _, s := range p.order {
		if s.hold == nil {
			p.lapse(s.lapsed)
			p.logOpening(s)
		}
	}
}
