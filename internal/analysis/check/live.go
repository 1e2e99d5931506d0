package check

import (
	"context"
	"maps"
	"slices"

	"telltale/internal/analysis/check/extension"
	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/fields"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Live keeps the findings about the objects in a running engine. It shares the engine's
// memo, examines again only the objects that an edit may concern, and takes the
// engine's lock for one object or proxy at a time. Only one goroutine may use it.
type Live struct {
	engine  *engine.Engine
	changed chan struct{}

	watchers map[finding.Ref]*memo.Watcher[[]finding.Finding]
	dirty    map[finding.Ref]bool // guarded by the engine's lock
	found    map[finding.Ref][]finding.Finding

	filters []*resource.Object // the EnvoyFilters that patches are of
	patches []finding.Finding
}

// examinedKinds are those that rules look at in a running mesh.
var examinedKinds = slices.Concat(
	lists.Filter(resource.IstioKinds(), func(kind string) bool { return kind != resource.WorkloadEntry }),
	resource.TemplateKinds, []string{resource.Service, resource.Namespace, resource.ConfigMap, resource.Secret, resource.Pod},
)

// NewLive starts to follow an engine, whose objects it takes to be complete.
func NewLive(e *engine.Engine) *Live {
	l := &Live{
		engine: e, changed: make(chan struct{}, 1), dirty: map[finding.Ref]bool{},
		watchers: map[finding.Ref]*memo.Watcher[[]finding.Finding]{}, found: map[finding.Ref][]finding.Finding{},
	}
	e.OnApply(l.touch)
	e.Read(func(c *memo.Ctx) {
		facts.SetComplete(c.Graph(), true)
		for _, kind := range examinedKinds {
			for _, ref := range mesh.RefsOfKind(c, kind) {
				l.dirty[ref] = true
			}
		}
	})
	return l
}

func (l *Live) touch(ref finding.Ref) {
	if !slices.Contains(examinedKinds, ref.Kind) {
		return
	}
	if l.dirty[ref] = true; ref.Kind != resource.Pod {
		select {
		case l.changed <- struct{}{}:
		default:
		}
	}
}

// Changed is signalled by the first edit after a Refresh. Pods, endpoints and WorkloadEntries do not count.
func (l *Live) Changed() <-chan struct{} { return l.changed }

// Refresh returns the current findings, sorted. The fates of patches are read from the proxies
// that sessions returns, when an EnvoyFilter has changed or if thorough is set.
func (l *Live) Refresh(ctx context.Context, thorough bool, sessions func() []*engine.Session) []finding.Finding {
	var stale []finding.Ref
	var filters []*resource.Object
	l.engine.Read(func(c *memo.Ctx) {
		filters = lists.Map(mesh.RefsOfKind(c, resource.EnvoyFilter), func(ref finding.Ref) *resource.Object { return mesh.Object(c, ref) })
		stale = slices.Collect(maps.Keys(l.dirty))
	})
	for _, ref := range stale {
		if ctx.Err() == nil {
			l.engine.Read(func(c *memo.Ctx) { l.examine(c, ref) })
		}
	}
	if thorough || !slices.Equal(filters, l.filters) {
		if l.filters, l.patches = filters, nil; len(filters) > 0 {
			l.patches = l.fates(ctx, sessions())
		}
	}
	var all []finding.Finding
	for _, ref := range slices.SortedFunc(maps.Keys(l.found), finding.Ref.Compare) {
		all = append(all, l.found[ref]...)
	}
	return finding.Sorted(append(rule.OnePerCause(all), l.patches...))
}

func (l *Live) watch(g *memo.Graph, ref finding.Ref) *memo.Watcher[[]finding.Finding] {
	return memo.Watch(g, func(c *memo.Ctx) []finding.Finding {
		o := mesh.Object(c, ref)
		if o == nil {
			return nil
		}
		return finish(c, slices.Concat(examine(c, ref), fields.Unsupported(o), o.Findings))
	}, func() { l.dirty[ref] = true })
}

func finish(c *memo.Ctx, found []finding.Finding) []finding.Finding {
	lookup := func(ref finding.Ref) *resource.Object { return mesh.Object(c, ref) }
	found = Suppress(found, nil, lookup)
	resource.Locate(found, lookup)
	return found
}

func (l *Live) examine(c *memo.Ctx, ref finding.Ref) {
	delete(l.dirty, ref)
	delete(l.found, ref)
	if l.watchers[ref] == nil {
		l.watchers[ref] = l.watch(c.Graph(), ref)
	}
	if mesh.Object(c, ref) == nil {
		l.watchers[ref].Close()
		delete(l.watchers, ref)
	} else if found := l.watchers[ref].Get(); len(found) > 0 {
		l.found[ref] = found
	}
}

func (l *Live) fates(ctx context.Context, sessions []*engine.Session) (found []finding.Finding) {
	var reports []extension.Report
	look, seen := extension.NewInspector(nil, ""), map[configKey]bool{}
	for _, session := range sessions {
		if ctx.Err() != nil {
			break
		}
		l.engine.Edit(func(tx *engine.Tx) {
			look.Ctx = tx.Read()
			for _, config := range tx.Configs([]*engine.Session{session}) {
				if key := configKeyOf(look.Ctx, config.Proxy); !seen[key] && len(config.Plan.Patches) > 0 {
					seen[key], reports = true, append(reports, look.Inspect(config))
				}
			}
		})
	}
	l.engine.Read(func(c *memo.Ctx) { found = finish(c, extension.Summarise(reports)) })
	return found
}
