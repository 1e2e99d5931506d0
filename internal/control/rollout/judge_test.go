package rollout

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"weak"

	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
)

func TestTheConfigOfProxiesThatHaveGoneIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", service).connect()
		var listeners []weak.Pointer[compiled.Set]
		for _, set := range p.config().Snapshot[compiled.Listener] {
			listeners = append(listeners, weak.Make(set))
		}
		inMemory := func() bool {
			runtime.GC()
			return slices.ContainsFunc(listeners, func(set weak.Pointer[compiled.Set]) bool { return set.Value() != nil })
		}
		before := inMemory()
		p.proxy.Close()
		p.proxy = nil
		p.engine.Apply(resource.Batch{}) // sweeps, as enough closes would
		if after := inMemory(); !before || after {
			t.Errorf("its listeners were in memory: %v, and still are: %v", before, after)
		}
	})
}
