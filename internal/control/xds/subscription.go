package xds

import (
	"slices"
	"strconv"
	"time"

	"telltale/internal/envoy/compiled"
)

// A proxy that never answers is remembered to owe this many answers of a type.
const maxInFlight = 16

// subscription is one stream's state for one type. It points to shared sets and copies none.
type subscription struct {
	*shared
	typ   compiled.Type
	delta bool

	// What the proxy asks for.
	active   bool
	wildcard bool
	asked    *nameSet
	hasNamed bool // so that an empty list no longer means everything
	// hadVersion is set if it came with resources from an earlier stream, as state of the world tells by their version alone.
	hadVersion bool

	// What it has been sent: those of sent that it asks for and is not owed.
	sent     compiled.Layers
	known    bool     // sent tells all that it holds; false until the first response, unless it said what it holds
	owed     *nameSet // to be sent even if unchanged
	owedAll  bool     // a response is due even if it is empty
	deferred bool     // what is owed was asked for under a stale nonce
	withheld bool     // nothing can be sent without doing harm

	// What it has made of that.
	nonce, answered uint64
	inFlight        []flight
	doubted         *nameSet // in a rejected response, so perhaps not applied
	retry           bool     // there is reason to think that the doubted would now be accepted
	rejection       *Rejection
	sentVersion     string
	ackedVersion    string
}

// flight is a response that has not been answered.
type flight struct {
	nonce   uint64
	version string
	at      time.Time
	news    parcel
}

// parcel is what a response tells.
type parcel struct {
	resources []*compiled.Resource
	removed   []string
}

func (p parcel) empty() bool { return len(p.resources)+len(p.removed) == 0 }

// Only listeners and clusters can be asked for wholesale, and in state of the world are deleted by omission.
func wholesale(t compiled.Type) bool { return t == compiled.Cluster || t == compiled.Listener }

func (s *subscription) wants(name string) bool { return s.wildcard || s.asked.has(name) }

// receive takes a request, and returns the rejection if it is a NACK.
func (s *subscription) receive(r *request, now time.Time) (*Rejection, error) {
	nonce, _ := strconv.ParseUint(r.nonce, 36, 64) // one that is not ours matches nothing
	first := !s.active
	s.active, s.hadVersion = true, s.hadVersion || first && !s.delta && r.version != ""
	var rejection *Rejection
	if s.answered < nonce && nonce <= s.nonce {
		rejection = s.answer(nonce, r, now)
	}

	before, wasWildcard := s.asked, s.wildcard
	var dropped *nameSet
	if s.delta {
		dropped = s.subscribe(r, first)
	} else {
		dropped = s.replace(r)
		// The proxy will repeat itself when it answers the response that is on its way.
		s.deferred = nonce != s.nonce && len(s.inFlight) > 0
	}
	if s.asked != nil && (s.asked.print.count > MaxNames || s.asked.print.bytes > MaxRequestSize) {
		return nil, errNames
	}
	if !s.wildcard {
		s.forget(dropped)
	}
	if wholesale(s.typ) && (first || s.wildcard && !wasWildcard || !s.delta && s.asked != before && s.asked != nil) {
		s.owedAll = true
	}
	if s.wildcard && !wasWildcard && !first {
		s.owe(slices.Collect(func(yield func(string) bool) {
			s.sent.All()(func(r *compiled.Resource) bool { return yield(r.Name) })
		}))
	}
	return rejection, nil
}

// replace applies a state-of-the-world request, and returns the names that it drops.
func (s *subscription) replace(r *request) *nameSet {
	s.hasNamed = s.hasNamed || r.names != nil || r.wildcard
	s.wildcard = wholesale(s.typ) && (r.wildcard || !s.hasNamed)
	dropped := s.names.minus(s.asked, r.names)
	s.owed = s.names.union(s.owed, s.names.minus(r.names, s.asked))
	s.asked = r.names
	return dropped
}

// subscribe applies a delta request, and returns the names that it drops.
func (s *subscription) subscribe(r *request, first bool) *nameSet {
	s.wildcard = wholesale(s.typ) && (r.wildcard || s.wildcard && !r.dropWildcard || first && r.names == nil)
	dropped := s.names.minus(r.dropped, r.names)
	s.asked = s.names.union(s.names.minus(s.asked, dropped), r.names)
	s.owed = s.names.union(s.owed, r.names)
	if s.wildcard {
		// The proxy cannot know whether the wildcard still covers a name that it drops.
		s.owed = s.names.union(s.owed, dropped)
	}
	if first && r.held != nil {
		s.sent, s.known = compiled.Layers{r.held}, true
		s.owed = s.names.minus(s.owed, s.names.of(namesOf(r.held.Resources())))
	}
	if s.owed != nil && s.owed.print.count > 2*MaxNames {
		s.owed = s.asked
	}
	return dropped
}

func (s *subscription) forget(names *nameSet) {
	s.owed = s.names.minus(s.owed, names)
	if rest := s.names.minus(s.doubted, names); rest != s.doubted {
		s.doubted, s.retry = rest, true
	}
}

// owe has the named resources sent again, if the proxy asks for them.
func (s *subscription) owe(names []string) {
	names = slices.DeleteFunc(names, func(name string) bool { return !s.wants(name) })
	if len(names) > 0 {
		s.owed, s.deferred = s.names.union(s.owed, s.names.of(names)), false
	}
}

// answer settles the response with that nonce and all before it, since Envoy merges its answers while it is busy.
func (s *subscription) answer(nonce uint64, r *request, now time.Time) *Rejection {
	s.answered = nonce
	count := 0
	for count < len(s.inFlight) && s.inFlight[count].nonce <= nonce {
		count++
	}
	settled := s.inFlight[:count]
	defer func() { s.inFlight = slices.Delete(s.inFlight, 0, count) }()
	if !r.nack {
		if count > 0 {
			s.ackedVersion = settled[count-1].version
		}
		if s.doubted == nil && nonce == s.nonce {
			s.rejection = nil
		}
		return nil
	}

	// An earlier response's error can arrive with the answer that accepts a later one.
	overtaken := count > 1 && r.version == settled[count-1].version && r.version != s.ackedVersion
	if overtaken {
		s.ackedVersion, settled = r.version, settled[:count-1]
	}
	rejection := &Rejection{Type: s.typ, Reason: r.reason, Time: now}
	var names []string
	for _, f := range settled {
		rejection.Version = f.version
		rejection.Resources = append(rejection.Resources, f.news.resources...)
		names = slices.Concat(names, namesOf(f.news.resources), f.news.removed)
	}
	if overtaken && wholesale(s.typ) {
		s.rejection = nil
		return rejection
	}
	if doubted := s.names.union(s.doubted, s.names.of(names)); len(doubted.list()) <= MaxNames {
		s.doubted = doubted
	}
	s.rejection = rejection
	return rejection
}

// awaits returns when the newest unanswered response was sent.
func (s *subscription) awaits() (since time.Time, ok bool) {
	if len(s.inFlight) == 0 {
		return time.Time{}, false
	}
	return s.inFlight[len(s.inFlight)-1].at, true
}

// hasWork reports whether update would do something even with unchanged config.
func (s *subscription) hasWork() bool { return (s.owed != nil || s.owedAll) && !s.deferred || s.retry }
