package check

import (
	"maps"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// assumedProxies are proxies for the objects that would otherwise reach none, so that they are still compiled and judged.
func assumedProxies(c *memo.Ctx) []*mesh.Proxy {
	var proxies []*mesh.Proxy
	seen := map[mesh.Class]bool{}
	assume := func(w *mesh.Workload) {
		if !seen[w.Class()] {
			seen[w.Class()], proxies = true, append(proxies, mesh.ProxyOf(c, w))
		}
	}
	for _, kind := range append(resource.IstioKinds(), resource.ConfigMap) {
		for _, ref := range mesh.RefsOfKind(c, kind) {
			switch o := mesh.Object(c, ref); kind {
			case resource.Gateway:
				if w := facts.GatewayWorkloads(c, o)[0]; facts.IsAssumed(w) {
					assume(w)
				}
			case resource.WorkloadEntry, resource.WorkloadGroup:
			case resource.ConfigMap, resource.VirtualService, resource.ServiceEntry:
				if (kind != resource.ConfigMap || ref == resource.MeshConfigRef) &&
					!slices.Contains(facts.SidecarNamespaces(c), ref.Namespace) {
					assume(facts.AssumedWorkload(ref.Namespace, mesh.Sidecar, nil))
				}
			default:
				for _, role := range rolesOf(o) {
					if !reaches(c, o, role) {
						assume(facts.AssumedWorkload(ref.Namespace, role, withServiceLabels(c, ref.Namespace, mesh.Selector(o))))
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
		return len(facts.Governed(c, o)) > 0
	case facts.SeesWorkloads(c, o.Namespace) && o.Namespace != facts.RootNamespace(c):
		return true // there is no other to assume
	case role == mesh.Sidecar && slices.Contains(facts.SidecarNamespaces(c), o.Namespace), mesh.UsesTargetRefs(o):
		return true
	}
	return slices.ContainsFunc(facts.Governed(c, o), func(w *mesh.Workload) bool { return w.Proxy == role })
}

// rolesOf guesses what kinds of proxy an object was written for.
func rolesOf(o *resource.Object) []mesh.ProxyType {
	if strings.Contains(words.Labels(mesh.Selector(o)), "gateway") {
		return []mesh.ProxyType{mesh.Router}
	}
	roles := []mesh.ProxyType{mesh.Sidecar}
	if patches := resource.Spec[*networking.EnvoyFilter](o).GetConfigPatches(); len(patches) > 0 {
		roles = lists.Distinct(lists.Map(patches, func(p *networking.EnvoyFilter_EnvoyConfigObjectPatch) mesh.ProxyType {
			if p.GetMatch().GetContext() == networking.EnvoyFilter_GATEWAY {
				return mesh.Router
			}
			return mesh.Sidecar
		}))
	}
	return roles
}

// withServiceLabels puts an assumed workload behind the first Service whose selector agrees with its labels, so that it has ports.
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
