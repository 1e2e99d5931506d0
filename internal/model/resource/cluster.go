package resource

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/internal/base/finding"
)

// Served returns the API group of a kind, and the versions that it may be served at, the newest first.
func Served(kind string) (group string, versions []string) {
	return kinds[kind].group, slices.Clone(kinds[kind].versions)
}

// FromAPI wraps an object of one of Kubernetes' own kinds, which an API server has already defaulted and validated.
func FromAPI(kind string, spec metav1.Object) *Object {
	return &Object{
		Ref:        finding.Ref{Kind: kind, Namespace: spec.GetNamespace(), Name: spec.GetName()},
		APIVersion: kinds[kind].apiVersion(),
		Labels:     spec.GetLabels(), Annotations: spec.GetAnnotations(), Created: spec.GetCreationTimestamp().UTC(),
		Spec: spec,
	}
}

// Tolerated returns o as valid, with its errors turned to warnings.
func Tolerated(o *Object) *Object {
	tolerated := *o
	tolerated.Invalid, tolerated.Findings = false, slices.Clone(o.Findings)
	for i, f := range tolerated.Findings {
		if f.Severity == finding.Error {
			tolerated.Findings[i].Severity = finding.Warning
		}
	}
	return &tolerated
}
