package target

import (
	"encoding/json"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"telltale/internal/model/resource"
)

// paramRefs are those of the bindings of admission policies. Overlays often differ in nothing but the objects that these pick.
type paramRefs []*admissionv1.ParamRef

func paramRefsIn(units []*unit) (refs paramRefs) {
	for _, u := range units {
		for _, o := range u.objects {
			var binding admissionv1.ValidatingAdmissionPolicyBinding // a mutating policy's has the same field
			if strings.HasSuffix(o.Kind, "AdmissionPolicyBinding") && json.Unmarshal(o.JSON, &binding) == nil && binding.Spec.ParamRef != nil {
				refs = append(refs, binding.Spec.ParamRef)
			}
		}
	}
	return refs
}

// pick reports whether o is a ConfigMap that some policy may get as its params.
func (refs paramRefs) pick(o *resource.Object) bool {
	return o.Kind == resource.ConfigMap && slices.ContainsFunc(refs, o.IsPickedBy)
}
