package link

import (
	"context"
	"errors"
	"io"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"
)

// Settings asks the control plane for a node's ProxyConfig.
func Settings(ctx context.Context, conn grpc.ClientConnInterface, node *corev3.Node) (*meshconfig.ProxyConfig, error) {
	config := &meshconfig.ProxyConfig{}
	return config, conn.Invoke(ctx, "/"+serviceName+"/"+settingsMethod, node, config)
}

// Membership is the agent's end of its place in a WorkloadGroup. It lasts as long as the context given to Join.
type Membership struct{ stream grpc.ClientStream }

// Join asks to be registered in the group that the node names.
func Join(ctx context.Context, conn grpc.ClientConnInterface, node *corev3.Node) (Membership, error) {
	s, err := conn.NewStream(ctx, &joinStream, "/"+serviceName+"/"+joinMethod)
	if err != nil {
		return Membership{}, err
	}
	return Membership{s}, unlessEnded(s.SendMsg(node))
}

// A send on a stream that has ended gives only EOF. The next receive says why.
func unlessEnded(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Next waits for the first terms, or for a change in them.
func (m Membership) Next() (Terms, error) {
	frame, err := receive[toAgent](m.stream)
	if err != nil || len(frame.Probe) == 0 {
		return Terms{Refusal: frame.Refusal}, err
	}
	terms := Terms{&networking.ReadinessProbe{}, frame.Refusal}
	return terms, proto.Unmarshal(frame.Probe, terms.Probe)
}

// Report says whether the workload should get traffic.
func (m Membership) Report(healthy bool) error {
	return unlessEnded(send(m.stream, fromAgent{healthy}))
}
