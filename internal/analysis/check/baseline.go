package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"telltale/internal/base/finding"
)

const baselineVersion = 1

// Baseline is the findings that a repo has accepted for now.
type Baseline struct {
	Version  int        `json:"version"`
	Findings []Accepted `json:"findings"`
}

// Accepted is some findings that are alike.
type Accepted struct {
	Fingerprint
	Count int `json:"count"`
}

// Fingerprint leaves out file, line, message and list indexes, so that it outlasts unrelated edits and new releases.
type Fingerprint struct {
	Code     finding.Code     `json:"code"`
	Severity finding.Severity `json:"severity"`
	Resource finding.Ref      `json:"resource"`
	Field    string           `json:"field"`
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

func fingerprint(f finding.Finding) Fingerprint {
	field := listIndex.ReplaceAllString(f.Field, "[]")
	if f.Object == (finding.Ref{}) { // a file that could not be read
		field = f.File
	}
	return Fingerprint{f.Code, f.Severity, f.Object, field}
}

// BaselineOf accepts all of the findings.
func BaselineOf(findings []finding.Finding) Baseline {
	counts := map[Fingerprint]int{}
	for _, f := range findings {
		counts[fingerprint(f)]++
	}
	b := Baseline{baselineVersion, []Accepted{}}
	for key, count := range counts {
		b.Findings = append(b.Findings, Accepted{key, count})
	}
	slices.SortFunc(b.Findings, func(a, b Accepted) int {
		return cmp.Or(a.Resource.Compare(b.Resource), cmp.Compare(a.Field, b.Field), cmp.Compare(a.Code, b.Code),
			cmp.Compare(a.Severity, b.Severity))
	})
	return b
}

// ParseBaseline reads a baseline's JSON.
func ParseBaseline(data []byte) (Baseline, error) {
	var b Baseline
	if err := json.Unmarshal(data, &b); err != nil {
		return b, fmt.Errorf("not a baseline: %w", err)
	}
	if b.Version != baselineVersion {
		return b, fmt.Errorf("it has version %d, and this telltale reads version %d", b.Version, baselineVersion)
	}
	return b, nil
}

// Filter returns the findings that the baseline does not cover, and how many of its own are gone.
func (b Baseline) Filter(findings []finding.Finding) (fresh []finding.Finding, gone int) {
	left := map[Fingerprint]int{}
	for _, accepted := range b.Findings {
		left[accepted.Fingerprint] += accepted.Count
	}
	for _, f := range findings {
		if key := fingerprint(f); left[key] > 0 {
			left[key]--
		} else {
			fresh = append(fresh, f)
		}
	}
	for _, count := range left {
		gone += max(count, 0)
	}
	return fresh, gone
}
