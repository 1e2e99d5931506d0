package wasm

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
)

// TypeURL is that of ECDS, the only resources that a Rewriter reads.
const TypeURL = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"

// ErrRecovered ends a stream whose refused modules have all been loaded. xDS has no way to take a NACK back but a new stream.
var ErrRecovered = errors.New("the Wasm modules that were refused have been loaded")

// Rewriter stands in the ECDS part of one xDS stream, so that a download delays nothing else.
//
// It takes the Wasm filters out of each response and loads each on its own. What is left of the response follows
// once each has been tried, and Envoy's ACK of it becomes a NACK for as long as some filter is missing.
type Rewriter struct {
	proxy *Proxy
	codec codec
	send  func(proto.Message) error
	log   *slog.Logger
	wake  chan struct{}
	tasks sync.WaitGroup

	sending sync.Mutex // held from seeing that a load is still wanted until its filter is sent

	mu         sync.Mutex // guards the rest, and each load's fields
	loads      map[string]*load
	queue      []*remainder
	answers    map[string]chan<- error // by the nonce that a filter was sent with
	sent       int                     // filters, to number those nonces
	subscribed map[string]bool
	refused    bool // the control plane has been sent a NACK
}

// remainder is a response without its Wasm filters, and the loads that they have become.
type remainder struct {
	*update
	loads []*load
}

// NewRewriter returns a rewriter that passes responses to Envoy with send.
func NewRewriter(proxy *Proxy, delta bool, send func(proto.Message) error, log *slog.Logger) *Rewriter {
	return &Rewriter{
		proxy: proxy, codec: codec{delta}, send: send, log: log,
		wake: make(chan struct{}, 1), loads: map[string]*load{}, answers: map[string]chan<- error{},
	}
}

// Offer takes a marshalled ECDS response, and returns at once. The loads that it starts end with ctx.
func (r *Rewriter) Offer(ctx context.Context, response []byte) error {
	u, err := r.codec.decodeResponse(response)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	next, resources := &remainder{update: u}, u.Resources
	u.Resources = nil
	for _, name := range u.GetRemovedResources() {
		r.supersede(name)
	}
	for _, resource := range resources {
		extension := extensionOf(resource)
		r.supersede(extension.GetName())
		if f := filterOf(extension); f == nil {
			u.Resources = append(u.Resources, resource)
		} else if r.subscribed[f.name] { // else Envoy has just dropped it, and might never answer
			next.loads = append(next.loads, r.startLoad(ctx, f, resource.GetVersion()))
		}
	}
	r.queue = append(r.queue, next)
	r.signal()
	return nil
}

// extensionOf returns an empty config for a resource that it cannot read, which Envoy will judge.
func extensionOf(resource *discoveryv3.Resource) *corev3.TypedExtensionConfig {
	extension := &corev3.TypedExtensionConfig{}
	_ = resource.GetResource().UnmarshalTo(extension)
	return extension
}

// supersede drops whatever of an extension is still on its way to Envoy.
func (r *Rewriter) supersede(name string) {
	if l := r.loads[name]; l != nil {
		l.cancel()
		delete(r.loads, name)
	}
	for _, waiting := range r.queue {
		waiting.RemovedResources = slices.DeleteFunc(waiting.RemovedResources, func(removed string) bool { return removed == name })
		waiting.Resources = slices.DeleteFunc(waiting.Resources, func(res *discoveryv3.Resource) bool {
			return extensionOf(res).GetName() == name
		})
	}
}

func (r *Rewriter) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Forward takes a marshalled ECDS request of Envoy's, and returns it as the control plane is to see it.
func (r *Rewriter) Forward(marshalled []byte) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	request, err := r.codec.decodeRequest(marshalled, r.subscribed)
	if err != nil {
		return marshalled // the control plane will say what is wrong with it
	}
	r.subscribed = request.subscribed
	for _, name := range r.proxy.keepOnly(r.subscribed) {
		r.supersede(name)
		r.signal()
	}
	if answer := r.answers[request.nonce]; answer != nil {
		delete(r.answers, request.nonce)
		answer <- request.rejection
	}
	reasons := r.refusals()
	if request.nonce == "" || strings.HasPrefix(request.nonce, ownNonce) || request.rejection != nil || reasons == nil {
		return marshalled
	}
	r.refused = true
	return r.codec.withRefusal(marshalled, strings.Join(reasons, "; "))
}

func (r *Rewriter) refusals() (reasons []string) {
	for _, name := range slices.Sorted(maps.Keys(r.loads)) {
		if refusal := r.loads[name].refusal; refusal != nil {
			reasons = append(reasons, name+": "+refusal.Error())
		}
	}
	return reasons
}

// Run sends Envoy the remainders in order, until ctx ends or it returns an error.
func (r *Rewriter) Run(ctx context.Context) error {
	for {
		ready, recovered := r.takeReady()
		for _, response := range ready {
			if err := r.send(response); err != nil {
				return err
			}
		}
		if recovered {
			return ErrRecovered
		}
		select {
		case <-r.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Wait returns once every load has ended. No Offer may follow it.
func (r *Rewriter) Wait() { r.tasks.Wait() }

func (r *Rewriter) takeReady() (ready []proto.Message, recovered bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	untried := func(l *load) bool { return !l.tried && r.loads[l.name] == l }
	incomplete := slices.ContainsFunc(slices.Collect(maps.Values(r.loads)), func(l *load) bool { return !l.loaded })
	for len(r.queue) > 0 && !slices.ContainsFunc(r.queue[0].loads, untried) {
		ready, r.queue = append(ready, r.codec.encode(r.queue[0].update, incomplete)), r.queue[1:]
		r.refused = false // the answer to this response takes the place of the last
	}
	return ready, r.refused && len(r.queue) == 0 && r.refusals() == nil
}
