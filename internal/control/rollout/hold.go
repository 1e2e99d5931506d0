package rollout

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// Reason is why an object is held.
type Reason string

// The reasons.
const (
	Invalid        Reason = "invalid"         // Istio, the API server or an admission policy refuses it
	Rejected       Reason = "rejected"        // Envoy would refuse what it compiles to
	Unenforceable  Reason = "unenforceable"   // it is a guard, and as written would guard nothing
	GuardBroken    Reason = "guard-broken"    // it lets in more, and a guard beside it is broken
	Missing        Reason = "missing"         // it has vanished, perhaps by accident
	Waiting        Reason = "waiting"         // it refers to something that is not there yet
	InUse          Reason = "in-use"          // it drops something that another object still refers to
	KeepingSubsets Reason = "keeping-subsets" // the same, for a DestinationRule
)

// Effect is what proxies get while an object is held.
type Effect string

// The effects.
const (
	LastGood    Effect = "last-good"    // its last good version
	LeftOut     Effect = "left-out"     // nothing of it, for want of a good version
	Denying     Effect = "denying"      // a security policy with no good version denies what it selects
	Withholding Effect = "withholding"  // running proxies go on without it, and new ones stay unready
	WithSubsets Effect = "with-subsets" // the new version, plus the subsets still in use
)

// Hold says that an object's latest version is not simply in effect.
type Hold struct {
	Object   finding.Ref       `json:"resource"`
	Reason   Reason            `json:"reason"`
	Effect   Effect            `json:"effect"`
	Findings []finding.Finding `json:"findings"`
	// Until is when the grace period ends; zero if only an edit ends the hold.
	Until time.Time `json:"until,omitzero"`
}

func (t *track) heldFor(reason Reason) bool { return t.hold != nil && t.hold.Reason == reason }

func (t *track) shownHold() *Hold {
	if t.outside {
		return nil
	}
	return t.hold
}

// markOutside looks at every hold, since an edit of a Namespace or of the mesh config can move any.
func (e *edit) markOutside() {
	for _, t := range e.held {
		if outside := !discovered(e.tx.Read(), t.ref); outside != t.outside {
			e.touch(t).outside = outside
		}
	}
}

func (r *Rollout) setHold(t *track, hold Hold) {
	hold.Object = t.ref
	r.locate(hold.Findings)
	t.hold, r.held[t.ref] = &hold, t
	t.deferred, t.graceEnd = false, time.Time{}
}

func (r *Rollout) locate(findings []finding.Finding) {
	resource.Locate(findings, func(ref finding.Ref) *resource.Object {
		if other := r.tracks[ref]; other != nil {
			return cmp.Or(other.wanted, other.effect)
		}
		return nil
	})
}

func (r *Rollout) release(t *track) {
	t.hold, t.deferred, t.graceEnd = nil, false, time.Time{}
	delete(r.held, t.ref)
}

// report logs how a hold changed over one edit.
func (r *Rollout) report(ref finding.Ref, before, after *Hold) {
	if after == nil {
		if before != nil {
			r.log.Info("hold ended", "object", ref.String(), "reason", before.Reason)
		}
		return
	}
	level := slog.LevelError
	if !after.Until.IsZero() {
		level = slog.LevelWarn
	}
	for i, f := range after.Findings {
		if before != nil && i < len(before.Findings) && before.Findings[i].Message == f.Message && before.Findings[i].Position == f.Position {
			continue
		}
		r.log.Log(context.Background(), level, "object held", "object", ref.String(), "reason", after.Reason, "effect", after.Effect,
			"at", f.Position.String(), "code", f.Code, "cause", f.Message, "fix", f.Fix)
	}
}
