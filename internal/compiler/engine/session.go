package engine

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// A proxy that reconnects soon should find its config still compiled, so not every Close sweeps.
const closesPerSweep = 64

// Session keeps one connected proxy's config compiled.
type Session struct {
	engine  *Engine
	proxy   *mesh.Proxy
	known   *mesh.Proxy // the proxy as its workload's object last described it; nil if there has been none
	notify  func()
	watcher *memo.Watcher[*Config]
	asked   Asked
	current atomic.Pointer[outcome] // as of the last finished edit; nil if it has yet to be compiled
}

type outcome struct {
	config *Config
	err    error
}

// Connect opens a session. notify is called when the config may have changed; it must not block or use the engine.
func (e *Engine) Connect(node *corev3.Node, notify func()) (*Session, error) {
	proxy, err := mesh.ParseNode(node, e.options)
	if err != nil {
		return nil, err
	}
	s := &Session{engine: e, proxy: proxy, notify: notify}
	s.watcher = memo.Watch(e.graph, func(c *memo.Ctx) *Config { return Compile(c, s.identify(c), s.asked) }, func() { e.stale[s] = true })
	return s, nil
}

// identify returns the proxy to compile for. If the Pod or other object of its workload has been deleted, the proxy keeps
// the labels that the object last had: the proxy is still running, and policies select it by those labels.
func (s *Session) identify(c *memo.Ctx) *mesh.Proxy {
	if p := completed.Get(c, s.proxy); p.Workload != (finding.Ref{}) {
		s.known = p
		return s.proxy
	}
	if s.known != nil && s.known.Workload != (finding.Ref{}) {
		orphan := *s.proxy
		orphan.Labels, orphan.ServiceAccount = s.known.Labels, s.known.ServiceAccount
		s.known = &orphan
	}
	return cmp.Or(s.known, s.proxy)
}

// Proxy is what the node said of itself.
func (s *Session) Proxy() *mesh.Proxy { return s.proxy }

// Ask sets the names wanted of a type. Only proxyless listeners and secrets are compiled on request.
func (s *Session) Ask(t compiled.Type, names []string) {
	var asked *[]string
	switch {
	case t == compiled.Listener && s.proxy.Type == mesh.Proxyless:
		asked = &s.asked.Listeners
	case t == compiled.Secret:
		asked = &s.asked.Secrets
	default:
		return
	}
	names = slices.Sorted(slices.Values(names))
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	if !slices.Equal(*asked, names) {
		*asked = names
		s.watcher.Reset()
		s.current.Store(nil)
	}
}

// Config returns the proxy's current config. A panic while compiling it comes back as an error.
// It waits for the engine only the first time, and after Ask.
func (s *Session) Config() (*Config, error) {
	if current := s.current.Load(); current != nil {
		return current.config, current.err
	}
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	if e := s.engine; !e.open[s] {
		if e.open[s] = true; e.onConnect != nil {
			e.onConnect(s)
		}
	}
	current := s.publish()
	return current.config, current.err
}

func (s *Session) publish() *outcome {
	current := new(outcome)
	if current.config, current.err = s.compile(); current.err == nil {
		delete(s.engine.failed, s) // not sooner: a trial compile within an edit publishes nothing
	}
	s.current.Store(current)
	return current
}

func (s *Session) compile() (config *Config, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.engine.failed[s] = true
			err = fmt.Errorf("compiling for %s panicked: %v\n%s", s.proxy.ID, cause, debug.Stack())
		}
	}()
	return s.watcher.Get(), nil
}

// Close ends the session, after which what only it used can be evicted.
func (s *Session) Close() {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	s.watcher.Close()
	delete(e.open, s)
	delete(e.failed, s)
	if e.closed++; e.closed >= closesPerSweep {
		e.sweep()
	}
}
