package finding

import (
	"cmp"
	"slices"
)

func (s Severity) rank() int { return slices.Index([]Severity{Info, Warning, Error}, s) }

// AtLeast reports whether s is as bad as other, or worse.
func (s Severity) AtLeast(other Severity) bool { return s.rank() >= other.rank() }

// Sorted returns the findings in the order of the input files, each once.
// Of those that differ only in severity, the worst is kept.
func Sorted(findings []Finding) []Finding {
	sorted := slices.Clone(findings)
	slices.SortStableFunc(sorted, func(a, b Finding) int {
		return cmp.Or(compareCause(a, b), b.Severity.rank()-a.Severity.rank(), cmp.Compare(a.Fix, b.Fix), slices.Compare(a.Notes, b.Notes))
	})
	return slices.CompactFunc(sorted, func(a, b Finding) bool { return compareCause(a, b) == 0 })
}

func compareCause(a, b Finding) int {
	return cmp.Or(
		cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column),
		a.Object.Compare(b.Object), cmp.Compare(a.Field, b.Field), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Message, b.Message),
	)
}

// Count returns how many findings are as bad as floor, or worse.
func Count(findings []Finding, floor Severity) int {
	count := 0
	for _, f := range findings {
		if f.Severity.AtLeast(floor) {
			count++
		}
	}
	return count
}
