package diff

import (
	"bytes"
	"slices"

	"telltale/internal/analysis/check"
	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Findings are what check reports only after the change, or only before it.
type Findings struct {
	New      []finding.Finding `json:"new"`
	Resolved []finding.Finding `json:"resolved"`

	unloadable bool // a new one keeps a manifest from loading
}

func compareFindings(inputs [2]resource.Update, sides [2]*side, options Options) Findings {
	given := [2]map[finding.Ref]*resource.Object{byRef(inputs[before].Upserts), byRef(inputs[after].Upserts)}
	same := len(given[before]) == len(given[after]) &&
		!slices.ContainsFunc(inputs[after].Upserts, func(o *resource.Object) bool { return !sameObject(given[before][o.Ref], o) })
	var found [2][]finding.Finding
	onBoth(func(which int) {
		all := slices.Clone(inputs[which].Unreadable)
		if same { // then only what is about the text can differ
			for _, o := range inputs[which].Upserts {
				all = append(all, o.Findings...)
			}
		} else {
			all = append(all, sides[which].check(inputs[which].Upserts, options.Check, options.Unknown[which].Namespaces)...)
		}
		lookup := func(ref finding.Ref) *resource.Object { return given[which][ref] }
		found[which] = check.Suppress(finding.Sorted(options.Unknown[which].Weigh(all, lookup)), options.Suppress, lookup)
	})
	result := Findings{New: missingFrom(found[before], found[after]), Resolved: missingFrom(found[after], found[before])}
	result.unloadable = slices.ContainsFunc(result.New, func(f finding.Finding) bool {
		return f.Severity == finding.Error && (f.Object == finding.Ref{} || f.Code == finding.InvalidResource)
	})
	return result
}

// check leaves the side's proxies compiled, which is most of the work of both check and diff.
func (s *side) check(objects []*resource.Object, options check.Options, open []string) []finding.Finding {
	options.Open = open
	if !s.assumes {
		options.Graph = s.c.Graph()
	}
	result := check.Run(objects, options)
	for _, proxy := range result.Proxies {
		if w := mesh.WorkloadOf(s.c, proxy.Workload); w != nil && options.Graph != nil {
			s.tracer.PartyOf(w).Proxy = proxy // the engine remembers its work by this pointer
		}
	}
	return result.Findings
}

// sameObject compares canonical JSON, which knows nothing of layout, comments or the order of keys.
func sameObject(a, b *resource.Object) bool {
	if a == b || a == nil || b == nil {
		return a == b
	}
	return a.JSON != nil && bytes.Equal(a.JSON, b.JSON) && a.Invalid == b.Invalid && a.Created.Equal(b.Created)
}

// missingFrom returns the findings that are not among the known. Findings are paired first by object and message,
// and the rest as a baseline would pair them, because a message changes when it counts things.
func missingFrom(known, findings []finding.Finding) []finding.Finding {
	type identity struct {
		code     finding.Code
		severity finding.Severity
		object   finding.Ref
		message  string
	}
	identityOf := func(f finding.Finding) identity { return identity{f.Code, f.Severity, f.Object, f.Message} }
	unmatched := func(these, those []finding.Finding) []finding.Finding {
		count := map[identity]int{}
		for _, f := range those {
			count[identityOf(f)]++
		}
		return slices.DeleteFunc(slices.Clone(these), func(f finding.Finding) bool {
			count[identityOf(f)]--
			return count[identityOf(f)] >= 0
		})
	}
	fresh, _ := check.BaselineOf(unmatched(known, findings)).Filter(unmatched(findings, known))
	for i, f := range fresh {
		fresh[i].Related = append([]finding.Related{}, f.Related...)
	}
	return append([]finding.Finding{}, fresh...)
}
