package auth

import (
	"slices"
	"strconv"

	api "istio.io/api/security/v1beta1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func scrapes(p *rule.Pass) {
	w := mesh.WorkloadOf(p.Ctx, p.Ref)
	if w == nil || w.Proxy != mesh.Sidecar {
		return
	}
	if w.Annotations["prometheus.io/scrape"] != "true" || w.Annotations["prometheus.io/scheme"] == "https" {
		return
	}
	merged, err := strconv.ParseBool(w.Annotations["prometheus.istio.io/merge-metrics"])
	if setting := mesh.Config(p.Ctx).GetEnablePrometheusMerge(); err != nil {
		merged = setting == nil || setting.GetValue()
	}
	port, err := strconv.ParseUint(w.Annotations["prometheus.io/port"], 10, 16)
	mode := facts.PeerMode(p.Ctx, w, uint32(port))
	captured := err == nil && !facts.Bypasses(p.Ctx, w, uint32(port)) && !slices.Contains(facts.ProxyPorts, uint32(port))
	if !merged && captured && mode.Mode == mesh.Strict {
		p.Report(finding.MTLSMismatch, facts.PodField(p.Object, "metadata.annotations").Key("prometheus.io/port"),
			"metrics are not merged, so Prometheus scrapes port %d, which accepts only mutual TLS", port).
			Note("scrapes in plain text are reset").See(mode.Origin, "the port is STRICT").
			Help("turn merging on, or make the port PERMISSIVE").As(finding.Warning)
	}
}

func outsideClients(p *rule.Pass) {
	for _, s := range p.Services() {
		if facts.KubernetesService(p.Object).Spec.Type != "LoadBalancer" {
			return
		}
		strict := func(port mesh.Port) bool {
			_, found := facts.StrictServer(p.Ctx, port.Number, s)
			return found
		}
		if len(s.Ports) > 0 && lists.All(s.Ports, strict) {
			mode, _ := facts.StrictServer(p.Ctx, 0, s)
			p.Report(finding.MTLSMismatch, p.At("spec.type"),
				"the load balancer's clients cannot send the mutual TLS that the workloads require").
				Note("their connections are reset").See(mode.Origin, "the server is STRICT").
				Help("route through a gateway, or make the port PERMISSIVE")
		}
	}
}

func peerPorts(p *rule.Pass) {
	ports := lists.SortedKeys(resource.Spec[*api.PeerAuthentication](p.Object).GetPortLevelMtls())
	for _, port := range ports {
		rule.CheckWorkloadPort(p, facts.Governed(p.Ctx, p.Object), port, p.At("spec.portLevelMtls.%d", port), ports...)
	}
}
