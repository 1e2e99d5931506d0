package rollout

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// Saved is what outlives a restart of one object. With no Good version, the object is gone.
type Saved struct {
	Object finding.Ref     `json:"resource"`
	File   string          `json:"file,omitempty"`
	Good   json.RawMessage `json:"good,omitempty"`
	// Untried is set if no proxy had been given Good when it was saved.
	Untried bool `json:"untried,omitempty"`
	// Fallback is the version before an untried one.
	Fallback json.RawMessage `json:"fallback,omitempty"`
}

// Store keeps last good versions. Its methods are not called concurrently.
type Store interface {
	Load() (map[finding.Ref]Saved, error)
	Save(changes []Saved) error
}

const saveRetryDelay = 2 * time.Second

// saver writes off the push path, so a slow or full disk delays no proxy.
type saver struct {
	store Store // may be nil
	log   *slog.Logger
	wake  chan struct{}

	mu      sync.Mutex
	begun   bool
	pending map[finding.Ref]Saved
	writing bool
	err     error
}

func newSaver(store Store, log *slog.Logger) *saver {
	return &saver{store: store, log: log, wake: make(chan struct{}, 1), pending: map[finding.Ref]Saved{}}
}

func (s *saver) note(t *track, before track) {
	switch now, then := t.good, before.good; {
	case !worthSaving(now):
		if worthSaving(then) {
			s.forget(t.ref)
		}
	case !sameContent(now, then) || !sameContent(t.fallback, before.fallback) || now.File() != then.File():
		saved := Saved{Object: t.ref, File: now.File(), Good: now.JSON, Untried: t.onTrial}
		if t.fallback != nil {
			saved.Fallback = t.fallback.JSON
		}
		s.queue(saved)
	}
}

// All that comes from a file is saved, since any file may stop parsing. An API
// server always has a valid version of its own kinds, and registered workloads register again.
func worthSaving(o *resource.Object) bool {
	return o != nil && o.JSON != nil && (o.Source != nil || resource.Held.Of(o.Kind) || o.Ref == resource.MeshConfigRef)
}

func (s *saver) forget(ref finding.Ref) { s.queue(Saved{Object: ref}) }

func (s *saver) queue(saved Saved) {
	if s.store == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[saved.Object] = saved
	signal(s.wake)
}

// begin lets writing start. A load that left something out must neither replace
// what was saved, nor pass at the next start for the good version of its files.
func (s *saver) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun = true
	signal(s.wake)
}

func (s *saver) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *saver) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.begun && s.err == nil && (s.writing || len(s.pending) > 0)
}

func (s *saver) run(ctx context.Context) {
	if closer, ok := s.store.(io.Closer); ok {
		defer closer.Close() //nolint:errcheck // each Save has already reported its own error
	}
	defer s.flush()
	wake, again := s.wake, (<-chan time.Time)(nil)
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-again:
		}
		if wake, again = s.wake, nil; !s.flush() {
			wake, again = nil, time.After(saveRetryDelay)
		}
	}
}

func (s *saver) flush() (ok bool) {
	s.mu.Lock()
	var batch map[finding.Ref]Saved
	if s.begun {
		batch, s.pending = s.pending, map[finding.Ref]Saved{}
	}
	s.writing = len(batch) > 0
	s.mu.Unlock()
	if len(batch) == 0 {
		return true
	}
	err := s.store.Save(sorted(batch))

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		maps.Copy(batch, s.pending)
		s.pending = batch
	}
	if err != nil && s.err == nil {
		s.log.Error("cannot save last good versions; serving goes on, but a restart would forget recent edits", "error", err)
	} else if err == nil && s.err != nil {
		s.log.Info("last good versions are being saved again")
	}
	s.err, s.writing = err, false
	return err == nil
}

func sorted(all map[finding.Ref]Saved) []Saved {
	return slices.SortedFunc(maps.Values(all), func(a, b Saved) int { return a.Object.Compare(b.Object) })
}
