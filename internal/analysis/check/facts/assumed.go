package facts

import (
	"telltale/internal/analysis/offline"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// AssumedKind is the kind of a workload that the input lacks and is assumed to have.
const AssumedKind = "StandIn"

// AssumedWorkload stands for a proxy that the input lacks.
func AssumedWorkload(namespace string, role mesh.ProxyType, labels map[string]string) *mesh.Workload {
	name := "(an assumed sidecar)"
	if role == mesh.Router {
		name = "(an assumed gateway)"
	}
	return &mesh.Workload{
		Object: finding.Ref{Kind: AssumedKind, Namespace: namespace, Name: name}, Name: name,
		Placement: mesh.Placement{Labels: mesh.LabelsOf(labels)}, ServiceAccount: "default", Proxy: role, Healthy: true,
	}
}

// GatewayWorkloads returns the proxies that run a Gateway, or else the one that every offline command assumes.
func GatewayWorkloads(c *memo.Ctx, gateway *resource.Object) []*mesh.Workload {
	selector := mesh.Selector(gateway)
	if running := lists.Filter(Gateways(c), func(w *mesh.Workload) bool { return w.Labels.Match(selector) }); len(running) > 0 {
		return running
	}
	namespace, account := offline.GatewayProxy(c, gateway)
	assumed := AssumedWorkload(namespace, mesh.Router, selector)
	assumed.ServiceAccount = account
	return []*mesh.Workload{assumed}
}

// IsAssumed reports whether a workload comes from AssumedWorkload.
func IsAssumed(w *mesh.Workload) bool { return w.Object.Kind == AssumedKind }
