package mesh

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// The labels that decide whether a pod is injected.
const (
	InjectLabel          = "sidecar.istio.io/inject" // on a pod; as an annotation it can only opt out
	NamespaceInjectLabel = "istio-injection"
	RevisionLabel        = "istio.io/rev" // on a pod or a namespace
)

// Injection says whether a pod gets a proxy when it is created, or else why not.
type Injection string

// The first two get a proxy. The text of each other is the reason, fit to show.
const (
	Injected          Injection = "injected"
	InjectionAssumed  Injection = "assumed to be injected, since the input lacks its Namespace"
	OptedOut          Injection = "it opts out with " + InjectLabel
	OnHostNetwork     Injection = "it uses the host's network, whose traffic must not be captured"
	InSystemNamespace Injection = "it is in one of Kubernetes' own namespaces"
	InjectUnreadable  Injection = InjectLabel + " is neither true nor false"
	NamespaceOptedOut Injection = "its namespace has " + NamespaceInjectLabel + "=disabled"
	NotSelected       Injection = "no label on it or on its namespace turns injection on"
)

// InjectSetting is what a pod's label, or else its annotation, asks of the injector.
func InjectSetting(pod *corev1.Pod) string {
	return strings.ToLower(cmp.Or(pod.Labels[InjectLabel], pod.Annotations[InjectLabel]))
}

// InjectionIfSelected is the injector's own decision about a pod that has been sent to it.
func InjectionIfSelected(pod *corev1.Pod) Injection {
	switch asked := InjectSetting(pod); {
	case slices.Contains([]string{"false", "no", "n", "off"}, asked):
		return OptedOut
	case pod.Spec.HostNetwork:
		return OnHostNetwork
	case slices.Contains([]string{"kube-system", "kube-public", "kube-node-lease", "local-path-storage"}, pod.Namespace):
		return InSystemNamespace
	case !slices.Contains([]string{"", "true", "yes", "y", "on"}, asked):
		return InjectUnreadable
	}
	return Injected
}

// InjectionOf also follows the labels by which the API server chooses the pods to send to the injector.
func InjectionOf(c *memo.Ctx, pod *corev1.Pod) Injection {
	if own := InjectionIfSelected(pod); own != Injected {
		return own
	}
	byPod := pod.Labels[InjectLabel] == "true" || pod.Labels[RevisionLabel] != ""
	namespace := namespaceObject(c, pod.Namespace)
	if namespace == nil && byPod {
		return Injected
	} else if namespace == nil && pod.Labels[DataplaneLabel] == "ambient" {
		return NotSelected
	} else if namespace == nil {
		return InjectionAssumed
	}
	switch setting, labelled := namespace.Labels[NamespaceInjectLabel]; {
	case setting == "disabled":
		return NamespaceOptedOut
	case setting == "enabled", !labelled && (byPod || namespace.Labels[RevisionLabel] != ""):
		return Injected
	}
	return NotSelected
}

// PodOf returns a Pod, or the pod that a template makes, with the object's name and namespace. It is nil for any other object.
func PodOf(o *resource.Object) *corev1.Pod {
	var pod corev1.Pod
	if own := resource.Spec[*corev1.Pod](o); own != nil {
		pod = *own
		pod.Labels, pod.Annotations = o.Labels, o.Annotations
	} else if template := resource.Spec[*resource.PodTemplate](o); template != nil {
		pod = corev1.Pod{ObjectMeta: template.Template.ObjectMeta, Spec: template.Template.Spec}
	} else {
		return nil
	}
	pod.Name, pod.Namespace = o.Name, o.Namespace
	return &pod
}
