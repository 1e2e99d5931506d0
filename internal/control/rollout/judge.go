package rollout

import (
	"slices"
	"time"
	"weak"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/compiler/engine"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
)

// An edit of another object can cure a rejection. Trying costs a compile of
// every proxy concerned, so it is done later and once for many edits.
const retryDelay = 5 * time.Second

// affected compiles the connected proxies that the edit concerns.
func (e *edit) affected() []*engine.Config {
	for t, before := range e.touched {
		if resource.ShapesConfig.Of(t.ref.Kind) && t.effect != before.effect {
			return e.tx.Affected()
		}
	}
	return nil
}

// endTrials takes note of the objects that the proxies have been given config from.
func (e *edit) endTrials(configs []*engine.Config) {
	untried := map[finding.Ref]bool{}
	for t := range e.touched {
		if t.onTrial {
			untried[t.ref] = true
		}
	}
	// An edit tries only its own objects, but a new proxy may be the first to use any.
	seen, more := new(usage), func() bool { return len(untried) > 0 }
	if e.newProxies {
		seen, more = &e.seen, func() bool { return true }
	}
	seen.each(configs, more, func(ref finding.Ref) {
		if t := e.tracks[ref]; t != nil && t.onTrial && (e.newProxies || untried[ref]) {
			e.touch(t)
			t.onTrial, t.fallback = false, nil
			delete(untried, ref)
		}
	})
}

// reject holds the object behind each refusal. It reports whether the edit must be planned again.
func (e *edit) reject(configs []*engine.Config) (culprits []*track, again bool) {
	findings := map[*track][]finding.Finding{}
	for _, config := range configs {
		for _, refusal := range config.Refused {
			t, at := e.culprit(refusal)
			if t == nil || slices.ContainsFunc(findings[t], func(f finding.Finding) bool { return f.Origin == at && f.Code == refusal.Code }) {
				continue
			}
			if e.supersede(refusal, t) {
				return nil, true
			}
			if findings[t] == nil {
				culprits = append(culprits, t)
			}
			findings[t] = append(findings[t], refusal.Finding(at))
		}
	}
	for _, t := range culprits {
		before, hold := e.touch(t).effect, Hold{Reason: Rejected, Effect: Withholding, Findings: findings[t]}
		// Other proxies run a version that is not on trial, so one that cannot must not take it from them.
		if t.onTrial {
			refused := t.good
			if earlier := e.touched[t]; earlier.onTrial && earlier.good != nil && !sameContent(earlier.good, t.good) {
				// The version before this edit is untried too, but newer than the fallback.
				t.good, t.fallback = earlier.good, earlier.fallback
			} else {
				t.good, t.fallback, t.onTrial = t.fallback, nil, false
			}
			var version *resource.Object
			version, hold.Effect = e.inPlaceOf(refused, t.good, Rejected)
			e.put(t, version)
		}
		e.setHold(t, hold)
		again = again || t.effect != before
	}
	return culprits, again
}

// supersede lets a deleted object go at once if Envoy would refuse a new one beside it, as after a rename.
func (e *edit) supersede(refusal engine.Refusal, culprit *track) bool {
	for _, origin := range refusal.Blame {
		old := e.tracks[origin.Object]
		kept := old != nil && old.wanted == nil && (old.heldFor(Missing) || old.heldFor(GuardBroken))
		if kept && culprit.onTrial && old.ref.Kind == culprit.ref.Kind && e.superseded[old] == nil {
			e.superseded[old] = culprit
			return true
		}
	}
	return false
}

// isSuperseded is false again if the new object has turned out to be rejected by itself.
func (p *plan) isSuperseded(s *step) bool {
	successor := p.superseded[s.track]
	return successor != nil && !successor.heldFor(Rejected)
}

// culprit prefers an object that was just edited, then one that no proxy has run yet.
// It returns nil if the fault is already put down to a held object.
func (e *edit) culprit(refusal engine.Refusal) (culprit *track, at finding.Origin) {
	best := 0
	for _, origin := range refusal.Blame {
		t := e.tracks[origin.Object]
		if t == nil || !resource.Held.Of(t.ref.Kind) {
			continue
		}
		if t.hold != nil && t.hold.Effect == Withholding {
			return nil, at
		}
		if t.good == nil || t.wanted == nil || t.deferred && !t.onTrial {
			continue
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
	r.settle(nil, now, func(e *edit) []*engine.Config {
		e.newProxies = true
		return e.tx.Configs(sessions)
	})
}

func (r *Rollout) rejectedTracks() []*track {
	return slices.DeleteFunc(r.heldTracks(), func(t *track) bool { return !t.heldFor(Rejected) })
}

func (r *Rollout) retrySoon(now time.Time) {
	if r.retryAt.IsZero() && len(r.rejectedTracks()) > 0 {
		r.retryAt = now.Add(retryDelay)
	}
}

func (r *Rollout) retry(now time.Time) {
	r.retryAt = time.Time{}
	r.settle(append(r.rejectedTracks(), r.deferredTracks()...), now, func(e *edit) []*engine.Config { return e.tx.Connected() })
}

// usage finds the objects that accepted configs were compiled from, looking at each shared set once.
// It keeps no set alive, since proxies come and go with sets of their own while nothing is edited.
type usage struct {
	sets map[weak.Pointer[compiled.Set]]bool
}

const maxSeenSets = 1 << 14

// cheapestFirst has every type but endpoints, so that the search for one edited object ends soon.
var cheapestFirst = []compiled.Type{
	compiled.Listener, compiled.Extension, compiled.Secret, compiled.Route, compiled.Cluster, compiled.NameTable,
}

func (u *usage) each(configs []*engine.Config, more func() bool, visit func(finding.Ref)) {
	if u.sets == nil || len(u.sets) > maxSeenSets {
		u.sets = map[weak.Pointer[compiled.Set]]bool{}
	}
	accepted := lists.Filter(configs, func(config *engine.Config) bool { return len(config.Refused) == 0 })
	for _, t := range cheapestFirst {
		for _, config := range accepted {
			for _, set := range slices.Backward(config.Snapshot[t]) { // a proxy's own layer is the last
				if !more() {
					return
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
