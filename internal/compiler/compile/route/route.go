// Package route compiles the mesh's routes into Envoy's route tables.
//
// A table is first laid out from services and mesh.Bindings alone: which virtual
// hosts it has, with which domains. Namespaces that see the same mesh share the
// layout, and each changes the few hosts that differ for it. Each planned Host is
// compiled and marshalled once for the whole mesh, so editing a route's
// rules recompiles its own virtual hosts and only rejoins the tables that hold them.
// Package gateway plans its own tables and compiles their hosts here.
package route

import (
	"slices"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

const maxDirectResponseBytes = 1 << 20

// view is the part of a sidecar that its route tables depend on.
type view struct {
	client     mesh.Client
	caller     mesh.Caller // with only what some match asks about, and no port
	style      Style
	addressing mesh.Addressing
}

func viewOf(c *memo.Ctx, p *mesh.Proxy) view {
	client := mesh.ClientOf(c, p.Class)
	caller := mesh.Caller{Parent: mesh.Sidecars, Namespace: p.Namespace, Labels: p.Labels}
	return view{client, relevantPart(sourceConditions.Get(c, mesh.RouteScope(c, client.Scope)), caller), StyleOf(c, p), p.Addressing()}
}

// sourceConditions are the distinct conditions that the scope's routes put on a caller's namespace and labels.
var sourceConditions = memo.Define("route.sourceConditions", func(c *memo.Ctx, scope mesh.Scope) []mesh.CallerMatch {
	var all []mesh.CallerMatch
	seen := map[mesh.Caller]bool{}
	for i := range max(1, len(mesh.SidecarOf(c, scope).GetEgress())) {
		for _, b := range mesh.EgressBindings(c, scope, i) {
			for _, want := range b.Callers {
				if (want.Namespace != "" || len(want.Labels) > 0) && !seen[sourceOf(want)] {
					seen[sourceOf(want)], all = true, append(all, want)
				}
			}
		}
	}
	return all
}, func(a, b []mesh.CallerMatch) bool {
	return slices.EqualFunc(a, b, func(a, b mesh.CallerMatch) bool { return sourceOf(a) == sourceOf(b) })
})

func sourceOf(want mesh.CallerMatch) mesh.Caller {
	return mesh.Caller{Namespace: want.Namespace, Labels: mesh.LabelsOf(want.Labels)}
}

// Compile returns a sidecar's route tables of those names. A name that no listener would ask for gets an empty table.
func Compile(c *memo.Ctx, p *mesh.Proxy, names []string) compiled.Layers {
	return compiled.Layers{tableSets.Get(c, tableSetKey{viewOf(c, p), NamesOf(names)})}
}

type tableSetKey struct {
	view  view
	names Names
}

var tableSets = memo.Define("route.tableSet", func(c *memo.Ctx, key tableSetKey) *compiled.Set {
	var all []*compiled.Resource
	for _, name := range key.names.List() {
		all = append(all, tables.Get(c, tableKey{key.view, name}))
	}
	return compiled.NewSet(all)
}, (*compiled.Set).Equal)

type tableKey struct {
	view view
	name string
}

// A table is named PORT, HOST:PORT for one service whose protocol is sniffed, http_proxy, or unix://PATH.
var tables = memo.Define("route.table", func(c *memo.Ctx, key tableKey) *compiled.Resource {
	port, sniffed, ok := parseTableName(key.name)
	if !ok {
		return Empty(key.name)
	}
	plan := plannedPort(c, key.view, port, key.name)
	if sniffed {
		byName := func(h Planned, name string) int { return strings.Compare(h.host.Value().Name, name) }
		if i, ok := slices.BinarySearchFunc(plan.shared, strings.ToLower(key.name), byName); ok {
			return sniffedHostTables.Get(c, sniffedHost{key.name, plan.host(i)})
		}
		return Table(key.name, nil)
	}
	fallback := fallbackHost(c, key.view)
	if fewDiffer := len(plan.own)*4 < len(plan.shared); !fewDiffer {
		return tableOf(c, key.name, plan.hosts(), fallback)
	}
	own := map[int]*compiled.Piece{}
	for _, i := range lists.SortedKeys(plan.own) {
		own[i] = plan.own[i].Piece(c)
	}
	return baseTables.Get(c, baseKey{key.name, plan.layout, plan.port, fallback}).WithHosts(own)
}, (*compiled.Resource).Equal)

type baseKey struct {
	name     string
	layout   layoutKey
	port     uint32
	fallback *compiled.Piece
}

// A base table is a layout as it is. The tables of all namespaces are variants of it, and so cost little each.
var baseTables = memo.Define("route.baseTable", func(c *memo.Ctx, key baseKey) *compiled.Resource {
	var hosts []Planned
	if l := layouts.Get(c, key.layout)[key.port]; l != nil {
		hosts = l.hosts
	}
	return tableOf(c, key.name, hosts, key.fallback)
}, (*compiled.Resource).Equal)

func tableOf(c *memo.Ctx, name string, hosts []Planned, fallback *compiled.Piece) *compiled.Resource {
	return Table(name, append(memo.Map(c, hosts, virtualHosts.Get), fallback))
}

type sniffedHost struct {
	table   string
	planned Planned
}

// The listener has already chosen the service by address, so any Host header will do.
var sniffedHostTables = memo.Define("route.soleHostTable", func(c *memo.Ctx, key sniffedHost) *compiled.Resource {
	host := key.planned.host.Value()
	host.Domains = NamesOf([]string{"*"})
	return Table(key.table, []*compiled.Piece{host.Plan().Piece(c)})
}, (*compiled.Resource).Equal)

func parseTableName(name string) (port uint32, sniffed, ok bool) {
	if name == "http_proxy" || strings.HasPrefix(name, "unix://") {
		return 0, false, true
	}
	colon := strings.LastIndexByte(name, ':')
	number, err := strconv.ParseUint(name[colon+1:], 10, 32)
	return uint32(number), colon >= 0, err == nil
}

// Table joins virtual hosts into a route table.
func Table(name string, hosts []*compiled.Piece) *compiled.Resource {
	return compiled.JoinRoutes(&routev3.RouteConfiguration{
		Name:                           name,
		ValidateClusters:               wrapperspb.Bool(false),
		IgnorePortInHostMatching:       true,
		MaxDirectResponseBodySizeBytes: wrapperspb.UInt32(maxDirectResponseBytes),
	}, nil, hosts)
}

// Empty is the answer for an unknown name, so that a listener that asks for it does not warm forever.
func Empty(name string) *compiled.Resource {
	return compiled.JoinRoutes(&routev3.RouteConfiguration{Name: name, ValidateClusters: wrapperspb.Bool(false)}, nil, nil)
}

// GRPC returns the table, called name, with which a proxyless gRPC client reaches the services on a port.
func GRPC(c *memo.Ctx, p *mesh.Proxy, name string, port uint32) *compiled.Resource {
	return grpcTables.Get(c, grpcKey{tableKey{viewOf(c, p), name}, port})
}

type grpcKey struct {
	tableKey
	port uint32
}

var grpcTables = memo.Define("route.grpcTable", func(c *memo.Ctx, key grpcKey) *compiled.Resource {
	var pieces []*compiled.Piece
	for _, planned := range plannedPort(c, key.view, key.port, key.name).hosts() {
		pieces = append(pieces, planned.Piece(c))
	}
	return compiled.JoinRoutes(&routev3.RouteConfiguration{Name: key.name}, nil, pieces)
}, (*compiled.Resource).Equal)
