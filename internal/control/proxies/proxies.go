// Package proxies is where proxies and their agents meet the engine. It decides who may speak as which node and
// read which secret, and gives each xDS stream its config.
package proxies

import (
	"context"
	"log/slog"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/compiler/engine"
	"telltale/internal/control/ca"
	"telltale/internal/control/health"
	"telltale/internal/control/registration"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/protocol/spiffe"
)

// Source is the engine as xds and the agents see it. Its fields must be set before the first call.
type Source struct {
	Engine *engine.Engine
	Mesh   mesh.Options
	Health *health.Monitor
	// Ready is closed once proxies may be answered.
	Ready <-chan struct{}
	// Authority checks the callers on the TLS port. It is nil if there is no such port.
	Authority *ca.Authority
	// MayRead reports whether a workload may have a secret. If it is nil, each may have those of its namespace.
	MayRead func(ctx context.Context, who spiffe.Identity, secret string) bool
	// Registry takes the workloads that join a WorkloadGroup.
	Registry *registration.Registry
	Log      *slog.Logger
}

// Connect makes a Source an xds.Source.
func (s *Source) Connect(ctx context.Context, node *corev3.Node, notify func()) (xds.Session, error) {
	identity, err := s.Admit(ctx, node)
	if err != nil {
		return nil, err
	}
	inner, err := s.Engine.Connect(node, notify)
	if err != nil {
		return nil, err
	}
	inner.Proxy().Proven = identity != nil // nothing has been compiled for it yet
	proved := ""
	if identity != nil {
		proved = identity.String()
	}
	return &session{
		Session: inner, engine: s.Engine, connection: s.Health.Connected(ctx, inner.Proxy(), proved),
		askSecrets: s.secretAsker(ctx, inner, identity, notify), istioAgent: s.meetIstioAgent(ctx, inner.Proxy(), identity),
	}, nil
}

// Admit waits until the server is ready, and decides whether the caller may speak
// as node. The identity is nil on the plain-text port, where none is proved.
func (s *Source) Admit(ctx context.Context, node *corev3.Node) (*spiffe.Identity, error) {
	select {
	case <-s.Ready:
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	if caller, ok := peer.FromContext(ctx); !ok || !isTLS(caller) {
		return nil, nil
	}
	identity, err := s.Authority.Authenticate(ctx)
	if err != nil {
		return nil, err
	}
	claim, err := s.parseNode(node)
	if err != nil {
		return nil, err
	}
	if err := identity.Check(claim.Namespace, claim.ServiceAccount); err != nil {
		return nil, err
	}
	// A node that names no service account must not be taken for a workload that has another.
	if node.GetMetadata().GetFields() == nil {
		node.Metadata = &structpb.Struct{Fields: map[string]*structpb.Value{}}
	}
	node.Metadata.Fields["SERVICE_ACCOUNT"] = structpb.NewStringValue(identity.ServiceAccount)
	return &identity, nil
}

func (s *Source) parseNode(node *corev3.Node) (*mesh.Proxy, error) {
	p, err := mesh.ParseNode(node, s.Mesh)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return p, nil
}

func isTLS(caller *peer.Peer) bool {
	_, ok := caller.AuthInfo.(credentials.TLSInfo)
	return ok
}

// Sessions returns the engine's session of each stream, in the same order.
func Sessions(streams []xds.Status) []*engine.Session {
	sessions := make([]*engine.Session, len(streams))
	for i, stream := range streams {
		sessions[i] = stream.Session.(*session).Session
	}
	return sessions
}

type session struct {
	*engine.Session
	*istioAgent
	engine     *engine.Engine
	connection *health.Connection
	askSecrets func(names []string)

	compiled *engine.Config
	served   *xds.Config
}

// Connection makes a session a health.Session.
func (s *session) Connection() *health.Connection { return s.connection }

// Ask leaves out the secrets that the proxy may not have, so that none is ever compiled for it.
func (s *session) Ask(t compiled.Type, names []string) {
	if t == compiled.Secret {
		s.askSecrets(names)
	} else {
		s.Session.Ask(t, names)
	}
}

func (s *session) Config() (*xds.Config, error) {
	config, err := s.engineConfig()
	if err != nil {
		return nil, err
	}
	if config == s.compiled {
		return s.served, nil
	}
	s.connection.Serving(config)
	served := &xds.Config{Snapshot: config.Snapshot}
	for _, r := range config.Refused {
		refusal := xds.Refusal{Type: r.Resource.Type, Name: r.Resource.Name, Reason: r.Message, Blame: r.Blame}
		if r.Substitute != nil {
			refusal.Substitute, refusal.Omits = r.Substitute.Listener, r.Substitute.Omits
		}
		served.Refused = append(served.Refused, refusal)
	}
	s.compiled, s.served = config, served
	return served, nil
}

// editPatience is how long a new stream waits for an edit before its config is compiled apart from that. Most edits end sooner.
const editPatience = 50 * time.Millisecond

// engineConfig does not let a long edit keep a new stream from its first config.
func (s *session) engineConfig() (*engine.Config, error) {
	ended := s.engine.EditEnded()
	if s.compiled != nil || ended == nil {
		return s.Session.Config()
	}
	early := make(chan *engine.Config, 1)
	defer time.AfterFunc(editPatience, func() { early <- s.Early() }).Stop()
	select {
	case config := <-early:
		if config != nil {
			return config, nil
		}
	case <-ended:
	}
	return s.Session.Config()
}
