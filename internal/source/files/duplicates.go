package files

import (
	"bytes"
	"fmt"
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// settle picks the last of an object's definitions, as kubectl apply would leave it.
// The result also carries the findings of those that it replaces.
func settle(definitions []*resource.Object) *resource.Object {
	last := definitions[len(definitions)-1]
	var findings []finding.Finding
	for _, earlier := range definitions[:len(definitions)-1] {
		if bytes.Equal(earlier.JSON, last.JSON) {
			continue
		}
		at := last.At("metadata.name")
		f := finding.New(finding.DuplicateObject, at,
			fmt.Sprintf("%s is defined twice, and this definition replaces the other", last.Ref),
			"rename or remove one of them")
		f.Related = []finding.Related{{Origin: at, Position: earlier.Position(at.Field), Message: "this definition has no effect"}}
		last.Pin(&f)
		findings = append(append(findings, f), earlier.Findings...)
	}
	if findings == nil {
		return last
	}
	settled := *last
	settled.Findings = slices.Concat(last.Findings, findings)
	return &settled
}
