// Package xds serves Envoy's aggregated discovery service, state of the world and delta.
//
// It knows bytes, names and versions, and nothing of Istio. A stream holds
// pointers to shared sets and its ACK state, and sends buffers that it shares with
// the others. No stream can delay another, and no wait is unbounded.
package xds

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"telltale/internal/protocol/tap"
)

// The fixed limits. A request that passes one ends its stream with an error that names it.
const (
	MaxRequestSize = 8 << 20
	MaxNodeSize    = 1 << 20
	MaxNames       = 50_000 // of one type on one stream
)

// The defaults of Options.
const (
	DefaultPatience    = 10 * time.Second
	DefaultLinger      = time.Second
	DefaultSendTimeout = time.Minute
	DefaultMaxStreams  = 20_000
	DefaultConnectRate = 1000
)

const (
	requestRate          = 1000 // a second on one stream; a faster one is read more slowly
	streamsPerConnection = 100
	firstRequestTimeout  = 30 * time.Second
	maxAdmissionDelay    = 5 * time.Second
)

// Timing is how a change is ordered within one proxy.
type Timing struct {
	// Patience is how long each step waits for the proxy's ACK before the next goes out anyway.
	Patience time.Duration
	// Linger is how long an old cluster outlives the last route to it, for requests that are already routed.
	Linger time.Duration
	// Unordered sends everything at once and drops old clusters first, which fails requests.
	Unordered bool
}

// Options configure a Server. A zero field takes its default.
type Options struct {
	Timing
	SendTimeout time.Duration // a stream that takes no response for this long is ended
	MaxStreams  int
	ConnectRate int // new streams a second, and the size of a burst

	// OnReject is told of a NACK, unless it repeats the last one or the proxy floods them.
	OnReject func(Info, Rejection)
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Server is the ADS server.
type Server struct {
	source  Source
	options Options
	log     *slog.Logger
	shared  *shared
	metrics *metrics
	taps    tap.Receiver
	pacer   pacer

	admissions *rate.Limiter
	open       atomic.Int64
	draining   context.Context
	drain      context.CancelFunc

	mu      sync.Mutex
	streams map[*stream]Session // those that the source has admitted
	faulted map[*stream]Session // those of them that have at some time sent a NACK, or had a resource withheld
}

// New returns a server of source's config.
func New(source Source, options Options) *Server {
	options.Patience = cmp.Or(options.Patience, DefaultPatience)
	options.Linger = cmp.Or(options.Linger, DefaultLinger)
	options.SendTimeout = cmp.Or(options.SendTimeout, DefaultSendTimeout)
	options.MaxStreams = cmp.Or(options.MaxStreams, DefaultMaxStreams)
	options.ConnectRate = cmp.Or(options.ConnectRate, DefaultConnectRate)
	if options.OnReject == nil {
		options.OnReject = func(Info, Rejection) {}
	}
	s := &Server{
		source: source, options: options, shared: newShared(), metrics: newMetrics(options.Metrics),
		log:        cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		admissions: rate.NewLimiter(rate.Limit(options.ConnectRate), options.ConnectRate),
		streams:    map[*stream]Session{},
		faulted:    map[*stream]Session{},
	}
	s.draining, s.drain = context.WithCancel(context.Background())
	return s
}

// GRPC returns a new gRPC server with ADS on it. Other services may be added.
func (s *Server) GRPC(options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append([]grpc.ServerOption{
		grpc.ForceServerCodecV2(newCodec(s.shared)),
		grpc.MaxRecvMsgSize(MaxRequestSize),
		grpc.MaxHeaderListSize(64 << 10),
		grpc.MaxConcurrentStreams(streamsPerConnection),
		grpc.ConnectionTimeout(firstRequestTimeout),
		// Fixed windows spare each ACK the ping that measures the bandwidth.
		grpc.StaticStreamWindowSize(512 << 10),
		grpc.StaticConnWindowSize(1 << 20),
		grpc.ReadBufferSize(8 << 10),
		grpc.WriteBufferSize(64 << 10), // no more, since in a push to all many connections hold one at once
		grpc.SharedWriteBuffer(true),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 2 * time.Minute, Timeout: 20 * time.Second, MaxConnectionIdle: 5 * time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}, options...)...)
	describe := func(name string, delta bool) grpc.StreamDesc {
		return grpc.StreamDesc{StreamName: name, ClientStreams: true, ServerStreams: true,
			Handler: func(_ any, call grpc.ServerStream) error { return s.serve(call, delta) }}
	}
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "envoy.service.discovery.v3.AggregatedDiscoveryService",
		Streams:     []grpc.StreamDesc{describe("StreamAggregatedResources", false), describe("DeltaAggregatedResources", true)},
	}, nil)
	s.taps.Register(server)
	return server
}

var errDraining = status.Error(codes.Unavailable, "the control plane is shutting down")

// Drain ends every stream and refuses new ones. The proxies keep their config and connect elsewhere.
func (s *Server) Drain() { s.drain() }

func (s *Server) serve(call grpc.ServerStream, delta bool) error {
	defer s.open.Add(-1)
	if err := s.admit(call.Context(), s.open.Add(1)); err != nil {
		return err
	}
	st := &stream{server: s, call: call, delta: delta, seq: newSequencer(s.shared, s.options.Timing, delta)}
	st.ctx, st.end = context.WithCancelCause(call.Context())
	defer context.AfterFunc(s.draining, func() { st.end(errDraining) })()

	// Only this function's return can interrupt a blocked read or write.
	go st.run(st.read)
	<-st.ctx.Done()
	st.wake()
	err := context.Cause(st.ctx)
	if errors.Is(err, io.EOF) || errors.Is(err, context.Canceled) {
		return nil
	}
	if code := status.Code(err); code != codes.Canceled && code != codes.Unavailable {
		st.mu.Lock()
		defer st.mu.Unlock()
		s.metrics.endedStreams.WithLabelValues(code.String()).Inc()
		s.log.Warn("ended a stream", "proxy", st.info.ID, "address", addressOf(st.ctx), "reason", status.Convert(err).Message())
	}
	return err
}

// admit spreads out a crowd of new streams, and refuses those that would wait too long.
func (s *Server) admit(ctx context.Context, open int64) error {
	refuse := func(format string, limit int) error {
		s.metrics.endedStreams.WithLabelValues(codes.ResourceExhausted.String()).Inc()
		return status.Errorf(codes.ResourceExhausted, format, limit)
	}
	if s.draining.Err() != nil {
		return errDraining
	}
	if open > int64(s.options.MaxStreams) {
		return refuse("too many streams: the limit is %d", s.options.MaxStreams)
	}
	ctx, cancel := context.WithTimeout(ctx, maxAdmissionDelay)
	defer cancel()
	if s.admissions.Wait(ctx) != nil {
		return refuse("too many new streams: the limit is %d a second", s.options.ConnectRate)
	}
	return nil
}

// list shows the stream in Status.
func (s *Server) list(st *stream, session Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[st] = session
	s.metrics.connected(st.info.Version, +1)
	s.log.Debug("proxy connected", "proxy", st.info.ID, "address", st.info.Address, "delta", st.delta)
}

func (s *Server) noteFault(st *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if session, listed := s.streams[st]; listed {
		s.faulted[st] = session
	}
}

func (s *Server) unlist(st *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.streams, st)
	delete(s.faulted, st)
	s.metrics.connected(st.info.Version, -1)
	s.log.Debug("proxy disconnected", "proxy", st.info.ID)
}
