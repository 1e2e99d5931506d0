package mesh

import (
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// DataplaneLabel, set to "ambient" on a pod or a namespace, has a proxy on the node carry the pod's traffic. A pod opts out with "none".
const DataplaneLabel = "istio.io/dataplane-mode"

// AmbientOrigin returns the object that puts a workload in ambient mode, or the zero Origin. Such a workload is
// in the mesh, with an identity and under its policies, but has no proxy of its own whose config could be judged.
func AmbientOrigin(c *memo.Ctx, w *Workload) finding.Origin {
	pod := PodSpec(Object(c, w.Object))
	if w.Proxy != "" || pod == nil || pod.HostNetwork {
		return finding.Origin{}
	}
	switch w.Labels.Get(DataplaneLabel) {
	case "ambient":
		return finding.Origin{Object: w.Object}
	case "none":
		return finding.Origin{}
	}
	if namespace := namespaceObject(c, w.Object.Namespace); namespace != nil && namespace.Labels[DataplaneLabel] == "ambient" {
		return namespace.At("metadata.labels").Key(DataplaneLabel)
	}
	return finding.Origin{}
}

// IsAmbient reports whether a workload is in the mesh by way of ambient mode.
func IsAmbient(c *memo.Ctx, w *Workload) bool { return AmbientOrigin(c, w) != finding.Origin{} }

// OutsideMesh reports whether a workload has neither a proxy of its own nor ambient mode's.
func OutsideMesh(c *memo.Ctx, w *Workload) bool { return w.Proxy == "" && !IsAmbient(c, w) }

func namespaceObject(c *memo.Ctx, name string) *resource.Object {
	return Object(c, finding.Ref{Kind: resource.Namespace, Name: name})
}
