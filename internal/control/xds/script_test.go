package xds

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
)

const (
	cds  = compiled.Cluster
	eds  = compiled.Endpoint
	lds  = compiled.Listener
	rds  = compiled.Route
	ecds = compiled.Extension
)

// script plays a proxy against a sequencer, with a clock of its own. Each move
// returns the responses that it causes, as in "CDS a b -c; EDS a(none)".
type script struct {
	t     *testing.T
	q     *sequencer
	delta bool
	now   time.Time
	next  time.Time
	names [compiled.NumTypes][]string
	last  [compiled.NumTypes]*response

	nonces  [compiled.NumTypes]string // of the last responses that the proxy has seen
	deliver func(*response)           // by default it sees each at once
}

func newScript(t *testing.T, delta bool, c *Config) *script {
	s := &script{t: t, delta: delta, now: time.Unix(1, 0)}
	s.q = newSequencer(newShared(), Timing{Patience: DefaultPatience, Linger: DefaultLinger}, delta)
	s.q.latest, s.deliver = c, func(r *response) { s.nonces[r.typ] = r.nonce }
	return s
}

// started is a script whose proxy has all of c, as Envoy would after its start.
func started(t *testing.T, delta bool, c *Config) *script {
	s := newScript(t, delta, c)
	for _, typ := range []compiled.Type{cds, eds, lds, rds} {
		var names []string
		if !typ.Is(compiled.Wildcard) {
			names = namesOf(c.Snapshot[typ][0].Resources())
		}
		if s.ask(typ, names...) != "" {
			s.ack(typ)
		}
	}
	return s
}

func (s *script) step() string {
	var responses []*response
	responses, s.next = s.q.step(s.now)
	var lines []string
	for _, r := range responses {
		s.last[r.typ] = r
		s.deliver(r)
		var words []string
		for _, resource := range r.resources {
			if words = append(words, resource.Name); r.typ == eds && resource.Hash == noEndpoints(resource.Name).Hash {
				words[len(words)-1] += "(none)"
			}
		}
		slices.Sort(words)
		for _, name := range r.removed {
			words = append(words, "-"+name)
		}
		lines = append(lines, strings.Join(append([]string{r.typ.String()}, words...), " "))
	}
	return strings.Join(lines, "; ")
}

func (s *script) request(m proto.Message) string {
	s.t.Helper()
	data, err := proto.Marshal(m)
	r := request{delta: s.delta}
	if err == nil {
		err = s.q.decode(data, &r)
	}
	if err == nil {
		_, err = s.q.receive(&r, s.now)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	if !s.q.mayAdvance(r.typ) {
		return ""
	}
	return s.step()
}

func (s *script) nonce(t compiled.Type) string { return s.nonces[t] }

// ask sets all the names wanted. In state of the world it also ACKs the last response.
func (s *script) ask(t compiled.Type, names ...string) string {
	before := s.names[t]
	if s.names[t] = names; !s.delta {
		return s.request(&discovery.DiscoveryRequest{TypeUrl: t.URL(), ResourceNames: names, ResponseNonce: s.nonce(t)})
	}
	outside := func(list, of []string) []string {
		return slices.DeleteFunc(slices.Clone(list), func(name string) bool { return slices.Contains(of, name) })
	}
	return s.request(&discovery.DeltaDiscoveryRequest{
		TypeUrl: t.URL(), ResourceNamesSubscribe: outside(names, before), ResourceNamesUnsubscribe: outside(before, names),
	})
}

// resume is the first delta request of a proxy that already holds resources.
func (s *script) resume(t compiled.Type, held ...*compiled.Resource) string {
	r := &discovery.DeltaDiscoveryRequest{TypeUrl: t.URL(), InitialResourceVersions: map[string]string{}}
	for _, resource := range held {
		r.InitialResourceVersions[resource.Name] = hex.EncodeToString(resource.Hash[:])
	}
	if !t.Is(compiled.Wildcard) {
		r.ResourceNamesSubscribe, s.names[t] = namesOf(held), namesOf(held)
	}
	return s.request(r)
}

func (s *script) ack(t compiled.Type) string  { return s.answer(t, s.nonce(t), "") }
func (s *script) nack(t compiled.Type) string { return s.answer(t, s.nonce(t), "no") }

func (s *script) answer(t compiled.Type, nonce, reason string) string {
	detail := status.New(codes.Internal, reason).Proto()
	if reason == "" {
		detail = nil
	}
	if s.delta {
		return s.request(&discovery.DeltaDiscoveryRequest{TypeUrl: t.URL(), ResponseNonce: nonce, ErrorDetail: detail})
	}
	return s.request(&discovery.DiscoveryRequest{TypeUrl: t.URL(), ResourceNames: s.names[t], ResponseNonce: nonce, ErrorDetail: detail})
}

func (s *script) set(c *Config) string {
	s.q.latest = c
	return s.step()
}

// pass moves the clock, and steps only if the sequencer asked for that.
func (s *script) pass(d time.Duration) string {
	if s.now = s.now.Add(d); s.next.IsZero() || s.next.After(s.now) {
		return ""
	}
	return s.step()
}

// want takes one expectation, or that of state of the world and then that of delta.
func (s *script) want(got string, want ...string) {
	s.t.Helper()
	if s.delta {
		want = want[len(want)-1:]
	}
	if got != want[0] {
		s.t.Fatalf("sent %q, want %q", got, want[0])
	}
}

func (s *script) wantState(t compiled.Type, want State) {
	s.t.Helper()
	if got := s.q.status(t).State; got != want {
		s.t.Fatalf("%s is %s, want %s", t, got, want)
	}
}
