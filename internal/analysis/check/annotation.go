package check

import (
	"slices"
	"strconv"
	"strings"

	"istio.io/api/annotation"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

var knownAnnotations = each(annotation.AllResourceAnnotations(), func(a *annotation.Instance) string { return a.Name })

// annotations asks whether what a pod's annotations and labels ask of the injector can happen.
func annotations(p *pass) {
	w := mesh.WorkloadOf(p.c, p.o.Ref)
	if w == nil {
		return
	}
	at := podField(p.o, "metadata.annotations")
	for key := range w.Annotations {
		if !strings.Contains(key, "istio.io/") || slices.Contains(knownAnnotations, key) {
			continue
		}
		if meant := nearest(key, knownAnnotations); meant != "" {
			p.report(finding.InjectionSetting, keyOf(at, key), "Istio has no annotation %s", key).istio("IST0108").fix("remove it").suggest(meant)
		}
	}
	const inject = "sidecar.istio.io/inject"
	if home := namespaceObject(p.c, p.o.Namespace); w.Proxy == "" && home != nil && (w.Labels.Get(inject) == "true" || w.Annotations[inject] == "true") {
		if home.Labels["istio-injection"] == "disabled" {
			p.report(finding.InjectionSetting, podField(p.o, "metadata"), "the pod asks for a sidecar, and its namespace's istio-injection=disabled wins").
				see(home.At("metadata.labels"), "the namespace").fix("remove the namespace's label")
		} else if w.Labels.Get(inject) == "" && home.Labels["istio-injection"]+home.Labels["istio.io/rev"] == "" {
			p.report(finding.InjectionSetting, keyOf(at, inject), "in a namespace with no injection label, only a label on the pod turns injection on").istio("IST0135").fix("make it a label")
		}
	}
	for written := range strings.SplitSeq(w.Annotations[excludedInbound], ",") {
		if port, err := strconv.ParseUint(strings.TrimSpace(written), 10, 16); err == nil {
			p.ownPort([]*mesh.Workload{w}, uint32(port), keyOf(at, excludedInbound))
		}
	}
}

// scrapes asks whether Prometheus, which has no certificate, can reach the port that a workload points it to.
func scrapes(p *pass) {
	w := mesh.WorkloadOf(p.c, p.o.Ref)
	if w == nil || w.Proxy != mesh.Sidecar || w.Annotations["prometheus.io/scrape"] != "true" || w.Annotations["prometheus.io/scheme"] == "https" {
		return
	}
	merged, err := strconv.ParseBool(w.Annotations["prometheus.istio.io/merge-metrics"])
	if setting := mesh.Config(p.c).GetEnablePrometheusMerge(); err != nil {
		merged = setting == nil || setting.GetValue()
	}
	port, err := strconv.ParseUint(w.Annotations["prometheus.io/port"], 10, 16)
	if mode := peerMode(p.c, w, uint32(port)); !merged && err == nil && mode.Mode == mesh.Strict && !bypasses(w, uint32(port)) && !slices.Contains(proxyPorts, uint32(port)) {
		p.report(finding.MTLSMismatch, keyOf(podField(p.o, "metadata.annotations"), "prometheus.io/port"), "metrics are not merged, so Prometheus scrapes port %d, which accepts only mutual TLS", port).
			so("scrapes in plain text are reset").see(mode.Origin, "the port is STRICT").fix("turn merging on, or make the port PERMISSIVE").when(true, finding.Warning)
	}
}
