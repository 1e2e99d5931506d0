package ondemand

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A response of this size leaves enough garbage to be worth giving back to the system, which Go would take minutes to do.
const largeResponse = 64 << 10

// Upstream is the loader as the control plane is to see it on one stream: an Envoy that has just connected.
type Upstream struct {
	loader *Loader
	ctx    context.Context
	cancel context.CancelFunc
	wake   chan struct{}

	// The loader's lock guards these.
	started bool
	greeted map[string]bool // by type URL
	queue   []*request
}

func newUpstream(ctx context.Context, l *Loader) *Upstream {
	u := &Upstream{loader: l, wake: make(chan struct{}, 1), greeted: map[string]bool{}}
	u.ctx, u.cancel = context.WithCancel(ctx)
	return u
}

// Context ends with the stream.
func (u *Upstream) Context() context.Context { return u.ctx }

// RecvMsg waits for the next request to the control plane.
func (u *Upstream) RecvMsg(message any) error {
	for u.ctx.Err() == nil {
		if r := u.next(); r != nil {
			marshalled, err := proto.Marshal(r)
			if err != nil {
				return err
			}
			return proto.Unmarshal(marshalled, message.(proto.Message))
		}
		select {
		case <-u.wake:
		case <-u.ctx.Done():
		}
	}
	return u.ctx.Err()
}

// next makes the first requests only when they can be sent, so that they say what the loader has by then.
func (u *Upstream) next() (r *request) {
	l := u.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	if !u.started && l.envoy != nil && u.ctx.Err() == nil {
		u.started, l.upstream = true, u
		for _, k := range l.kinds() {
			if k.base().open || k == l.endpoints && len(l.endpoints.all) > 0 {
				u.greet(k)
			}
		}
	}
	if len(u.queue) > 0 {
		r, u.queue[0], u.queue = u.queue[0], nil, u.queue[1:]
	}
	return r
}

// SendMsg takes a response of the control plane's.
func (u *Upstream) SendMsg(message any) (err error) {
	var marshalled []byte
	if raw, ok := message.(*emptypb.Empty); ok {
		marshalled = raw.ProtoReflect().GetUnknown()
	} else if marshalled, err = proto.Marshal(message.(proto.Message)); err != nil {
		return err
	}
	r, err := parseResponse(marshalled)
	if err != nil {
		return err
	}
	u.loader.do(func() {
		if u.loader.upstream == u && u.greeted[r.url] {
			u.loader.kindOf(r.url).receive(r)
		}
	})
	u.loader.tidyAfter(marshalled)
	return nil
}

// tidyAfter takes each response, whether from the control plane or to Envoy.
func (l *Loader) tidyAfter(response []byte) {
	if len(response) > largeResponse {
		l.tidy.Reset(time.Second)
	}
}

func freeMemory() {
	runtime.GC() // gRPC's pooled buffers outlive one collection
	debug.FreeOSMemory()
}

func (u *Upstream) close() {
	u.cancel()
	l := u.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	l.upstream = nil
	for _, k := range l.kinds() {
		k.base().debts = nil
	}
}

// greet sends the first request of a type, unless it has been sent. Like send, it does nothing while the control plane is away.
func (u *Upstream) greet(k kind) {
	if u == nil || u.greeted[k.base().url] {
		return
	}
	r := k.hello()
	if r.TypeUrl = k.base().url; len(u.greeted) == 0 {
		r.Node = u.loader.node
	}
	u.greeted[r.TypeUrl] = true
	u.send(r)
}

// send drops a request that comes before the first of its type, which will say it all.
func (u *Upstream) send(r *request) {
	if u == nil || !u.greeted[r.GetTypeUrl()] {
		return
	}
	u.queue = append(u.queue, r)
	select {
	case u.wake <- struct{}{}:
	default:
	}
}
