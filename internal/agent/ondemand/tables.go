package ondemand

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"slices"
	"strings"

	"telltale/internal/protocol/tablepatch"
)

// table is a route table that Envoy subscribes to. Envoy is sent one view of it at a time, and a view
// has either a new version or new hosts, so that it is clear which a rejection is about.
type table struct {
	name     string
	latest   *routes // nil until the control plane has sent one
	inEffect *routes // the version behind the view that Envoy has
	outdated bool    // latest has not been tried
	cause    string  // the nonce that latest came with

	loaded  map[hostID]bool // the hosts in the view that Envoy has
	sum     [sha256.Size]byte
	waiting []string // the authorities of paused requests
	singly  bool     // a view with several new hosts was rejected
	attempt *attempt
}

// attempt is a view on its way to Envoy.
type attempt struct {
	view
	of          *routes
	update      bool
	cause       string
	authorities []string // that it is the answer to
	sent        bool
}

// tables is RDS, and the answers to VHDS.
type tables struct {
	channel
	packer
	all    map[string]*table
	active map[*table]bool // those with something to do
	// called has the authorities that each table has been asked for. Envoy asks only once, so their hosts must stay loaded.
	called   map[string]map[string]bool
	whole    map[string]string // why a table has all its hosts loaded
	paused   map[string]bool   // the VHDS names whose answer Envoy has not taken yet
	barriers []*barrier
}

func newTables(l *Loader) *tables {
	return &tables{
		channel: channel{loader: l, url: routeURL}, all: map[string]*table{}, active: map[*table]bool{},
		called: map[string]map[string]bool{}, whole: map[string]string{}, paused: map[string]bool{},
	}
}

func (s *tables) hello() *request {
	r := &request{ResourceNamesSubscribe: slices.Sorted(maps.Keys(s.all)), InitialResourceVersions: map[string]string{}}
	for name, t := range s.all {
		if t.latest != nil {
			r.InitialResourceVersions[name] = t.latest.claim()
		}
	}
	return r
}

func (s *tables) subscribe(r *request) {
	var added []string
	for _, name := range r.GetResourceNamesUnsubscribe() {
		if t := s.all[name]; t != nil {
			s.answer(t, t.waiting)
			delete(s.active, t)
			delete(s.all, name)
		}
	}
	for _, name := range r.GetResourceNamesSubscribe() {
		if t := s.all[name]; t != nil {
			s.startOver(t)
		} else {
			s.all[name], added = &table{name: name}, append(added, name)
		}
	}
	if dropped := r.GetResourceNamesUnsubscribe(); len(added)+len(dropped) > 0 {
		s.loader.upstream.send(&request{TypeUrl: routeURL, ResourceNamesSubscribe: added, ResourceNamesUnsubscribe: dropped})
	}
}

// startOver has a view sent even if it has not changed.
func (s *tables) startOver(t *table) {
	t.sum, t.attempt, t.outdated, s.active[t] = [sha256.Size]byte{}, nil, t.latest != nil, true
}

func (s *tables) resend() {
	for _, t := range s.all {
		s.startOver(t)
	}
}

func (s *tables) receive(r *response) {
	var revisions []*revision
	for _, one := range r.resources {
		t := s.all[one.name]
		if t == nil {
			continue
		}
		next, err := s.read(one, t.latest)
		if err != nil {
			s.loader.log.Info("asking for a whole route table", "table", t.name, "reason", err)
			s.loader.upstream.send(&request{TypeUrl: routeURL, ResourceNamesSubscribe: []string{t.name}})
			continue
		}
		next.remember(t.inEffect)
		t.latest, t.outdated, t.cause, s.active[t] = next, true, r.nonce, true
		revisions = append(revisions, &next.revision)
	}
	s.owe(r, revisions)
}

func (s *tables) read(one resource, base *routes) (*routes, error) {
	if one.url == tablepatch.TypeURL {
		return patchRoutes(one, base, &s.packer)
	}
	return parseRoutes(one, &s.packer), nil
}

// ask takes VHDS names, which are TABLE/AUTHORITY.
func (s *tables) ask(names []string) {
	for _, name := range names {
		slash := strings.LastIndexByte(name, '/')
		if t := s.all[name[:max(slash, 0)]]; t != nil && !slices.Contains(t.waiting, name[slash+1:]) {
			t.waiting, s.paused[name], s.active[t] = append(t.waiting, name[slash+1:]), true, true
		}
	}
}

// everyTable stands for all tables where a name is expected.
const everyTable = ""

func (s *tables) loadWhole(name, why string) {
	if s.whyWhole(name) == "" {
		s.whole[name] = why
		s.loader.log.Info("loading a whole route table", "table", cmp.Or(name, "all"), "reason", why)
		s.reconsider(name)
	}
}

func (s *tables) whyWhole(name string) string { return cmp.Or(s.whole[name], s.whole[everyTable]) }

func (s *tables) named(name string) []*table {
	if name == everyTable {
		return slices.Collect(maps.Values(s.all))
	}
	return []*table{s.all[name]}
}

