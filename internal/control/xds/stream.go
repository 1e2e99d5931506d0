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
	wakeups   atomic.Int64              // calls of wake since the writer last had nothing to do
	changedAt atomic.Pointer[time.Time] // when the config first changed since the writer last fetched it; nil if it has not

	mu        sync.Mutex
	node      *corev3.Node // nil once it has been passed to the source
	seq       *sequencer
	questions []*response
	others    []Request                   // not yet passed to the session; the latest of each type
	asked     [compiled.NumTypes]*nameSet // as last told to the session
	fetching  bool                        // the writer has seen a change, and the new config is not yet in seq
	configErr error
}

// notify is called by the source.
func (st *stream) notify() {
	now := time.Now()
	st.changedAt.CompareAndSwap(nil, &now)
	st.wake()
}

// wake has the writer look for work. It has no goroutine between changes, since a stack would be most of an idle stream's memory.
func (st *stream) wake() {
	if st.wakeups.Add(1) == 1 {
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
	for first := true; ; {
		r := request{delta: st.delta, first: first}
		if err := st.call.RecvMsg(&r); err != nil || r.err != nil {
			return cmp.Or(err, r.err)
		}
		// An agent may speak before its Envoy has, and only Envoy knows the node.
		r.first = first && (r.node != nil || r.typeURL == "")
		if r.first && r.node.GetId() == "" {
			return status.Error(codes.InvalidArgument, "the first request must have a node with an id")
		}
		rejection, repeated, err := st.receive(&r)
		if err != nil {
			return err
		}
		if r.first {
			first = false
			silence.Stop()
		}
		if r.first || !first && r.typ == compiled.NumTypes {
			st.wake()
		}
		if rejection != nil {
			st.server.noteFault(st)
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
		st.seq.envoy, st.seq.subs[compiled.Route].patches = st.info.Envoy, st.info.OnDemand
	}
	if r.typ == compiled.NumTypes {
		return nil, false, st.keepOther(r)
	}
	previous := st.seq.subs[r.typ].rejection
	rejection, err = st.seq.receive(r, time.Now())
	if st.seq.mayAdvance(r.typ) || st.hasAsks() {
		st.wake()
	}
	sameAsPrevious := rejection != nil && previous != nil && previous.Reason == rejection.Reason
	return rejection, sameAsPrevious, err
}

var askedTypes = compiled.OnDemand.Types()

// hasAsks reports whether the proxy subscribes to other names than the session was last told. It needs mu.
func (st *stream) hasAsks() bool {
	for _, t := range askedTypes {
		if st.asked[t] != st.seq.subs[t].asked {
			return true
		}
	}
	return false
}
