package facts

import (
	networking "istio.io/api/networking/v1alpha3"
	securityapi "istio.io/api/security/v1beta1"
	telemetryapi "istio.io/api/telemetry/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/model/resource"
)

// Each of these functions returns the spec of an object of its kind, and nil for any other.

func VirtualService(o *resource.Object) *networking.VirtualService {
	return resource.Spec[*networking.VirtualService](o)
}

func Authorization(o *resource.Object) *securityapi.AuthorizationPolicy {
	return resource.Spec[*securityapi.AuthorizationPolicy](o)
}

func DestinationRule(o *resource.Object) *networking.DestinationRule {
	return resource.Spec[*networking.DestinationRule](o)
}

func KubernetesService(o *resource.Object) *corev1.Service { return resource.Spec[*corev1.Service](o) }

func ServiceEntry(o *resource.Object) *networking.ServiceEntry {
	return resource.Spec[*networking.ServiceEntry](o)
}

func Sidecar(o *resource.Object) *networking.Sidecar { return resource.Spec[*networking.Sidecar](o) }

func Telemetry(o *resource.Object) *telemetryapi.Telemetry {
	return resource.Spec[*telemetryapi.Telemetry](o)
}
