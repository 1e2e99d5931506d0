package mesh

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// WorkloadName is the name that telemetry reports for a pod, which may have no name of its own yet.
func WorkloadName(pod *corev1.Pod) string {
	name := cmp.Or(pod.Name, strings.TrimRight(pod.GenerateName, "-"))
	return controllerName(&resource.Object{Ref: finding.Ref{Name: name}, Labels: pod.Labels}, pod)
}

// FullName is the workload's name in a message, as NAMESPACE/NAME.
func (w *Workload) FullName() string { return w.Object.Namespace + "/" + w.Name }
