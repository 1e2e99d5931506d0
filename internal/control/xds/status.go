package xds

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/peer"

	"telltale/internal/envoy/compiled"
	"telltale/internal/protocol/tablepatch"
	"telltale/internal/protocol/tap"
)

// Info is what is known of a stream from its first request.
type Info struct {
	ID        string // the node's
	Address   string
	Version   string // the node's ISTIO_VERSION
	Delta     bool
	Envoy     bool
	HasAgent  bool // Fetch can work
	OnDemand  bool // the agent gives Envoy only what it uses, and takes patches to route tables
	Resumed   bool // the proxy has config from an earlier stream
	Connected time.Time
}

func newInfo(ctx context.Context, node *corev3.Node, delta bool) Info {
	metadata := func(key string) string { return clip([]byte(node.GetMetadata().GetFields()[key].GetStringValue()), 64) }
	return Info{
		ID: clip([]byte(node.GetId()), 1024), Address: addressOf(ctx), Version: metadata("ISTIO_VERSION"), Delta: delta,
		Envoy: node.GetUserAgentName() == "envoy", HasAgent: metadata(tap.NodeKey) != "", Connected: time.Now(),
		OnDemand: delta && metadata(tablepatch.NodeKey) != "",
	}
}

func addressOf(ctx context.Context) string {
	if p, ok := peer.FromContext(ctx); ok {
		return p.Addr.String()
	}
	return ""
}

// Rejection is a NACK.
type Rejection struct {
	Type    compiled.Type
	Version string
	Reason  string // in the proxy's words
	Time    time.Time
	// Resources are those that were new in what it rejected.
	Resources []*compiled.Resource
}

// State is how one type stands with one proxy.
type State string

// The states.
const (
	NotSent  State = "NOT SENT" // the proxy has not asked for any, or there are none to give it
	Stale    State = "STALE"    // it has yet to get or to answer the current version
	Synced   State = "SYNCED"
	Rejected State = "REJECTED" // it sent a NACK
	Withheld State = "WITHHELD" // it would reject a resource, which was therefore not sent
)

// TypeStatus is the state of one type, and what lies behind it.
type TypeStatus struct {
	State       State
	Sent, Acked string // versions
	Rejection   *Rejection
	Refused     []Refusal
	// Outdated are the latest versions of the refused resources of which the proxy keeps an older one.
	Outdated []*compiled.Resource
	// UpToDateAt is when the last response was sent that left the proxy with nothing rejected or outdated. It may be zero.
	UpToDateAt time.Time
}

// Status is the state of one stream.
type Status struct {
	Info
	Session Session
	Types   [compiled.NumTypes]TypeStatus
	// Settled means that the stream has dealt with every change so far and waits for nothing.
	Settled bool
	// Pending means that the stream has yet to look at a change, so Err may be out of date.
	Pending bool
	// Err is why the current config could not be compiled.
	Err error

	stream *stream
}

// Status returns the state of every stream, sorted by node id and then oldest first.
func (s *Server) Status() []Status { return s.statusOf(s.streams, everyStream) }

func everyStream(*stream) bool { return true }

// Count is the number of streams that Status lists.
func (s *Server) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.streams)
}

// StatusAt is Status for the streams of the connection that comes from an address.
func (s *Server) StatusAt(address string) []Status {
	return s.statusOf(s.streams, func(st *stream) bool { return st.info.Address == address })
}

// Faulted is Status for only the streams that have ever sent a NACK or had a resource withheld. It is cheap while there are none.
func (s *Server) Faulted() []Status { return s.statusOf(s.faulted, everyStream) }

// Progress reports whether some proxy has yet to answer for a filter config, and whether one has rejected it.
func (s *Server) Progress(extension string) (pending, rejected bool) {
	for _, status := range s.Status() {
		ecds := status.Types[compiled.Extension]
		pending = pending || status.Pending || ecds.State == Stale || status.Types[compiled.Listener].State == Stale
		if ecds.Rejection != nil {
			status.stream.mu.Lock()
			rejected = rejected || status.stream.seq.subs[compiled.Extension].unconfirmed.has(extension)
			status.stream.mu.Unlock()
		}
	}
	return pending, rejected
}

