package wasm

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"telltale/internal/base/retry"
)

// TypeURL is that of ECDS, the only resources that a Rewriter reads.
const TypeURL = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"

const firstRetry, lastRetry = 500 * time.Millisecond, time.Minute

// Rewriter stands in the ECDS part of one xDS stream, so that a download delays nothing else.
//
// A filter whose module cannot be had is left out, so Envoy keeps the one it has or goes on waiting,
// and Envoy's ACK becomes a NACK with the reason. One that fails open is replaced by a filter
// that does nothing. Either way the module is tried again until it comes or the config changes.
type Rewriter struct {
	cache *Cache
	delta bool
	send  func(proto.Message) error
	log   *slog.Logger
	wake  chan struct{}

	mu       sync.Mutex // guards the rest
	queue    []*update
	refusals map[string]string // by nonce
}

// An update is a response of either protocol, in delta's shape.
type update = discoveryv3.DeltaDiscoveryResponse

// NewRewriter returns a rewriter that passes responses to Envoy with send.
func NewRewriter(cache *Cache, delta bool, send func(proto.Message) error, log *slog.Logger) *Rewriter {
	return &Rewriter{cache: cache, delta: delta, send: send, log: log, wake: make(chan struct{}, 1), refusals: map[string]string{}}
}

// Offer takes a marshalled ECDS response, and returns at once.
func (r *Rewriter) Offer(response []byte) error {
	next, err := r.decode(response)
	if err != nil {
		return err
	}
	r.mu.Lock()
	r.queue = append(r.queue, next)
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
	return nil
}

// Refusal returns the bytes that turn Envoy's answer to a nonce into a NACK, or none if its modules all came.
func (r *Rewriter) Refusal(nonce string) []byte {
	r.mu.Lock()
	reason := r.refusals[nonce]
	delete(r.refusals, nonce)
	r.mu.Unlock()
	if reason == "" {
		return nil
	}
	detail := status.New(codes.Internal, strings.ToValidUTF8(reason, "?")).Proto()
	nack := proto.Message(&discoveryv3.DiscoveryRequest{ErrorDetail: detail})
	if r.delta {
		nack = &discoveryv3.DeltaDiscoveryRequest{ErrorDetail: detail}
	}
	text, _ := proto.Marshal(nack) // only invalid UTF-8 could fail
	return text
}

// Run works until ctx ends or Envoy's stream does.
func (r *Rewriter) Run(ctx context.Context) {
	owed := &update{} // the last response, holding only the resources that Envoy is still owed
	for pauses := retry.NewBackoff(firstRetry, lastRetry); ctx.Err() == nil; {
		next := r.take()
		if next == nil {
			var again <-chan time.Time
			if len(owed.Resources) > 0 {
				again = time.After(pauses.Next())
			}
			select {
			case <-again:
			case <-r.wake:
				continue
			case <-ctx.Done():
				return
			}
		} else {
			pauses.Reset()
			owed = withOwed(next, owed)
		}
		if r.deliver(ctx, owed, next == nil) != nil {
			return
		}
	}
}

func (r *Rewriter) take() *update {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 {
		return nil
	}
	next := r.queue[0]
	r.queue = r.queue[1:]
	return next
}

// withOwed carries over what next does not replace or remove. In state of the world no resource has a name, and next replaces all.
func withOwed(next, owed *update) *update {
	for _, old := range owed.Resources {
		replaced := slices.ContainsFunc(next.Resources, func(r *discoveryv3.Resource) bool { return r.GetName() == old.GetName() })
		if old.GetName() != "" && !replaced && !slices.Contains(next.RemovedResources, old.GetName()) {
			next.Resources = append(next.Resources, old)
		}
	}
	return next
}

// deliver sends Envoy what can be had of u, and leaves the rest in it.
func (r *Rewriter) deliver(ctx context.Context, u *update, retrying bool) error {
	outcomes := make([]outcome, len(u.Resources))
	var fetches sync.WaitGroup
	for i, resource := range u.Resources {
		fetches.Go(func() { outcomes[i] = r.rewrite(ctx, resource) })
	}
	fetches.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	out := &update{TypeUrl: TypeURL, SystemVersionInfo: u.SystemVersionInfo, Nonce: u.Nonce, RemovedResources: u.RemovedResources}
	var owed []*discoveryv3.Resource
	var reasons []string
	for i, o := range outcomes {
		if o.err != nil {
			owed = append(owed, u.Resources[i])
			r.log.Error("cannot load a Wasm module", "reason", o.err, "failOpen", o.resource != nil)
		}
		if o.resource == nil {
			reasons = append(reasons, o.err.Error())
		} else {
			out.Resources = append(out.Resources, o.resource)
		}
	}
	if retrying && len(owed) == len(u.Resources) {
		return nil
	}
	u.Resources, u.RemovedResources = owed, nil
	if len(reasons) > 0 {
		r.mu.Lock()
		r.refusals[u.Nonce] = strings.Join(reasons, "; ")
		r.mu.Unlock()
	}
	return r.send(r.encode(out, len(owed) > 0))
}

// An outcome has both fields set if the filter failed open.
type outcome struct {
	resource *discoveryv3.Resource
	err      error
}

// standInVersion is no version of the control plane's, so that after a reconnect it sends the real thing again.
const standInVersion = "incomplete"

func (r *Rewriter) rewrite(ctx context.Context, resource *discoveryv3.Resource) outcome {
	f := filterOf(resource.GetResource())
	if f == nil {
		return outcome{resource: resource}
	}
	local, err := f.localize(ctx, r.cache)
	if err == nil {
		return outcome{resource: &discoveryv3.Resource{Name: resource.GetName(), Version: resource.GetVersion(), Resource: local}}
	}
	failed := outcome{err: fmt.Errorf("%s: %w", f.name, err)}
	if standIn, err := f.resource(f.passAll); err == nil && f.failsOpen() {
		failed.resource = &discoveryv3.Resource{Name: resource.GetName(), Version: standInVersion, Resource: standIn}
	}
	return failed
}

func (r *Rewriter) decode(response []byte) (*update, error) {
	u := &update{}
	if r.delta {
		return u, proto.Unmarshal(response, u)
	}
	var world discoveryv3.DiscoveryResponse
	err := proto.Unmarshal(response, &world)
	u.SystemVersionInfo, u.Nonce = world.GetVersionInfo(), world.GetNonce()
	for _, resource := range world.GetResources() {
		u.Resources = append(u.Resources, &discoveryv3.Resource{Resource: resource})
	}
	return u, err
}

func (r *Rewriter) encode(u *update, incomplete bool) proto.Message {
	if r.delta {
		return u
	}
	world := &discoveryv3.DiscoveryResponse{TypeUrl: TypeURL, VersionInfo: u.SystemVersionInfo, Nonce: u.Nonce}
	if incomplete {
		world.VersionInfo = standInVersion
	}
	for _, resource := range u.Resources {
		world.Resources = append(world.Resources, resource.GetResource())
	}
	return world
}
