package check

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// serviceBackends asks whether each port of a Service leads to a port of some workload.
func serviceBackends(p *pass) {
	service, selector := kubernetesService(p.o), mesh.Selector(p.o)
	if len(selector) == 0 || len(p.services()) == 0 {
		return
	}
	s, members := p.services()[0], oneOfEach(mesh.Selected(p.c, p.o.Namespace, selector))
	if len(members) == 0 {
		served := slices.ContainsFunc(s.Ports, func(port mesh.Port) bool { return len(mesh.Endpoints(p.c, s.ServiceID, port.Number)) > 0 })
		if !served && len(groupsMatching(p, selector)) == 0 && hasWorkloads.Get(p.c, p.o.Namespace) {
			d := p.report(finding.NoEndpoints, p.o.At("spec.selector"), "no workload in namespace %s has the labels %s", p.o.Namespace, pairs(selector)).
				so("calls to the Service fail with 503").fix("use the labels of the pod template")
			near := p.nearMiss(d, selector)
			d.when(len(callsTo(p.c, s.Host))+len(routesTo(p.c, s.Host)) == 0, finding.Warning).
				ifSure(whole(p.c, p.o.Namespace) && (near || d.Severity == finding.Error))
		}
		return
	}
	for i, port := range service.Spec.Ports {
		if port.Protocol == "" || port.Protocol == corev1.ProtocolTCP {
			p.targetPort(port, p.o.At("spec.ports[%d]", i), members)
		}
	}
}

func (p *pass) targetPort(port corev1.ServicePort, at finding.Origin, members []*mesh.Workload) {
	if port.TargetPort.Type == intstr.String {
		if every(members, func(w *mesh.Workload) bool { return w.Ports[port.TargetPort.StrVal] == 0 && w.Proxy == mesh.Sidecar }) && !strings.HasPrefix(port.TargetPort.StrVal, "http-envoy") {
			p.report(finding.NoEndpoints, at.At(".targetPort"), "no container behind the Service has a port named %q", port.TargetPort.StrVal).
				so("the port has no endpoints, so calls fail with 503").see(nameOf(members[0].Object), "its named ports are %s", some(sortedKeys(members[0].Ports))).
				fix("use the container port's name or number")
		}
		return
	}
	target := uint32(port.TargetPort.IntVal)
	if target == 0 {
		target = uint32(port.Port)
	}
	w := members[0]
	declared := containerPorts(p.c, w)
	switch {
	case w.Proxy != mesh.Sidecar:
	case slices.Contains(proxyPorts, target) && slices.Contains(declared, target) && (target < 15020 || !declaresProxy(p.c, w)):
		p.report(finding.InjectionSetting, at, "port %d is one that the sidecar itself listens on", target).
			so("the application or the proxy fails to bind it").fix("move the application to another port").when(true, finding.Error)
	case len(declared) > 0 && target < 15000 && every(members, func(w *mesh.Workload) bool { return !slices.Contains(containerPorts(p.c, w), target) }):
		// Declaring a port is optional, so this is sure only if the one declared is left without a Service.
		unserved := where(declared, func(own uint32) bool {
			return !slices.ContainsFunc(targetsOf(p.c, w), func(t mesh.Target) bool { return t.TargetPort == own })
		})
		p.report(finding.NoEndpoints, at, "the port leads to %d, and %s declares only %s", target, called(w), some(declared)).
			so("if nothing listens there, calls fail with 503").fix("set targetPort to the container's port").
			when(len(unserved) < len(declared) || mesh.SidecarOf(p.c, mesh.ScopeOf(p.c, classOf(w))).GetIngress() != nil, finding.Info)
	}
}

// proxyPorts are taken by the sidecar for traffic, its admin interface, health and metrics.
var proxyPorts = []uint32{15000, 15001, 15004, 15006, 15008, 15020, 15021, 15090}

func declaresProxy(c *memo.Ctx, w *mesh.Workload) bool {
	spec := mesh.PodSpec(mesh.Object(c, w.Object))
	return slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(container corev1.Container) bool { return container.Name == "istio-proxy" })
}

// Ports whose usual protocol is not HTTP.
var notHTTP = map[uint32]string{1433: "SQL Server", 5432: "PostgreSQL", 5672: "AMQP", 6379: "Redis", 9092: "Kafka", 11211: "memcached", 27017: "MongoDB"}

