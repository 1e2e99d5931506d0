package rollout

import (
	"slices"
	"strings"

	"telltale/internal/base/lists"
	"telltale/internal/model/gatewayapi"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// scope is the workloads that a policy selects, or one workload.
type scope struct {
	namespace string // empty for the whole mesh
	labels    map[string]string
	// gateways is set for a policy with several Gateways as its targets. A workload must have one of these in gatewayapi.NameLabel.
	gateways []string
}

func (p *plan) scopeOf(o *resource.Object) scope {
	switch selectors := mesh.Selectors(o); {
	case !mesh.UsesTargetRefs(o) && o.Namespace == p.rootNamespace():
		return scope{labels: mesh.Selector(o)}
	case len(mesh.Selector(o)) > 0 || len(selectors) == 0:
		return scope{namespace: o.Namespace, labels: mesh.Selector(o)}
	case len(selectors) == 1:
		return scope{namespace: o.Namespace, labels: selectors[0]}
	default:
		gateways := lists.Map(selectors, func(s map[string]string) string { return s[gatewayapi.NameLabel] })
		return scope{namespace: o.Namespace, gateways: gateways}
	}
}

func (s scope) covers(inner scope) bool {
	gateways := inner.gateways
	if gateways == nil {
		gateways = []string{inner.labels[gatewayapi.NameLabel]}
	}
	sameGateways := s.gateways == nil || lists.Subset(gateways, s.gateways)
	return (s.namespace == "" || s.namespace == inner.namespace) && mesh.LabelsOf(inner.labels).Match(s.labels) && sameGateways
}

func (s scope) overlaps(other scope) bool {
	sameNamespace := s.namespace == "" || other.namespace == "" || s.namespace == other.namespace
	return sameNamespace && selectorsOverlap(s.labels, other.labels)
}

func selectorsOverlap(a, b map[string]string) bool {
	for key, value := range a {
		if other, found := b[key]; found && other != value {
			return false
		}
	}
	return true
}

func (s scope) String() string {
	text := "every workload"
	if s.gateways != nil {
		text = "the Gateways " + strings.Join(s.gateways, ", ")
	} else if len(s.labels) > 0 {
		var pairs []string
		for _, key := range lists.SortedKeys(s.labels) {
			pairs = append(pairs, key+"="+s.labels[key])
		}
		text = "the workloads with " + strings.Join(pairs, ",")
	}
	if s.namespace == "" {
		return text + " in the mesh"
	}
	return text + " in " + s.namespace
}

// around returns the objects of a kind that may select some of a scope.
func (p *plan) around(kind string, s scope) []*track {
	if s.namespace == "" {
		return p.selecting(kindIn{kind, ""}, s.labels)
	}
	return slices.Concat(p.selecting(kindIn{kind, p.rootNamespace()}, s.labels), p.selecting(kindIn{kind, s.namespace}, s.labels))
}

// isCovered reports whether a guard that passes the test stays on the whole scope. It may be the new version of the one being changed.
func (p *plan) isCovered(kind string, selected scope, test func(*resource.Object) bool) bool {
	return slices.ContainsFunc(p.around(kind, selected), func(t *track) bool {
		return p.lasts(t, func(o *resource.Object) bool { return isGuard(o) && p.scopeOf(o).covers(selected) && test(o) })
	})
}

// workloadsOf returns the known workloads of a scope.
func (p *plan) workloadsOf(s scope) []scope {
	return lists.Filter(p.workloadsIn(s.namespace, s.labels), s.covers)
}
