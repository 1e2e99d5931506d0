package extension

import (
	"cmp"
	"fmt"
	"slices"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Report is what one proxy's config shows.
type Report struct {
	name  string
	Found []finding.Finding
	// noEffect explains each patch that changed nothing here. It is reported only if the patch changed nothing anywhere.
	noEffect map[finding.Origin]noEffect
	applied  []finding.Origin
	// refused counts the resources that Envoy would reject for each cause.
	refused map[rule.Cause][compiled.NumTypes]int
}

// noEffect is why a patch did nothing on one proxy. Of several, the one with the most progress through the match is reported.
type noEffect struct {
	finding.Finding
	progress int
}

// Inspector reads compiled configs, and remembers what it has decoded.
type Inspector struct {
	Ctx       *memo.Ctx
	upgradeTo string
	filters   map[*compiled.Resource][]string // the HTTP filters of a listener
	compared  map[string]bool                 // the plans that have been tried on the other build
}

func NewInspector(c *memo.Ctx, upgradeTo string) *Inspector {
	return &Inspector{c, upgradeTo, map[*compiled.Resource][]string{}, map[string]bool{}}
}

// proxyPass is one proxy under the rules for compiled config.
type proxyPass struct {
	rule.Reporter
	inspector *Inspector
	config    *engine.Config
}

func (look *Inspector) Inspect(config *engine.Config) Report {
	p := &proxyPass{rule.Reporter{Ctx: look.Ctx}, look, config}
	report := Report{name: proxyName(config.Proxy)}
	reportVerdicts(p, &report)
	reportFates(p, &report)
	report.Found = p.Reported()
	return report
}

func proxyName(p *mesh.Proxy) string {
	return p.Namespace + "/" + cmp.Or(p.Metadata["WORKLOAD_NAME"], p.Name)
}

func (p *proxyPass) assumed() bool { return p.config.Proxy.Workload.Kind == facts.AssumedKind }

// reportVerdicts reports what Envoy would refuse, and what it might.
func reportVerdicts(p *proxyPass, report *Report) {
	type hit struct {
		rule.Cause
		resource *compiled.Resource
	}
	counted := map[hit]bool{}
	for _, problem := range p.config.Problems {
		blame := engine.Blame(problem)
		certain := problem.Outcome == verdict.Rejected
		if !certain && (len(blame) == 0 || blame[0].Object.Kind != resource.EnvoyFilter) {
			continue // files and modules that Istio's own fields name are the user's to supply
		}
		if len(blame) == 0 {
			blame = []finding.Origin{{Object: p.config.Proxy.Workload}}
		}
		d := p.Report(problem.Code, blame[0], "%s", problem.Message).
			Help("%s", cmp.Or(problem.Fix, "try it on a proxy, or run check with --envoy"))
		for _, other := range blame[1:min(len(blame), 4)] {
			if other.Object.Kind == resource.EnvoyFilter {
				d.See(other, "this patches the same part")
			} else if problem.Code == finding.EnvoyDuplicate || problem.Code == finding.EnvoyAmbiguousChain {
				d.See(other, "it clashes with this")
			}
		}
		if problem.Code == finding.EnvoyUnknownCluster && p.assumed() {
			d.IfSure(false)
		} else if key := rule.CauseOf(d.Finding); certain && !counted[hit{key, problem.Resource}] {
			counted[hit{key, problem.Resource}] = true
			if report.refused == nil {
				report.refused = map[rule.Cause][compiled.NumTypes]int{}
			}
			counts := report.refused[key]
			counts[problem.Resource.Type]++
			report.refused[key] = counts
		}
	}
}

// Summarise gives one finding for each cause, however many proxies it touches.
func Summarise(reports []Report) []finding.Finding {
	var found []finding.Finding
	first, others := map[rule.Cause]Report{}, map[rule.Cause]int{}
	noEffects, applied := map[finding.Origin]noEffect{}, map[finding.Origin]bool{}
	for _, report := range reports {
		for _, f := range report.Found {
			if _, seen := first[rule.CauseOf(f)]; seen {
				others[rule.CauseOf(f)]++
			} else {
				first[rule.CauseOf(f)], found = report, append(found, f)
			}
		}
		for _, origin := range report.applied {
			applied[origin] = true
		}
		for origin, d := range report.noEffect {
			if known, seen := noEffects[origin]; !seen || d.progress > known.progress {
				noEffects[origin] = d
			}
		}
	}
	for i, f := range found {
		key := rule.CauseOf(f)
		found[i].Notes = append(slices.Clone(f.Notes), reach(first[key], key, others[key])...)
	}
	for origin, d := range noEffects {
		if !applied[origin] {
			found = append(found, d.Finding)
		}
	}
	return found
}

// reach says which proxies a cause touches and, for a rejection, what follows.
func reach(first Report, key rule.Cause, others int) []string {
	on := "on " + first.name
	if others > 0 {
		on += " and on " + words.Count(others, "other workload")
	}
	for t, n := range first.refused[key] {
		if n > 0 {
			return []string{
				fmt.Sprintf("Envoy would reject %s %s", words.Count(n, compiled.Type(t).Noun()), on),
				fmt.Sprintf("running proxies would keep their old %ss; new ones would start without them", compiled.Type(t).Noun()),
			}
		}
	}
	return []string{"seen " + on}
}
