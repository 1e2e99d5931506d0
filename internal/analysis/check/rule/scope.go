package rule

import (
	"maps"
	"slices"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
)

// ReportHidden blames whichever of exportTo and the Sidecar keeps a service from a scope.
func ReportHidden(p *Pass, s *mesh.Service, scope mesh.Scope, need string) *finding.Draft {
	if !s.VisibleIn(scope.Namespace) {
		at := s.Object.At("spec.exportTo")
		if s.Kubernetes() {
			at = s.Object.At("metadata.annotations")
		}
		return p.Report(finding.HiddenByScope, at, "%s %s, which is not exported to namespace %s", need, s.Host, scope.Namespace).
			Help("add %s to its exportTo", scope.Namespace)
	}
	return p.Report(finding.HiddenByScope, scope.Sidecar.At("spec.egress"), "%s %s, which this Sidecar does not import", need, s.Host).
		Help("add %s/%s to the egress hosts", s.Namespace, s.Host)
}

// SuggestWorkload points at a workload of the namespace that the selector was likely meant for.
func SuggestWorkload(p *Pass, d *finding.Draft, selector map[string]string) bool {
	for _, w := range mesh.Selected(p.Ctx, p.Namespace, nil) {
		labels := facts.WrittenLabels(w)
		values := slices.Collect(maps.Values(labels))
		if slices.ContainsFunc(lists.SortedKeys(selector), func(key string) bool {
			return key != "version" &&
				(slices.Contains(values, selector[key]) || words.IsTypo(selector[key], labels[key]) || selector[key] == w.Name)
		}) {
			d.See(w.Object.AtName(), "its pods have %s", words.Labels(labels))
			return true
		}
	}
	return false
}

// CheckProviderInScope asks whether a workload's proxy has the cluster through which it calls a provider.
func CheckProviderInScope(p *Pass, name string, w *mesh.Workload, consequence string) {
	address := facts.ProviderAddress(mesh.Provider(p.Ctx, name))
	if address == nil {
		return
	}
	services, scope := facts.ProviderServices(p.Ctx, address), facts.ScopeOf(p.Ctx, w)
	if len(services) > 0 && !mesh.InScope(p.Ctx, scope, services[0].Host) && services[0].ExternalName == "" {
		ReportHidden(p, services[0], scope, "provider "+name+" needs").Note("on %s, %s", w.FullName(), consequence).
			See(p.AtName(), "this uses the provider")
	}
}
