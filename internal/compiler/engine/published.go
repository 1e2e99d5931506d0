package engine

import (
	"slices"
	"sync"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/endpoint"
	"telltale/internal/compiler/compile/upstream"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// published is what the last finished edit left: its objects, in a graph of their own, and each session's config.
// Its locks are never held during a long compile.
type published struct {
	// objects is shared by each Peek, and held alone only while the store changes, so that signing waits for nothing else.
	objects sync.RWMutex
	graph   *memo.Graph
	store   *mesh.Store

	mu      sync.Mutex            // guards what follows. Whoever changes the store takes it first, so it is enough for reading the graph.
	configs map[*Session]*outcome // as compiled, without the preview

	preview  resource.Batch
	undo     resource.Batch             // takes the preview out of the store again
	services map[mesh.ServiceID]bool    // those whose endpoints the preview may change
	sets     map[groupSet]*compiled.Set // each set of assignments as the preview leaves it
}

type groupSet struct {
	build mesh.Build
	group endpoint.Group
	set   *compiled.Set
}

func newPublished(options mesh.Options) *published {
	graph := memo.NewGraph()
	return &published{graph: graph, store: mesh.NewStore(graph, options), configs: map[*Session]*outcome{}}
}

// Preview sends proxies the endpoints that follow from changes of EndpointSlices, Pods and WorkloadEntries, before an edit
// can apply them. It waits for no compile. Each call replaces the last, and edits do not, so the caller must call it again
// without the changes that have since been applied.
//
// Only load assignments are previewed, and only those that the proxy's present clusters can use. All else comes with the edit.
func (e *Engine) Preview(changes resource.Batch) {
	p := e.published
	p.mu.Lock()
	defer p.mu.Unlock()
	p.preview = changes
	p.apply(nil)
	for s := range p.configs {
		if p.show(s) {
			s.notify()
		}
	}
}

// commit takes the batches of an edit, and the config that each of the sessions has after them.
func (p *published) commit(batches []resource.Batch, sessions []*Session, outcomes []*outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(batches) > 0 {
		p.apply(batches)
	}
	if len(sessions) > 0 { // only a server has any, and so previews
		p.store.IndexEndpoints()
	}
	for i, s := range sessions {
		p.configs[s] = outcomes[i]
		s.current.Store(p.previewed(outcomes[i]))
	}
}

// all is too long for a Peek: a preview that waited for it would keep out every later one.
func (p *published) all() []*resource.Object {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.store.All()
}

// withdraw has a session compile again before it gives out another config.
func (p *published) withdraw(s *Session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.configs, s)
	s.current.Store(nil)
}

// apply puts batches into the store, and the present preview on top of them.
func (p *published) apply(batches []resource.Batch) {
	p.objects.Lock()
	defer p.objects.Unlock()
	p.store.Apply(p.undo)
	for _, batch := range batches {
		p.store.Apply(batch)
	}
	p.applyPreview()
}

// applyPreview puts the preview into a store that is without it.
func (p *published) applyPreview() {
	p.graph.Sweep()
	p.undo, p.services, p.sets = resource.Batch{}, map[mesh.ServiceID]bool{}, map[groupSet]*compiled.Set{}
	c := p.graph.Read()
	refs := slices.Concat(p.preview.Deletes, lists.Map(p.preview.Upserts, func(o *resource.Object) finding.Ref { return o.Ref }))
	noteServices := func() {
		for _, ref := range refs {
			for _, id := range mesh.ServicesOfEndpoints(c, ref) {
				p.services[id] = true
			}
		}
	}
	for _, ref := range refs {
		if old := mesh.Object(c, ref); old != nil {
			p.undo.Upserts = append(p.undo.Upserts, old)
		} else {
			p.undo.Deletes = append(p.undo.Deletes, ref)
		}
	}
	p.store.Apply(p.preview)
	noteServices()
	p.store.Apply(p.undo)
	noteServices()

	// A proxy would refuse the certificate of an endpoint whose identity its cluster does not list yet.
	listed := map[mesh.ServiceID][]string{}
	for id := range p.services {
		listed[id] = mesh.Identities(c, id)
	}
	p.store.Apply(p.preview)
	for id, names := range listed {
		if !lists.Subset(mesh.Identities(c, id), names) {
			delete(p.services, id)
		}
	}
}

// show brings a session's endpoints in line with the preview, and reports whether that changed them.
func (p *published) show(s *Session) (changed bool) {
	before, after := s.current.Load(), p.previewed(p.configs[s])
	if before.config == nil || before.config.Snapshot[compiled.Endpoint].Equal(after.config.Snapshot[compiled.Endpoint]) {
		return false
	}
	s.current.Store(after)
	return true
}

func (p *published) previewed(compiledConfig *outcome) *outcome {
	if len(p.services) == 0 || compiledConfig.config == nil {
		return compiledConfig
	}
	before := compiledConfig.config.Snapshot[compiled.Endpoint]
	layers := slices.Clone(before)
	for i, group := range compiledConfig.config.groups {
		if len(layers[i].Resources()) > 0 {
			layers[i] = p.refreshed(groupSet{compiledConfig.config.Proxy.Build, group, layers[i]})
		}
	}
	if slices.Equal(layers, before) {
		return compiledConfig
	}
	config := *compiledConfig.config
	config.Snapshot[compiled.Endpoint] = layers
	return &outcome{config: &config}
}

func (p *published) refreshed(key groupSet) *compiled.Set {
	set := p.sets[key]
	if set == nil {
		set = key.group.Refresh(p.graph.Read(), key.set, p.services, func(r *compiled.Resource) *compiled.Resource {
			return upstream.Assignment(p.graph.Read(), key.build, r)
		})
		p.sets[key] = set
	}
	return set
}
