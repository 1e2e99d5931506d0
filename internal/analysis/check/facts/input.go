// Package facts answers the questions that rules of several areas ask: how much of the cluster the input shows,
// which workloads a policy governs, and who is known to call whom. It reports nothing.
package facts

import (
	"slices"

	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

var complete = memo.NewInput[struct{}, bool]("check.complete")

// SetComplete says whether the objects in a graph are all that the cluster has.
func SetComplete(g *memo.Graph, all bool) { complete.Set(g, struct{}{}, all) }

// IsComplete reports whether the objects are all that the cluster has.
func IsComplete(c *memo.Ctx) bool { return complete.Get(c, struct{}{}) }

var open = memo.NewInput[string, bool]("check.open")

// SetOpen names the namespaces in which something unknown is deployed, such as a remote chart. "*" is all of them.
func SetOpen(g *memo.Graph, namespaces []string) {
	for _, namespace := range namespaces {
		open.Set(g, namespace, true)
	}
}

// IsOpen reports whether something unknown is deployed in a namespace.
func IsOpen(c *memo.Ctx, namespace string) bool { return open.Get(c, namespace) || open.Get(c, "*") }

// SurelyUnder reports whether a workload has the proxy that would enforce a policy which selects it. Where the input lacks the
// Namespace, the proxy is assumed; a policy written for that same namespace shows that it is meant to be there.
func SurelyUnder(w *mesh.Workload, policy finding.Origin) bool {
	return !w.Assumed || policy.Object.Namespace == w.Object.Namespace
}

// HasAll reports whether the input can be taken to hold everything in a namespace. A repo that has
// both the Namespace and a workload in it is assumed to have the rest too.
func HasAll(c *memo.Ctx, namespace string) bool { return hasAll.Get(c, namespace) }

var hasAll = memo.Define("check.hasAll", func(c *memo.Ctx, namespace string) bool {
	if IsOpen(c, namespace) {
		return false
	}
	return IsComplete(c) || NamespaceObject(c, namespace) != nil && HasWorkloads(c, namespace)
}, memo.Same)

// SeesWorkloads reports whether a selector that matches nothing here would match nothing in the cluster.
func SeesWorkloads(c *memo.Ctx, namespace string) bool {
	return HasAll(c, namespace) && HasWorkloads(c, namespace)
}

// HasWorkloads reports whether the input has any workload in a namespace, apart from those that Istio's installers make.
func HasWorkloads(c *memo.Ctx, namespace string) bool { return hasWorkloads.Get(c, namespace) }

var hasWorkloads = memo.Define("check.hasWorkloads", func(c *memo.Ctx, namespace string) bool {
	return slices.ContainsFunc(mesh.Selected(c, namespace, nil), func(w *mesh.Workload) bool { return !IsFromInstaller(c, w) })
}, memo.Same)

// IsFromInstaller reports whether a workload is one that an IstioOperator or a release of Istio's charts would make.
func IsFromInstaller(c *memo.Ctx, w *mesh.Workload) bool {
	o := mesh.Object(c, w.Object)
	return o != nil && o.IsImplied() && o.Incomplete
}

// NamespaceObject is nil if the input lacks the Namespace.
func NamespaceObject(c *memo.Ctx, name string) *resource.Object {
	return mesh.Object(c, finding.Ref{Kind: resource.Namespace, Name: name})
}

// RootNamespace is the namespace whose policies apply to the whole mesh.
func RootNamespace(c *memo.Ctx) string { return mesh.Config(c).GetRootNamespace() }

// KnowsMeshConfig reports whether the mesh config in force is the cluster's, and not a guess.
func KnowsMeshConfig(c *memo.Ctx) bool {
	return (mesh.ConfigOrigin(c) != finding.Origin{} || IsComplete(c)) && !partOfMeshConfig(c)
}

func partOfMeshConfig(c *memo.Ctx) bool {
	o := mesh.Object(c, resource.MeshConfigRef)
	return o != nil && o.Incomplete
}

// SureOfMeshConfig reports whether what the mesh config lacks is surely missing: the input has the config, or all of the
// namespace that would hold it.
func SureOfMeshConfig(c *memo.Ctx) bool {
	return KnowsMeshConfig(c) || HasAll(c, RootNamespace(c)) && !partOfMeshConfig(c)
}

// ObjectsOf returns all objects of a kind.
func ObjectsOf(c *memo.Ctx, kind string) []*resource.Object {
	return lists.Map(mesh.RefsOfKind(c, kind), func(ref finding.Ref) *resource.Object { return mesh.Object(c, ref) })
}

// MisspeltNamespace returns the namespace with sidecars that a name is likely a slip for, or "" if a Namespace has that name.
func MisspeltNamespace(c *memo.Ctx, name string) string {
	for _, known := range SidecarNamespaces(c) {
		if words.IsTypo(name, known) && NamespaceObject(c, name) == nil {
			return known
		}
	}
	return ""
}
