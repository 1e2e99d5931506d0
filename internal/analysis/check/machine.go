package check

import (
	"maps"
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// machines asks whether a WorkloadEntry, or those that a WorkloadGroup makes, is behind a service and on its ports.
func machines(p *pass) {
	entry, at := resource.Spec[*networking.WorkloadEntry](p.o), p.o.At("spec")
	labels := map[string]string{}
	if group := resource.Spec[*networking.WorkloadGroup](p.o); group != nil {
		entry, at = group.GetTemplate(), p.o.At("spec.template")
		maps.Copy(labels, group.GetMetadata().GetLabels())
	} else {
		maps.Copy(labels, p.o.Labels)
	}
	maps.Copy(labels, entry.GetLabels())
	var names []string
	var unserved *resource.Object
	for _, o := range slices.Concat(mesh.InNamespace(p.c, resource.Service, p.o.Namespace), mesh.InNamespace(p.c, resource.ServiceEntry, p.o.Namespace)) {
		switch selector := mesh.Selector(o); {
		case len(selector) == 0:
		case mesh.LabelsOf(labels).Match(selector):
			names = append(names, portNames(o)...)
		case len(mesh.Selected(p.c, p.o.Namespace, selector)) == 0 && len(groupsMatching(p, selector)) == 0:
			unserved = o
		}
	}
	if names == nil && unserved != nil && p.o.Kind == resource.WorkloadGroup {
		p.report(finding.NoEndpoints, at, "no service selects the group's labels, %s, and %s selects nothing", pairs(labels), unserved.Ref).
			so("machines that register get no traffic").see(nameOf(unserved.Ref), "it selects %s", pairs(mesh.Selector(unserved))).fix("make the labels agree").ifSure(whole(p.c, p.o.Namespace))
	}
	if names != nil {
		p.portMap(entry.GetPorts(), names, at.At(".ports"))
	}
}

func groupsMatching(p *pass, selector map[string]string) []*resource.Object {
	return where(mesh.InNamespace(p.c, resource.WorkloadGroup, p.o.Namespace), func(o *resource.Object) bool {
		group := resource.Spec[*networking.WorkloadGroup](o)
		return mesh.LabelsOf(group.GetMetadata().GetLabels()).Match(selector) || mesh.LabelsOf(group.GetTemplate().GetLabels()).Match(selector)
	})
}

// portNames are those by which a workload can give a service's port a number of its own.
func portNames(o *resource.Object) []string {
	names := each(serviceEntry(o).GetPorts(), (*networking.ServicePort).GetName)
	if service := kubernetesService(o); service != nil {
		for _, port := range service.Spec.Ports {
			names = append(names, port.Name, port.TargetPort.StrVal)
		}
	}
	return names
}

func (p *pass) portMap(ports map[string]uint32, names []string, at finding.Origin) {
	if written := sortedKeys(ports); len(written) > 0 && !slices.ContainsFunc(written, func(name string) bool { return slices.Contains(names, name) }) {
		p.report(finding.UndefinedPort, keyOf(at, written[0]), "no service of the workload has a port named %q", written[0]).istio("").
			so("traffic goes to the service's own port or targetPort, not to %d", ports[written[0]]).
			fix("use the name of the service's port: %s", some(where(distinct(names), func(name string) bool { return name != "" })))
	}
}
