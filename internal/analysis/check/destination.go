package check

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// routed returns the VirtualService under the rules, unless it is a delegate that a root answers for.
func (p *pass) routed() *mesh.VirtualService {
	vs := mesh.VirtualServiceOf(p.c, p.o.Ref)
	if vs == nil || len(vs.Hosts) == 0 && len(routesByDelegate.Refs(p.c, p.o.Ref)) > 0 {
		return &mesh.VirtualService{Ref: p.o.Ref}
	}
	return vs
}

// journey is one hop as one caller takes it.
type journey struct {
	*pass
	vs   *mesh.VirtualService
	leg  leg
	hop  hop
	from caller
}

// destinations asks whether each route ends at an endpoint, for every kind of caller that gets it.
func destinations(p *pass) {
	vs := p.routed()
	for _, l := range legsOf(vs) {
		for _, h := range l.hops {
			for _, from := range callersOf(p.c, vs, l, h) {
				journey{p, vs, l, h, from}.follow()
			}
		}
	}
}

func (j journey) follow() {
	client, host := j.from.client(j.c), j.hop.GetHost()
	service := mesh.ServiceFor(j.c, client.Scope, host)
	if service == nil {
		j.noService()
		return
	}
	port, ok := j.port(service)
	rule := mesh.RuleFor(j.c, client, service.ServiceID)
	if j.hop.GetSubset() != "" {
		j.subset(service, rule, port, ok)
	}
	switch pool := mesh.PoolOf(service, port, rule, j.hop.GetSubset()); {
	case !ok:
	case j.from.server != nil:
		j.encryption(pool)
		j.loop(pool)
		j.grpc(pool)
		j.foreignHost(pool)
		j.hashedSource(pool)
		j.skippedRoutes(service)
	default:
		j.unencrypted(pool)
		j.passedOn(pool)
		j.viaGateway(pool)
		j.skippedRoutes(service)
	}
}

// broken reports a hop that leads nowhere.
func (j journey) broken(code finding.Code, field, format string, args ...any) *draft {
	d := j.report(code, j.hop.at.At(".%s", field), format, args...)
	from := " from " + called(j.from.Workload)
	if assumed(j.from.Workload) {
		from = ""
	}
	switch {
	case j.hop.idle:
		return d.so("its weight is 0, so nothing fails until that is raised").when(true, finding.Info)
	case j.hop.mirror:
		return d.so("mirrored requests%s are dropped", from).when(true, finding.Warning)
	case j.leg.kind == "http":
		return d.so("requests%s that take this route fail with 503", from)
	}
	return d.so("connections%s that take this route are closed", from)
}

func (j journey) noService() {
	host, scope := j.hop.GetHost(), j.from.client(j.c).Scope
	if target := mesh.Unalias(j.c, scope, host); target != host {
		_, sure := missingHost(j.c, target, j.hop.at.Object.Namespace)
		j.broken(finding.UndefinedHost, "host", "%s is an ExternalName for %s, which is no service of the mesh", host, target).
			fix("add a ServiceEntry for %s", target).ifSure(sure)
		return
	}
	if hidden := mesh.ServicesNamed(j.c, host); len(hidden) > 0 {
		j.broken(finding.UndefinedHost, "host", "%s is not exported to namespace %s", host, scope.Namespace).
			see(nameOf(hidden[0].Object), "it is exported to %s", some(hidden[0].ExportTo)).
			fix("add %s to the service's exportTo", scope.Namespace).ifSure(!assumed(j.from.Workload))
		return
	}
	meant, sure := missingHost(j.c, host, j.hop.at.Object.Namespace)
	d := j.broken(finding.UndefinedHost, "host", "no Service or ServiceEntry has the host %s", host).
		fix("add a Service or ServiceEntry of exactly that name").suggest(meant).ifSure(sure)
	for _, s := range mesh.ServicesNamed(j.c, meant) {
		d.see(nameOf(s.Object), "this defines %s", meant)
	}
}

