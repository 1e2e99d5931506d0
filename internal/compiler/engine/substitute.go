package engine

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Substitute is a refused listener as it would be without some withheld filters. A proxy that already
// runs the listener has never had those, so it loses nothing by it, and gains every later security policy.
type Substitute struct {
	Listener *compiled.Resource
	Omits    []finding.Ref
}

// addSubstitutes gives a Substitute to each refused listener that Envoy would accept without the filters that were never served.
func addSubstitutes(c *memo.Ctx, config *Config) {
	var omitted []finding.Ref
	trial := config
	// Envoy stops at a resource's first fault, so leaving out one filter may uncover another.
	for more := neverServed(c, trial, omitted); len(more) > 0; more = neverServed(c, trial, omitted) {
		omitted = append(omitted, more...)
		trial = listenersWithout(c, config, omitted)
	}
	if trial == config {
		return
	}
	for i, refusal := range config.Refused {
		listener := trial.Snapshot[compiled.Listener].Get(refusal.Resource.Name)
		stillRefused := slices.ContainsFunc(trial.Refused, func(r Refusal) bool { return r.Resource == listener })
		if refusal.Resource.Type == compiled.Listener && listener != nil && !stillRefused {
			config.Refused[i].Substitute = &Substitute{listener, omitted}
		}
	}
}

// neverServed returns the withheld filters that are blamed for a listener, but for those known already.
func neverServed(c *memo.Ctx, config *Config, known []finding.Ref) (refs []finding.Ref) {
	for _, refusal := range config.Refused {
		for _, origin := range refusal.Blame {
			o := mesh.Object(c, origin.Object)
			isNew := !slices.Contains(known, origin.Object) && !slices.Contains(refs, origin.Object)
			if refusal.Resource.Type == compiled.Listener && o != nil && o.NeverServed && o.AddsRequiredFilter() && isNew {
				refs = append(refs, o.Ref)
			}
		}
	}
	return refs
}

// listenersWithout compiles and judges a proxy's listeners as if some filters were not there.
func listenersWithout(c *memo.Ctx, config *Config, omitted []finding.Ref) *Config {
	trial := &Config{Proxy: config.Proxy, Plan: config.Plan}
	for _, p := range config.Plan.Patches {
		if slices.Contains(omitted, p.Origin.Object) {
			trial.Plan = trial.Plan.Without(p)
		}
	}
	listeners, _ := patched(c, stageKey{config.Proxy, compiled.Listener, ""}, trial.Plan)
	judge := judges.Get(c, config.Proxy)
	trial.Snapshot[compiled.Listener] = listeners
	trial.Problems = slices.Concat(
		verdict.Judge(c, judge, compiled.Listener, listeners),
		verdict.ReferencesOf(c, judge, listeners).Judge(config.Snapshot[compiled.Cluster]),
	)
	// An invalid filter is in no listener to begin with, and is refused only for being in scope.
	trial.Refused = slices.DeleteFunc(refusals(c, trial), func(r Refusal) bool {
		return r.Code == finding.InvalidResource && len(r.Blame) == 1 && slices.Contains(omitted, r.Blame[0].Object)
	})
	return trial
}
