package validate

import (
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Metadata validates an object's names, labels and annotations.
func Metadata(kind string, meta metav1.Object) []Problem {
	return run("metadata", func(f field) {
		switch name := meta.GetName(); {
		case name == "": // it has a generateName
		case kind == "Service" && name[0] >= '0' && name[0] <= '9':
			cannotBe(f.at("name"), name, "start a Service's name with a lower-case letter")
		case kind == "Service" || kind == "Namespace":
			lowerLabel(f.at("name"), name)
		case !isSubdomain(name):
			cannotBe(f.at("name"), name,
				nameFix(name, "use up to 253 lower-case letters, digits, dashes and dots, with a letter or digit at each end"))
		}
		if namespace := meta.GetNamespace(); namespace != "" {
			lowerLabel(f.at("namespace"), namespace)
		}
		labelsAndAnnotations(f, meta)
	})
}

func isSubdomain(name string) bool {
	for part := range strings.SplitSeq(name, ".") {
		if !isWord(part, "-") {
			return false
		}
	}
	return len(name) <= 253 && name == strings.ToLower(name)
}

func lowerLabel(f field, name string) {
	if !isLabel(name) || name != strings.ToLower(name) {
		cannotBe(f, name, nameFix(name, "use up to 63 lower-case letters, digits and dashes, with no dash at either end"))
	}
}

func nameFix(name, otherwise string) string {
	if strings.Contains(name, "{{") || strings.Contains(name, "$") {
		return "this looks like a template that has not been rendered; pass the output of helm template or envsubst"
	}
	return otherwise
}

// shortLabels has the API server's limit on a value, which Istio does not put on the labels in a spec.
func shortLabels(f field, set map[string]string) {
	labels(f, set)
	for key, value := range sorted(set) {
		if len(value) > 63 {
			f.key(key).refuse(fmt.Sprintf("label %s has a value of %d characters", key, len(value)), "use up to 63")
		}
	}
}

func labelsAndAnnotations(f field, meta metav1.Object) {
	shortLabels(f.at("labels"), meta.GetLabels())
	size := 0
	for key, value := range sorted(meta.GetAnnotations()) {
		labelKey(f.at("annotations"), key)
		size += len(key) + len(value)
	}
	if size > 256<<10 {
		f.at("annotations").refuse("the annotations are larger than 256 KiB", "move the data to a ConfigMap")
	}
}

// Kubernetes validates the parts of a built-in object that matter to a mesh, once its defaults are filled in.
// Unlike the API server it allows loopback endpoints, and a pod with no containers, for meshes that have no cluster.
func Kubernetes(object runtime.Object) []Problem {
	return run("", func(f field) {
		switch o := object.(type) {
		case *corev1.Service:
			service(f.key("spec"), &o.Spec)
		case *corev1.Pod:
			podSpec(f.key("spec"), &o.Spec)
		case *discoveryv1.EndpointSlice:
			endpointSlice(f, o)
		case *corev1.ConfigMap:
			dataKeys(f, o.Data)
		case *corev1.Secret:
			dataKeys(f, o.Data)
			for _, key := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey} {
				if _, present := o.Data[key]; !present && o.Type == corev1.SecretTypeTLS {
					f.key("data").key(key).refuse("a Secret of type kubernetes.io/tls must have the key "+key, "add it, or make the type Opaque")
				}
			}
		}
	})
}

// Template validates a pod template, which is at path, and the selector of its owner if that is not nil.
func Template(path string, template *corev1.PodTemplateSpec, selector *metav1.LabelSelector) []Problem {
	return run("", func(root field) {
		f := field{path, root.problems}
		labelsAndAnnotations(f.at("metadata"), &template.ObjectMeta)
		podSpec(f.at("spec"), &template.Spec)
		if selector == nil || template.Labels == nil {
			return
		}
		if parsed, err := metav1.LabelSelectorAsSelector(selector); err != nil {
			root.key("spec").at("selector").refuse("the selector is not valid: "+err.Error(), "use matchLabels with the template's labels")
		} else if !parsed.Matches(k8slabels.Set(template.Labels)) {
			f.at("metadata.labels").refuse(fmt.Sprintf("the template's labels do not match the selector %s", parsed),
				"give the template every label that the selector asks for")
		}
	})
}

func dataKeys[V any](f field, data map[string]V) {
	for key := range sorted(data) {
		if len(validation.IsConfigMapKey(key)) > 0 {
			f.key("data").key(key).refuse(fmt.Sprintf("%q cannot be a key", key), "use letters, digits, '-', '_' and '.'")
		}
	}
}

