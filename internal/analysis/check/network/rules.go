// Package network holds the rules on what NetworkPolicies cut off. Calls from a workload's own environment are traced instead.
package network

import (
	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// Rules are applied in this order.
var Rules = []rule.Rule{
	{Name: "control-plane-reachable", Kinds: facts.PodKinds, Check: controlPlaneReachable,
		Doc: "A workload's proxy can look up the control plane and connect to it."},
	{Name: "callers-reach", Kinds: facts.PodKinds, Check: callersReach,
		Doc: "The gateways and proxies that are known to call a workload can connect to it."},
}

func controlPlaneReachable(p *rule.Pass) {
	w := mesh.WorkloadOf(p.Ctx, p.Ref)
	if w == nil || w.Proxy == "" || !mesh.HasNetworkPolicies(p.Ctx) {
		return
	}
	cut := mesh.CutOffFromControlPlane(p.Ctx, w)
	if cut.Origins == nil {
		return
	}
	at := cut.Origins[0]
	d := p.Report(finding.ControlPlaneBlocked, at, "no NetworkPolicy lets the proxy of %s reach %s", w.FullName(), cut.Target).
		Note("it gets no config and no certificate, so its pod never gets ready").See(p.AtName(), "the workload")
	switch {
	case cut.DNS:
		d.Help("allow egress to UDP and TCP port 53 in the namespace kube-system")
	case cut.Egress:
		d.Help("allow egress to %s", cut.Target)
	default:
		d.Help("allow ingress to %s from every namespace of the mesh", cut.Target)
	}
	d.IfSure(!w.Assumed && !facts.IsOpen(p.Ctx, at.Object.Namespace))
}

func callersReach(p *rule.Pass) {
	w := mesh.WorkloadOf(p.Ctx, p.Ref)
	if w == nil || !mesh.HasNetworkPolicies(p.Ctx) {
		return
	}
	for _, call := range facts.InboundCalls(p.Ctx, w) {
		caller, port := call.From.Workload, call.Target.TargetPort
		passage := mesh.Connection{From: mesh.PeerOf(caller), To: mesh.PeerOf(w), Port: port}.Passage(p.Ctx)
		if passage.Allowed != mesh.No {
			continue
		}
		at, direction := passage.Origins[0], "an ingress rule for that caller"
		if passage.Egress {
			direction = "an egress rule for that server"
		}
		p.Report(finding.CallerBlocked, at, "no NetworkPolicy lets %s connect to port %d of %s", caller.FullName(), port, w.FullName()).
			Note("its calls time out").See(call.At, "the call").
			Help("add %s, with the pod's own port %d and not the Service's", direction, port).
			IfSure(!facts.IsOpen(p.Ctx, at.Object.Namespace))
	}
}