// port finds the port of the service that the hop leads to.
func (j journey) port(service *mesh.Service) (mesh.Port, bool) {
	has := func(number uint32) bool { _, ok := service.Port(number); return ok }
	if number := j.hop.GetPort().GetNumber(); number != 0 {
		if !has(number) {
			d := j.broken(finding.UndefinedPort, "port.number", "%s has no port %d", service.Host, number).
				see(nameOf(service.Object), "its ports are %s", some(portNumbers(service))).fix("use one of the service's ports: %s", some(portNumbers(service)))
			for _, port := range service.Ports {
				if slices.ContainsFunc(mesh.Endpoints(j.c, service.ServiceID, port.Number), func(e mesh.Endpoint) bool { return e.Port == number }) {
					d.fix("use the service's port %d; %d is its targetPort", port.Number, number)
				}
			}
		}
		return service.Port(number)
	}
	// A sidecar's HTTP route stays on the port that it was called on, even if the service has just one other.
	if len(service.Ports) == 1 && (j.from.server != nil || j.leg.kind != "http") {
		return service.Ports[0], true
	}
	incoming := j.incomingPorts()
	if lacking := where(incoming, func(number uint32) bool { return !has(number) }); len(lacking) > 0 && len(service.Ports) > 0 {
		d := j.broken(finding.AmbiguousPort, "host", "the destination names no port, and %s has no port %d, on which the request came", service.Host, lacking[0]).
			fix("add port.number, one of %s", some(portNumbers(service)))
		d.when(len(lacking) < len(incoming) && d.Severity == finding.Error, finding.Warning)
	}
	if i := slices.IndexFunc(incoming, has); i >= 0 {
		return service.Port(incoming[i])
	}
	return mesh.Port{}, false
}

// incomingPorts are those on which the caller takes the leg.
func (j journey) incomingPorts() []uint32 {
	if j.from.server != nil {
		return []uint32{j.from.server.Spec.GetPort().GetNumber()}
	}
	var ports []uint32
	for _, host := range j.vs.Hosts {
		if service := mesh.ServiceFor(j.c, j.from.client(j.c).Scope, host); service != nil && onMesh(j.vs) {
			ports = append(ports, each(where(service.Ports, j.leg.carries), func(p mesh.Port) uint32 { return p.Number })...)
		}
	}
	return distinct(ports)
}

// carries reports whether a sidecar uses the leg on a port.
func (l leg) carries(port mesh.Port) bool {
	matched := slices.ContainsFunc(l.conditions, func(want mesh.Condition) bool { return want.Port == 0 || want.Port == port.Number })
	switch {
	case !matched || port.Protocol == mesh.UDP:
		return false
	case l.kind == "http":
		return !opaque(port.Protocol)
	}
	return !port.Protocol.IsHTTP()
}

func (j journey) subset(service *mesh.Service, rule *mesh.Rule, port mesh.Port, hasPort bool) {
	name := j.hop.GetSubset()
	subset := rule.Subset(name)
	if subset == nil {
		j.noSubset(service, rule)
		return
	}
	if !hasPort {
		return
	}
	endpoints := mesh.Endpoints(j.c, service.ServiceID, port.Number)
	if len(endpoints) == 0 || slices.ContainsFunc(endpoints, func(e mesh.Endpoint) bool { return e.Match(subset.GetLabels()) }) {
		return
	}
	var have []string
	for _, e := range endpoints {
		labels := map[string]string{}
		for key := range subset.GetLabels() {
			labels[key] = e.Label(key)
		}
		have = append(have, pairs(labels))
	}
	j.broken(finding.EmptySubset, "subset", "subset %q selects %s, which no workload behind %s has", name, pairs(subset.GetLabels()), service.Host).
		see(rule.SubsetOrigins[slices.Index(rule.Subsets(), subset)].At(".labels"), "the subset's labels").
		fix("make the labels agree; the workloads have %s", some(distinct(have))).
		ifSure(whole(j.c, service.Namespace) || endpoints[0].Workload == service.Object)
}

func (j journey) noSubset(service *mesh.Service, rule *mesh.Rule) {
	name := j.hop.GetSubset()
	d := j.broken(finding.UndefinedSubset, "subset", "no DestinationRule that applies to %s defines subset %q", service.Host, name).
		fix("define the subset in a DestinationRule in namespace %s", service.Namespace)
	if rule != nil {
		var names []string
		for _, subset := range rule.Subsets() {
			names = append(names, subset.GetName())
		}
		d.see(rule.Object.At("spec.host"), "this rule applies; its subsets are %s", some(names)).
			fix("add the subset to %s, or use one that it has", rule.Object).suggest(nearest(name, names))
	}
	elsewhere := false
	for _, o := range rulesByHost.Objects(j.c, service.Host) {
		for i, subset := range destinationRule(o).GetSubsets() {
			if subset.GetName() == name {
				elsewhere = true
				d.see(o.At("spec.subsets[%d]", i), "this defines it, but does not apply in namespace %s", j.from.Object.Namespace)
			}
		}
	}
	if elsewhere && rule == nil {
		d.fix("move the DestinationRule to namespace %s, and export it to %s", service.Namespace, j.from.Object.Namespace)
	}
	d.ifSure(rule != nil && !elsewhere || !assumed(j.from.Workload) && elsewhere || !elsewhere && whole(j.c, service.Namespace))
}
