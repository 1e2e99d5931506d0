package traffic

import (
	"maps"
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func machines(p *rule.Pass) {
	entry, at := resource.Spec[*networking.WorkloadEntry](p.Object), p.At("spec")
	labels := map[string]string{}
	if group := resource.Spec[*networking.WorkloadGroup](p.Object); group != nil {
		entry, at = group.GetTemplate(), p.At("spec.template")
		maps.Copy(labels, group.GetMetadata().GetLabels())
	} else {
		maps.Copy(labels, p.Labels)
	}
	maps.Copy(labels, entry.GetLabels())
	var names []string
	var unserved *resource.Object
	services := mesh.InNamespace(p.Ctx, resource.Service, p.Namespace)
	for _, o := range slices.Concat(services, mesh.InNamespace(p.Ctx, resource.ServiceEntry, p.Namespace)) {
		switch selector := mesh.Selector(o); {
		case len(selector) == 0:
		case mesh.LabelsOf(labels).Match(selector):
			names = append(names, portNames(o)...)
		case len(mesh.Selected(p.Ctx, p.Namespace, selector)) == 0 && len(facts.GroupsMatching(p.Ctx, p.Namespace, selector)) == 0:
			unserved = o
		}
	}
	if names == nil && unserved != nil && p.Kind == resource.WorkloadGroup {
		p.Report(finding.NoEndpoints, at,
			"no service selects the group's labels, %s, and %s selects nothing", words.Labels(labels), unserved.Ref).
			Note("machines that register get no traffic").See(unserved.AtName(), "it selects %s", words.Labels(mesh.Selector(unserved))).
			Help("make the labels agree").IfSure(facts.HasAll(p.Ctx, p.Namespace))
	}
	if names != nil {
		portMap(p, entry.GetPorts(), names, at.At(".ports"))
	}
}

// portNames are those by which a workload can give a service's port a number of its own.
func portNames(o *resource.Object) []string {
	names := lists.Map(facts.ServiceEntry(o).GetPorts(), (*networking.ServicePort).GetName)
	if service := facts.KubernetesService(o); service != nil {
		for _, port := range service.Spec.Ports {
			names = append(names, port.Name, port.TargetPort.StrVal)
		}
	}
	return names
}

func portMap(p *rule.Pass, ports map[string]uint32, names []string, at finding.Origin) {
	if written := lists.SortedKeys(ports); len(written) > 0 &&
		!slices.ContainsFunc(written, func(name string) bool { return slices.Contains(names, name) }) {
		p.Report(finding.UndefinedPort, at.Key(written[0]), "no service of the workload has a port named %q", written[0]).Istio("").
			Note("traffic goes to the service's own port or targetPort, not to %d", ports[written[0]]).
			Help("use the name of the service's port: %s", words.List(lists.Filter(lists.Distinct(names), func(name string) bool {
				return name != ""
			})))
	}
}
