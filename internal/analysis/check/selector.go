package check

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// selectors asks whether an object reaches any proxy.
func selectors(p *pass) {
	selector, at := mesh.Selector(p.o), p.selectorField()
	if mesh.UsesTargetRefs(p.o) || len(selector) == 0 && slices.Contains([]string{resource.DestinationRule, resource.ServiceEntry}, p.o.Kind) {
		return
	}
	reached, inRoot := selected(p.c, p.o), p.o.Namespace == rootNamespace(p.c)
	switch {
	case len(selector) > 0 && inRoot && p.o.Kind == resource.PeerAuthentication:
		p.report(finding.SelectorMatchesNothing, at, "Istio ignores a PeerAuthentication with a selector in the root namespace").fix("move it to the namespace of the workloads")
	case len(reached) == 0 && len(groupsMatching(p, selector)) > 0: // its machines register later
	case len(reached) == 0 && len(selector) > 0:
		d := p.report(finding.SelectorMatchesNothing, at, "no workload in namespace %s has the labels %s", p.o.Namespace, pairs(selector)).
			so("the %s has no effect", p.o.Kind).fix("use the labels of the pod template").when(p.o.Kind == resource.ServiceEntry, finding.Error)
		if inRoot && selectsMeshWide(p.o.Kind) {
			d.Message = "no workload has the labels " + pairs(selector)
		}
		near, elsewhere := p.nearMiss(d, selector), p.elsewhere(d, selector)
		d.ifSure(seesWorkloads(p.c, p.o.Namespace) && (!inRoot || !selectsMeshWide(p.o.Kind) || near || len(meshed.Get(p.c, struct{}{})) > 0) ||
			elsewhere && (inRoot || namespaceObject(p.c, p.o.Namespace) != nil))
	case len(reached) > 0 && p.o.Kind != resource.ServiceEntry && every(reached, func(w *mesh.Workload) bool { return w.Proxy == "" }):
		p.report(finding.NoProxy, at, "%s has no proxy, so nothing applies the %s", called(reached[0]), p.o.Kind).see(nameOf(reached[0].Object), "the workload").
			fix("label namespace %s with istio-injection=enabled, and do not opt the pods out", reached[0].Object.Namespace).
			when(resource.IsSecurityPolicy(p.o.Kind) && len(selector) > 0, finding.Error).ifSure(len(selector) > 0 || !inRoot && whole(p.c, p.o.Namespace))
	case p.o.Kind == resource.Sidecar && len(selector) > 0 && every(reached, func(w *mesh.Workload) bool { return w.Proxy == mesh.Router }):
		p.report(finding.SelectorMatchesNothing, at, "%s is a gateway, and gateways ignore Sidecars", called(reached[0])).fix("limit what it sees with exportTo")
	}
}

func (p *pass) selectorField() finding.Origin {
	switch {
	case len(mesh.Selector(p.o)) == 0:
		return nameOf(p.o.Ref)
	case slices.Contains([]string{resource.Sidecar, resource.EnvoyFilter, resource.DestinationRule, resource.ServiceEntry}, p.o.Kind):
		return p.o.At("spec.workloadSelector")
	}
	return p.o.At("spec.selector")
}

// nearMiss points at a workload of the namespace that the selector was likely meant for.
func (p *pass) nearMiss(d *draft, selector map[string]string) bool {
	for _, w := range mesh.Selected(p.c, p.o.Namespace, nil) {
		labels := writtenLabels(w)
		values := slices.Collect(maps.Values(labels))
		if slices.ContainsFunc(sortedKeys(selector), func(key string) bool {
			return key != "version" && (slices.Contains(values, selector[key]) || typo(selector[key], labels[key]) || selector[key] == w.Name)
		}) {
			d.see(nameOf(w.Object), "its pods have %s", pairs(labels))
			return true
		}
	}
	return false
}

// elsewhere points at a workload that the selector would match from another namespace.
func (p *pass) elsewhere(d *draft, selector map[string]string) bool {
	for _, w := range mesh.Workloads(p.c) {
		if w.Labels.Match(selector) {
			d.see(nameOf(w.Object), "this has them, in namespace %s", w.Object.Namespace).fix("move the %s to namespace %s", p.o.Kind, w.Object.Namespace)
			return true
		}
	}
	return false
}

