package meshgen

import (
	"fmt"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// service is a host that Istio's resources can be drawn about.
type service struct {
	host, shortHost, namespace, app string
	ports                           []corev1.ServicePort
}

// variables returns what the grammar knows of a service and one of its ports.
func (s service) variables(port corev1.ServicePort) variables {
	return variables{
		"host": s.host, "shortHost": s.shortHost, "namespace": s.namespace, "app": s.app,
		"port": strconv.Itoa(int(port.Port)), "targetPort": strconv.Itoa(int(targetPort(port))),
	}
}

func (d *drawer) anyService() variables {
	s := pick(d, d.services...)
	return s.variables(pick(d, s.ports...))
}

// namedPort is the one container port that a Service may target by name.
var namedPort = corev1.ContainerPort{Name: "main", ContainerPort: 8088}

func targetPort(port corev1.ServicePort) int32 {
	switch {
	case port.TargetPort.StrVal == namedPort.Name:
		return namedPort.ContainerPort
	case port.TargetPort.IntVal != 0:
		return port.TargetPort.IntVal
	}
	return port.Port
}

type node struct{ name, region, zone, subzone string }

var nodes = []node{
	{"node-a1", "east", "east-a", "rack1"}, {"node-a2", "east", "east-a", "rack2"},
	{"node-b", "east", "east-b", ""}, {"node-w", "west", "west-a", ""},
}

type pod struct {
	corev1.Pod
	node              node
	ready, hasSidecar bool
}

const gatewayApp = "ingress"

// addCluster adds all that is Kubernetes' own.
func (g *generator) addCluster() {
	for _, name := range []string{"istio-system", "edge", "shop", "web", "lab"} {
		// The mesh config may select namespaces by this label.
		labels := map[string]string{"discovered": strconv.FormatBool(name != "lab")}
		g.add(corev1.Namespace{TypeMeta: core("Namespace"), ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
	}
	for _, n := range nodes {
		labels := map[string]string{corev1.LabelTopologyRegion: n.region, corev1.LabelTopologyZone: n.zone}
		if n.subzone != "" {
			labels["topology.istio.io/subzone"] = n.subzone
		}
		g.add(corev1.Node{TypeMeta: core("Node"), ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: labels}})
	}
	g.addService("cart", "shop", "plainService")
	g.addService("blog", "web", "plainService")
	for _, app := range []string{"orders", "search", "store", "queue"} {
		if g.chance(70) {
			g.addService(app, pick(g.drawer, "shop", "shop", "web", "lab"), "Service")
		}
	}
	g.addService(gatewayApp, "edge", "gatewayService")
}

func core(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

// decode turns what a rule drew into a typed value.
func decode[T any](drawn any) (value T) {
	return *must(&value, json.Unmarshal(must(json.Marshal(drawn)), &value))
}

func (g *generator) addService(app, namespace, rule string) {
	s := decode[corev1.Service](g.rule(rule, variables{"app": app}))
	s.TypeMeta, s.Name, s.Namespace = core("Service"), app, namespace
	g.services = append(g.services, service{app + "." + namespace + ".svc.cluster.local", app, namespace, app, s.Spec.Ports})
	if s.Spec.Type == corev1.ServiceTypeExternalName {
		g.add(s)
		return
	}
	if s.Spec.ClusterIP == "" {
		s.Spec.ClusterIP = fmt.Sprint("10.96.1.", len(g.services))
	}
	s.Spec.Selector = map[string]string{"app": app}
	g.add(s)

	slice := discoveryv1.EndpointSlice{
		TypeMeta:    metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"},
		ObjectMeta:  metav1.ObjectMeta{Name: app, Namespace: namespace, Labels: map[string]string{discoveryv1.LabelServiceName: app}},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	for _, port := range s.Spec.Ports {
		at := discoveryv1.EndpointPort{Name: &port.Name, Port: new(targetPort(port)), AppProtocol: port.AppProtocol}
		if port.Protocol != "" {
			at.Protocol = &port.Protocol
		}
		slice.Ports = append(slice.Ports, at)
	}
	for i := range 1 + g.IntN(3) {
		p := g.addPod(app, namespace, i)
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{p.Status.PodIP}, NodeName: &p.node.name,
			Conditions: discoveryv1.EndpointConditions{Ready: &p.ready, Serving: &p.ready, Terminating: new(false)},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Name: p.Name, Namespace: namespace},
		})
	}
	g.add(slice)
}

// addPod adds a pod of an app. The first is always ready and in the mesh.
func (g *generator) addPod(app, namespace string, index int) *pod {
	p := &pod{node: pick(g.drawer, nodes...), ready: index == 0 || g.chance(85), hasSidecar: index == 0 || g.chance(80)}
	version, ip := pick(g.drawer, "v1", "v2"), fmt.Sprint("10.244.0.", 10+len(g.pods))
	p.TypeMeta, p.Name, p.Namespace = core("Pod"), fmt.Sprint(app, "-", index), namespace
	p.Labels = map[string]string{"app": app, "version": version}
	p.Spec = corev1.PodSpec{
		NodeName: p.node.name, ServiceAccountName: pick(g.drawer, app, app, app+"-"+version),
		Containers: []corev1.Container{{Name: "app", Image: app + ":" + version, Ports: []corev1.ContainerPort{namedPort}}},
	}
	proxy := corev1.Container{Name: "istio-proxy", Image: "proxyv2:" + istioVersion}
	canonical := map[string]string{"service.istio.io/canonical-name": app, "service.istio.io/canonical-revision": version}
	switch {
	case app == gatewayApp:
		p.Spec.Containers, p.hasSidecar = []corev1.Container{proxy}, false
		p.Labels["istio"] = gatewayApp
		maps.Copy(p.Labels, canonical)
	case p.hasSidecar:
		p.Spec.Containers = append(p.Spec.Containers, proxy)
		p.Labels["security.istio.io/tlsMode"] = "istio"
		maps.Copy(p.Labels, canonical)
	}
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}
	if p.ready {
		ready.Status = corev1.ConditionTrue
	}
	p.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}}}
	p.Status.Conditions = []corev1.PodCondition{ready}
	g.add(p.Pod)
	g.pods = append(g.pods, p)
	return p
}

// learnServiceEntry lets later objects be drawn about a ServiceEntry's hosts.
func (g *generator) learnServiceEntry(entry *unstructured.Unstructured) {
	spec := decode[struct {
		Hosts []string `json:"hosts"`
		Ports []struct {
			Number int32 `json:"number"`
		} `json:"ports"`
	}](entry.Object["spec"])
	for _, host := range spec.Hosts {
		s := service{host: host, shortHost: host, namespace: entry.GetNamespace(), app: "cart"}
		for _, port := range spec.Ports {
			s.ports = append(s.ports, corev1.ServicePort{Port: port.Number})
		}
		if host[0] != '*' { // A wildcard cannot stand wherever a host can.
			g.services = append(g.services, s)
		}
	}
}