func (s *Server) statusOf(among map[*stream]Session, wanted func(*stream) bool) []Status {
	streams := map[*stream]Session{}
	s.mu.Lock()
	for st, session := range among {
		if wanted(st) {
			streams[st] = session
		}
	}
	s.mu.Unlock()
	all := make([]Status, 0, len(streams))
	for st, session := range streams {
		all = append(all, st.status(session))
	}
	slices.SortFunc(all, func(a, b Status) int {
		if a.ID != b.ID {
			return strings.Compare(a.ID, b.ID)
		}
		return a.Connected.Compare(b.Connected)
	})
	return all
}

func (st *stream) status(session Session) Status {
	st.mu.Lock()
	defer st.mu.Unlock()
	q := st.seq
	status := Status{Info: st.info, Session: session, Err: st.configErr, stream: st}
	status.Pending = st.changedAt.Load() != nil || st.fetching || st.hasAsks()
	roundsAreOver := q.stage == settled && q.target == q.latest && q.unused == nil && !q.restartRound
	status.Settled = !status.Pending && roundsAreOver
	for t := range compiled.NumTypes {
		status.Types[t] = q.status(t)
		status.Settled = status.Settled && !q.subs[t].busy()
	}
	// A starting Envoy asks for listeners only once its clusters are warm.
	if clusters := &q.subs[compiled.Cluster]; st.info.Envoy && !q.subs[compiled.Listener].active && !clusters.withheld {
		status.Settled = false
	}
	return status
}

// busy reports whether a response is unanswered, or one is yet to be sent.
func (s *subscription) busy() bool {
	return len(s.inFlight) > 0 || !s.withheld && (s.due != nil || s.hasWork())
}

func (q *sequencer) status(t compiled.Type) TypeStatus {
	s := &q.subs[t]
	status := TypeStatus{State: Synced, Sent: s.sentVersion, Acked: s.ackedVersion, Rejection: s.rejection, UpToDateAt: s.upToDateAt}
	behind := false
	if q.latest != nil && s.active {
		for _, r := range q.latest.Refused {
			if r.Type == t && s.wants(r.Name) {
				status.Refused = append(status.Refused, r)
			}
		}
		for _, name := range s.outdated {
			if r := q.latest.Snapshot[t].Get(name); r != nil {
				status.Outdated = append(status.Outdated, r)
			}
		}
		behind = slices.ContainsFunc(q.updated(s.sent, q.latest.Snapshot[t]), func(r *compiled.Resource) bool { return s.wants(r.Name) })
	}
	neverSentAny, asksForNone := !s.known && len(s.inFlight) == 0, !s.wildcard && s.asked == nil && !s.busy()
	switch {
	case s.rejection != nil:
		status.State = Rejected
	case status.Refused != nil:
		status.State = Withheld
	case neverSentAny || asksForNone:
		status.State = NotSent
	case behind || s.busy():
		status.State = Stale
	case s.sentVersion == "" && !s.delta:
		status.State = NotSent
	}
	return status
}

// Snapshot is the newest config that the stream has been given for its proxy. It is empty before the first.
func (s Status) Snapshot() compiled.Snapshot {
	s.stream.mu.Lock()
	defer s.stream.mu.Unlock()
	return cmp.Or(s.stream.seq.latest, &Config{}).Snapshot
}

// ErrNoAgent is Fetch's error for a proxy that connects on its own.
var ErrNoAgent = errors.New("the proxy does not run under telltale agent, so its admin port is out of reach")

// Fetch asks a proxy's agent for one of Envoy's admin pages.
func (s *Server) Fetch(ctx context.Context, of Status, page tap.Page) ([]byte, error) {
	if !of.HasAgent {
		return nil, ErrNoAgent
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(of.stream.ctx, func() { cancel(errors.New("the proxy has disconnected")) })()
	return s.taps.Fetch(ctx, func(token string) {
		of.stream.ask(&response{typ: compiled.NumTypes, typeURL: tap.TypeURL, version: string(page), nonce: token})
	})
}

func (st *stream) ask(question *response) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.questions = append(st.questions, question)
	st.wake()
}