var competitionCodes = map[string][2]string{ // with no selector, and with one
	resource.Sidecar: {"IST0111", "IST0110"}, resource.Telemetry: {"IST0160", "IST0159"},
}

// competitors asks whether another object takes the one place that there is at this one's level.
func competitors(p *pass) {
	level := min(len(mesh.Selector(p.o)), 1)
	if mesh.UsesTargetRefs(p.o) {
		return
	}
	compete := func(rivals []*resource.Object, over string) {
		for _, rival := range rivals {
			if rival == p.o || min(len(mesh.Selector(rival)), 1) != level {
				continue
			}
			own, _ := p.o.Spec.(proto.Message)
			theirs, _ := rival.Spec.(proto.Message)
			clash, effect := "only one of the two is used", "the one created first wins, and all settings of the other are dropped"
			if p.o.Kind == resource.Telemetry && level == 1 {
				clash, effect = "Istio leaves that undefined", "where they differ, the one created last wins"
			}
			d := p.report(finding.CompetingObjects, p.selectorField(), "%s applies to %s too, and %s", rival.Ref, over, clash).
				istio(competitionCodes[p.o.Kind][level]).see(nameOf(rival.Ref), "the other one").fix("merge them into one")
			if resource.CompareAge(p.o, rival) < 0 || proto.Equal(own, theirs) {
				d.Severity = finding.Info
			} else {
				d.so("%s", effect)
			}
		}
	}
	if level == 0 {
		compete(mesh.Selecting(p.c, p.o.Kind, p.o.Namespace, mesh.Labels{}), "all of namespace "+p.o.Namespace)
		return
	}
	workloads := governed(p.c, p.o)
	if len(workloads) == 0 {
		workloads = append(workloads, standIn(p.o.Namespace, mesh.Sidecar, mesh.Selector(p.o)))
	}
	for _, w := range workloads {
		compete(mesh.Selecting(p.c, p.o.Kind, p.o.Namespace, w.Labels), called(w))
	}
}

// peerPorts asks whether the workloads have each port that portLevelMtls names.
func peerPorts(p *pass) {
	for _, port := range sortedKeys(resource.Spec[*api.PeerAuthentication](p.o).GetPortLevelMtls()) {
		p.listenedOn(governed(p.c, p.o), port, p.o.At("spec.portLevelMtls.%d", port))
	}
}

// listenedOn reports a port that is a Service's and not the workloads' own, or that none of them shows any sign of having.
func (p *pass) listenedOn(workloads []*mesh.Workload, port uint32, at finding.Origin) {
	lacks := func(w *mesh.Workload) bool {
		return w.Proxy == mesh.Sidecar && len(containerPorts(p.c, w)) > 0 && !slices.Contains(slices.Concat(ownPorts(p.c, w), proxyPorts), port) && !listed(w, "prometheus.io/port", port)
	}
	if !p.ownPort(workloads, port, at) && len(mesh.Selector(p.o)) > 0 && len(workloads) > 0 && every(workloads, lacks) {
		p.report(finding.PolicyPort, at, "%s declares no port %d, and no Service leads to it", called(workloads[0]), port).
			fix("use one of %s, or declare the port", some(ownPorts(p.c, workloads[0]))).when(true, finding.Warning).ifSure(whole(p.c, workloads[0].Object.Namespace))
	}
}

// undiscovered reports an object that the control plane does not read.
func undiscovered(p *pass) {
	p.report(finding.NotDiscovered, nameOf(p.o.Ref), "namespace %s matches none of the mesh config's discoverySelectors", p.o.Namespace).
		so("the %s has no effect", p.o.Kind).see(mesh.ConfigOrigin(p.c), "the mesh config").fix("label the namespace, or add a selector for it")
}

// exports finds a misspelt namespace in exportTo.
func exports(p *pass) {
	spec, _ := p.o.Spec.(interface{ GetExportTo() []string })
	for i, name := range spec.GetExportTo() {
		for _, known := range meshed.Get(p.c, struct{}{}) {
			if typo(name, known) && namespaceObject(p.c, name) == nil && !hasWorkloads.Get(p.c, name) && !slices.Contains(spec.GetExportTo(), known) {
				p.report(finding.HiddenByScope, p.o.At("spec.exportTo[%d]", i), "there is no namespace %s", name).fix("correct the name").suggest(known).when(true, finding.Warning)
			}
		}
	}
}
