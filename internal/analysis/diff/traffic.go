package diff

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"telltale/internal/analysis/trace"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Traffic is requests to one host and port whose fate changes in the same way for the same callers.
type Traffic struct {
	Kind Kind `json:"kind"`
	// From are the callers. A gateway stands for the requests that arrive at it.
	From []string `json:"from"`
	To   string   `json:"to"`
	// Requests are from the first of the callers, and can be given to trace.
	Requests []trace.Request `json:"requests"`
	Before   Fate            `json:"before"`
	After    Fate            `json:"after"`
	Cause    Cause           `json:"cause"`
	// FirstAllow is set if the cause is a workload's first ALLOW policy, which denies all that it does not name.
	FirstAllow bool `json:"firstAllow,omitempty"`

	unaffected []string // the callers in the mesh that are not in From; nil for a gateway
}

// Kind says whether more or fewer requests fail.
type Kind string

// The kinds, the worst first.
const (
	Broken  Kind = "broken"
	Opened  Kind = "opened"
	Altered Kind = "altered"
)

var kinds = []Kind{Broken, Opened, Altered}

// Fate is what becomes of the requests on one side.
type Fate struct {
	Summary string `json:"summary"`
	// Failing is the percentage that gets no connection, or a status from 400 up.
	Failing float64 `json:"failing"`
	// Reason is why those fail.
	Reason string `json:"reason,omitempty"`
	// Details are how they arrive, as far as that differs from the other side.
	Details []string `json:"details,omitempty"`
	// Assumed is what the trace took for granted.
	Assumed []string `json:"assumed,omitempty"`
}

// callerGroup is the callers with which a request has one fate.
type callerGroup struct {
	callers *big.Int
	fate    fate
}

// trafficChange is a Traffic before its callers are named and its cause is found.
type trafficChange struct {
	probes  []probe
	callers *big.Int
	fates   [2]fate

	// Of the first probe, from the first caller:
	example pair
	results [2]trace.Result
	cause   *edit
}

func isCaller(p pair) bool {
	return !slices.ContainsFunc(p[:], func(one *trace.Party) bool {
		return one == nil || one.Proxy != nil && one.Proxy.Type != mesh.Sidecar
	})
}

// compareTraffic traces every probe on both sides, and returns what differs and how many probes there were.
func compareTraffic(sides [2]*side, pairs []pair) ([]*trafficChange, int, error) {
	var derived [2][]probe
	onBoth(func(which int) { derived[which] = probesOf(sides[which].c, pairs, which) })
	probes := distinctProbes(slices.Concat(derived[before], derived[after]))

	var groups [2][][]callerGroup
	var errs [2]error
	onBoth(func(which int) { groups[which], errs[which] = sides[which].traceAll(probes, pairs, which) })
	if err := errors.Join(errs[:]...); err != nil {
		return nil, 0, err
	}

	var changes ordered[string, *trafficChange]
	for i, p := range probes {
		for _, found := range differing(groups[before][i], groups[after][i]) {
			key := fmt.Sprintln(p.gateway, p.target(), found.key(), found.callers.Text(62))
			known := changes.at(key, func() *trafficChange { return found })
			known.probes = append(known.probes, p)
		}
	}
	onBoth(func(which int) {
		for _, p := range changes.values {
			p.example[which] = pairs[p.callers.TrailingZeroBits()][which]
			p.results[which], _ = sides[which].walk(p.example[which], p.probes[0]) // traceAll has made this request without an error
		}
	})
	// traceAll may have taken a header that names the caller from a different one on each side.
	changed := slices.DeleteFunc(changes.values, func(p *trafficChange) bool {
		return fateOf(p.results[before]).same(fateOf(p.results[after]))
	})
	return changed, len(probes), nil
}

// walk traces a probe. Where its gateway is gone, it goes to any other that serves the host, as after a renaming.
func (s *side) walk(from *trace.Party, p probe) (trace.Result, error) {
	switch {
	case p.gateway == fromInside:
	case from == nil || !from.Gateway():
		from = trace.Outsider()
	case p.byService && !exposes(s.c, from.Proxy, p.port):
		step := trace.Step{
			Proxy: trace.Outside, Stage: trace.StageNetwork, Message: fmt.Sprintf("no Service leads port %d to the gateway", p.port),
		}
		return trace.Result{Outcomes: []trace.Outcome{{Percent: 100, Reason: step.Message, Steps: []trace.Step{step}}}}, nil
	}
	return s.tracer.Walk(from, p.request())
}

// traceAll returns, for each probe, the callers grouped by its fate.
func (s *side) traceAll(probes []probe, pairs []pair, which int) ([][]callerGroup, error) {
	callers := make([]*trace.Party, len(pairs))
	for i, p := range pairs {
		if isCaller(p) {
			callers[i] = p[which]
		} else if hasBothProxies(p) {
			s.tracer.ConfigOf(p[which]) // now, while the other side does the same
		}
	}
	crowd, groups := s.tracer.CrowdOf(callers), make([][]callerGroup, len(probes))
	for i, p := range probes {
		var err error
		add := func(callers *big.Int, result trace.Result) {
			groups[i] = append(groups[i], callerGroup{callers, fateOf(result)})
		}
		if p.gateway == fromInside {
			err = crowd.Walk(p.request(), add)
		} else {
			var result trace.Result
			result, err = s.walk(pairs[p.gateway][which], p)
			add(new(big.Int).SetBit(new(big.Int), p.gateway, 1), result)
		}
		if err != nil {
			return nil, fmt.Errorf("tracing a request to %s: %w", p.target(), err)
		}
	}
	return groups, nil
}

