// Package injection holds the rules on what pods and namespaces ask of the injector.
package injection

import (
	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/model/resource"
)

// Rules are applied in this order.
var Rules = []rule.Rule{
	{Name: "namespace-labels", Kinds: []string{resource.Namespace}, Check: namespaceLabels,
		Doc: "A Namespace's injection labels say one thing."},
	{Name: "injected-and-discovered", Kinds: []string{resource.Namespace}, Check: injectedAndDiscovered,
		Doc: "The control plane reads each namespace whose pods are injected."},
	{Name: "injector-settings", Kinds: facts.PodKinds, Check: injectorSettings,
		Doc: "The injector sees what a workload asks of it, and the workload's traffic is captured."},
	{Name: "annotations", Kinds: facts.PodKinds, Check: annotations,
		Doc: "What a pod's annotations and labels ask of the injector can happen."},
	{Name: "probes", Kinds: facts.PodKinds, Check: probes,
		Doc: "The kubelet, which has no certificate, can reach a workload's HTTP probes."},
	{Name: "proxy-settings", Kinds: facts.PodKinds, Check: proxySettings,
		Doc: "Each value in the proxy.istio.io/config annotation takes effect."},
}
