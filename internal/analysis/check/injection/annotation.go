package injection

import (
	"slices"
	"strings"

	"istio.io/api/annotation"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
)

var knownAnnotations = lists.Map(annotation.AllResourceAnnotations(), func(a *annotation.Instance) string { return a.Name })

func annotations(p *rule.Pass) {
	w := mesh.WorkloadOf(p.Ctx, p.Ref)
	if w == nil {
		return
	}
	at := facts.PodField(p.Object, "metadata.annotations")
	for key := range w.Annotations {
		if !strings.Contains(key, "istio.io/") || slices.Contains(knownAnnotations, key) {
			continue
		}
		if meant := words.Nearest(key, knownAnnotations); meant != "" {
			p.Report(finding.InjectionSetting, at.Key(key), "Istio has no annotation %s", key).Istio("IST0108").Help("remove it").
				Suggest(meant)
		}
	}
	if asks := w.Labels.Get(mesh.InjectLabel) == "true" || w.Annotations[mesh.InjectLabel] == "true"; asks && w.Proxy == "" {
		home := facts.NamespaceObject(p.Ctx, p.Namespace)
		switch decision := mesh.InjectionOf(p.Ctx, mesh.PodOf(p.Object)); {
		case decision == mesh.NamespaceOptedOut:
			p.Report(finding.InjectionSetting, facts.PodField(p.Object, "metadata"),
				"the pod asks for a sidecar, and its namespace's istio-injection=disabled wins").
				See(home.At("metadata.labels"), "the namespace").Help("remove the namespace's label")
		case decision == mesh.NotSelected && home.Labels[mesh.NamespaceInjectLabel] == "":
			p.Report(finding.InjectionSetting, at.Key(mesh.InjectLabel),
				"in a namespace with no injection label, only a label on the pod turns injection on").Istio("IST0135").
				Help("make it a label")
		}
	}
	const excluded = "traffic.sidecar.istio.io/excludeInboundPorts"
	ports := rule.Ports(strings.Split(w.Annotations[excluded], ","))
	for _, port := range ports {
		rule.CheckNotServicePort(p, []*mesh.Workload{w}, port, at.Key(excluded), ports...)
	}
}
