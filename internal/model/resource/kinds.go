package resource

import corev1 "k8s.io/api/core/v1"

// Istio's kinds. Spec is the pointer to the istio.io/api message of the same name
// (networking/v1alpha3, but networking/v1beta1 for ProxyConfig; security/v1beta1;
// telemetry/v1alpha1; extensions/v1alpha1).
const (
	AuthorizationPolicy   = "AuthorizationPolicy"
	DestinationRule       = "DestinationRule"
	EnvoyFilter           = "EnvoyFilter"
	Gateway               = "Gateway"
	PeerAuthentication    = "PeerAuthentication"
	ProxyConfig           = "ProxyConfig"
	RequestAuthentication = "RequestAuthentication"
	ServiceEntry          = "ServiceEntry"
	Sidecar               = "Sidecar"
	Telemetry             = "Telemetry"
	VirtualService        = "VirtualService"
	WasmPlugin            = "WasmPlugin"
	WorkloadEntry         = "WorkloadEntry"
	WorkloadGroup         = "WorkloadGroup"
)

// Kubernetes' kinds. Spec is the pointer to the whole k8s.io/api object, such as *corev1.Service.
const (
	ConfigMap     = "ConfigMap"
	EndpointSlice = "EndpointSlice"
	Namespace     = "Namespace"
	NetworkPolicy = "NetworkPolicy"
	Node          = "Node"
	Pod           = "Pod"
	Secret        = "Secret" // stringData is folded into Data
	Service       = "Service"
)

// TemplateKinds stand for pods. Their Spec is a *PodTemplate.
var TemplateKinds = []string{
	"CronJob", "DaemonSet", "Deployment", "DeploymentConfig", "Job",
	"ReplicaSet", "ReplicationController", "Rollout", "StatefulSet",
}

// PodTemplate is what a Deployment or the like says of its pods.
type PodTemplate struct {
	Template corev1.PodTemplateSpec
	Field    string // where the template is, such as spec.template
	Replicas int    // 1 if not given
}

// KeySet is the kind of the objects that carry fetched JWT keys. The name is the jwksUri, and Spec a *JWKS.
const KeySet = "KeySet"

// JWKS is a JSON Web Key Set.
type JWKS struct{ JSON string }
