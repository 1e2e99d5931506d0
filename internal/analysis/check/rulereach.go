package check

import (
	"cmp"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// selectsServer reports a workloadSelector, which picks callers, that picks the service's own workloads.
func (p *pass) selectsServer(service *mesh.Service) {
	chosen := governed(p.c, p.o)
	serves := func(w *mesh.Workload) bool {
		return slices.ContainsFunc(targetsOf(p.c, w), func(t mesh.Target) bool { return t.Service == service.ServiceID }) &&
			!slices.ContainsFunc(mentionsOf(p.c, service.Host), func(m mention) bool { return m.from == w })
	}
	if len(mesh.Selector(p.o)) > 0 && len(chosen) > 0 && every(chosen, serves) {
		p.report(finding.DestinationRuleUnused, p.selectorField(), "a workloadSelector picks the callers, and this one picks only the service's own workloads").
			so("no other caller gets the rule").fix("remove it, or select the callers")
	}
}

// ownersRule asks what a namespace's callers lose of the service's own rule by having one of theirs.
func ownersRule(p *pass) {
	own := destinationRule(p.o).GetTrafficPolicy()
	for _, s := range mesh.ServicesNamed(p.c, p.ruleHost()) {
		callers := where(mesh.Selected(p.c, p.o.Namespace, mesh.Selector(p.o)), func(w *mesh.Workload) bool { return w.Proxy != "" })
		owners := mesh.RuleFor(p.c, mesh.Client{Scope: mesh.Scope{Namespace: s.Namespace}}, s.ServiceID)
		if len(callers) == 0 || owners == nil || slices.Contains(owners.Merged, p.o.Ref) || owners.Object.Namespace != s.Namespace || len(own.GetPortLevelSettings()) > 0 ||
			!mesh.Exported(owners.Spec.GetExportTo(), mesh.Config(p.c).GetDefaultDestinationRuleExportTo(), s.Namespace, p.o.Namespace) {
			continue
		}
		if lost := dropped(owners.Spec.GetTrafficPolicy(), asPortLevel(own)); len(lost) > 0 {
			p.report(finding.PolicyNotInherited, p.o.At("spec.host"), "%s loses the %s of %s, since this rule replaces it whole", called(callers[0]), strings.Join(lost, " and "), owners.Object).
				see(owners.PolicyOrigin, "the service's own policy").fix("repeat them here").when(slices.Contains(lost, "tls"), finding.Error)
		}
	}
}

func asPortLevel(policy *networking.TrafficPolicy) *networking.TrafficPolicy_PortTrafficPolicy {
	return &networking.TrafficPolicy_PortTrafficPolicy{
		ConnectionPool: policy.GetConnectionPool(), OutlierDetection: policy.GetOutlierDetection(), LoadBalancer: policy.GetLoadBalancer(), Tls: policy.GetTls(),
	}
}

// subsetUse asks whether each subset is one that routes can use as it reads.
func subsetUse(p *pass) {
	host, subsets := p.ruleHost(), destinationRule(p.o).GetSubsets()
	var used []string
	for _, vs := range routesTo(p.c, host) {
		for _, l := range legsOf(vs) {
			used = append(used, each(where(l.hops, func(h hop) bool { return h.GetHost() == host && h.GetSubset() != "" }), hop.GetSubset)...)
		}
	}
	for i, subset := range subsets {
		at := p.o.At("spec.subsets[%d]", i)
		switch {
		case subset.GetTrafficPolicy() != nil && len(used) == 0 && len(mesh.ServicesNamed(p.c, host)) > 0:
			p.report(finding.DestinationRuleUnused, at.At(".trafficPolicy"), "no route sends traffic to a subset of %s, so this policy applies to nothing", host).
				fix("route to the subset in a VirtualService, or move the policy to the top").ifSure(whole(p.c, p.o.Namespace))
		case subset.GetTrafficPolicy() == nil && len(subset.GetLabels()) == 0 && slices.Contains(used, subset.GetName()) &&
			slices.ContainsFunc(subsets, func(other *networking.Subset) bool { return len(other.GetLabels()) > 0 }):
			p.report(finding.RouteSuspect, at, "subset %q has no labels, so it holds the workloads of the other subsets too", subset.GetName()).fix("give it the labels of its own workloads")
		}
	}
}

// clientFiles asks whether the known callers have the files with which they are to originate TLS.
func (p *pass) clientFiles(tls *networking.ClientTLSSettings, at finding.Origin) {
	users := each(callsTo(p.c, p.ruleHost()), func(in call) *mesh.Workload { return in.from.Workload })
	if len(mesh.Selector(p.o)) > 0 {
		users = governed(p.c, p.o)
	}
	for _, w := range where(users, func(w *mesh.Workload) bool { return w.Proxy != "" }) {
		p.mounted(finding.CredentialMissing, at, cmp.Or(tls.GetClientCertificate(), tls.GetCaCertificates()), w, "its calls fail with 503")
	}
}
