package check

import (
	"cmp"
	"fmt"
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// proxyReport is what one proxy's config shows.
type proxyReport struct {
	name  string
	found []finding.Finding
	// doubts hold only if their patch did nothing on any proxy.
	doubts  map[finding.Origin]doubt
	applied []finding.Origin
	// refused counts the resources that Envoy would reject for each cause.
	refused map[cause][compiled.NumTypes]int
}

// doubt is why a patch did nothing on one proxy. The proxy on which it got furthest says most.
type doubt struct {
	finding.Finding
	progress int
}

// inspector reads compiled configs, and remembers what it has decoded.
type inspector struct {
	c         *memo.Ctx
	upgradeTo string
	filters   map[*compiled.Resource][]string // the HTTP filters of a listener
	compared  map[string]bool                 // the plans that have been tried on the other build
}

func newInspector(c *memo.Ctx, upgradeTo string) *inspector {
	return &inspector{c, upgradeTo, map[*compiled.Resource][]string{}, map[string]bool{}}
}

// proxyPass is one proxy under the rules for compiled config.
type proxyPass struct {
	pass
	look   *inspector
	config *engine.Config
}

func (look *inspector) inspect(config *engine.Config) proxyReport {
	p := &proxyPass{pass{c: look.c}, look, config}
	report := proxyReport{name: proxyName(config.Proxy)}
	p.verdicts(&report)
	p.fates(&report)
	report.found = p.findings()
	return report
}

func proxyName(p *mesh.Proxy) string {
	return p.Namespace + "/" + cmp.Or(p.Metadata["WORKLOAD_NAME"], p.Name)
}

func (p *proxyPass) assumed() bool { return p.config.Proxy.Workload.Kind == standInKind }

// verdicts reports what Envoy would refuse, and what it might.
func (p *proxyPass) verdicts(report *proxyReport) {
	type hit struct {
		cause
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
		d := p.report(problem.Code, blame[0], "%s", problem.Message).fix("%s", cmp.Or(problem.Fix, "try it on a proxy, or run check with --envoy"))
		for _, other := range blame[1:min(len(blame), 4)] {
			if other.Object.Kind == resource.EnvoyFilter {
				d.see(other, "this patches the same part")
			} else if problem.Code == finding.EnvoyDuplicate || problem.Code == finding.EnvoyAmbiguousChain {
				d.see(other, "it clashes with this")
			}
		}
		if problem.Code == finding.EnvoyUnknownCluster && p.assumed() {
			d.ifSure(false)
		} else if key := causeOf(d.Finding); certain && !counted[hit{key, problem.Resource}] {
			counted[hit{key, problem.Resource}] = true
			if report.refused == nil {
				report.refused = map[cause][compiled.NumTypes]int{}
			}
			counts := report.refused[key]
			counts[problem.Resource.Type]++
			report.refused[key] = counts
		}
	}
}

var nouns = [compiled.NumTypes]string{
	compiled.Cluster: "cluster", compiled.Endpoint: "endpoint list", compiled.Secret: "secret",
	compiled.Listener: "listener", compiled.Extension: "extension config", compiled.Route: "route table",
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// summarise gives one finding for each cause, however many proxies it touches.
func summarise(reports []proxyReport) []finding.Finding {
	var found []finding.Finding
	first, others := map[cause]proxyReport{}, map[cause]int{}
	doubts, applied := map[finding.Origin]doubt{}, map[finding.Origin]bool{}
	for _, report := range reports {
		for _, f := range report.found {
			if _, seen := first[causeOf(f)]; seen {
				others[causeOf(f)]++
			} else {
				first[causeOf(f)], found = report, append(found, f)
			}
		}
		for _, origin := range report.applied {
			applied[origin] = true
		}
		for origin, d := range report.doubts {
			if known, seen := doubts[origin]; !seen || d.progress > known.progress {
				doubts[origin] = d
			}
		}
	}
	for i, f := range found {
		key := causeOf(f)
		found[i].Notes = append(slices.Clone(f.Notes), reach(first[key], key, others[key])...)
	}
	for origin, d := range doubts {
		if !applied[origin] {
			found = append(found, d.Finding)
		}
	}
	return found
}

// reach says which proxies a cause touches and, for a rejection, what follows.
func reach(first proxyReport, key cause, others int) []string {
	on := "on " + first.name
	if others > 0 {
		on += " and on " + count(others, "other workload")
	}
	for t, n := range first.refused[key] {
		if n > 0 {
			return []string{
				fmt.Sprintf("Envoy would reject %s %s", count(n, nouns[t]), on),
				fmt.Sprintf("running proxies would keep their old %ss; new ones would start without them", nouns[t]),
			}
		}
	}
	return []string{"seen " + on}
}
