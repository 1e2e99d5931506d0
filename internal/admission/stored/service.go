package stored

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// What a Service is given in place of an allocation.
const (
	ClusterIP     = "10.96.0.100"
	FirstNodePort = 30000
)

func defaultService(spec *corev1.ServiceSpec) {
	fill(&spec.Type, corev1.ServiceTypeClusterIP)
	if fill(&spec.SessionAffinity, corev1.ServiceAffinityNone); spec.SessionAffinity == corev1.ServiceAffinityNone {
		spec.SessionAffinityConfig = nil
	} else {
		config := orSet(&spec.SessionAffinityConfig, corev1.SessionAffinityConfig{})
		orSet(&orSet(&config.ClientIP, corev1.ClientIPConfig{}).TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
	}
	each(spec.Ports, func(port *corev1.ServicePort) {
		fill(&port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort.IntVal == 0 && port.TargetPort.StrVal == "" {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	})
	if reachableFromOutside(spec) {
		fill(&spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if spec.Type != corev1.ServiceTypeExternalName {
		orSet(&spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster)
	}
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		orSet(&spec.AllocateLoadBalancerNodePorts, true)
	}
}

func reachableFromOutside(spec *corev1.ServiceSpec) bool {
	return hasNodePorts(spec) || spec.Type == corev1.ServiceTypeClusterIP && len(spec.ExternalIPs) > 0
}

func hasNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer
}

// dropLeftovers clears what a Service's new type has no use for, where the edit left it as it was.
func dropLeftovers(spec, old *corev1.ServiceSpec) {
	if spec.Type == corev1.ServiceTypeExternalName {
		forget(&spec.ClusterIP, old.ClusterIP)
		forget(&spec.ClusterIPs, old.ClusterIPs)
		forget(&spec.IPFamilies, old.IPFamilies)
		forget(&spec.IPFamilyPolicy, old.IPFamilyPolicy)
		forget(&spec.InternalTrafficPolicy, old.InternalTrafficPolicy)
	}
	if spec.Type != corev1.ServiceTypeLoadBalancer {
		forget(&spec.AllocateLoadBalancerNodePorts, old.AllocateLoadBalancerNodePorts)
		forget(&spec.LoadBalancerClass, old.LoadBalancerClass)
	}
	if !checksNodes(spec) {
		forget(&spec.HealthCheckNodePort, old.HealthCheckNodePort)
	}
	if !reachableFromOutside(spec) {
		forget(&spec.ExternalTrafficPolicy, old.ExternalTrafficPolicy)
	}
	if !hasNodePorts(spec) {
		each(spec.Ports, func(port *corev1.ServicePort) {
			each(old.Ports, func(before *corev1.ServicePort) { forget(&port.NodePort, before.NodePort) })
		})
	}
}

func forget[T any](field *T, before T) {
	if reflect.DeepEqual(*field, before) {
		*field = *new(T)
	}
}

func checksNodes(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeLoadBalancer && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

// allocate gives a Service its address and node ports, as an IPv4 cluster does. It keeps those of old.
func allocate(spec, old *corev1.ServiceSpec) {
	if spec.Type == corev1.ServiceTypeExternalName {
		return
	}
	fill(&spec.ClusterIP, old.ClusterIP)
	fill(&spec.ClusterIP, ClusterIP)
	if len(spec.ClusterIPs) == 0 {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	fill(&spec.IPFamilyPolicy, old.IPFamilyPolicy)
	chooseFamilies(spec)
	if !hasNodePorts(spec) {
		return
	}
	wanted := spec.AllocateLoadBalancerNodePorts == nil || *spec.AllocateLoadBalancerNodePorts
	for i := range spec.Ports {
		port := &spec.Ports[i]
		if j := slices.IndexFunc(old.Ports, func(p corev1.ServicePort) bool { return p.Name == port.Name }); j >= 0 {
			fill(&port.NodePort, old.Ports[j].NodePort)
		}
		if wanted {
			fill(&port.NodePort, FirstNodePort+int32(i))
		}
	}
	if checksNodes(spec) {
		fill(&spec.HealthCheckNodePort, old.HealthCheckNodePort)
		fill(&spec.HealthCheckNodePort, FirstNodePort+int32(len(spec.Ports)))
	}
}

func chooseFamilies(spec *corev1.ServiceSpec) {
	unbound := spec.ClusterIP == corev1.ClusterIPNone && len(spec.Selector) == 0 // its endpoints may be of either family
	if unbound {
		orSet(&spec.IPFamilyPolicy, corev1.IPFamilyPolicyRequireDualStack)
	}
	policy := orSet(&spec.IPFamilyPolicy, corev1.IPFamilyPolicySingleStack)
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	if unbound && *policy != corev1.IPFamilyPolicySingleStack {
		spec.IPFamilies = appendNew(appendNew(spec.IPFamilies, corev1.IPv4Protocol), corev1.IPv6Protocol)
	}
}

func appendNew[T comparable](items []T, item T) []T {
	if slices.Contains(items, item) {
		return items
	}
	return append(items, item)
}
