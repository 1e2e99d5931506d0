package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// standInKind is the kind of a workload that the input lacks and is assumed to have.
const standInKind = "StandIn"

// likeness is the same for proxies that get the same config but for their addresses.
type likeness struct {
	class    mesh.Class
	metadata mesh.Labels
	targets  string
}

// Labels and metadata that tell one replica from the next.
var perReplica = []string{
	"statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "NAME", "NODE_NAME", "INSTANCE_IPS",
}

func likenessOf(c *memo.Ctx, p *mesh.Proxy) likeness {
	shared := func(m map[string]string) mesh.Labels {
		maps.DeleteFunc(m, func(key, _ string) bool { return slices.Contains(perReplica, key) })
		return mesh.LabelsOf(m)
	}
	key := likeness{class: p.Class, metadata: shared(maps.Clone(p.Metadata))}
	key.class.Labels = shared(p.Labels.Map())
	if p.Workload.Kind == resource.WorkloadEntry { // it may have ports of its own, or be listed by address
		key.targets = fmt.Sprint(mesh.Targets(c, p))
	}
	return key
}

func distinctProxies(c *memo.Ctx) []*mesh.Proxy {
	seen := map[likeness]bool{}
	return where(mesh.Proxies(c), func(p *mesh.Proxy) bool {
		key := likenessOf(c, p)
		first := !seen[key]
		seen[key] = true
		return first && p.Type != mesh.Proxyless
	})
}

// standIns are proxies for the objects that would otherwise reach none, so that they are still compiled and judged.
func standIns(c *memo.Ctx) []*mesh.Proxy {
	var proxies []*mesh.Proxy
	seen := map[mesh.Class]bool{}
	assume := func(w *mesh.Workload) {
		if !seen[classOf(w)] {
			seen[classOf(w)], proxies = true, append(proxies, mesh.ProxyOf(c, w))
		}
	}
	for _, kind := range append(resource.IstioKinds(), resource.ConfigMap) {
		for _, ref := range mesh.RefsOfKind(c, kind) {
			switch o := mesh.Object(c, ref); kind {
			case resource.Gateway:
				if w := gatewayWorkloads(c, o)[0]; assumed(w) {
					assume(w)
				}
			case resource.WorkloadEntry, resource.WorkloadGroup:
			case resource.ConfigMap, resource.VirtualService, resource.ServiceEntry:
				if (kind != resource.ConfigMap || ref == resource.MeshConfigRef) && !slices.Contains(meshed.Get(c, struct{}{}), ref.Namespace) {
					assume(standIn(ref.Namespace, mesh.Sidecar, nil))
				}
			default:
				for _, role := range rolesOf(o) {
					if !reaches(c, o, role) {
						assume(standIn(ref.Namespace, role, withServiceLabels(c, ref.Namespace, mesh.Selector(o))))
					}
				}
			}
		}
	}
	slices.SortStableFunc(proxies, func(a, b *mesh.Proxy) int { return strings.Compare(a.Namespace, b.Namespace) })
	return proxies
}

// reaches reports whether some proxy is under a policy. One with no selector must reach a proxy in that role.
func reaches(c *memo.Ctx, o *resource.Object, role mesh.ProxyType) bool {
	switch {
	case len(mesh.Selector(o)) > 0:
		return len(governed(c, o)) > 0
	case seesWorkloads(c, o.Namespace) && o.Namespace != rootNamespace(c):
		return true // there is no other to assume
	case role == mesh.Sidecar && slices.Contains(meshed.Get(c, struct{}{}), o.Namespace), mesh.UsesTargetRefs(o):
		return true
	}
	return slices.ContainsFunc(governed(c, o), func(w *mesh.Workload) bool { return w.Proxy == role })
}

// rolesOf guesses what kinds of proxy an object was written for.
func rolesOf(o *resource.Object) []mesh.ProxyType {
	if strings.Contains(pairs(mesh.Selector(o)), "gateway") {
		return []mesh.ProxyType{mesh.Router}
	}
	roles := []mesh.ProxyType{mesh.Sidecar}
	if patches := resource.Spec[*networking.EnvoyFilter](o).GetConfigPatches(); len(patches) > 0 {
		roles = distinct(each(patches, func(p *networking.EnvoyFilter_EnvoyConfigObjectPatch) mesh.ProxyType {
			if p.GetMatch().GetContext() == networking.EnvoyFilter_GATEWAY {
				return mesh.Router
			}
			return mesh.Sidecar
		}))
	}
	return roles
}

// withServiceLabels puts a stand-in behind the first Service whose selector agrees with its labels, so that it has ports.
func withServiceLabels(c *memo.Ctx, namespace string, labels map[string]string) map[string]string {
	for _, service := range mesh.InNamespace(c, resource.Service, namespace) {
		merged := maps.Clone(mesh.Selector(service))
		if len(merged) == 0 {
			continue
		}
		size := len(merged)
		maps.Copy(merged, labels)
		if mesh.LabelsOf(merged).Match(mesh.Selector(service)) && (len(labels) == 0 || len(merged) < size+len(labels)) {
			return merged
		}
	}
	return labels
}

func standIn(namespace string, role mesh.ProxyType, labels map[string]string) *mesh.Workload {
	name := "(an assumed sidecar)"
	if role == mesh.Router {
		name = "(an assumed gateway)"
	}
	return &mesh.Workload{
		Object: finding.Ref{Kind: standInKind, Namespace: namespace, Name: name}, Name: name,
		Placement: mesh.Placement{Labels: mesh.LabelsOf(labels)}, ServiceAccount: "default", Proxy: role, Healthy: true,
	}
}

// gatewayWorkloads returns the proxies that run a Gateway, or else one stand-in where Istio installs its own.
func gatewayWorkloads(c *memo.Ctx, gateway *resource.Object) []*mesh.Workload {
	selector := mesh.Selector(gateway)
	if running := where(routers.Get(c, struct{}{}), func(w *mesh.Workload) bool { return w.Labels.Match(selector) }); len(running) > 0 {
		return running
	}
	return []*mesh.Workload{standIn(rootNamespace(c), mesh.Router, selector)}
}

func assumed(w *mesh.Workload) bool { return w.Object.Kind == standInKind }
