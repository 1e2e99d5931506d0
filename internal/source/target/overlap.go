package target

import (
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// Alternatives need not conflict: one may only add to what both have, or they may differ only in a Namespace or a Role.
// As one target, each would make up for what the other lacks. But units that are deployed together overlap in these ways too,
// so it takes a plainer sign than a conflict does.

// addOverlapping finds the alternatives among the units that have an object in common. They do not split a repo into parts.
func (f *finder) addOverlapping(r rivalry, units []*unit) {
	workloads := map[*unit][]finding.Ref{}
	for _, u := range units {
		workloads[u] = workloadsOf(u)
	}
	for pair := range overlapping(r, units) {
		a, b := pair[0], pair[1]
		sameWorkloads := len(workloads[a]) > 0 && slices.Equal(workloads[a], workloads[b])
		var hasSign bool
		switch {
		case a.kind == deployed && b.kind == deployed: // the default cluster may be another for each root
			hasSign = a.root != b.root && sameWorkloads
		case a.kind == plainFile || b.kind == plainFile:
			hasSign = arePlainlyEnvironments(f.stepsOf(a), f.stepsOf(b))
		default:
			isOneChart := a.from == b.from && a.at == b.at
			hasSign = sameWorkloads || isOneChart || arePlainlyEnvironments(f.stepsOf(a), f.stepsOf(b))
		}
		if hasSign && f.areAlternatives(a, b, false) {
			r.add(f, a, b)
		}
	}
}

// overlapping returns the pairs that are not yet rivals, and have more in common than equal copies of what many builds bring.
func overlapping(r rivalry, units []*unit) map[[2]*unit]bool {
	pairs := map[[2]*unit]bool{}
	for ref, holders := range newCatalogue(units).holders {
		mayBeCopied := isShared(ref)
		for i, a := range holders {
			for _, b := range holders[i+1:] {
				isCopy := mayBeCopied && sameObject(a.object, b.object)
				if !isCopy && a.unit != b.unit && !r.rivals[a.unit][b.unit] {
					pairs[[2]*unit{a.unit, b.unit}] = true
				}
			}
		}
	}
	return pairs
}

// arePlainlyEnvironments is areEnvironments, but for names that only happen to have such a word, as local-cache has beside web.
func arePlainlyEnvironments(a, b []string) bool {
	fork := sharedSteps(a, b)
	otherWords := func(steps []string) []string {
		if fork == len(steps) {
			return nil
		}
		words := wordIn.FindAllString(strings.ToLower(steps[fork]), -1)
		return slices.DeleteFunc(words, func(word string) bool { return slices.Contains(environment, word) })
	}
	inA, inB := otherWords(a), otherWords(b)
	isPlain := len(inA) == 0 || len(inB) == 0 || slices.Equal(inA, inB) || fork > 0 && slices.Contains(variantFolders, a[fork-1])
	return isPlain && areEnvironments(a, b)
}

func workloadsOf(u *unit) (refs []finding.Ref) {
	for _, o := range u.objects {
		if mesh.PodOf(o) != nil {
			refs = append(refs, o.Ref)
		}
	}
	slices.SortFunc(refs, finding.Ref.Compare)
	return refs
}
