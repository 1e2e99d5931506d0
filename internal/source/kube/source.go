package kube

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// Options say which of a cluster's objects count.
type Options struct {
	// Revision leaves out Istio objects whose istio.io/rev label names another. If empty, all are taken.
	Revision string
	// MeshConfigMap is read in place of istio-system/istio.
	MeshConfigMap finding.Ref
	// Installed is when telltale came to the cluster. An invalid object last written before
	// then is taken as it is, since istiod has been serving it and traffic may depend on that.
	Installed time.Time
	Log       *slog.Logger
}

// Source watches a cluster. It is safe for concurrent use.
type Source struct {
	client  *Client
	options Options
	watches map[string]*kindWatch // by kind

	mu        sync.Mutex // guards the rest, and the state of the watches
	emit      func(resource.Update)
	silent    bool // the API server has not answered the last heartbeat
	unlisted  int  // kinds yet to give their first list
	followers map[*Changes]bool
}

// NewSource makes no request until Run.
func NewSource(client *Client, options Options) *Source {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	s := &Source{client: client, options: options, watches: map[string]*kindWatch{}, followers: map[*Changes]bool{}}
	for _, w := range kindWatches(client, resource.Watched) {
		w.source, w.objects = s, map[finding.Ref]Live{}
		s.watches[w.kind] = w
	}
	s.unlisted = len(s.watches)
	return s
}

// Run emits everything once every kind has been listed, and then each change, until ctx ends.
// While the API server is away it emits nothing. emit must not block or call the Source.
func (s *Source) Run(ctx context.Context, emit func(resource.Update)) error {
	s.mu.Lock()
	s.emit = emit
	s.mu.Unlock()
	var running sync.WaitGroup
	for _, w := range s.watches {
		running.Go(func() { w.run(ctx) })
	}
	running.Go(func() { s.heartbeat(ctx) })
	running.Wait()
	return nil
}

const (
	heartbeatPause   = 2 * time.Second
	heartbeatTimeout = 5 * time.Second
)

// heartbeat finds out when the API server hangs or its packets are dropped. The watches would only fall quiet.
func (s *Source) heartbeat(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		limited, cancel := context.WithTimeout(ctx, heartbeatTimeout)
		defer cancel()
		_ = s.client.Ping(limited) // any other failure shows in the watches
		s.mu.Lock()
		defer s.mu.Unlock()
		silent := errors.Is(limited.Err(), context.DeadlineExceeded)
		switch {
		case silent && !s.silent:
			s.options.Log.Error("the API server does not answer; what was last read stays in force")
		case s.silent && !silent && ctx.Err() == nil:
			s.options.Log.Info("the API server answers again")
		}
		s.silent = silent
	}, heartbeatPause)
}

// publish needs mu.
func (s *Source) publish(batch resource.Batch) {
	if s.unlisted == 0 && len(batch.Upserts)+len(batch.Deletes) > 0 {
		s.emit(resource.Update{Batch: batch})
	}
}

// listed counts a kind's first list. It needs mu.
func (s *Source) listed() {
	if s.unlisted--; s.unlisted > 0 {
		return
	}
	var all resource.Update
	for _, w := range s.watches {
		for _, live := range w.objects {
			all.Upserts = append(all.Upserts, live.Object)
		}
	}
	s.emit(all)
}

// CatchUp returns once all that was written before the call has been emitted.
func (s *Source) CatchUp(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, w := range s.watches {
		group.Go(func() error { return w.catchUp(ctx) })
	}
	return group.Wait()
}

// Live returns the latest version of each object of a kind, in no order.
func (s *Source) Live(kind string) []Live {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Live, 0, len(s.watches[kind].objects))
	for _, live := range s.watches[kind].objects {
		all = append(all, live)
	}
	return all
}

// Has reports whether an object exists, and holds something that a later stage reads.
func (s *Source) Has(ref finding.Ref) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watches[ref.Kind].objects[ref].Object != nil
}

// Get returns the latest version of an object of a watched kind. Its Object is nil if there is none.
func (s *Source) Get(ref finding.Ref) Live {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watches[ref.Kind].objects[ref]
}

// Unreachable lists the kinds that cannot be watched just now, so that what is served of them may be out of date.
func (s *Source) Unreachable() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.silent {
		return slices.Sorted(maps.Keys(s.watches))
	}
	return s.unreachable()
}

func (s *Source) unreachable() (kinds []string) {
	for kind, w := range s.watches {
		if w.failing {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	return kinds
}
