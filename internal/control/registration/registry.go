// Package registration makes a WorkloadEntry for each agent that joins a WorkloadGroup.
//
// An entry exists only for an identity that its group allows, is in rotation only
// while its agent says that it is healthy, and goes a grace period after the agent
// does. Entries are handed on as objects like any other; nothing here compiles them.
package registration

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/beat"
	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/link"
)

// DefaultGrace lets an agent reconnect, to this control plane or a restarted one, with no change to the endpoints.
const DefaultGrace = 10 * time.Second

const reviewInterval = 250 * time.Millisecond

// Options configure a Registry.
type Options struct {
	// Lookup returns an object in effect, or nil.
	Lookup func(finding.Ref) *resource.Object
	// Emit takes changes to the entries. It must not call the Registry.
	Emit func(resource.Batch)
	// File keeps the entries across a restart, if it is not empty.
	File  string
	Grace time.Duration
	Log   *slog.Logger
}

// Registry holds the registered workloads. It is safe for concurrent use.
type Registry struct {
	options Options

	mu      sync.Mutex // guards the rest, and every slot and member
	slots   map[finding.Ref]*slot
	unsaved bool
}

// A slot is one address in one group.
type slot struct {
	entry *resource.Object // as last emitted, or nil
	// The newest member decides the entry. There can be several, since a new stream may come before the old one is seen to end.
	members []*member
	expires time.Time // until when the entry outlives its last member
}

type member struct {
	registry *Registry
	claim    Claim
	terms    chan link.Terms
	healthy  bool
	group    *resource.Object // as last seen
	told     *link.Terms
}

// New returns a registry, and emits the entries that its file holds. Unless their agents return, they go after the grace period.
func New(options Options) *Registry {
	options.Grace, options.Log = cmp.Or(options.Grace, DefaultGrace), cmp.Or(options.Log, slog.Default())
	r := &Registry{options: options, slots: map[finding.Ref]*slot{}}
	entries, err := load(options.File)
	if err != nil {
		options.Log.Error("cannot restore the registered workloads; each returns when its agent does", "error", err)
	}
	for _, entry := range entries {
		r.slots[entry.Ref] = &slot{entry: entry, expires: time.Now().Add(options.Grace)}
	}
	if len(entries) > 0 {
		options.Emit(resource.Batch{Upserts: entries})
	}
	return r
}

// Run follows edits to the groups, removes what has expired and saves the rest, until ctx ends. Call it once agents can connect.
func (r *Registry) Run(ctx context.Context) {
	r.mu.Lock()
	for _, s := range r.slots {
		s.expires = time.Now().Add(r.options.Grace)
	}
	r.mu.Unlock()
	defer r.save()
	for beat.Wait(ctx, reviewInterval) {
		r.review()
		r.save()
	}
}

// Join adds a workload. If its group does not take it, the terms say why, and it is registered as soon as the group does.
func (r *Registry) Join(claim Claim) link.Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := &member{registry: r, claim: claim, terms: make(chan link.Terms, 1), group: r.options.Lookup(claim.GroupRef())}
	s := r.slots[claim.entryRef()]
	if s == nil {
		s = &slot{}
	}
	if s.entry != nil {
		// Until the agent says otherwise, it is as healthy as before it reconnected.
		healthy, err := entryFor(claim, m.group, true)
		m.healthy = err == nil && bytes.Equal(healthy.JSON, s.entry.JSON)
	}
	r.slots[claim.entryRef()], s.members = s, append(s.members, m)
	r.settle(claim.entryRef(), s)
	return m
}

func (m *member) Terms() <-chan link.Terms { return m.terms }

func (m *member) SetHealthy(healthy bool) {
	m.change(func(*slot) { m.healthy = healthy })
}

func (m *member) Leave() {
	m.change(func(s *slot) {
		s.members = slices.DeleteFunc(s.members, func(other *member) bool { return other == m })
		if m.told.Refusal == "" {
			s.expires = time.Now().Add(m.registry.options.Grace)
		}
	})
}

func (m *member) change(edit func(*slot)) {
	r, ref := m.registry, m.claim.entryRef()
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.slots[ref]; s != nil && slices.Contains(s.members, m) {
		edit(s)
		r.settle(ref, s)
	}
}

func (r *Registry) review() {
	r.mu.Lock()
	defer r.mu.Unlock()
	groups := map[finding.Ref]*resource.Object{}
	for ref, s := range r.slots {
		occupied := slices.ContainsFunc(s.members, func(m *member) bool { return m.told.Refusal == "" })
		due := !occupied && time.Now().After(s.expires)
		for _, m := range s.members {
			group, seen := groups[m.claim.GroupRef()]
			if !seen {
				group = r.options.Lookup(m.claim.GroupRef())
				groups[m.claim.GroupRef()] = group
			}
			due, m.group = due || group != m.group, group
		}
		if due {
			r.settle(ref, s)
		}
	}
}

// settle brings a slot's entry into line with its members. A member that is refused is ignored,
// so one workload cannot take another's entry away by claiming its address.
func (r *Registry) settle(ref finding.Ref, s *slot) {
	var next *resource.Object
	for _, m := range s.members {
		entry, err := r.entryOf(m, s)
		if m.tell(err); err == nil {
			next = entry
		}
	}
	if next == nil && s.entry != nil && time.Now().Before(s.expires) {
		return
	}
	switch {
	case next == nil && s.entry != nil:
		r.options.Log.Info("removed a registered workload", "entry", ref.String())
		r.options.Emit(resource.Batch{Deletes: []finding.Ref{ref}})
		r.unsaved = true
	case next != nil && (s.entry == nil || !bytes.Equal(next.JSON, s.entry.JSON)):
		r.options.Emit(resource.Batch{Upserts: []*resource.Object{next}})
		r.unsaved = true
	}
	if next != nil {
		s.expires = time.Time{}
	}
	if s.entry = next; next == nil && len(s.members) == 0 {
		delete(r.slots, ref)
	}
}

func (r *Registry) entryOf(m *member, s *slot) (*resource.Object, error) {
	ref := m.claim.entryRef()
	if s.entry == nil {
		if written := r.options.Lookup(ref); written != nil && written.Annotations[GroupAnnotation] == "" {
			return nil, fmt.Errorf("%s already exists, and is left as it was written", ref)
		}
	}
	return entryFor(m.claim, m.group, m.healthy)
}

// tell gives the member its terms, if they have changed. Newer terms replace any that it has not read.
func (m *member) tell(refusal error) {
	terms := link.Terms{Probe: resource.Spec[*networking.WorkloadGroup](m.group).GetProbe()}
	if refusal != nil {
		terms = link.Terms{Refusal: refusal.Error()}
	}
	if m.told != nil && *m.told == terms {
		return
	}
	if log := m.registry.options.Log; refusal != nil {
		log.Warn("did not register a workload", "address", m.claim.Address, "reason", refusal)
	} else if m.told == nil || m.told.Refusal != "" {
		log.Info("registered a workload", "entry", m.claim.entryRef().String())
	}
	m.told = &terms
	select {
	case <-m.terms:
	default:
	}
	m.terms <- terms
}
