package engine

import (
	"slices"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/telemetry"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// named puts a workload's names into its listeners. It is the last step, so that workloads share all the others.
func named(c *memo.Ctx, p *mesh.Proxy, listeners compiled.Layers) compiled.Layers {
	names := telemetry.NamesOf(c, p)
	return listeners.Map(func(set *compiled.Set) *compiled.Set {
		if !hasPlaceholders.Get(c, set) {
			return set
		}
		return namedSets.Get(c, namedSet{set, names})
	})
}

var hasPlaceholders = memo.Define("engine.hasPlaceholders", func(_ *memo.Ctx, set *compiled.Set) bool {
	return slices.ContainsFunc(set.Resources(), (*compiled.Resource).HasPlaceholders)
}, memo.Same)

type namedSet struct {
	set   *compiled.Set
	names compiled.WorkloadNames
}

var namedSets = memo.Define("engine.namedSet", func(_ *memo.Ctx, key namedSet) *compiled.Set {
	names := key.names
	return compiled.NewSet(lists.Map(key.set.Resources(), func(l *compiled.Resource) *compiled.Resource { return l.Named(&names) }))
}, nil)
