// Package survey runs check and diff over every target of the input, and merges the answers.
//
// Targets are judged apart. A finding that several of them share is reported once, and names them.
package survey

import (
	"cmp"
	"fmt"
	"slices"

	"telltale/internal/admission/lint"
	"telltale/internal/analysis/check"
	"telltale/internal/analysis/offline"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/settings"
	"telltale/internal/source/target"
)

// Options say how to judge each target.
type Options struct {
	Check    check.Options
	Suppress []check.Suppression
	// Namespace is the only one to report on, if it is set.
	Namespace string
	// SecondOpinion, if set, is asked about each distinct proxy.
	SecondOpinion func(*memo.Ctx, *mesh.Proxy) ([]finding.Finding, error)
}

// Report is what was found in all the targets, and how far the input could show it.
type Report struct {
	// Findings are sorted, and leave out the Suppressed.
	Findings   []finding.Finding
	Suppressed int
	// Objects has each object once, however many targets have it. Proxies and Assumed are sums over the targets.
	Objects          []finding.Ref
	Proxies, Assumed int
	// Partial are the namespaces that may have more than the input shows.
	Partial []string
}

// Suppressions reads those of the flags, and those of the settings.
func Suppressions(flags []string, file settings.File) (all []check.Suppression, err error) {
	for i, text := range slices.Concat(file.Suppress, flags) {
		s, err := check.ParseSuppression(text)
		if err != nil && i < len(file.Suppress) {
			return nil, fmt.Errorf("%s: suppress[%d]: %w", file.Path, i, err)
		} else if err != nil {
			return nil, fmt.Errorf("--suppress: %w", err)
		}
		all = append(all, s)
	}
	return all, nil
}

// Check applies every rule to each target.
func Check(targets []*target.Target, options Options) (Report, error) {
	report := Report{Objects: objectsOf(targets)}
	var all, kept merger
	options.Check.Policies = new(lint.Memory)
	for _, t := range targets {
		lookup := lookupIn(t)
		options.Check.Open = t.Unknown.Namespaces
		result := check.Run(t.Upserts, options.Check)
		objections, err := secondOpinions(t, result.Proxies, options)
		if err != nil {
			return report, err
		}
		resource.Locate(objections, lookup)
		found := finding.Sorted(t.Unknown.Weigh(slices.Concat(result.Findings, t.Unreadable, objections), lookup))
		if only := options.Namespace; only != "" {
			found = slices.DeleteFunc(found, func(f finding.Finding) bool { return cmp.Or(f.Object.Namespace, only) != only })
		}
		all.add(t, found)
		kept.add(t, check.Suppress(found, options.Suppress, lookup))
		report.Proxies += len(result.Proxies)
		report.Assumed += result.Assumed
		report.Partial = append(report.Partial, result.Partial...)
	}
	report.Findings = kept.findings(targets)
	report.Suppressed = len(all.merged) - len(kept.merged)
	report.Partial = slices.Compact(slices.Sorted(slices.Values(report.Partial)))
	return report, nil
}

// Validate reports only what is wrong with each object on its own.
func Validate(targets []*target.Target) Report {
	var all merger
	for _, t := range targets {
		found := slices.Clone(t.Unreadable)
		for _, o := range t.Upserts {
			found = append(found, o.Findings...)
		}
		all.add(t, finding.Sorted(t.Unknown.Weigh(found, lookupIn(t))))
	}
	return Report{Findings: all.findings(targets), Objects: objectsOf(targets)}
}

// secondOpinions keeps one objection for each cause.
func secondOpinions(t *target.Target, proxies []*mesh.Proxy, options Options) (found []finding.Finding, err error) {
	if options.SecondOpinion == nil {
		return nil, nil
	}
	offline.Load(t.Upserts, offline.Options(options.Check.Mesh), options.Check.Complete).Read(func(c *memo.Ctx) {
		for i, proxy := range proxies {
			var objections []finding.Finding
			if objections, err = options.SecondOpinion(c, proxy); err != nil {
				return
			}
			for _, f := range objections {
				if !slices.ContainsFunc(found, func(known finding.Finding) bool { return known.Origin == f.Origin }) {
					found = append(found, f)
				}
			}
			if progress := options.Check.Progress; progress != nil {
				progress(i+1, len(proxies))
			}
		}
	})
	return found, err
}

func lookupIn(t *target.Target) func(finding.Ref) *resource.Object {
	byRef := make(map[finding.Ref]*resource.Object, len(t.Upserts))
	for _, o := range t.Upserts {
		byRef[o.Ref] = o
	}
	return func(ref finding.Ref) *resource.Object { return byRef[ref] }
}

func objectsOf(targets []*target.Target) (refs []finding.Ref) {
	seen := map[finding.Ref]bool{}
	for _, t := range targets {
		for _, ref := range t.Refs() {
			if !seen[ref] {
				seen[ref], refs = true, append(refs, ref)
			}
		}
	}
	return refs
}
