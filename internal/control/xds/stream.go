package xds

import (
	"cmp"
	"context"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"telltale/internal/envoy/compiled"
)

// stream is one proxy's ADS call. One goroutine reads and another writes, so that
// neither direction can block the other, and there is no queue between them: the
// writer works out what to send only when it is free to send it.
type stream struct {
	server *Server
	call   grpc.ServerStream
	delta  bool
	ctx    context.Context
	end    context.CancelCauseFunc
	info   Info // set before the stream is listed

	writer    writer
	roused    atomic.Int64              // how often, since the writer last had nothing to do
	changedAt atomic.Pointer[time.Time] // the first notice that the writer has not yet taken; nil if none
	hasNacked atomic.Bool               // ever

	mu        sync.Mutex
	node      *corev3.Node // until the source is given it
	seq       *sequencer
	questions []*response
	asked     [compiled.NumTypes]*nameSet // as last told to the session
	fetching  bool                        // a notice is taken and its config is not yet in seq
	configErr error
}

// notify is called by the source.
func (st *stream) notify() {
	now := time.Now()
	st.changedAt.CompareAndSwap(nil, &now)
	st.rouse()
}

// rouse has the writer look for work. Between changes it has no goroutine, whose stack would be most of an idle stream.
func (st *stream) rouse() {
	if st.roused.Add(1) == 1 {
		st.server.pacer.start(st.write)
	}
}

// run ends the stream if work fails or panics.
func (st *stream) run(work func() error) {
	defer func() {
		if p := recover(); p != nil {
			st.server.log.Error("a stream panicked", "panic", p, "stack", string(debug.Stack()))
			st.end(status.Error(codes.Internal, "internal error; see the control plane's log"))
		}
	}()
	if err := work(); err != nil {
		st.end(err)
	}
}

func (st *stream) read() error {
	requests := rate.NewLimiter(requestRate, requestRate)
	reports := rate.NewLimiter(1, 10)
	silence := time.AfterFunc(firstRequestTimeout, func() {
		st.end(status.Errorf(codes.DeadlineExceeded, "no request came within %s", firstRequestTimeout))
	})
	defer silence.Stop()
	for first := true; ; first = false {
		r := request{delta: st.delta, first: first}
		if err := st.call.RecvMsg(&r); err != nil || r.err != nil {
			return cmp.Or(err, r.err)
		}
		if first && r.node.GetId() == "" {
			return status.Error(codes.InvalidArgument, "the first request must have a node with an id")
		}
		rejection, repeated, err := st.receive(&r)
		if err != nil {
			return err
		}
		if first {
			silence.Stop()
			st.rouse()
		}
		if rejection != nil {
			st.hasNacked.Store(true)
			st.server.metrics.rejects[r.typ].Inc()
			if !repeated && reports.Allow() {
				st.server.options.OnReject(st.info, *rejection)
			}
		}
		if !requests.Allow() {
			if err := requests.Wait(st.ctx); err != nil {
				return err
			}
		}
	}
}

// receive returns the rejection if r is a NACK, and whether it only repeats the one that stands.
func (st *stream) receive(r *request) (rejection *Rejection, repeated bool, err error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if r.first {
		st.node, st.info = r.node, newInfo(st.ctx, r.node, st.delta)
		st.info.Resumed = r.version != "" || len(r.held.Resources()) > 0
		st.seq.envoy = st.info.Envoy
	}
	if r.typ == compiled.NumTypes {
		return nil, false, nil
	}
	standing := st.seq.subs[r.typ].rejection
	rejection, err = st.seq.receive(r, time.Now())
	if st.seq.mayAdvance(r.typ) || st.hasAsks() {
		st.rouse()
	}
	return rejection, rejection != nil && standing != nil && standing.Reason == rejection.Reason, err
}

// The source compiles these only for the names asked.
var askedTypes = [...]compiled.Type{compiled.Listener, compiled.Secret}

func (st *stream) hasAsks() bool {
	for _, t := range askedTypes {
		if st.asked[t] != st.seq.subs[t].asked {
			return true
		}
	}
	return false
}
