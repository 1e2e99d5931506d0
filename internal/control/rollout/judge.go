package rollout

import (
	"slices"
	"time"
	"weak"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/envoy/compiled"
)

// An edit of another object can cure a rejection. Trying costs a compile of
// every proxy concerned, so it is done later and once for many edits.
const retryDelay = 5 * time.Second

// judge compiles the connected proxies that the edit concerns, and takes back what Envoy would reject.
func (e *edit) judge() {
	e.keepSubsets()
	edited := false
	for t, before := range e.touched {
		edited = edited || shapesConfig(t.ref.Kind) && t.effect != before.effect
	}
	if !edited {
		return
	}
	configs := e.tx.Affected()
	for e.reject(configs) {
		e.keepSubsets()
		configs = e.tx.Affected()
	}
	pending := map[finding.Ref]*track{}
	for t := range e.touched {
		if t.onTrial {
			pending[t.ref] = t
		}
	}
	new(usage).each(configs, func() bool { return len(pending) > 0 }, func(ref finding.Ref) {
		if t := pending[ref]; t != nil {
			t.onTrial, t.fallback = false, nil
			delete(pending, ref)
		}
	})
}

// reject holds the object behind each refusal, and reports whether that changed what is in effect.
func (e *edit) reject(configs []*engine.Config) (changed bool) {
	var culprits []*track
	findings := map[*track][]finding.Finding{}
	for _, config := range configs {
		for _, refusal := range config.Refused {
			t, at := e.culprit(refusal)
			if t == nil || slices.ContainsFunc(findings[t], func(f finding.Finding) bool { return f.Origin == at && f.Code == refusal.Code }) {
				continue
			}
			if findings[t] == nil {
				culprits = append(culprits, t)
			}
			findings[t] = append(findings[t], refusal.Finding(at))
		}
	}
	for _, t := range culprits {
		before := e.touch(t).effect
		switch earlier := e.touched[t]; {
		case t.onTrial && earlier.onTrial && earlier.good != nil && !sameContent(earlier.good, t.good):
			// The version before this edit is untried too, but newer than the fallback.
			t.good, t.fallback = earlier.good, earlier.fallback
			e.fallBack(t, Rejected, findings[t])
		case t.onTrial:
			t.good, t.fallback, t.onTrial = t.fallback, nil, false
			e.fallBack(t, Rejected, findings[t])
		default:
			// Other proxies run this version, so one that can't must not take it from them.
			e.setHold(t, Hold{Reason: Rejected, Effect: Withholding, Findings: findings[t]})
		}
		changed = changed || t.effect != before
	}
	return changed
}

// culprit prefers an object that was just edited, then one that no proxy has run yet.
// It returns nil if the fault is already put down to a held object.
func (e *edit) culprit(refusal engine.Refusal) (culprit *track, at finding.Origin) {
	best := 0
	for _, origin := range refusal.Blame {
		t := e.tracks[origin.Object]
		if t == nil || !canBeRejected(t.ref.Kind) {
			continue
		}
		if t.hold != nil && t.hold.Effect == Withholding {
			return nil, at
		}
		rank := 1
		if _, edited := e.touched[t]; t.onTrial && edited {
			rank = 3
		} else if t.onTrial && t.fallback != nil {
			rank = 2
		}
		if rank > best {
			best, culprit, at = rank, t, origin
		}
	}
	return culprit, at
}

func (r *Rollout) arrive(s *engine.Session) {
	r.arrivals.Lock()
	defer r.arrivals.Unlock()
	r.arrivals.sessions = append(r.arrivals.sessions, s)
	signal(r.wake)
}

// judgeArrivals learns from new proxies about the objects that no connected one had been given.
func (r *Rollout) judgeArrivals(now time.Time) {
	r.arrivals.Lock()
	sessions := r.arrivals.sessions
	r.arrivals.sessions = nil
	r.arrivals.Unlock()
	if len(sessions) == 0 {
		return
	}
	r.settle(nil, now, func(e *edit) {
		configs := e.tx.Configs(sessions)
		for e.reject(configs) {
			configs = e.tx.Configs(sessions)
		}
		r.seen.each(configs, func() bool { return true }, func(ref finding.Ref) {
			if t := r.tracks[ref]; t != nil && t.onTrial {
				e.touch(t)
				t.onTrial, t.fallback = false, nil
			}
		})
	})
}

func (r *Rollout) anyRejected() bool {
	return slices.ContainsFunc(r.heldTracks(), func(t *track) bool { return t.heldFor(Rejected) })
}

func (r *Rollout) retry(now time.Time) {
	r.retryAt = time.Time{}
	r.settle(nil, now, func(e *edit) {
		for _, t := range r.heldTracks() {
			if t.heldFor(Rejected) {
				e.take(e.touch(t))
			}
		}
		e.reject(e.tx.Connected())
	})
}

// usage finds the objects that accepted configs were compiled from, looking at each shared set once.
// It keeps no set alive, since proxies come and go with sets of their own while nothing is edited.
type usage struct {
	sets map[weak.Pointer[compiled.Set]]bool
}

const maxSeenSets = 1 << 14

func (u *usage) each(configs []*engine.Config, more func() bool, visit func(finding.Ref)) {
	if u.sets == nil || len(u.sets) > maxSeenSets {
		u.sets = map[weak.Pointer[compiled.Set]]bool{}
	}
	for _, config := range configs {
		if len(config.Refused) > 0 {
			continue
		}
		for t, layers := range config.Snapshot {
			for _, set := range layers {
				if compiled.Type(t) == compiled.Endpoint || !more() {
					continue
				}
				if key := weak.Make(set); !u.sets[key] {
					u.sets[key] = true
					visitOrigins(set, visit)
				}
			}
		}
	}
}

func visitOrigins(set *compiled.Set, visit func(finding.Ref)) {
	var last finding.Ref
	for _, r := range set.Resources() {
		r.EachOrigin(func(origin finding.Origin) {
			if origin.Object != last {
				last = origin.Object
				visit(last)
			}
		})
	}
}
