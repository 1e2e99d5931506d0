package diff

import (
	"cmp"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/compile/fields"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Unjudged is an edit that may change traffic in a way that the rest of the report cannot show.
type Unjudged struct {
	Cause
	Reason string `json:"reason"`
}

func unjudgedOf(all *edits, sides [2]*side) []Unjudged {
	ambient := map[string]bool{} // by namespace
	for _, s := range sides {
		for _, p := range s.parties {
			if mesh.IsAmbient(s.c, p.Workload) {
				ambient[p.Workload.Object.Namespace], ambient[mesh.Config(s.c).GetRootNamespace()] = true, true
			}
		}
	}
	unused := map[finding.Ref]string{}
	for _, s := range sides {
		for _, f := range mesh.UnusedMeshConfigs(s.c) {
			unused[f.Object] = f.Message
		}
	}
	found := []Unjudged{}
	for _, e := range all.list {
		if reason := cmp.Or(e.whyUnjudged(after, ambient), e.whyUnjudged(before, ambient), unused[e.Ref]); reason != "" {
			found = append(found, Unjudged{e.cause(nil), reason})
		}
	}
	return found
}

func (e *edit) whyUnjudged(which int, ambient map[string]bool) string {
	o := e.inEffect[which]
	if o == nil {
		return ""
	}
	if reason := mesh.Unmodelled(o); reason != "" {
		return reason
	}
	for _, f := range fields.Unsupported(o) {
		if e.change() != Changed || e.touches(sideOrigin{which, f.Origin}) >= 0 {
			return f.Message
		}
	}
	// In ambient mode a Service says which ports and pods there are, and its labels which waypoint it has.
	shapesTraffic := strings.Contains(o.APIVersion, "istio.io/") || o.Kind == resource.Service || o.Kind == resource.NetworkPolicy
	if ambient[o.Namespace] && (shapesTraffic || e.changesIdentity()) {
		return "its namespace has workloads in ambient mode, whose traffic is not judged"
	}
	return ""
}

// changesIdentity reports whether an edit gives a pod other labels or another service account, by which policies know it.
func (e *edit) changesIdentity() bool {
	old, next := mesh.PodOf(e.inEffect[before]), mesh.PodOf(e.inEffect[after])
	if old == nil || next == nil {
		return false
	}
	return old.Spec.ServiceAccountName != next.Spec.ServiceAccountName || mesh.LabelsOf(old.Labels) != mesh.LabelsOf(next.Labels)
}
