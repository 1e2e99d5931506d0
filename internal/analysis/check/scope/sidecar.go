package scope

import (
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func sidecarImports(p *rule.Pass) {
	for i, listener := range facts.Sidecar(p.Object).GetEgress() {
		for j, written := range listener.GetHosts() {
			namespace, host, _ := strings.Cut(written, "/")
			if namespace == "~" || namespace == "." && p.Namespace == facts.RootNamespace(p.Ctx) {
				continue
			}
			if namespace == "." {
				namespace = p.Namespace
			}
			importOf(p, namespace, host, listener.GetPort(), p.At("spec.egress[%d].hosts[%d]", i, j))
		}
	}
}

func importOf(p *rule.Pass, namespace, host string, port *networking.SidecarPort, at finding.Origin) {
	nothing := func(format string, args ...any) *finding.Draft {
		return p.Report(finding.ImportMatchesNothing, at, format, args...).Note("the proxies get no config for it").
			AsIf(finding.Error, facts.Sidecar(p.Object).GetOutboundTrafficPolicy() != nil &&
				facts.RegistryOnly(p.Ctx, mesh.Scope{Namespace: p.Namespace, Sidecar: p.Ref}))
	}
	if hostname.IsWildcard(host) {
		services, root := mesh.ServicesIn(p.Ctx, namespace), facts.RootNamespace(p.Ctx)
		if meant := facts.MisspeltNamespace(p.Ctx, namespace); meant != "" && len(services) == 0 {
			nothing("there is no namespace %s", namespace).Help("correct the name").Suggest(meant)
		}
		allHidden := len(services) > 0 && lists.All(services, func(s *mesh.Service) bool { return !s.VisibleIn(p.Namespace) })
		if allHidden && p.Namespace != root && namespace != root {
			nothing("no service of namespace %s is exported to %s", namespace, p.Namespace).
				See(services[0].Object.AtName(), "this is exported to %s", words.List(services[0].ExportTo)).
				Help("add %s to the service's exportTo", p.Namespace).IfSure(facts.HasAll(p.Ctx, namespace))
		}
		return
	}
	onePort := port.GetNumber() != 0 && mesh.ParseProtocol(port.GetProtocol()) != mesh.HTTPProxy
	named := mesh.ServicesNamed(p.Ctx, host)
	own := lists.Filter(named, func(s *mesh.Service) bool { return namespace == "*" || s.Namespace == namespace })
	switch {
	case len(own) == 0 && len(facts.VirtualServicesByHost.Refs(p.Ctx, host)) > 0 && len(named) == 0:
	case len(named) == 0:
		home := strings.Replace(namespace, "*", p.Namespace, 1)
		meant, sure := facts.MissingHost(p.Ctx, host, home)
		if full := mesh.Qualify(p.Ctx, host, home); len(mesh.ServicesNamed(p.Ctx, full)) > 0 {
			meant, sure = full, true
		}
		nothing("no service has the host %s", host).Help("write the service's full host").Suggest(meant).IfSure(sure)
	case len(own) == 0 &&
		!slices.ContainsFunc(facts.VirtualServicesByHost.Refs(p.Ctx, host), func(ref finding.Ref) bool {
			return ref.Namespace == namespace
		}):
		nothing("%s is defined in namespace %s, not in %s", host, named[0].Namespace, namespace).
			See(named[0].Object.AtName(), "the service").Help("write %s/%s", named[0].Namespace, host)
	case len(own) == 0:
	case !own[0].VisibleIn(p.Namespace) && len(own) == 1 && p.Namespace != facts.RootNamespace(p.Ctx):
		nothing("%s is not exported to namespace %s", host, p.Namespace).See(own[0].Object.AtName(), "the service").
			Help("add %s to its exportTo", p.Namespace)
	case onePort && !slices.Contains(facts.PortNumbers(own[0]), port.GetNumber()):
		nothing("the listener takes only port %d, which %s lacks", port.GetNumber(), host).
			Help("use one of its ports: %s", words.List(facts.PortNumbers(own[0])))
	}
}

func sidecarIngress(p *rule.Pass) {
	listeners := facts.Sidecar(p.Object).GetIngress()
	ports := lists.Map(listeners, func(l *networking.IstioIngressListener) uint32 { return l.GetPort().GetNumber() })
	for _, w := range facts.Governed(p.Ctx, p.Object) {
		for i, listener := range listeners {
			to, err := netip.ParseAddrPort(listener.GetDefaultEndpoint())
			if declared := facts.ContainerPorts(p.Ctx, w); err == nil && slices.Contains(declared, ports[i]) &&
				!slices.Contains(declared, uint32(to.Port())) {
				p.Report(finding.NoEndpoints, p.At("spec.ingress[%d].defaultEndpoint", i),
					"the listener forwards to port %d, and %s declares only %s", to.Port(), w.FullName(), words.List(declared)).
					Note("if nothing listens there, calls fail with 503").Help("use the container's port").As(finding.Warning)
			}
		}
		for _, t := range mesh.TargetsOf(p.Ctx, w) {
			if i := slices.Index(ports, t.Port.Number); i >= 0 && !slices.Contains(ports, t.TargetPort) {
				p.Report(finding.PolicyPort, p.At("spec.ingress[%d].port.number", i),
					"%d is the Service's port, and connections arrive on the workload's own, %d", t.Port.Number, t.TargetPort).
					Note("the listener gets no traffic").See(t.Port.Origin, "the Service maps %d to %d", t.Port.Number, t.TargetPort).
					Help("use %d", t.TargetPort)
			}
		}
	}
}

func sidecarOverrides(p *rule.Pass) {
	wider := mesh.Selecting(p.Ctx, resource.Sidecar, facts.RootNamespace(p.Ctx), mesh.Labels{})
	if p.HasSelector() {
		wider = slices.Concat(mesh.Selecting(p.Ctx, resource.Sidecar, p.Namespace, mesh.Labels{}), wider)
	}
	if len(wider) == 0 || wider[0] == p.Object || p.Namespace == facts.RootNamespace(p.Ctx) && !p.HasSelector() {
		return
	}
	scope := func(o *resource.Object) mesh.Scope { return mesh.Scope{Namespace: p.Namespace, Sidecar: o.Ref} }
	lost := func(field, consequence string) {
		p.Report(finding.SettingOverridden, p.AtName(), "this Sidecar replaces %s whole, and does not inherit its %s", wider[0].Ref, field).
			Note("%s", consequence).See(wider[0].At("spec.%s", field), "what is lost").Help("repeat %s here", field)
	}
	switch own := facts.Sidecar(p.Object); {
	case own.GetOutboundTrafficPolicy() == nil && facts.RegistryOnly(p.Ctx, scope(wider[0])) && !facts.RegistryOnly(p.Ctx, scope(p.Object)):
		lost("outboundTrafficPolicy", "its workloads can reach any outside host")
	case len(own.GetEgress()) == 0 && len(facts.Sidecar(wider[0]).GetEgress()) > 0:
		lost("egress", "its workloads get config for the whole mesh")
	}
}
