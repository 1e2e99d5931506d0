// Package filter builds the filters that sidecar and gateway listeners have in common.
//
// A Stack gathers what a workload's policies put into every filter chain. It is
// comparable, and equal for workloads that get the same bytes, so it is the memo
// key under which chains are shared. The package decides the order of filters;
// which chains exist is for its callers.
package filter

import (
	"time"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/extension"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/compiler/compile/telemetry"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Filters are all the network filters of one chain. The paths of the marks start at the chain.
type Filters = compiled.Marked[[]*listenerv3.Filter]

// Network is the part of a Stack that TCP chains need. Many workloads share one.
type Network struct {
	side        mesh.Side
	plugins     *extension.Plugins
	security    *security.Filters
	logs        *telemetry.Logs
	stats       *telemetry.Stats
	idleTimeout optional[time.Duration]
}

// Stack is all that a workload adds to the chains of one side.
type Stack struct {
	Network
	tracing *telemetry.Tracing
	http    httpSettings
}

// StackOf returns the stack of one side of a proxy.
func StackOf(c *memo.Ctx, p *mesh.Proxy, side mesh.Side) Stack {
	network := Network{
		side:     side,
		plugins:  extension.PluginsOf(c, p.Class),
		security: security.None,
		logs:     telemetry.LogsOf(c, p.Class, side),
		stats:    telemetry.StatsOf(c, p.Class, side),
	}
	if side != mesh.SideOutbound {
		network.security = security.FiltersOf(c, p.Class)
	}
	if text := p.Metadata["IDLE_TIMEOUT"]; text != "" {
		idle, err := time.ParseDuration(text)
		network.idleTimeout = optional[time.Duration]{idle, err == nil && idle >= 0}
	}
	return Stack{network, telemetry.TracingOf(c, p, side), httpSettingsOf(c, p, side)}
}

// Log makes the listener log the connections that no chain takes.
func (n Network) Log(l *listenerv3.Listener, marks *compiled.Marks) {
	l.AccessLog = place[*accesslogv3.AccessLog](nil, marks, "access_log", n.logs.Listener)
}

// place appends parts to the list at path, and their marks to marks.
func place[T any](list []T, marks *compiled.Marks, path string, parts []compiled.Marked[T]) []T {
	for _, part := range parts {
		if len(part.Marks) > 0 {
			marks.Nest(compiled.Index(path, len(list)), part.Marks)
		}
		list = append(list, part.Value)
	}
	return list
}

type optional[T comparable] struct {
	value T
	set   bool
}
