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

// noteShadowed makes it an error to edit a security policy in one file while another file's definition is the one that counts.
// The latest of the definitions was read in that scan.
func (f *folder) noteShadowed(ref finding.Ref, counts *resource.Object, scan int) {
	delete(f.shadowed, ref)
	if !resource.IsSecurityPolicy(ref.Kind) {
		return
	}
	for _, name := range slices.Backward(f.holders[ref]) {
		d := f.files[name].defines[ref]
		if d.scan != scan {
			continue
		}
		if edited := d.objects[len(d.objects)-1]; !d.kept && !bytes.Equal(edited.JSON, counts.JSON) {
			found := finding.New(finding.DuplicateObject, edited.At("metadata.name"),
				fmt.Sprintf("this edit of %s has no effect, because %s defines it too", ref, counts.File()), "rename or remove one of them")
			found.Severity = finding.Error
			edited.Pin(&found)
			f.shadowed[ref] = found
		}
		return
	}
}
