package engine

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Engine holds the objects in effect and what is compiled from them. It is safe for concurrent use.
type Engine struct {
	mu      sync.Mutex // guards everything here, and the sessions
	graph   *memo.Graph
	store   *mesh.Store
	options mesh.Options
	open    map[*Session]bool // from their first compile on
	// stale are the sessions whose config may have changed since they were last notified.
	stale map[*Session]bool
	// failed are those whose compile panicked; they try again after every edit until a config is published.
	failed    map[*Session]bool
	closed    int // sessions closed since the last sweep
	onConnect func(*Session)
	onApply   func(finding.Ref)
}

// New returns an engine with no objects.
func New(options mesh.Options) *Engine {
	graph := memo.NewGraph()
	store := mesh.NewStore(graph, options)
	return &Engine{
		graph: graph, store: store, options: mesh.OptionsOf(graph.Read()),
		open: map[*Session]bool{}, stale: map[*Session]bool{}, failed: map[*Session]bool{},
	}
}

// Apply makes a batch take effect and notifies the sessions that it may concern.
func (e *Engine) Apply(batch resource.Batch) {
	e.Edit(func(tx *Tx) { tx.Apply(batch) })
}

// Tx is an edit in progress. No session sees a state from before its end.
type Tx struct {
	engine  *Engine
	applied bool
}

// Edit lets the caller try objects and take them back before any proxy hears of them.
func (e *Engine) Edit(edit func(*Tx)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	tx := &Tx{engine: e}
	edit(tx)
	if tx.applied {
		maps.Copy(e.stale, e.failed)
	}
	for s := range e.stale {
		s.publish()
		s.notify()
	}
	clear(e.stale)
}

// Apply makes a batch take effect.
func (tx *Tx) Apply(batch resource.Batch) {
	if !tx.applied {
		tx.applied = true
		tx.engine.sweep() // evicts what the last edit left unused
	}
	tx.engine.store.Apply(batch)
	if visit := tx.engine.onApply; visit != nil {
		for _, o := range batch.Upserts {
			visit(o.Ref)
		}
		for _, ref := range batch.Deletes {
			visit(ref)
		}
	}
}

// Read returns a context for questions about the present state.
func (tx *Tx) Read() *memo.Ctx { return tx.engine.graph.Read() }

// Affected compiles the connected proxies that the edit may concern.
func (tx *Tx) Affected() []*Config { return tx.Configs(slices.Collect(maps.Keys(tx.engine.stale))) }

// Connected compiles every connected proxy.
func (tx *Tx) Connected() []*Config { return tx.Configs(slices.Collect(maps.Keys(tx.engine.open))) }

// Proxies returns the connected proxies as they were last compiled.
func (tx *Tx) Proxies() []*mesh.Proxy {
	proxies := make([]*mesh.Proxy, 0, len(tx.engine.open))
	for s := range tx.engine.open {
		proxies = append(proxies, cmp.Or(s.known, s.proxy))
	}
	return proxies
}

// Configs compiles sessions, leaving out those that have closed or fail to compile.
func (tx *Tx) Configs(sessions []*Session) []*Config {
	configs := make([]*Config, 0, len(sessions))
	for _, s := range sessions {
		if !tx.engine.open[s] {
			continue
		}
		if config, err := s.compile(); err == nil {
			configs = append(configs, config)
		}
	}
	return configs
}

// Read answers a question under the engine's lock. Edits wait for it, so in a server keep it short.
func (e *Engine) Read(read func(*memo.Ctx)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	read(e.graph.Read())
}

// Object returns the version of an object that is in effect, or nil.
func (e *Engine) Object(ref finding.Ref) (o *resource.Object) {
	e.Read(func(c *memo.Ctx) { o = mesh.Object(c, ref) })
	return o
}

// Objects returns all objects in effect, sorted.
func (e *Engine) Objects() []*resource.Object {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.store.All()
}

// OnConnect has visit called once a new session has its first config, under the engine's lock.
func (e *Engine) OnConnect(visit func(*Session)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.onConnect = visit
}

// OnApply has visit told of each object that is put in or taken out, under the engine's lock.
func (e *Engine) OnApply(visit func(finding.Ref)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.onApply = visit
}

func (e *Engine) sweep() {
	e.graph.Sweep()
	e.closed = 0
}

// Load returns an engine with the objects in effect as `serve` would have them on a first
// start: an invalid object is left out, unless it may guard a workload and so fails closed.
func Load(objects []*resource.Object, options mesh.Options) *Engine {
	e := New(options)
	e.Apply(resource.Batch{Upserts: slices.DeleteFunc(slices.Clone(objects), LeftOut)})
	return e
}

// LeftOut reports whether Load does without an object.
func LeftOut(o *resource.Object) bool {
	return o.Invalid && !o.AddsRequiredFilter() && !resource.IsSecurityPolicy(o.Kind)
}
