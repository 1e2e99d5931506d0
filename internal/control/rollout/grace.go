package rollout

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// graceEnd is when the object's grace period ends. Further edits do not prolong one that has begun.
func (e *edit) graceEnd(t *track, reason Reason) time.Time {
	if before := e.touched[t]; before.heldFor(reason) {
		return before.hold.Until
	}
	return e.now.Add(e.grace)
}

// lapse is a route that still led nowhere when its grace period ended.
type lapse struct {
	finding.Finding
	at time.Time
}

const maxLapses = 100

func (e *edit) lapse(findings []finding.Finding) {
	e.locate(findings)
	for _, f := range findings {
		e.log.Error("grace period over: requests on this route will fail", "object", f.Object.String(), "at", f.Position.String(), "cause", f.Message)
		e.lapses = append(e.lapses, lapse{f, e.now})
	}
	e.lapses = e.lapses[max(0, len(e.lapses)-maxLapses):]
}

// LapsedSince returns the routes whose grace period has run out since start, with the target still missing.
func (r *Rollout) LapsedSince(start time.Time) (findings []finding.Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.lapses {
		if !l.at.Before(start) {
			findings = append(findings, l.Finding)
		}
	}
	return findings
}

// takeRoute makes a VirtualService wait for the hosts and subsets that it newly names.
func (e *edit) takeRoute(t *track) {
	until := e.graceEnd(t, Waiting)
	// At start-up there is no order of applies, and only a saved version has something to protect.
	if t.wanted == nil || t.wanted.Invalid || e.grace == 0 || !e.loaded && t.good == nil || !discovered(e.tx.Read(), t.ref) {
		e.take(t)
		return
	}
	options := mesh.OptionsOf(e.tx.Read())
	var missing []finding.Finding
	for _, d := range destinations(t.wanted, options) {
		if !slices.ContainsFunc(destinations(t.good, options), d.sameTarget) {
			missing = append(missing, e.missing(d)...)
		}
	}
	if len(missing) == 0 || !e.now.Before(until) {
		e.lapse(missing)
		e.take(t)
		return
	}
	e.fallBack(t, Waiting, missing)
	t.hold.Until = until
}

func (e *edit) missing(d destination) []finding.Finding {
	switch {
	case !hostExists(e.tx.Read(), d.host):
		return []finding.Finding{finding.New(finding.AwaitingTarget, d.origin.At(".host"),
			fmt.Sprintf("no Service or ServiceEntry has the host %s yet", d.host), "apply it, or correct the host")}
	case d.subset != "" && !e.defined(d.target):
		return []finding.Finding{finding.New(finding.AwaitingTarget, d.origin.At(".subset"),
			fmt.Sprintf("no DestinationRule for %s has the subset %q yet", d.host, d.subset), "apply it, or correct the subset")}
	}
	return nil
}

// defined asks the good versions, because a subset that is only being kept is about to go.
func (e *edit) defined(want target) bool {
	return slices.ContainsFunc(rulesFor(e.tx.Read(), want.host), func(ref finding.Ref) bool {
		t := e.tracks[ref]
		return t != nil && subsetNamed(ruleOf(t.good), want.subset) != nil
	})
}

// keepSubsets puts back, for a time, the subsets that an edit dropped while a route still uses them.
func (e *edit) keepSubsets() {
	for _, t := range e.heldTracks() {
		if t.heldFor(KeepingSubsets) {
			e.touch(t)
		}
	}
	for t, before := range e.touched {
		previous := before.effect
		if !e.loaded {
			previous = before.good
		}
		if t.ref.Kind == resource.DestinationRule && previous != nil && e.grace > 0 && (t.hold == nil || t.heldFor(KeepingSubsets)) {
			e.keep(t, previous)
		}
	}
}

func (e *edit) keep(t *track, previous *resource.Object) {
	kept, findings := e.droppedInUse(t, previous)
	until := e.graceEnd(t, KeepingSubsets)
	if len(kept) == 0 || !e.now.Before(until) {
		e.lapse(findings)
		e.release(t)
		e.put(t, t.good)
		return
	}
	e.setHold(t, Hold{Reason: KeepingSubsets, Effect: WithSubsets, Findings: findings, Until: until})
	if next := withSubsets(t.good, previous, kept); !proto.Equal(ruleOf(next), ruleOf(t.effect)) {
		e.put(t, next)
	}
}

func (e *edit) droppedInUse(t *track, previous *resource.Object) (kept []*networking.Subset, findings []finding.Finding) {
	c := e.tx.Read()
	options := mesh.OptionsOf(c)
	host := fullHost(ruleOf(previous).GetHost(), t.ref.Namespace, options)
	if !discovered(c, t.ref) || t.good != nil && fullHost(ruleOf(t.good).GetHost(), t.ref.Namespace, options) != host {
		return nil, nil
	}
	for _, subset := range ruleOf(previous).GetSubsets() {
		if subsetNamed(ruleOf(t.good), subset.GetName()) != nil {
			continue
		}
		for _, d := range usesOf(c, target{host, subset.GetName()}) {
			if !e.defined(d.target) {
				kept = append(kept, subset)
				findings = append(findings, finding.New(finding.SubsetInUse, d.origin.At(".subset"),
					fmt.Sprintf("%s no longer has the subset %q, which this route uses", t.ref, d.subset),
					"apply the VirtualService that stops using it, or put the subset back"))
				break
			}
		}
	}
	return kept, findings
}

// withSubsets adds subsets to the current rule, which is nil if it was deleted. They take its TLS settings if those changed.
func withSubsets(current, previous *resource.Object, kept []*networking.Subset) *resource.Object {
	o, old := *cmp.Or(current, previous), ruleOf(previous)
	rule := &networking.DestinationRule{Host: old.GetHost(), ExportTo: old.GetExportTo(), WorkloadSelector: old.GetWorkloadSelector()}
	if current != nil {
		rule = proto.CloneOf(ruleOf(current))
	}
	for _, subset := range kept {
		subset = proto.CloneOf(subset)
		if subset.GetTrafficPolicy() != nil && !proto.Equal(rule.GetTrafficPolicy().GetTls(), old.GetTrafficPolicy().GetTls()) {
			subset.TrafficPolicy.Tls = nil
		}
		rule.Subsets = append(rule.Subsets, subset)
	}
	o.Spec, o.JSON = rule, withSpec(o.JSON, rule)
	return &o
}

func ruleOf(o *resource.Object) *networking.DestinationRule {
	return resource.Spec[*networking.DestinationRule](o)
}

func subsetNamed(rule *networking.DestinationRule, name string) *networking.Subset {
	for _, subset := range rule.GetSubsets() {
		if subset.GetName() == name {
			return subset
		}
	}
	return nil
}

// withSpec keeps the document in step with the spec, for `telltale dump`.
func withSpec(document []byte, rule *networking.DestinationRule) []byte {
	var fields map[string]json.RawMessage
	spec, err := rule.MarshalJSON()
	if err != nil || json.Unmarshal(document, &fields) != nil {
		return nil
	}
	fields["spec"] = spec
	if document, err = json.Marshal(fields); err != nil {
		return nil
	}
	return document
}
