package server

import (
	"context"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/control/health"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/protocol/spiffe"
)

// proxies is the engine as xds sees it.
type proxies struct{ server *Server }

func (p proxies) Connect(ctx context.Context, node *corev3.Node, notify func()) (xds.Session, error) {
	identity, err := p.server.admit(ctx, node)
	if err != nil {
		return nil, err
	}
	inner, err := p.server.engine.Connect(node, notify)
	if err != nil {
		return nil, err
	}
	inner.Proxy().Proven = identity != nil // nothing has been compiled for it yet
	proved := ""
	if identity != nil {
		proved = identity.String()
	}
	return &session{
		Session: inner, connection: p.server.health.Connected(ctx, inner.Proxy(), proved),
		askSecrets: p.server.secretAsker(ctx, inner, identity, notify),
	}, nil
}

// admit waits until the server is ready, and decides whether the caller may speak
// as node. The identity is nil on the plain-text port, where none is proved.
func (s *Server) admit(ctx context.Context, node *corev3.Node) (*spiffe.Identity, error) {
	select {
	case <-s.ready:
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	if caller, ok := peer.FromContext(ctx); !ok || !isTLS(caller) {
		return nil, nil
	}
	identity, err := s.authority.Authenticate(ctx)
	if err != nil {
		return nil, err
	}
	var options mesh.Options
	s.engine.Read(func(c *memo.Ctx) { options = mesh.OptionsOf(c) })
	claim, err := mesh.ParseNode(node, options)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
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

func isTLS(caller *peer.Peer) bool {
	_, ok := caller.AuthInfo.(credentials.TLSInfo)
	return ok
}

type session struct {
	*engine.Session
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
	config, err := s.Session.Config()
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
