package link

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// The heartbeat is a call that an agent repeats on a connection that it keeps open. gRPC's own pings come
// at most every ten seconds, and a server whose work is deadlocked still answers them.
const (
	heartbeatService = "telltale.agent.v1.Heartbeat"
	heartbeatMethod  = "Beat" // whether to explain in, the explanation out
)

// Heart is the control plane's end of the heartbeat.
type Heart struct {
	// Stuck returns why the control plane does no work, or nil.
	Stuck func() error
	// Explain says what keeps config from the proxy whose xDS stream shares the caller's connection, if anything does.
	Explain func(ctx context.Context) string
}

// Register adds the heartbeat service to a server.
func (h Heart) Register(server grpc.ServiceRegistrar) {
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: heartbeatService, Streams: []grpc.StreamDesc{{StreamName: heartbeatMethod, Handler: h.beat}},
	}, nil)
}

func (h Heart) beat(_ any, s grpc.ServerStream) error {
	var explain wrapperspb.BoolValue
	if err := s.RecvMsg(&explain); err != nil {
		return err
	}
	if err := h.Stuck(); err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	var explanation wrapperspb.BytesValue
	if explain.GetValue() {
		explanation.Value = []byte(h.Explain(s.Context()))
	}
	return s.SendMsg(&explanation)
}

// Beat returns an error unless the control plane answers and is at work. With explain, it also returns what Heart.Explain says.
// Another xDS server, which has no heartbeat, shows that it is alive by saying so.
func Beat(ctx context.Context, conn grpc.ClientConnInterface, explain bool) (string, error) {
	var explanation wrapperspb.BytesValue
	err := conn.Invoke(ctx, "/"+heartbeatService+"/"+heartbeatMethod, wrapperspb.Bool(explain), &explanation)
	switch status.Code(err) {
	case codes.OK, codes.Unimplemented:
		return string(explanation.GetValue()), nil
	case codes.DeadlineExceeded:
		return "", errors.New("it does not answer")
	}
	return "", errors.New(status.Convert(err).Message())
}
