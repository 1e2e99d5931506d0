package inject

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"telltale/internal/protocol/pod"
)

// The agent's default timeout is a second, but a hook runs until the kubelet gives up on it.
const hookTimeout = 24 * 60 * 60 // seconds

// rewriteProbes has the kubelet ask the agent, which asks the application: the kubelet has no certificate
// to pass STRICT with, and to a TCP probe every captured port is open. It returns the agent's table of them.
func (in *injection) rewriteProbes() string {
	if !in.flag(sidecar+"rewriteAppHTTPProbers", true) || in.gateway {
		return ""
	}
	table := map[string]corev1.Probe{}
	for i := range in.pod.Spec.Containers {
		in.rewriteContainer(fmt.Sprintf("%s/%d", containers, i), &in.pod.Spec.Containers[i], table)
	}
	for i := range in.pod.Spec.InitContainers {
		if in.Native { // else they start before the agent does
			in.rewriteContainer(fmt.Sprintf("%s/%d", initContainers, i), &in.pod.Spec.InitContainers[i], table)
		}
	}
	if len(table) == 0 {
		return ""
	}
	return compact(table)
}

func (in *injection) rewriteContainer(path string, c *corev1.Container, table map[string]corev1.Probe) {
	if c.Name == proxyName {
		return
	}
	redirect := func(name string, handler corev1.ProbeHandler, timeout int32) *corev1.HTTPGetAction {
		if !numberPorts(&handler, c) {
			return nil
		}
		route := pod.ProbePrefix + c.Name + "/" + name
		table[route] = corev1.Probe{ProbeHandler: handler, TimeoutSeconds: timeout}
		return &corev1.HTTPGetAction{Path: route, Port: intstr.FromInt32(in.statusPort), Scheme: corev1.URISchemeHTTP}
	}
	probe := func(field, name string, written *corev1.Probe) {
		if written == nil {
			return
		}
		next := *written
		if get := redirect(name, *written.ProbeHandler.DeepCopy(), written.TimeoutSeconds); get != nil {
			next.ProbeHandler = corev1.ProbeHandler{HTTPGet: get}
			in.Patch.set(path+"/"+field, next)
		}
	}
	probe("startupProbe", "startupz", c.StartupProbe)
	probe("readinessProbe", "readyz", c.ReadinessProbe)
	probe("livenessProbe", "livez", c.LivenessProbe)
	if c.Lifecycle == nil {
		return
	}
	hook := func(field, name string, written *corev1.LifecycleHandler) {
		if written == nil {
			return
		}
		if get := redirect(name, corev1.ProbeHandler{HTTPGet: written.HTTPGet.DeepCopy()}, hookTimeout); get != nil {
			in.Patch.set(path+"/lifecycle/"+field+"/httpGet", get)
		}
	}
	hook("postStart", pod.PostStartHook, c.Lifecycle.PostStart)
	hook("preStop", pod.PreStopHook, c.Lifecycle.PreStop)
}

// numberPorts turns a port's name into its number, and reports whether the probe is one that goes through the proxy.
func numberPorts(handler *corev1.ProbeHandler, c *corev1.Container) bool {
	var port *intstr.IntOrString
	switch {
	case handler.HTTPGet != nil && handler.HTTPGet.Host == "":
		port = &handler.HTTPGet.Port
	case handler.TCPSocket != nil && handler.TCPSocket.Host == "":
		port = &handler.TCPSocket.Port
	default:
		return handler.GRPC != nil
	}
	isNamed := func(p corev1.ContainerPort) bool { return port.Type == intstr.String && p.Name == port.StrVal }
	if i := slices.IndexFunc(c.Ports, isNamed); i >= 0 {
		*port = intstr.FromInt32(c.Ports[i].ContainerPort)
	}
	return port.Type == intstr.Int
}

// mergeMetrics points Prometheus at the agent, which adds the application's metrics to the proxy's.
// It returns where the application's are.
func (in *injection) mergeMetrics() string {
	const scrape, scheme, path, port = "prometheus.io/scrape", "prometheus.io/scheme", "prometheus.io/path", "prometheus.io/port"
	was, ours := in.pod.Annotations, strconv.Itoa(int(in.statusPort))
	if !in.flag("prometheus.istio.io/merge-metrics", in.mesh.GetEnablePrometheusMerge().GetValue()) || was[scrape] == "false" {
		return ""
	}
	if _, err := strconv.ParseUint(was[port], 10, 16); err != nil && was[port] != "" {
		in.Warnings = append(in.Warnings, "the annotation "+port+" is not a number, so the application's metrics are not merged with the proxy's")
		return ""
	}
	in.annotations[scrape], in.annotations[path], in.annotations[port] = "true", pod.StatsPath, ours
	application := map[string]string{"scrape": was[scrape], "path": was[path], "port": was[port]}
	if was[scheme] == "https" { // the agent's port has no TLS
		application["scheme"], in.annotations[scheme] = "https", "http"
	}
	if was[scrape]+was[path]+was[port] == "" || was[port] == ours {
		return ""
	}
	return compact(application)
}