// Ports on which the server speaks first, so that a proxy which waits to sniff the client's bytes waits for ever.
var serverFirst = map[uint32]string{21: "FTP", 25: "SMTP", 110: "POP3", 143: "IMAP", 587: "SMTP", 3306: "MySQL", 4222: "NATS"}

// portProtocols asks whether the proxies agree with the application, and with each other, on what a port speaks.
func portProtocols(p *pass) {
	for _, s := range p.services() {
		for _, w := range oneOfEach(mesh.Selected(p.c, p.o.Namespace, mesh.Selector(p.o))) {
			if w.Proxy != mesh.Sidecar || len(mesh.Selector(p.o)) == 0 {
				continue
			}
			targets := targetsOf(p.c, w)
			for i, t := range targets {
				if t.Service == s.ServiceID {
					p.portProtocol(w, t, targets[:i])
				}
			}
		}
	}
}

func (p *pass) portProtocol(w *mesh.Workload, t mesh.Target, earlier []mesh.Target) {
	port := t.Port
	for _, other := range earlier {
		if other.TargetPort == t.TargetPort && opaque(other.Port.Protocol) != opaque(port.Protocol) && other.Port.Protocol != mesh.Auto && port.Protocol != mesh.Auto {
			p.report(finding.PortProtocol, port.Origin, "workload port %d is %s here and %s in %s", t.TargetPort, port.Protocol, other.Port.Protocol, other.Service.Host).istio("IST0137").
				so("the sidecar follows the Service created first, for the callers of both").see(other.Port.Origin, "the other port").fix("declare the same protocol in both")
		}
	}
	name, speaksFirst := serverFirst[t.TargetPort]
	if !speaksFirst { // an application that is not root often listens on another port than its clients dial
		name, speaksFirst = serverFirst[port.Number]
	}
	switch {
	case speaksFirst && !opaque(port.Protocol):
		p.report(finding.PortProtocol, port.Origin, "%s servers speak first, and the proxy waits for the client's first bytes on this port", name).
			so("connections hang").fix("name the port tcp-%s", strings.ToLower(name)).when(true, finding.Error)
	case port.Protocol.IsHTTP() && notHTTP[t.TargetPort] != "":
		p.report(finding.PortProtocol, port.Origin, "the port is declared %s and leads to %d, which usually speaks %s", port.Protocol, t.TargetPort, notHTTP[t.TargetPort]).
			so("the proxy answers anything but HTTP with 400").fix("name the port tcp").when(t.TargetPort != 9092, finding.Error)
	case w.Ports["grpc"] == t.TargetPort && (port.Protocol == mesh.HTTP || port.Protocol == mesh.Auto && slices.ContainsFunc(callsTo(p.c, t.Service.Host), func(in call) bool { return in.from.server != nil })) &&
		!slices.ContainsFunc(rulesByHost.Objects(p.c, t.Service.Host), upgrades):
		p.report(finding.PortProtocol, port.Origin, "the container calls this port grpc, and it is declared %s, so proxies use HTTP/1.1", protocolName(port.Protocol)).
			so("gRPC calls fail").fix("name the port grpc, or set appProtocol: grpc").when(true, finding.Error)
	case port.Protocol.IsHTTP() && (t.TargetPort == 443 || t.TargetPort == 8443) && !slices.ContainsFunc(rulesByHost.Objects(p.c, t.Service.Host), hasTLS):
		p.report(finding.PortProtocol, port.Origin, "the port is declared %s and leads to %d, which usually speaks TLS", port.Protocol, t.TargetPort).
			so("if the application serves TLS there, the proxy reads the handshake as HTTP and calls fail").fix("name the port https or tls").when(port.Number != 443, finding.Info)
	case port.Protocol == mesh.HTTP && strings.Contains(port.Name, "grpc"):
		p.report(finding.PortProtocol, port.Origin, "port %q is declared HTTP, so proxies use HTTP/1.1, which cannot carry gRPC", port.Name).fix("start the name with grpc")
	case port.Protocol == mesh.Auto && len(routesTo(p.c, t.Service.Host)) > 0 && strings.Contains(port.Name, "grpc"):
		p.report(finding.PortProtocol, port.Origin, "port %q declares no protocol, so gateways use HTTP/1.1, which cannot carry gRPC", port.Name).fix("name it grpc, or grpc-SUFFIX")
	}
}

func kubernetesService(o *resource.Object) *corev1.Service { return resource.Spec[*corev1.Service](o) }
