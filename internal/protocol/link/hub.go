package link

import (
	"context"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/protocol/spiffe"
)

// Hub is the control plane's end of every link.
type Hub struct {
	// Admit decides whether a caller may speak as node. The identity is nil if none was proved, as on the plain port.
	Admit func(ctx context.Context, node *corev3.Node) (*spiffe.Identity, error)
	// ProxyConfig returns what an injector would have given the node.
	ProxyConfig func(ctx context.Context, node *corev3.Node) (*meshconfig.ProxyConfig, error)
	// Join puts an admitted node into the WorkloadGroup that it names.
	Join func(node *corev3.Node, id spiffe.Identity) (Member, error)
	// Stopping ends every link when it is closed, so that a server can stop gracefully.
	Stopping <-chan struct{}
}

// Member is one agent's place in a group, for as long as it is connected.
type Member interface {
	// Terms yields the terms on joining and whenever they change.
	Terms() <-chan Terms
	SetHealthy(healthy bool)
	Leave()
}

// Terms are what a group asks of a member.
type Terms struct {
	Probe   *networking.ReadinessProbe // nil if it has none
	Refusal string                     // why the workload is not registered, if it is not
}

// Register adds the link service to a server. One hub may be on several.
func (h *Hub) Register(server grpc.ServiceRegistrar) {
	join := joinStream
	join.Handler = h.join
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: serviceName,
		Streams:     []grpc.StreamDesc{join, {StreamName: settingsMethod, Handler: h.settings}},
	}, nil)
}

func (h *Hub) greet(s grpc.ServerStream) (*corev3.Node, *spiffe.Identity, error) {
	node := &corev3.Node{}
	if err := s.RecvMsg(node); err != nil {
		return nil, nil, err
	}
	id, err := h.Admit(s.Context(), node)
	return node, id, err
}

func (h *Hub) settings(_ any, s grpc.ServerStream) error {
	node, _, err := h.greet(s)
	if err != nil {
		return err
	}
	config, err := h.ProxyConfig(s.Context(), node)
	if err != nil {
		return err
	}
	return s.SendMsg(config)
}

func (h *Hub) join(_ any, s grpc.ServerStream) error {
	node, id, err := h.greet(s)
	if err != nil {
		return err
	}
	if id == nil {
		return status.Error(codes.Unauthenticated, "only an agent that proves its identity on the TLS port can join a WorkloadGroup")
	}
	member, err := h.Join(node, *id)
	if err != nil {
		return err
	}
	defer member.Leave()
	ended := make(chan error, 1)
	go func() { ended <- readHealth(s, member) }()
	for {
		select {
		case terms := <-member.Terms():
			if err := sendTerms(s, terms); err != nil {
				return err
			}
		case err := <-ended:
			return err
		case <-h.Stopping:
			return status.Error(codes.Unavailable, "the control plane is stopping")
		}
	}
}

func readHealth(s stream, member Member) error {
	for {
		frame, err := receive[fromAgent](s)
		if err != nil {
			return err
		}
		member.SetHealthy(frame.Healthy)
	}
}

func sendTerms(s stream, terms Terms) error {
	probe, err := proto.Marshal(terms.Probe)
	if err != nil {
		return err
	}
	return send(s, toAgent{probe, terms.Refusal})
}
