// Package endpoint compiles the load assignments of a proxy's clusters.
//
// An assignment is built once for all proxies that call the service by the same
// rule, unless the rule ranks endpoints by where the caller is; then once for
// each such place. A change of endpoints recompiles that service's assignments only.
package endpoint

import (
	"maps"
	"slices"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Role is the kind of cluster that a proxy has for a service.
type Role int

// The roles. A gateway with an AUTO_PASSTHROUGH server has clusters of the last two.
const (
	Sidecar Role = iota
	Gateway
	MeshSNI
)

// Roles returns the roles in which a proxy has clusters.
func Roles(c *memo.Ctx, p *mesh.Proxy) []Role {
	switch {
	case mesh.RoutesByMeshSNI(c, p):
		return []Role{Gateway, MeshSNI}
	case p.Type == mesh.Router:
		return []Role{Gateway}
	}
	return []Role{Sidecar}
}

// ClusterName names a pool's cluster.
func (r Role) ClusterName(pool mesh.Pool) string {
	if r == MeshSNI {
		return clustername.SNI(pool.Port.Number, pool.Subset, pool.Service.Host)
	}
	return clustername.Outbound(pool.Port.Number, pool.Subset, pool.Service.Host)
}

// Discovery says how a proxy in the role finds a pool's endpoints. It has no cluster for a pool that it cannot reach.
func (r Role) Discovery(pool mesh.Pool) mesh.Discovery {
	if r == MeshSNI && pool.Service.External {
		return mesh.Unreachable
	}
	return pool.Discovery(r != Sidecar)
}

// Compile returns the assignments of all of the proxy's EDS clusters.
func Compile(c *memo.Ctx, p *mesh.Proxy) compiled.Layers {
	var layers compiled.Layers
	outbounds := mesh.Outbounds(c, mesh.ClientOf(c, p.Class))
	for _, role := range Roles(c, p) {
		for _, group := range Split(c, outbounds, role, mesh.ByEDS, p) {
			layers = append(layers, sets.Get(c, group))
		}
	}
	return layers
}

// Group is services whose clusters or assignments are the same for all proxies that have the group.
type Group struct {
	Outbounds memo.List[mesh.Outbound]
	Role      Role
	From      Viewpoint
}

// Split divides services into those whose pools of one kind of discovery look the same from everywhere, and the rest.
func Split(c *memo.Ctx, outbounds memo.List[mesh.Outbound], role Role, by mesh.Discovery, p *mesh.Proxy) [2]Group {
	s := splits.Get(c, splitKey{outbounds, role, by})
	return [2]Group{{s.anywhere, role, Viewpoint{}}, {s.placed, role, s.sight.of(p.Placement())}}
}

type splitKey struct {
	outbounds memo.List[mesh.Outbound]
	role      Role
	by        mesh.Discovery
}

type split struct {
	anywhere, placed memo.List[mesh.Outbound]
	sight            sight // of all of placed
}

var splits = memo.Define("endpoint.split", func(c *memo.Ctx, key splitKey) split {
	var anywhere, placed []mesh.Outbound
	var all sight
	for o := range key.outbounds.All() {
		if s := sights.Get(c, sightKey{o, key.role, key.by}); s == (sight{}) {
			anywhere = append(anywhere, o)
		} else {
			placed, all = append(placed, o), all.and(s)
		}
	}
	if placed == nil {
		return split{anywhere: key.outbounds}
	}
	return split{memo.ListOf(anywhere...), memo.ListOf(placed...), all}
}, memo.Same)

// Member is one service of a Group.
type Member struct {
	mesh.Outbound
	Role Role
	From Viewpoint
}

// Set joins what compile gives for each service of the group. Each sees only as much of the viewpoint as its own pools read.
func (g Group) Set(c *memo.Ctx, by mesh.Discovery, compile func(Member) []*compiled.Resource) *compiled.Set {
	var all []*compiled.Resource
	for o := range g.Outbounds.All() {
		m := Member{Outbound: o, Role: g.Role}
		if g.From != (Viewpoint{}) {
			m.From = sights.Get(c, sightKey{o, g.Role, by}).narrow(g.From)
		}
		all = append(all, compile(m)...)
	}
	return compiled.NewSet(all)
}

var sets = memo.Define("endpoint.set", func(c *memo.Ctx, g Group) *compiled.Set {
	return g.Set(c, mesh.ByEDS, func(m Member) []*compiled.Resource { return assignments.Get(c, m) })
}, (*compiled.Set).Equal)

var assignments = memo.Define("endpoint.assignments", func(c *memo.Ctx, m Member) []*compiled.Resource {
	var all []*compiled.Resource
	for pool := range m.Pools(c) {
		if m.Role.Discovery(pool) == mesh.ByEDS {
			a := Assign(c, pool, m.Role, m.From)
			all = append(all, compiled.Seal(a.Value, a.Marks))
		}
	}
	return all
}, SameResources)

// SameResources is the equality of a memo that holds a list of resources.
func SameResources(a, b []*compiled.Resource) bool {
	return slices.EqualFunc(a, b, (*compiled.Resource).Equal)
}

// Viewpoint is as much of a caller's placement as bears on the order of some endpoints.
type Viewpoint struct {
	locality mesh.Locality
	labels   mesh.Labels // written and topology labels alike
}

// ViewpointOf returns the viewpoint from which a caller sees one pool.
func ViewpointOf(c *memo.Ctx, pool mesh.Pool, p mesh.Placement) Viewpoint {
	return RankingOf(mesh.Config(c), pool).sight().of(p)
}

// A sight is the parts of a placement that go into a Viewpoint.
type sight struct {
	locality bool
	keys     mesh.Labels // with empty values
}

type sightKey struct {
	outbound mesh.Outbound
	role     Role
	by       mesh.Discovery
}

var sights = memo.Define("endpoint.sight", func(c *memo.Ctx, key sightKey) sight {
	var all sight
	for pool := range key.outbound.Pools(c) {
		if key.role.Discovery(pool) == key.by {
			all = all.and(RankingOf(mesh.Config(c), pool).sight())
		}
	}
	return all
}, memo.Same)

func (s sight) and(o sight) sight {
	s.locality = s.locality || o.locality
	if o.keys != (mesh.Labels{}) && o.keys != s.keys {
		keys := s.keys.Map()
		maps.Insert(keys, o.keys.All())
		s.keys = mesh.LabelsOf(keys)
	}
	return s
}

func (s sight) of(p mesh.Placement) Viewpoint { return s.take(p.Locality, p.Label) }

func (s sight) narrow(v Viewpoint) Viewpoint { return s.take(v.locality, v.labels.Get) }

func (s sight) take(locality mesh.Locality, label func(key string) string) Viewpoint {
	var v Viewpoint
	if s.locality {
		v.locality = locality
	}
	if s.keys != (mesh.Labels{}) {
		values := s.keys.Map()
		for key := range values {
			values[key] = label(key)
		}
		v.labels = mesh.LabelsOf(values)
	}
	return v
}
