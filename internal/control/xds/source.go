package xds

import (
	"context"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

// Source supplies each proxy's config.
type Source interface {
	// Connect admits a proxy, and may block until there is config to give. ctx is the stream's. A gRPC
	// status error reaches the proxy as it is. notify, which never blocks, is to be called whenever the
	// proxy's config may have changed. The node's extensions are shared and must not be modified.
	Connect(ctx context.Context, node *corev3.Node, notify func()) (Session, error)
}

// Session is one stream's view of the Source. No two of its methods are called at once.
type Session interface {
	// Ask gives all the listeners or secrets that the proxy now asks for by name. The slice is shared.
	Ask(t compiled.Type, names []string)
	Config() (*Config, error)
	Close()
}

// Config is what a proxy should have. It is never modified.
type Config struct {
	Snapshot compiled.Snapshot
	// Refused are resources of the snapshot that the proxy would reject. They are never sent.
	Refused []Refusal
}

// Refusal names a resource that the proxy would reject.
type Refusal struct {
	Type   compiled.Type
	Name   string
	Reason string
	Blame  []finding.Origin // passed on to Status
	// Substitute, if not nil, goes to a proxy that already runs the resource, unless that has something of Omits.
	Substitute *compiled.Resource
	Omits      []finding.Ref
}

func (c *Config) refused(t compiled.Type) (names []string) {
	for _, r := range c.Refused {
		if r.Type == t {
			names = append(names, r.Name)
		}
	}
	return names
}
