package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"telltale/internal/compiler/engine"
	"telltale/internal/envoy/compiled"
	"telltale/internal/protocol/spiffe"
)

// A Role that is granted or taken away later is noticed in this time, plus that for which answers are remembered.
const accessRecheck = 2 * time.Second

// secretAsker returns how a session asks for secrets: not at all without an identity, and on Kubernetes only for
// those that its service account may read.
func (s *Server) secretAsker(ctx context.Context, session *engine.Session, who *spiffe.Identity, notify func()) func(names []string) {
	c := s.options.cluster
	switch {
	case who == nil:
		return func([]string) {}
	case c == nil:
		return func(names []string) { session.Ask(compiled.Secret, names) }
	}
	var mu sync.Mutex
	var wanted, granted []string
	review := func() (changed bool) {
		before := granted
		granted = slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return !c.access.Allows(ctx, *who, name) })
		if changed = !slices.Equal(before, granted) && ctx.Err() == nil; changed {
			session.Ask(compiled.Secret, granted)
		}
		return changed
	}
	recheck := sync.OnceFunc(func() {
		go func() {
			for ticks := time.Tick(accessRecheck); ; {
				select {
				case <-ctx.Done():
					return
				case <-ticks:
				}
				mu.Lock()
				changed := review()
				mu.Unlock()
				if changed {
					notify()
				}
			}
		}()
	})
	return func(names []string) {
		mu.Lock()
		defer mu.Unlock()
		wanted = slices.Sorted(slices.Values(names))
		if review(); len(names) > 0 {
			recheck()
		}
	}
}
