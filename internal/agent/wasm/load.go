package wasm

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/base/retry"
)

const (
	firstRetry, lastRetry = 500 * time.Millisecond, 20 * time.Second
	// After slowDownload, listeners that wait for a module may go on without it.
	slowDownload = 2 * time.Second
	// ownNonce starts the nonces of the responses that the agent makes. The control plane ignores the answers to them.
	ownNonce = "telltale-agent-"
)

// errRejected is in the error of a filter that Envoy itself refuses.
var errRejected = errors.New("rejected by Envoy")

// load is the work of getting one version of a filter into Envoy.
type load struct {
	*filter
	version string
	cancel  context.CancelFunc

	tried, loaded bool
	refusal       error // why the control plane is to see a NACK; nil if the filter is loaded or has failed open
}

func (r *Rewriter) startLoad(ctx context.Context, f *filter, version string) *load {
	ctx, cancel := context.WithCancel(ctx)
	l := &load{filter: f, version: version, cancel: cancel}
	r.loads[f.name] = l
	r.proxy.expect(f.name)
	r.tasks.Go(func() {
		for pauses := retry.NewBackoff(firstRetry, lastRetry); !r.attempt(ctx, l) && retry.Sleep(ctx, pauses.Next()); {
		}
	})
	return l
}

// attempt reports whether the load is over. A download is tried again, and a module that Envoy has rejected is not.
func (r *Rewriter) attempt(ctx context.Context, l *load) bool {
	local, err := r.download(ctx, l)
	if err == nil {
		undo := r.proxy.assumeLoaded(l.name)
		if err = r.deliver(ctx, l.name, l.version, local); errors.Is(err, errRejected) {
			undo()
			r.restore(ctx, l)
		}
	}
	if ctx.Err() != nil {
		return true
	}
	refusal := err
	switch {
	case err == nil:
		r.proxy.settle(l.name, loaded)
	case errors.Is(err, errRejected):
		// The listener starts all the same. Unless it has an earlier module it answers 500, and so fails closed.
		r.log.Error("Envoy cannot start a Wasm module", "filter", l.name, "reason", err)
	case l.failsOpen():
		r.log.Error("cannot load a Wasm module; traffic passes without it", "filter", l.name, "reason", err)
		if refusal = r.deliverPassAll(ctx, l); refusal == nil {
			r.proxy.settle(l.name, bypassed)
		}
	default:
		r.log.Error("cannot load a Wasm module", "filter", l.name, "reason", err)
		r.unblock(ctx, l)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	l.tried, l.loaded, l.refusal = true, err == nil, refusal
	r.signal()
	return l.loaded || errors.Is(err, errRejected)
}

// restore sends a filter's last accepted config again. Envoy remembers a config that it has
// rejected, and would reject each later listener that names the filter.
func (r *Rewriter) restore(ctx context.Context, l *load) {
	if accepted := r.proxy.lastAccepted(l.name); accepted != nil {
		if err := r.deliver(ctx, l.name, incompleteVersion, accepted); err != nil && ctx.Err() == nil {
			r.log.Error("cannot restore a filter's last config", "filter", l.name, "reason", err)
		}
	}
}

func (r *Rewriter) download(ctx context.Context, l *load) (*anypb.Any, error) {
	unblocked := make(chan struct{})
	slow := time.AfterFunc(slowDownload, func() {
		defer close(unblocked)
		r.unblock(ctx, l)
	})
	local, err := l.localize(ctx, r.proxy.cache)
	if !slow.Stop() {
		<-unblocked // or the empty filter might follow the real one
	}
	return local, err
}

// unblock lets a serving Envoy go on without a new plugin. A listener waits for every filter that it names,
// so one dead URL would otherwise keep each later policy from it.
func (r *Rewriter) unblock(ctx context.Context, l *load) {
	if r.proxy.canDoWithout(ctx, l.name) && r.deliverPassAll(ctx, l) == nil {
		r.proxy.settle(l.name, bypassed)
		r.log.Warn("traffic passes as it did before this WasmPlugin, until its module is loaded", "filter", l.name)
	}
}

func (r *Rewriter) deliverPassAll(ctx context.Context, l *load) error {
	empty, err := l.resource(l.passAll)
	if err != nil {
		return err
	}
	return r.deliver(ctx, l.name, incompleteVersion, empty)
}

// deliver sends Envoy one extension in a response of its own, so that the answer is about that one alone.
func (r *Rewriter) deliver(ctx context.Context, name, version string, extension *anypb.Any) error {
	answer := make(chan error, 1)
	r.mu.Lock()
	r.sent++
	nonce := ownNonce + strconv.Itoa(r.sent)
	r.answers[nonce] = answer
	r.mu.Unlock()

	resource := &discoveryv3.Resource{Name: name, Version: version, Resource: extension}
	response := &update{TypeUrl: TypeURL, Nonce: nonce, Resources: []*discoveryv3.Resource{resource}}
	r.sending.Lock()
	err := ctx.Err()
	if err == nil {
		err = r.send(r.codec.encode(response, true))
	}
	r.sending.Unlock()
	if err != nil {
		return err
	}
	select {
	case rejection := <-answer:
		if rejection != nil {
			return fmt.Errorf("%w: %w", errRejected, rejection)
		}
		r.proxy.accept(name, extension)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
