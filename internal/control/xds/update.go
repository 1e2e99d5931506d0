package xds

import (
	"slices"
	"strconv"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

// acceptable returns what the proxy may be sent of a config. In place of a refused resource that
// it already runs, it gets the substitute or keeps its own version. If it has none, it gets none.
func (s *subscription) acceptable(config *Config) (layers compiled.Layers, refused *nameSet) {
	layers, refused = config.Snapshot[s.typ], s.names.of(config.refused(s.typ))
	if s.withheld = false; refused == nil {
		return layers, nil
	}
	substitutes := map[string]Refusal{}
	for _, r := range config.Refused {
		if r.Type == s.typ && r.Substitute != nil {
			substitutes[r.Name] = r
		}
	}
	var kept []*compiled.Resource
	for _, name := range refused.list() {
		running, refusal := s.sent.Get(name), substitutes[name]
		switch runsUnknown := s.hadVersion && !s.known; {
		case refusal.Substitute != nil && (runsUnknown || running != nil && !comesFrom(running, refusal.Omits)):
			kept = append(kept, refusal.Substitute)
		case running != nil:
			kept = append(kept, running)
		case wholesale(s.typ) && !s.known && s.wants(name):
			// A first response would let a new proxy start without the resource, and
			// in state of the world would take it away from one that has reconnected.
			s.withheld = true
		}
	}
	return with(s.without(layers, refused), kept), refused
}

// comesFrom reports whether one of the objects has had a say in the resource.
func comesFrom(r *compiled.Resource, objects []finding.Ref) (found bool) {
	if r.Head != nil {
		r.EachOrigin(func(origin finding.Origin) { found = found || slices.Contains(objects, origin.Object) })
	}
	return found
}

// update returns the responses that bring the proxy to want, and the resources in them that have changed.
// Of the names in refused that want lacks, nothing is said.
func (s *subscription) update(want compiled.Layers, refused *nameSet, now time.Time) ([]*response, []*compiled.Resource) {
	if s.withheld || !s.hasWork() && slices.Equal(s.sent, want) {
		return nil, nil
	}
	news, touched := s.changes(want)
	s.sent = want
	if news.empty() && !s.hasWork() && !touched {
		return nil, nil
	}
	changed := news.resources
	s.known = true
	s.lookUpOwed(&news, refused)

	// What was rejected is tried again only after a change that may have cured it, so there is no loop.
	var again parcel
	if s.retry || touched || s.doubted != nil && wholesale(s.typ) && !news.empty() {
		told := s.names.of(append(namesOf(news.resources), news.removed...))
		s.lookUp(&again, s.names.minus(s.doubted, told).list(), refused)
		if s.doubted = nil; news.empty() && again.empty() && len(s.inFlight) == 0 {
			s.rejection = nil
		}
	}
	responses := s.respond(news, again, now)
	s.owed, s.owedAll, s.deferred, s.retry = nil, false, false, false
	return responses, changed
}

// changes returns how want differs from what was sent, leaving out what is
// owed anyway, and whether a resource of a rejected response has changed.
func (s *subscription) changes(want compiled.Layers) (news parcel, touched bool) {
	if !s.wildcard && s.owed == s.asked && s.doubted == nil {
		return parcel{}, false
	}
	c := s.diff(s.sent, want)
	skip := func(r *compiled.Resource) bool {
		touched = touched || s.doubted.has(r.Name)
		return !s.wants(r.Name) || s.owed.has(r.Name)
	}
	news.resources = slices.DeleteFunc(c.updated, skip)
	for _, r := range slices.DeleteFunc(c.removed, skip) {
		switch s.typ {
		case compiled.Route, compiled.Extension:
			// A draining listener may still use it. It goes when the proxy stops asking.
		case compiled.Endpoint:
			if empty := noEndpoints(r.Name); empty.Hash != r.Hash {
				news.resources = append(news.resources, empty)
			}
		default:
			s.tellMissing(&news, r.Name)
		}
	}
	return news, touched
}

type lookUpKey struct {
	names  *nameSet
	layers [4]*compiled.Set
}

// lookUpOwed shares the answer to a long first request for endpoints, which most proxies make alike.
func (s *subscription) lookUpOwed(p *parcel, refused *nameSet) {
	key := lookUpKey{names: s.owed}
	if s.typ != compiled.Endpoint || copy(key.layers[:], s.sent) < len(s.sent) || !p.empty() || refused != nil || len(s.owed.list()) < worthCaching {
		s.lookUp(p, s.owed.list(), refused)
		return
	}
	p.resources = slices.Clip(s.lookUps.get(key, func() []*compiled.Resource {
		var found parcel
		s.lookUp(&found, s.owed.list(), nil)
		return found.resources
	}, func(found []*compiled.Resource) int { return 8 * len(found) }))
}

// lookUp adds to p the answer for each of the sorted names.
func (s *subscription) lookUp(p *parcel, names []string, refused *nameSet) {
	p.resources = slices.Grow(p.resources, len(names))
	sent := newCursor(s.sent)
	for _, name := range names {
		switch r := sent.next(name); {
		case r != nil && r.Head != nil:
			p.resources = append(p.resources, r)
		case r == nil && !refused.has(name):
			s.tellMissing(p, name)
		}
	}
}

func (s *subscription) tellMissing(p *parcel, name string) {
	switch {
	case s.typ == compiled.Endpoint:
		p.resources = append(p.resources, noEndpoints(name))
	case s.typ == compiled.Extension:
		// A removal stops Envoy's fetch timer but not the wait, so the listener would never take another change.
	case s.delta || wholesale(s.typ):
		p.removed = append(p.removed, name)
	}
}

func (s *subscription) respond(news, again parcel, now time.Time) (responses []*response) {
	if !s.delta && wholesale(s.typ) {
		if news.empty() && !s.owedAll && again.empty() {
			return nil
		}
		news = parcel{append(news.resources, again.resources...), append(news.removed, again.removed...)}
		return []*response{s.dispatch(parcel{resources: s.everything()}, news, now)}
	}
	if !news.empty() || s.owedAll {
		responses = append(responses, s.dispatch(news, news, now))
	}
	// On its own, so that a resource that is still bad cannot take the news down with it.
	if !again.empty() {
		responses = append(responses, s.dispatch(again, again, now))
	}
	return responses
}

func (s *subscription) everything() (all []*compiled.Resource) {
	if !s.wildcard {
		var p parcel
		s.lookUp(&p, s.asked.list(), nil)
		return p.resources
	}
	for _, set := range s.sent {
		all = append(all, set.Resources()...)
	}
	return all
}

func (s *subscription) dispatch(content, news parcel, now time.Time) *response {
	s.nonce++
	s.sentVersion = versionOf(s.sent)
	if len(s.inFlight) == maxInFlight {
		s.inFlight = slices.Delete(s.inFlight, 0, 1)
	}
	s.inFlight = append(s.inFlight, flight{s.nonce, s.sentVersion, now, news})
	return &response{
		typ: s.typ, typeURL: s.types[s.typ], version: s.sentVersion, nonce: strconv.FormatUint(s.nonce, 36),
		resources: content.resources, removed: content.removed,
	}
}
