// Package upstream turns config for Istio's Envoy into config for stock Envoy.
//
// It is the one place that knows how the two builds differ: the compilers always
// write for Istio's. Istio's own filters are removed or replaced by stock ones, and
// provenance follows each part to its new place. What needs no change is
// returned as the same pointer, and so stays shared.
package upstream

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Adapt returns the layers as the proxy's build can load them.
func Adapt(c *memo.Ctx, p *mesh.Proxy, t compiled.Type, layers compiled.Layers) compiled.Layers {
	if p.Build != mesh.Upstream || p.Type == mesh.Proxyless {
		return layers
	}
	adapt := sets.Get
	if t == compiled.Endpoint {
		adapt = assignmentSets.Get
	} else if t != compiled.Cluster && t != compiled.Listener {
		return layers
	}
	return layers.Map(func(set *compiled.Set) *compiled.Set { return adapt(c, set) })
}

var sets = memo.Define("upstream.set", func(c *memo.Ctx, set *compiled.Set) *compiled.Set {
	return compiled.NewSet(memo.Map(c, set.Resources(), func(c *memo.Ctx, r *compiled.Resource) *compiled.Resource {
		if r.Type == compiled.Cluster {
			return clusters.Get(c, r)
		}
		return listeners.Get(c, r)
	}))
}, nil)

// edit changes the payload of config in place, if it is an M.
func edit[M proto.Message](config *anypb.Any, payload M, change func(M)) {
	if config.MessageIs(payload) && config.UnmarshalTo(payload) == nil {
		change(payload)
		config.Value = compiled.Any(payload).GetValue()
	}
}

// remove takes an entry out of the list at path. It returns the entry's marks, and renumbers those of later entries.
func remove[T any](list *[]T, i int, path string, marks *compiled.Marks) (removed compiled.Marks) {
	*list = slices.Delete(*list, i, i+1)
	var kept compiled.Marks
	for _, mark := range *marks {
		after, inList := strings.CutPrefix(mark.Path, path+"[")
		digits, rest, _ := strings.Cut(after, "]")
		switch index, err := strconv.Atoi(digits); {
		case !inList || err != nil || index < i:
			kept = append(kept, mark)
		case index == i:
			removed.Add("", mark.Origin)
		default:
			kept.Add(compiled.Index(path, index-1)+rest, mark.Origin)
		}
	}
	*marks = kept
	return removed
}