// reconsider has the view of a table made afresh.
func (s *tables) reconsider(name string) {
	for _, t := range s.named(name) {
		if t != nil && t.latest != nil {
			t.outdated, s.active[t] = true, true
		}
	}
}

// busy reports whether Envoy has yet to answer for the newest view of a table.
func (s *tables) busy(name string) bool { return slices.ContainsFunc(s.named(name), (*table).updating) }

func (t *table) updating() bool {
	return t != nil && (t.outdated || t.attempt != nil && t.attempt.authorities == nil)
}

// plan makes the next view of each table that needs one, and has its clusters loaded.
func (s *tables) plan() {
	for t := range s.active {
		if t.attempt == nil && t.outdated {
			t.outdated = false
			s.try(t, &attempt{of: t.latest, update: true, cause: t.cause})
		}
		for t.attempt == nil && t.inEffect != nil && len(t.waiting) > 0 {
			batch := t.waiting
			if t.singly {
				batch = batch[:1]
			}
			s.try(t, &attempt{of: t.inEffect, authorities: slices.Clone(batch)})
		}
		if t.attempt == nil {
			delete(s.active, t)
		}
	}
}

func (s *tables) try(t *table, a *attempt) {
	called := slices.AppendSeq(slices.Clone(a.authorities), maps.Keys(s.called[t.name]))
	a.view = a.of.view(&s.packer, choice{
		whole: s.whyWhole(t.name) != "", loaded: t.loaded, called: namesOf(called), retry: a.update, refused: s.loader.clusters.refused,
	})
	if a.sum == t.sum {
		s.accepted(t, a)
		return
	}
	t.attempt = a
	s.loader.clusters.need("route table "+t.name, a.needs)
}

func (s *tables) flush() {
	updating, replan := false, false
	for t := range s.active {
		updating = updating || t.updating()
		a := t.attempt
		if a == nil || a.sent || !s.open || !s.loader.clusters.ready(a.needs) {
			continue
		}
		// Envoy has just rejected one of its clusters, so the view may now be another.
		if slices.ContainsFunc(a.needs.clusters, s.loader.clusters.refused) && !a.knowsRefusals {
			t.attempt, t.outdated, replan = nil, t.outdated || a.authorities == nil, true
			continue
		}
		a.sent = true
		s.send(response{resources: []resource{{name: t.name, version: a.of.version, body: a.marshal()}}}, func(why rejection) {
			s.answered(t, a, why)
		})
		a.start, a.others = nil, nil
	}
	if replan {
		s.loader.alarm.Reset(0)
	}
	if !updating {
		s.acknowledge(len(s.debts))
	}
	s.flushBarriers()
}

func (s *tables) answered(t *table, a *attempt, why rejection) {
	if t.attempt != a || s.all[t.name] != t {
		return
	}
	t.attempt = nil
	fresh := slices.DeleteFunc(slices.Clone(a.hosts), func(h *host) bool { return t.loaded[h.id] })
	switch {
	case why == nil:
		s.accepted(t, a)
	case a.update:
		if !s.reject(a.cause, why) && a.of.confirmed {
			s.rejectLate(t.name, &a.of.revision, why)
		}
		if t.inEffect != nil {
			s.try(t, &attempt{of: t.inEffect}) // the table may have to be whole all the same
		}
	case len(a.authorities) > 1:
		t.singly = true
	case len(fresh) == 0:
		s.answer(t, a.authorities)
	default:
		for _, h := range fresh {
			h.rejected = true
		}
		s.rejectLate(t.name, &t.latest.revision, why)
	}
}

func (s *tables) accepted(t *table, a *attempt) {
	if t.sum == [sha256.Size]byte{} && a.asksForHosts {
		// A listener is not ready until VHDS has said something about its table.
		s.loader.hosts.send(response{resources: []resource{{name: t.name + "/-"}}}, func(rejection) {})
	}
	t.inEffect, t.sum, t.loaded = a.of, a.sum, map[hostID]bool{}
	for _, h := range a.hosts {
		t.loaded[h.id], h.rejected = true, false
	}
	s.answer(t, a.authorities)
}

// answer lets the paused requests go on. Envoy looks at its table again, whatever the answer holds.
func (s *tables) answer(t *table, authorities []string) {
	if len(authorities) == 0 {
		return
	}
	if s.called[t.name] == nil {
		s.called[t.name] = map[string]bool{}
	}
	var r response
	for _, authority := range authorities {
		s.called[t.name][authority] = true
		r.resources = append(r.resources, resource{name: t.name + "/" + authority})
	}
	t.waiting = slices.DeleteFunc(slices.Clone(t.waiting), func(authority string) bool { return slices.Contains(authorities, authority) })
	t.singly = t.singly && len(t.waiting) > 0
	s.loader.hosts.send(r, func(rejection) {
		for _, name := range r.names() {
			delete(s.paused, name)
		}
	})
}
