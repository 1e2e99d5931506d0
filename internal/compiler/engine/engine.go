package engine

import (
	"cmp"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/base/parallel"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Engine holds the objects in effect and what is compiled from them. It is safe for concurrent use.
//
// An edit has the graph to itself, and compiles on all cores. Between edits, new sessions compile side by side.
// What must not wait for either is answered from another graph: see Peek, Preview and Session.Early.
type Engine struct {
	options   mesh.Options
	published *published
	running   atomic.Pointer[runningEdit] // nil between edits

	// editing is held alone by an edit, and shared by all else that uses the graph.
	editing sync.RWMutex
	graph   *memo.Graph
	store   *mesh.Store
	// stale are the sessions whose config may have changed since they were last notified.
	stale     map[*Session]bool
	onConnect func(*Session)
	onApply   func(finding.Ref)

	reading sync.Mutex    // held by a Read
	cores   chan struct{} // has an entry for each session that is compiling outside an edit

	mu   sync.Mutex        // guards what follows, unless editing is held alone
	open map[*Session]bool // from their first compile on
	// failed are those whose compile panicked; they try again after every edit until a config is published.
	failed map[*Session]bool
	closed int // sessions closed since the last sweep
}

// New returns an engine with no objects.
func New(options mesh.Options) *Engine {
	graph := memo.NewGraph()
	store := mesh.NewStore(graph, options)
	return &Engine{
		graph: graph, store: store, options: mesh.OptionsOf(graph.Read()), published: newPublished(options),
		cores: make(chan struct{}, runtime.GOMAXPROCS(0)),
		open:  map[*Session]bool{}, stale: map[*Session]bool{}, failed: map[*Session]bool{},
	}
}

// Apply makes a batch take effect and notifies the sessions that it may concern.
func (e *Engine) Apply(batch resource.Batch) {
	e.Edit(func(tx *Tx) { tx.Apply(batch) })
}

// Tx is an edit in progress. No session sees a state from before its end.
type Tx struct {
	engine  *Engine
	applied []resource.Batch
}

// Edit lets the caller try objects and take them back before any proxy hears of them.
func (e *Engine) Edit(edit func(*Tx)) {
	e.editing.Lock()
	defer e.editing.Unlock()
	// Not sooner: in a first sync, short edits wait long for the graph, and each would start early compiles.
	e.running.Store(&runningEdit{ended: make(chan struct{})})
	defer func() { e.running.Swap(nil).end() }()
	tx := &Tx{engine: e}
	edit(tx)
	if len(tx.applied) > 0 {
		maps.Copy(e.stale, e.failed)
	}
	sessions := slices.Collect(maps.Keys(e.stale))
	clear(e.stale)
	e.published.commit(tx.applied, sessions, parallel.Map(sessions, (*Session).settle))
	for _, s := range sessions {
		s.notify()
	}
}

// Apply makes a batch take effect.
func (tx *Tx) Apply(batch resource.Batch) {
	if tx.applied = append(tx.applied, batch); len(tx.applied) == 1 {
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
	open := lists.Filter(sessions, func(s *Session) bool { return tx.engine.open[s] })
	configs := parallel.Map(open, func(s *Session) *Config { return s.compile().config })
	return slices.DeleteFunc(configs, func(c *Config) bool { return c == nil })
}

// Read answers a question with all that is compiled at hand. One runs at a time. It waits for an edit,
// and edits wait for it, so in a server keep it short.
func (e *Engine) Read(read func(*memo.Ctx)) {
	e.reading.Lock()
	defer e.reading.Unlock()
	e.editing.RLock()
	defer e.editing.RUnlock()
	read(e.graph.Read())
}

// Peek answers a question about the objects as the last finished edit left them, and waits for no compile.
// Nothing is compiled there, so the question must be a small one.
func (e *Engine) Peek(read func(*memo.Ctx)) {
	e.published.objects.RLock()
	defer e.published.objects.RUnlock()
	read(e.published.graph.Read())
}

// Object returns the version of an object that is in effect, or nil.
func (e *Engine) Object(ref finding.Ref) (o *resource.Object) {
	e.Peek(func(c *memo.Ctx) { o = mesh.Object(c, ref) })
	return o
}

// Objects returns all objects in effect, sorted.
func (e *Engine) Objects() []*resource.Object {
	all := e.published.all()
	slices.SortFunc(all, func(a, b *resource.Object) int { return a.Compare(b.Ref) })
	return all
}

// OnConnect has visit called for a new session, as its first config is compiled. It must not use the engine.
func (e *Engine) OnConnect(visit func(*Session)) {
	e.editing.Lock()
	defer e.editing.Unlock()
	e.onConnect = visit
}

// OnApply has visit told of each object that is put in or taken out, while no Read runs. It must not use the engine.
func (e *Engine) OnApply(visit func(finding.Ref)) {
	e.editing.Lock()
	defer e.editing.Unlock()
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
