package check

import (
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func sidecar(o *resource.Object) *networking.Sidecar { return resource.Spec[*networking.Sidecar](o) }

// sidecarImports asks whether each egress host takes in any service.
func sidecarImports(p *pass) {
	for i, listener := range sidecar(p.o).GetEgress() {
		for j, written := range listener.GetHosts() {
			namespace, host, _ := strings.Cut(written, "/")
			if namespace == "~" || namespace == "." && p.o.Namespace == rootNamespace(p.c) {
				continue
			}
			if namespace == "." {
				namespace = p.o.Namespace
			}
			p.importOf(namespace, host, listener.GetPort(), p.o.At("spec.egress[%d].hosts[%d]", i, j))
		}
	}
}

func (p *pass) importOf(namespace, host string, port *networking.SidecarPort, at finding.Origin) {
	nothing := func(format string, args ...any) *draft {
		return p.report(finding.ImportMatchesNothing, at, format, args...).so("the proxies get no config for it").
			when(sidecar(p.o).GetOutboundTrafficPolicy() != nil && registryOnly(p.c, mesh.Scope{Namespace: p.o.Namespace, Sidecar: p.o.Ref}), finding.Error)
	}
	if hostKey(host) == anyWildcard {
		known := meshed.Get(p.c, struct{}{})
		if i := slices.IndexFunc(known, func(name string) bool { return typo(namespace, name) }); i >= 0 && namespaceObject(p.c, namespace) == nil && len(mesh.ServicesIn(p.c, namespace)) == 0 {
			nothing("there is no namespace %s", namespace).fix("correct the name").suggest(known[i])
		}
		if services := mesh.ServicesIn(p.c, namespace); len(services) > 0 && p.o.Namespace != rootNamespace(p.c) && namespace != rootNamespace(p.c) &&
			every(services, func(s *mesh.Service) bool { return !s.VisibleIn(p.o.Namespace) }) {
			nothing("no service of namespace %s is exported to %s", namespace, p.o.Namespace).see(nameOf(services[0].Object), "this is exported to %s", some(services[0].ExportTo)).
				fix("add %s to the service's exportTo", p.o.Namespace).ifSure(whole(p.c, namespace))
		}
		return
	}
	named := mesh.ServicesNamed(p.c, host)
	own := where(named, func(s *mesh.Service) bool { return namespace == "*" || s.Namespace == namespace })
	switch {
	case len(own) == 0 && len(routesByHost.Refs(p.c, host)) > 0 && len(named) == 0:
	case len(named) == 0:
		home := strings.Replace(namespace, "*", p.o.Namespace, 1)
		meant, sure := missingHost(p.c, host, home)
		if full := mesh.Qualify(p.c, host, home); len(mesh.ServicesNamed(p.c, full)) > 0 {
			meant, sure = full, true
		}
		nothing("no service has the host %s", host).fix("write the service's full host").suggest(meant).ifSure(sure)
	case len(own) == 0 && !slices.ContainsFunc(routesByHost.Refs(p.c, host), func(ref finding.Ref) bool { return ref.Namespace == namespace }):
		nothing("%s is defined in namespace %s, not in %s", host, named[0].Namespace, namespace).see(nameOf(named[0].Object), "the service").fix("write %s/%s", named[0].Namespace, host)
	case len(own) == 0:
	case !own[0].VisibleIn(p.o.Namespace) && len(own) == 1 && p.o.Namespace != rootNamespace(p.c):
		nothing("%s is not exported to namespace %s", host, p.o.Namespace).see(nameOf(own[0].Object), "the service").fix("add %s to its exportTo", p.o.Namespace)
	case port != nil && mesh.ParseProtocol(port.GetProtocol()) != mesh.HTTPProxy && port.GetNumber() != 0 && !slices.Contains(portNumbers(own[0]), port.GetNumber()):
		nothing("the listener takes only port %d, which %s lacks", port.GetNumber(), host).fix("use one of its ports: %s", some(portNumbers(own[0])))
	}
}

// sidecarIngress asks whether the ingress listeners cover the ports that Services lead to.
func sidecarIngress(p *pass) {
	listeners := sidecar(p.o).GetIngress()
	ports := each(listeners, func(l *networking.IstioIngressListener) uint32 { return l.GetPort().GetNumber() })
	for _, w := range governed(p.c, p.o) {
		for i, listener := range listeners {
			to, err := netip.ParseAddrPort(listener.GetDefaultEndpoint())
			if declared := containerPorts(p.c, w); err == nil && slices.Contains(declared, ports[i]) && !slices.Contains(declared, uint32(to.Port())) {
				p.report(finding.NoEndpoints, p.o.At("spec.ingress[%d].defaultEndpoint", i), "the listener forwards to port %d, and %s declares only %s", to.Port(), called(w), some(declared)).
					so("if nothing listens there, calls fail with 503").fix("use the container's port")
			}
		}
		for _, t := range targetsOf(p.c, w) {
			if i := slices.Index(ports, t.Port.Number); i >= 0 && !slices.Contains(ports, t.TargetPort) {
				p.report(finding.PolicyPort, p.o.At("spec.ingress[%d].port.number", i), "%d is the Service's port, and connections arrive on the workload's own, %d", t.Port.Number, t.TargetPort).
					so("the listener gets no traffic").see(t.Port.Origin, "the Service maps %d to %d", t.Port.Number, t.TargetPort).fix("use %d", t.TargetPort)
			}
		}
	}
}

// sidecarOverrides asks what a Sidecar loses of the wider one that it replaces.
func sidecarOverrides(p *pass) {
	wider := mesh.Selecting(p.c, resource.Sidecar, rootNamespace(p.c), mesh.Labels{})
	if len(mesh.Selector(p.o)) > 0 {
		wider = slices.Concat(mesh.Selecting(p.c, resource.Sidecar, p.o.Namespace, mesh.Labels{}), wider)
	}
	if len(wider) == 0 || wider[0] == p.o || p.o.Namespace == rootNamespace(p.c) && len(mesh.Selector(p.o)) == 0 {
		return
	}
	scope := func(o *resource.Object) mesh.Scope { return mesh.Scope{Namespace: p.o.Namespace, Sidecar: o.Ref} }
	lost := func(field, consequence string) {
		p.report(finding.SettingOverridden, nameOf(p.o.Ref), "this Sidecar replaces %s whole, and does not inherit its %s", wider[0].Ref, field).
			so("%s", consequence).see(wider[0].At("spec.%s", field), "what is lost").fix("repeat %s here", field)
	}
	switch own := sidecar(p.o); {
	case own.GetOutboundTrafficPolicy() == nil && registryOnly(p.c, scope(wider[0])) && !registryOnly(p.c, scope(p.o)):
		lost("outboundTrafficPolicy", "its workloads can reach any outside host")
	case len(own.GetEgress()) == 0 && len(sidecar(wider[0]).GetEgress()) > 0:
		lost("egress", "its workloads get config for the whole mesh")
	}
}

// sidecarProviders asks whether a Sidecar hides the collectors that the mesh config sends every proxy's output to.
func sidecarProviders(p *pass) {
	for _, signal := range signals {
		for _, name := range signal.defaults(mesh.Config(p.c).GetDefaultProviders()) {
			for _, w := range governed(p.c, p.o) {
				p.providerInScope(name, w, "nothing reaches the collector")
			}
		}
	}
}