// differing returns the ways in which the fate of one probe changes.
func differing(old, next []callerGroup) []*trafficChange {
	var changes ordered[string, *trafficChange]
	for _, a := range old {
		for _, b := range next {
			if a.fate.same(b.fate) {
				continue
			}
			if both := new(big.Int).And(a.callers, b.callers); both.Sign() != 0 {
				found := &trafficChange{callers: both, fates: [2]fate{a.fate, b.fate}}
				known := changes.at(found.key(), func() *trafficChange { return found })
				known.callers.Or(known.callers, both)
			}
		}
	}
	return changes.values
}

// key is the same for changes that read the same.
func (p *trafficChange) key() string {
	a, b := p.fates[before], p.fates[after]
	return fmt.Sprintf("%q", [][]string{{a.summary, a.refusedBy, b.summary, b.refusedBy}, a.detailsBeyond(b), b.detailsBeyond(a)})
}

// origins are the sources of the steps that only one side takes, the last steps of the new side first.
func (p *trafficChange) origins() (origins []sideOrigin) {
	for _, which := range []int{after, before} {
		for _, o := range p.results[which].Outcomes {
			for _, step := range slices.Backward(o.Steps) {
				for _, source := range step.Sources {
					sameStep := func(s trace.Step) bool { return s.Message == step.Message && slices.Contains(s.Sources, source) }
					if !p.takes(1-which, sameStep) {
						origins = append(origins, sideOrigin{which, source.Origin})
					}
				}
			}
		}
	}
	return origins
}

func (p *trafficChange) takes(which int, test func(trace.Step) bool) bool {
	return slices.ContainsFunc(p.results[which].Outcomes, func(o trace.Outcome) bool { return slices.ContainsFunc(o.Steps, test) })
}

// blameTraffic returns the changes whose cause must be searched for: an edit that a request meets need not be what changes its fate.
// With very many edits the search would take too long, so the last edit that the request meets is blamed.
func (all *edits) blameTraffic(changes []*trafficChange) (rest []unexplained) {
	const mostTried = 64
	for _, p := range changes {
		if len(all.list) > mostTried {
			for _, origin := range p.origins() {
				p.cause = cmp.Or(p.cause, all.behind(origin))
			}
		}
		if p.cause != nil {
			continue
		}
		wanted := fateOf(p.results[after])
		rest = append(rest, unexplained{
			shows: func(state *partialSide) bool {
				caller := state.party(p.example)
				if caller == nil && p.probes[0].gateway == fromInside {
					return false
				}
				result, err := state.walk(caller, p.probes[0])
				return err == nil && fateOf(result).same(wanted)
			},
			found: func(e *edit) { p.cause = e },
		})
	}
	return rest
}

func trafficOf(changes []*trafficChange, names *workloadNames) []Traffic {
	all, inside := []Traffic{}, names.where(isCaller)
	for _, p := range changes {
		t := Traffic{Kind: Altered, From: names.of(p.callers), To: p.probes[0].target(), Cause: p.cause.cause(p.origins())}
		t.Before, t.After = p.describe(before, len(t.From)), p.describe(after, len(t.From))
		if more := t.After.Failing - t.Before.Failing; more > noise && !p.results[before].Unjudged() {
			t.Kind = Broken
		} else if more < -noise && !p.results[after].Unjudged() {
			t.Kind = Opened
		}
		for _, one := range p.probes {
			request := one.request()
			request.From = p.example.latest().Name
			t.Requests = append(t.Requests, request)
		}
		if p.probes[0].gateway == fromInside {
			t.unaffected = names.of(new(big.Int).AndNot(inside, p.callers))
		}
		t.FirstAllow = t.Kind == Broken && p.cause.Kind == resource.AuthorizationPolicy && p.meetsFirstAllow()
		all = append(all, t)
	}
	slices.SortStableFunc(all, func(a, b Traffic) int {
		return cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), cmp.Compare(a.To, b.To))
	})
	return all
}

// meetsFirstAllow reports whether ALLOW rules refuse the request at a proxy that had none.
func (p *trafficChange) meetsFirstAllow() bool {
	return slices.ContainsFunc(p.results[after].Outcomes, func(o trace.Outcome) bool {
		last := o.Steps[len(o.Steps)-1]
		return o.Failed() && last.Stage == trace.StageAllow &&
			!p.takes(before, func(s trace.Step) bool { return s.Stage == trace.StageAllow && s.Proxy == last.Proxy && !s.DryRun })
	})
}

func (p *trafficChange) describe(which, callers int) Fate {
	f := p.fates[which]
	described := Fate{Summary: f.summary, Failing: f.failing, Details: f.detailsBeyond(p.fates[1-which])}
	for _, o := range p.results[which].Outcomes {
		if o.Failed() && described.Reason == "" {
			described.Reason = o.Reason
			stage := o.Steps[len(o.Steps)-1].Stage
			if byPolicy := stage == trace.StageAllow || stage == trace.StageDeny; byPolicy && callers*len(p.probes) > 1 {
				// The rest is about one request from one caller.
				verdict, _, _ := strings.Cut(o.Reason, " matches ")
				described.Reason = verdict + " matches"
			}
		}
		for _, step := range o.Steps {
			routine := step.Stage == trace.StageJWT || step.Stage == trace.StageEndpoint // nearly every trace assumes these
			if step.Assumed && !routine && !slices.Contains(described.Assumed, step.Message) {
				described.Assumed = append(described.Assumed, step.Message)
			}
		}
	}
	return described
}
