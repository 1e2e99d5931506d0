// Package engine runs the four stages (mesh, compile, patch, verdict) for every
// command, so that what is checked is what is served.
//
// It owns the memo and evicts what no proxy uses. It does no I/O and reads no clock.
package engine

import (
	"reflect"
	"slices"
	"strings"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/cluster"
	"telltale/internal/compiler/compile/endpoint"
	"telltale/internal/compiler/compile/extension"
	"telltale/internal/compiler/compile/gateway"
	"telltale/internal/compiler/compile/listener"
	"telltale/internal/compiler/compile/proxyless"
	"telltale/internal/compiler/compile/route"
	"telltale/internal/compiler/compile/upstream"
	"telltale/internal/compiler/patch"
	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Config is all that is known of one proxy's config. It is never modified.
type Config struct {
	Proxy *mesh.Proxy
	// Snapshot is as compiled and patched, even where Envoy would refuse it.
	Snapshot compiled.Snapshot
	// Problems are verdict's answers, rejected and unknown alike.
	Problems []verdict.Problem
	// Refused are the resources that must not be sent.
	Refused []Refusal
	Plan    patch.Plan

	trails []*patch.Trail
	groups []endpoint.Group // of the layers of endpoints
}

// Fates says what became of each patch in the proxy's scope.
func (c *Config) Fates() []patch.Fate { return c.Plan.Fates(c.trails) }

// Asked is what a client has asked for by name and does not follow from the rest of its config.
type Asked struct {
	Listeners []string // by proxyless gRPC
	Secrets   []string // by an authenticated proxy
}

// Compile returns a proxy's config. Pass the same pointer each time, since work is remembered by it.
func Compile(c *memo.Ctx, p *mesh.Proxy, asked Asked) *Config {
	p = completed.Get(c, p)
	config := &Config{Proxy: p, trails: make([]*patch.Trail, 0, len(envoyTypes))}
	if p.Type == mesh.Proxyless {
		config.Snapshot = proxyless.Compile(c, p, asked.Listeners)
		return config
	}
	config.Plan = plans.Get(c, p)
	var needs needs
	var references verdict.References
	for _, t := range envoyTypes {
		stage := stages.Get(c, stageKey{p, t, needs.of(t)})
		switch t {
		case compiled.Listener:
			needs = stage.needs
		case compiled.Endpoint:
			config.groups = stage.groups
		}
		config.Snapshot[t] = stage.layers
		config.Problems = append(config.Problems, stage.problems...)
		config.trails, references = append(config.trails, stage.trail), append(references, stage.references...)
	}
	config.Problems = append(config.Problems, references.Judge(config.Snapshot[compiled.Cluster])...)
	config.Snapshot[compiled.NameTable] = nameTable(c, p)
	if len(asked.Secrets) > 0 {
		config.Snapshot[compiled.Secret] = gateway.Secrets(c, p, asked.Secrets)
	}
	config.Refused = refusals(c, config)
	addSubstitutes(c, config)
	return config
}

// Replanned returns what the proxy would get under another plan of patches, and the fate of each.
func Replanned(c *memo.Ctx, config *Config, plan patch.Plan) (compiled.Snapshot, []patch.Fate) {
	var trails [compiled.NumTypes]*patch.Trail
	var snapshot compiled.Snapshot
	for _, t := range envoyTypes {
		snapshot[t], trails[t] = patched(c, stageKey{config.Proxy, t, needsOf(snapshot[compiled.Listener]).of(t)}, plan)
	}
	snapshot[compiled.NameTable] = config.Snapshot[compiled.NameTable]
	return snapshot, plan.Fates(trails[:])
}

// Listeners come before the types that they name.
var envoyTypes = []compiled.Type{compiled.Cluster, compiled.Endpoint, compiled.Listener, compiled.Route, compiled.Extension}

var completed = memo.Define("engine.proxy", mesh.Complete, func(a, b *mesh.Proxy) bool { return reflect.DeepEqual(a, b) })

var judges = memo.Define("engine.judge", func(_ *memo.Ctx, p *mesh.Proxy) verdict.Proxy { return verdict.ProxyOf(p) }, nil)

var plans = memo.Define("engine.plan", patch.PlanFor, patch.Plan.Equal)

// stageKey is the one key that holds a whole proxy. Its values only point at
// shared pieces, and spare a proxy from looking at the types that an edit left alone.
type stageKey struct {
	proxy *mesh.Proxy
	t     compiled.Type
	names string // what the listeners need of this type, a line each
}

type stage struct {
	layers     compiled.Layers
	problems   []verdict.Problem
	trail      *patch.Trail
	references verdict.References // of listeners and routes
	needs      needs              // of listeners
	groups     []endpoint.Group   // of endpoints
}

var stages = memo.Define("engine.stage", func(c *memo.Ctx, key stageKey) stage {
	layers, trail := patched(c, key, plans.Get(c, key.proxy))
	judge := judges.Get(c, key.proxy)
	s := stage{layers: layers, problems: verdict.Judge(c, judge, key.t, layers), trail: trail}
	switch key.t {
	case compiled.Listener:
		s.needs, s.references = needsOf(layers), verdict.ReferencesOf(c, judge, layers)
	case compiled.Route:
		s.references = verdict.ReferencesOf(c, judge, layers)
	case compiled.Endpoint:
		s.groups = endpoint.Groups(c, key.proxy)
	}
	return s
}, func(a, b stage) bool {
	return slices.Equal(a.layers, b.layers) && a.trail == b.trail && slices.Equal(a.groups, b.groups)
})

func patched(c *memo.Ctx, key stageKey, plan patch.Plan) (compiled.Layers, *patch.Trail) {
	names := strings.FieldsFunc(key.names, func(r rune) bool { return r == '\n' })
	layers := upstream.Adapt(c, key.proxy, key.t, unpatched(c, key.proxy, key.t, names))
	if key.t == compiled.Extension {
		added, trail := plan.Extensions(c, names)
		return append(slices.Clip(layers), added), trail
	}
	layers, trail := plan.Apply(c, key.proxy, key.t, layers)
	if key.t == compiled.Listener {
		layers = named(c, key.proxy, upstream.Finish(c, key.proxy, layers))
	}
	return layers, trail
}

func unpatched(c *memo.Ctx, p *mesh.Proxy, t compiled.Type, names []string) compiled.Layers {
	switch router := p.Type == mesh.Router; {
	case t == compiled.Cluster:
		return cluster.Compile(c, p)
	case t == compiled.Endpoint:
		return endpoint.Compile(c, p)
	case t == compiled.Extension:
		return extension.Compile(c, p, names)
	case t == compiled.Listener && router:
		return gateway.Listeners(c, p)
	case t == compiled.Listener:
		return listener.Compile(c, p)
	case router:
		return gateway.Routes(c, p, names)
	default:
		return route.Compile(c, p, names)
	}
}

// needs are the names of what listeners refer to, a line each.
type needs struct{ routes, extensions string }

func needsOf(listeners compiled.Layers) needs {
	var routes, extensions []string
	for l := range listeners.All() {
		routes, extensions = append(routes, l.Needs.Routes...), append(extensions, l.Needs.Extensions...)
	}
	lines := func(names []string) string {
		slices.Sort(names)
		return strings.Join(slices.Compact(names), "\n")
	}
	return needs{lines(routes), lines(extensions)}
}

func (n needs) of(t compiled.Type) string {
	switch t {
	case compiled.Route:
		return n.routes
	case compiled.Extension:
		return n.extensions
	default:
		return ""
	}
}