func transport(f field, protocol corev1.Protocol) {
	if protocol != "" && protocol != corev1.ProtocolTCP && protocol != corev1.ProtocolUDP && protocol != corev1.ProtocolSCTP {
		cannotBe(f, string(protocol), "use TCP, UDP or SCTP; a Service tells the mesh of HTTP or gRPC with appProtocol")
	}
}

func containerPortName(f field, name string) {
	if len(validation.IsValidPortName(name)) > 0 {
		cannotBe(f, name, "use a number with no quotes, or a name of up to 15 lower-case letters, digits and dashes")
	}
}

func service(f field, spec *corev1.ServiceSpec) {
	oneOf(f.at("type"), spec.Type, "ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
	shortLabels(f.at("selector"), spec.Selector)
	each(f, "externalIPs", spec.ExternalIPs, ip)
	headless := spec.ClusterIP == corev1.ClusterIPNone || len(spec.ClusterIPs) > 0 && spec.ClusterIPs[0] == corev1.ClusterIPNone
	switch {
	case spec.Type == corev1.ServiceTypeExternalName:
		f.forbid(spec.ClusterIP != "", "clusterIP", " when type is ExternalName")
		if !isSubdomain(strings.TrimSuffix(spec.ExternalName, ".")) {
			cannotBe(f.at("externalName"), spec.ExternalName, "use a DNS name in lower case, with no scheme or port")
		}
	case headless:
		f.forbid(spec.Type != corev1.ServiceTypeClusterIP, "clusterIP", " to None when type is "+string(spec.Type))
	default:
		f.need(len(spec.Ports) > 0, "ports", "")
		if spec.ClusterIP != "" {
			ip(f.at("clusterIP"), spec.ClusterIP)
		}
	}
	names, numbers := once[string]{}, once[string]{}
	each(f, "ports", spec.Ports, func(f field, p corev1.ServicePort) {
		f.need(p.Name != "" || len(spec.Ports) == 1, "name", " when a Service has several ports")
		if p.Name != "" {
			lowerLabel(f.at("name"), p.Name)
			names.check(f.at("name"), p.Name)
		}
		port(f.at("port"), p.Port)
		numbers.check(f.at("port"), fmt.Sprint(p.Port, "/", p.Protocol))
		transport(f.at("protocol"), p.Protocol)
		f.forbid(p.NodePort != 0 && spec.Type == corev1.ServiceTypeClusterIP, "nodePort", " when type is ClusterIP")
		if p.TargetPort.Type == intstr.String {
			containerPortName(f.at("targetPort"), p.TargetPort.StrVal)
		} else if p.TargetPort.IntVal != p.Port {
			port(f.at("targetPort"), p.TargetPort.IntVal)
		}
	})
}

func podSpec(f field, spec *corev1.PodSpec) {
	names := once[string]{}
	container := func(f field, c corev1.Container) {
		if c.Name != "" {
			lowerLabel(f.at("name"), c.Name)
			names.check(f.at("name"), c.Name)
		}
		portNames := once[string]{}
		each(f, "ports", c.Ports, func(f field, p corev1.ContainerPort) {
			port(f.at("containerPort"), p.ContainerPort)
			transport(f.at("protocol"), p.Protocol)
			if p.Name != "" {
				containerPortName(f.at("name"), p.Name)
				portNames.check(f.at("name"), p.Name)
			}
		})
	}
	each(f, "initContainers", spec.InitContainers, container)
	each(f, "containers", spec.Containers, container)
}

func endpointSlice(f field, slice *discoveryv1.EndpointSlice) {
	oneOf(f.key("addressType"), slice.AddressType, "IPv4", "IPv6", "FQDN")
	four := slice.AddressType == discoveryv1.AddressTypeIPv4
	for i, endpoint := range slice.Endpoints {
		f := f.key("endpoints").item(i)
		f.need(len(endpoint.Addresses) > 0, "addresses", "")
		each(f, "addresses", endpoint.Addresses, func(f field, address string) {
			parsed, err := netip.ParseAddr(address)
			wantsIP := four || slice.AddressType == discoveryv1.AddressTypeIPv6
			if wantsIP && (err != nil || parsed.Is4() != four) {
				cannotBe(f, address, "use an "+string(slice.AddressType)+" address")
			}
		})
	}
	names := once[string]{}
	for i, p := range slice.Ports {
		f := f.key("ports").item(i)
		if p.Name != nil {
			names.check(f.at("name"), *p.Name)
		}
		if p.Protocol != nil {
			transport(f.at("protocol"), *p.Protocol)
		}
	}
}
