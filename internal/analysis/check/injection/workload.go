package injection

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1beta1"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/proxyconfig"
)

func forInjector(key string) bool {
	return strings.HasPrefix(key, "sidecar.istio.io/") || strings.HasPrefix(key, "traffic.sidecar.istio.io/") ||
		key == proxyconfig.Annotation
}

func injectorSettings(p *rule.Pass) {
	if template := resource.Spec[*resource.PodTemplate](p.Object); template != nil {
		for field, written := range map[string]map[string]string{"annotations": p.Annotations, "labels": p.Labels} {
			for key := range written {
				if forInjector(key) && template.Template.Annotations[key]+template.Template.Labels[key] == "" {
					p.Report(finding.InjectionSetting, p.At("metadata.%s", field).Key(key),
						"the injector sees only pods, and this is on the %s", p.Kind).
						Istio("IST0107").Help("move it to %s.metadata.%s", template.Field, field)
				}
			}
		}
	}
	w, spec := mesh.WorkloadOf(p.Ctx, p.Ref), mesh.PodSpec(p.Object)
	if w == nil || spec == nil || w.Proxy != mesh.Sidecar {
		return
	}
	for i, container := range spec.Containers {
		if slices.Contains(mesh.CaptureOf(p.Ctx, w).Bypassing, container.Name) {
			p.Report(finding.InjectionSetting, facts.PodField(p.Object, "spec").At(".containers[%d].name", i),
				"the container runs as the proxy's user or group").Istio("IST0144").
				Note("its outgoing traffic bypasses the proxy: no routes, no mutual TLS").Help("run it as another user and group")
		}
	}
}

func namespaceLabels(p *rule.Pass) {
	setting, at := p.Labels[mesh.NamespaceInjectLabel], p.At("metadata.labels")
	switch {
	case setting != "" && p.Labels[mesh.RevisionLabel] != "":
		p.Report(finding.InjectionSetting, at,
			"istio-injection overrides istio.io/rev, so revision %s is not used", p.Labels[mesh.RevisionLabel]).
			Istio("IST0123").Help("keep one of the two labels")
	case setting != "" && setting != "enabled" && setting != "disabled":
		p.Report(finding.InjectionSetting, at, "istio-injection is %q, and only \"enabled\" turns injection on", setting).
			Help("write enabled")
	case setting == "" && p.Annotations[mesh.NamespaceInjectLabel] != "":
		p.Report(finding.InjectionSetting, p.At("metadata.annotations"), "istio-injection counts only as a label").
			Help("move it to metadata.labels")
	}
}

func injectedAndDiscovered(p *rule.Pass) {
	anyPod := &corev1.Pod{}
	anyPod.Namespace = p.Name
	if mesh.InjectionOf(p.Ctx, anyPod) == mesh.Injected && !mesh.Discovered(p.Ctx, p.Name) {
		p.Report(finding.NotDiscovered, p.At("metadata.labels"),
			"injection is on, and the namespace matches none of the discoverySelectors").
			Note("its pods get a sidecar but no root certificate, and never start").See(mesh.ConfigOrigin(p.Ctx), "the mesh config").
			Help("give the namespace the labels of a selector, or turn injection off").
			IfSure(p.Labels[mesh.NamespaceInjectLabel] != "") // A revision may be another control plane, with selectors of its own.
	}
}

