package admission

import (
	"fmt"
	"regexp"
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

var firstRead = regexp.MustCompile(`\bobject((?:\.\??[A-Za-z_]\w*)+)`)

// Finding blames o for a failure that was denied, warned of or audited, at the first field that the expression reads.
func (f Failure) Finding(o *resource.Object) finding.Finding {
	code, verb := finding.AdmissionAudited, "audits"
	if f.Does(v1.Deny) {
		code, verb = finding.AdmissionDenied, "denies"
	} else if f.Does(v1.Warn) {
		code, verb = finding.AdmissionWarned, "warns of"
	}
	at := o.At("metadata.name")
	for _, e := range f.Policy.Expressions() {
		if m := firstRead.FindSubmatch([]byte(e.Text)); m != nil && f.Policy.At(e.Role, e.Index) == f.At {
			at.Field = string(slices.DeleteFunc(m[1][1:], func(b byte) bool { return b == '?' }))
		}
	}
	fix := "change the object to meet the policy, or leave it out of the binding"
	switch f.Cause {
	case Errored:
		fix = "give the object what the expression reads, or guard the expression with has()"
	case Misconfigured:
		fix = "add the params that the binding refers to"
	case False:
	}
	found := finding.New(code, at, fmt.Sprintf("policy %q %s %s: %s", f.Policy.Name, verb, o.Ref, f.Message), fix)
	found.Related = []finding.Related{{Origin: f.At, Message: fmt.Sprintf("this fails, under binding %q", f.Binding)}}
	return found
}
