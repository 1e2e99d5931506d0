package proxies

import (
	"context"
	"slices"
	"sync"
	"time"

	"telltale/internal/compiler/engine"
	"telltale/internal/envoy/compiled"
	"telltale/internal/protocol/spiffe"
)

// MayRead is asked again this often, so that a Role which is granted or taken away later takes effect.
const accessRecheck = 2 * time.Second

// secretAsker returns the function by which a session asks for secrets. It passes on none if the proxy has proved
// no identity, and otherwise those that MayRead allows.
func (s *Source) secretAsker(ctx context.Context, session *engine.Session, who *spiffe.Identity, notify func()) func(names []string) {
	switch {
	case who == nil:
		return func([]string) {}
	case s.MayRead == nil:
		return func(names []string) { session.Ask(compiled.Secret, names) }
	}
	var mu sync.Mutex
	var wanted, granted []string
	review := func() (changed bool) {
		before := granted
		granted = slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return !s.MayRead(ctx, *who, name) })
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
