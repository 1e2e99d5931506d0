package resource

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// IsPickedBy reports whether a binding's paramRef can pick the object, if that is of its policy's paramKind.
func (o *Object) IsPickedBy(ref *admissionv1.ParamRef) bool {
	if ref.Namespace != "" && ref.Namespace != o.Namespace {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(ref.Selector)
	return ref.Name == o.Name || err == nil && selector.Matches(labels.Set(o.Labels))
}
