package check

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1beta1"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/proxyconfig"
)

// proxyUser is the id whose traffic the capture rules take for the proxy's own.
const proxyUser = 1337

func forInjector(key string) bool {
	return strings.HasPrefix(key, "sidecar.istio.io/") || strings.HasPrefix(key, "traffic.sidecar.istio.io/") || key == proxyconfig.Annotation
}

// injection asks whether what a workload says to the injector is heard, and whether its traffic is captured.
func injection(p *pass) {
	if template := resource.Spec[*resource.PodTemplate](p.o); template != nil {
		for field, written := range map[string]map[string]string{"annotations": p.o.Annotations, "labels": p.o.Labels} {
			for key := range written {
				if forInjector(key) && template.Template.Annotations[key]+template.Template.Labels[key] == "" {
					p.report(finding.InjectionSetting, keyOf(p.o.At("metadata.%s", field), key), "the injector sees only pods, and this is on the %s", p.o.Kind).
						istio("IST0107").fix("move it to %s.metadata.%s", template.Field, field)
				}
			}
		}
	}
	w, spec := mesh.WorkloadOf(p.c, p.o.Ref), mesh.PodSpec(p.o)
	if w == nil || spec == nil || w.Proxy != mesh.Sidecar {
		return
	}
	for i, container := range spec.Containers {
		var user *int64
		if spec.SecurityContext != nil {
			user = spec.SecurityContext.RunAsUser
		}
		if container.SecurityContext != nil && container.SecurityContext.RunAsUser != nil {
			user = container.SecurityContext.RunAsUser
		}
		if user != nil && *user == proxyUser && container.Name != "istio-proxy" {
			p.report(finding.InjectionSetting, podField(p.o, "spec").At(".containers[%d].name", i), "the container runs as user %d, which is the proxy's", proxyUser).istio("IST0144").
				so("its outgoing traffic bypasses the proxy: no routes, no mutual TLS").fix("run it as another user")
		}
	}
}

// namespaceLabels asks whether a Namespace's injection labels say one thing.
func namespaceLabels(p *pass) {
	setting, at := p.o.Labels["istio-injection"], p.o.At("metadata.labels")
	switch {
	case setting != "" && p.o.Labels["istio.io/rev"] != "":
		p.report(finding.InjectionSetting, at, "istio-injection overrides istio.io/rev, so revision %s is not used", p.o.Labels["istio.io/rev"]).istio("IST0123").fix("keep one of the two labels")
	case setting != "" && setting != "enabled" && setting != "disabled":
		p.report(finding.InjectionSetting, at, "istio-injection is %q, and only \"enabled\" turns injection on", setting).fix("write enabled")
	case setting == "" && p.o.Annotations["istio-injection"] != "":
		p.report(finding.InjectionSetting, p.o.At("metadata.annotations"), "istio-injection counts only as a label").fix("move it to metadata.labels")
	}
}

// proxySettings asks whether each value in a workload's proxy.istio.io/config annotation takes effect.
func proxySettings(p *pass) {
	w := mesh.WorkloadOf(p.c, p.o.Ref)
	if w == nil || w.Proxy == "" || w.Annotations[proxyconfig.Annotation] == "" {
		return
	}
	at := keyOf(podField(p.o, "metadata.annotations"), proxyconfig.Annotation)
	annotated, err := proxyconfig.Parse("annotation", w.Annotations[proxyconfig.Annotation])
	if err != nil {
		p.report(finding.InjectionSetting, at, "the annotation cannot be read: %v", err).istio("IST0125").so("injection fails, so no pod is created").fix("correct it").when(true, finding.Error)
		return
	}
	if len(annotated.Ignored) > 0 {
		p.report(finding.InjectionSetting, at, "the proxy's config has no setting %s", some(annotated.Ignored)).so("it is dropped without a word").fix("correct the name")
	}
	p.meshDefaultsLost(annotated, at)
	for _, o := range policiesOn(p.c, resource.Telemetry, w) {
		for i, tracing := range telemetry(o).GetTracing() {
			if own, rate := proxyconfig.Merge(annotated).GetTracing().GetSampling(), tracing.GetRandomSamplingPercentage(); own != 0 && rate != nil && rate.GetValue() != own {
				p.report(finding.SettingOverridden, at, "%s sets the sampling rate too, and wins over the annotation", o.Ref).
					see(o.At("spec.tracing[%d].randomSamplingPercentage", i), "the rate in effect").fix("set the rate in a Telemetry that selects the workload")
			}
		}
	}
	own := where(mesh.Selecting(p.c, resource.ProxyConfig, p.o.Namespace, w.Labels), func(o *resource.Object) bool { return len(mesh.Selector(o)) > 0 })
	if len(own) == 0 {
		return
	}
	settings, err := proxyconfig.Explain(annotated, proxyconfig.OfResource("ProxyConfig", own[0].Ref, resource.Spec[*networking.ProxyConfig](own[0])))
	if err != nil {
		return // both layers were read from JSON, and so can be written as JSON
	}
	for _, setting := range settings {
		if slices.ContainsFunc(setting.Overrides, func(below proxyconfig.Source) bool { return !bytes.Equal(below.Value, setting.Value) }) {
			p.report(finding.SettingOverridden, at, "%s sets %s too, and wins over the annotation", own[0].Ref, setting.Name).
				see(setting.Origin, "the value in effect").fix("set it in one place")
		}
	}
}

// probes asks whether the kubelet, which has no certificate, can still reach a workload's HTTP probes.
func probes(p *pass) {
	const rewrite = "sidecar.istio.io/rewriteAppHTTPProbers"
	w := mesh.WorkloadOf(p.c, p.o.Ref)
	if w == nil || w.Proxy != mesh.Sidecar || w.Annotations[rewrite] != "false" {
		return
	}
	for _, container := range mesh.PodSpec(p.o).Containers {
		for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe, container.StartupProbe} {
			if probe == nil || probe.HTTPGet == nil || container.Name == "istio-proxy" {
				continue
			}
			port := cmp.Or(w.Ports[probe.HTTPGet.Port.StrVal], uint32(probe.HTTPGet.Port.IntVal))
			if mode := peerMode(p.c, w, port); mode.Mode == mesh.Strict && !bypasses(w, port) {
				p.report(finding.MTLSMismatch, keyOf(podField(p.o, "metadata.annotations"), rewrite), "the kubelet probes port %d in plain text, and it accepts only mutual TLS", port).
					so("the probe fails, so the pod is restarted or never ready").see(mode.Origin, "the port is STRICT").fix("remove the annotation")
			}
		}
	}
}

// meshDefaultsLost reports a block of the annotation that replaces the mesh's, where it reads as if it added to it.
func (p *pass) meshDefaultsLost(annotated proxyconfig.Layer, at finding.Origin) {
	own, wider := proxyconfig.Merge(annotated).GetProxyStatsMatcher(), mesh.Config(p.c).GetDefaultConfig().GetProxyStatsMatcher()
	all := func(m *meshconfig.ProxyConfig_ProxyStatsMatcher) []string {
		return slices.Concat(m.GetInclusionPrefixes(), m.GetInclusionSuffixes(), m.GetInclusionRegexps())
	}
	if lost := where(all(wider), func(name string) bool { return !slices.Contains(all(own), name) }); own != nil && len(lost) > 0 {
		p.report(finding.SettingOverridden, at, "this proxyStatsMatcher replaces the mesh's, and does not add to it").
			so("the proxy loses the statistics %s", some(lost)).see(mesh.ConfigOrigin(p.c), "the mesh config").fix("repeat them here")
	}
}