func proxySettings(p *rule.Pass) {
	w := mesh.WorkloadOf(p.Ctx, p.Ref)
	if w == nil || w.Proxy == "" || w.Annotations[proxyconfig.Annotation] == "" {
		return
	}
	at := facts.PodField(p.Object, "metadata.annotations").Key(proxyconfig.Annotation)
	annotated, err := proxyconfig.Parse("annotation", w.Annotations[proxyconfig.Annotation])
	if err != nil {
		p.Report(finding.InjectionSetting, at, "the annotation cannot be read: %v", err).Istio("IST0125").
			Note("injection fails, so no pod is created").Help("correct it").As(finding.Error)
		return
	}
	if len(annotated.Ignored) > 0 {
		p.Report(finding.InjectionSetting, at, "the proxy's config has no setting %s", words.List(annotated.Ignored)).
			Note("it is dropped without a word").Help("correct the name")
	}
	meshDefaultsLost(p, annotated, at)
	for _, o := range facts.PoliciesOn(p.Ctx, resource.Telemetry, w) {
		for i, tracing := range facts.Telemetry(o).GetTracing() {
			if own, rate := proxyconfig.Merge(annotated).GetTracing().GetSampling(), tracing.GetRandomSamplingPercentage(); own != 0 &&
				rate != nil && rate.GetValue() != own {
				p.Report(finding.SettingOverridden, at, "%s sets the sampling rate too, and wins over the annotation", o.Ref).
					See(o.At("spec.tracing[%d].randomSamplingPercentage", i), "the rate in effect").
					Help("set the rate in a Telemetry that selects the workload")
			}
		}
	}
	own := lists.Filter(mesh.Selecting(p.Ctx, resource.ProxyConfig, p.Namespace, w.Labels), func(o *resource.Object) bool {
		return len(mesh.Selector(o)) > 0
	})
	if len(own) == 0 {
		return
	}
	settings,
		err := proxyconfig.Explain(annotated,
		proxyconfig.OfResource("ProxyConfig", own[0].Ref, resource.Spec[*networking.ProxyConfig](own[0])))
	if err != nil {
		return // both layers were read from JSON, and so can be written as JSON
	}
	for _, setting := range settings {
		if slices.ContainsFunc(setting.Overrides, func(below proxyconfig.Source) bool { return !bytes.Equal(below.Value, setting.Value) }) {
			p.Report(finding.SettingOverridden, at, "%s sets %s too, and wins over the annotation", own[0].Ref, setting.Name).
				See(setting.Origin, "the value in effect").Help("set it in one place")
		}
	}
}

func probes(p *rule.Pass) {
	const rewrite = "sidecar.istio.io/rewriteAppHTTPProbers"
	w := mesh.WorkloadOf(p.Ctx, p.Ref)
	if w == nil || w.Proxy != mesh.Sidecar || w.Annotations[rewrite] != "false" {
		return
	}
	for _, container := range mesh.PodSpec(p.Object).Containers {
		for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe, container.StartupProbe} {
			if probe == nil || probe.HTTPGet == nil || container.Name == mesh.ProxyContainer {
				continue
			}
			port := cmp.Or(w.Ports[probe.HTTPGet.Port.StrVal], uint32(probe.HTTPGet.Port.IntVal))
			if mode := facts.PeerMode(p.Ctx, w, port); mode.Mode == mesh.Strict && !facts.Bypasses(p.Ctx, w, port) {
				p.Report(finding.MTLSMismatch, facts.PodField(p.Object, "metadata.annotations").Key(rewrite),
					"the kubelet probes port %d in plain text, and it accepts only mutual TLS", port).
					Note("the probe fails, so the pod is restarted or never ready").See(mode.Origin, "the port is STRICT").
					Help("remove the annotation")
			}
		}
	}
}

// meshDefaultsLost reports a block of the annotation that replaces the mesh's, where it reads as if it added to it.
func meshDefaultsLost(p *rule.Pass, annotated proxyconfig.Layer, at finding.Origin) {
	own, wider := proxyconfig.Merge(annotated).GetProxyStatsMatcher(), mesh.Config(p.Ctx).GetDefaultConfig().GetProxyStatsMatcher()
	all := func(m *meshconfig.ProxyConfig_ProxyStatsMatcher) []string {
		return slices.Concat(m.GetInclusionPrefixes(), m.GetInclusionSuffixes(), m.GetInclusionRegexps())
	}
	if lost := lists.Filter(all(wider), func(name string) bool { return !slices.Contains(all(own), name) }); own != nil && len(lost) > 0 {
		p.Report(finding.SettingOverridden, at, "this proxyStatsMatcher replaces the mesh's, and does not add to it").
			Note("the proxy loses the statistics %s", words.List(lost)).See(mesh.ConfigOrigin(p.Ctx), "the mesh config").
			Help("repeat them here")
	}
}
