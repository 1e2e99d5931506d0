package engine

import (
	"sync"

	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// This file serves a new session while a long edit has the graph.

// mostEarlyServices bounds the time and memory of an early compile. A proxy that sees more waits for the edit and shares its work.
const mostEarlyServices = 2000

// runningEdit is what new sessions know of the edit that has the graph.
type runningEdit struct {
	ended chan struct{}

	mu    sync.Mutex // guards early, and the closing of ended
	early []*Session // to be notified at the end

	compiling sync.Mutex // guards before. Early compiles take turns, so that the edit keeps the other cores.
	before    *memo.Ctx  // the objects as the last edit left them, in a graph that is made when first needed
}

// end must come after the edit is published and before its caller goes on, or an early config could pass for the current one.
func (r *runningEdit) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.ended)
	for _, s := range r.early {
		s.notify()
	}
}

// notifyAtEnd reports false if the edit has ended.
func (r *runningEdit) notifyAtEnd(s *Session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.ended:
		return false
	default:
		r.early = append(r.early, s)
		return true
	}
}

// EditEnded returns a channel that is closed when the running edit ends, or nil if none is running.
func (e *Engine) EditEnded() <-chan struct{} {
	if edit := e.running.Load(); edit != nil {
		return edit.ended
	}
	return nil
}

// Early compiles a new session's config from the objects as they were before the running edit, and does not wait for that.
// The session is notified when the edit ends. Early returns nil if the session should call Config instead.
func (s *Session) Early() *Config {
	e := s.engine
	edit := e.running.Load()
	if edit == nil {
		return nil
	}
	edit.compiling.Lock()
	defer edit.compiling.Unlock()
	if !edit.notifyAtEnd(s) {
		return nil
	}
	defer func() { _ = recover() }() // Config meets the same panic, and reports it
	if edit.before == nil {
		graph := memo.NewGraph()
		mesh.NewStore(graph, e.options).Apply(resource.Batch{Upserts: e.published.all()})
		edit.before = graph.Read()
	}
	c := edit.before
	if scope := mesh.ScopeOf(c, completed.Get(c, s.proxy).Class); len(mesh.Services(c, scope)) > mostEarlyServices {
		return nil
	}
	s.mu.Lock()
	asked := s.asked
	s.mu.Unlock()
	return Compile(c, s.proxy, asked)
}
