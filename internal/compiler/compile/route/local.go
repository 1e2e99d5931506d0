package route

import (
	"cmp"
	"maps"
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

// portPlan is the virtual hosts of one table.
type portPlan struct {
	layout layoutKey
	port   uint32
	shared []Planned       // those of the layout, sorted by name
	own    map[int]Planned // what the client has in place of some of them, by index
}

func (p portPlan) equal(other portPlan) bool {
	return p.layout == other.layout && slices.Equal(p.shared, other.shared) && maps.Equal(p.own, other.own)
}

func (p portPlan) host(i int) Planned { return cmp.Or(p.own[i], p.shared[i]) }

func (p portPlan) hosts() []Planned {
	hosts := slices.Clone(p.shared)
	for i, own := range p.own {
		hosts[i] = own
	}
	return hosts
}

// everyPort is the port of a listener that goes by the Host header alone: an HTTP proxy or a Unix socket.
const everyPort = 0

// plannedPort finds the first egress listener that takes the port, and returns its plan for it.
func plannedPort(c *memo.Ctx, v view, port uint32, tableName string) portPlan {
	index := 0
	if listeners := mesh.SidecarOf(c, v.client.Scope).GetEgress(); len(listeners) > 0 {
		index = slices.IndexFunc(listeners, func(l *networking.IstioEgressListener) bool {
			return l.GetPort() == nil || l.GetPort().GetNumber() == port && (port != everyPort || l.GetBind() == tableName)
		})
		if index < 0 {
			return portPlan{}
		}
		if mesh.ParseProtocol(listeners[index].GetPort().GetProtocol()) == mesh.HTTPProxy {
			port = everyPort
		}
	}
	return plans.Get(c, planKey{v, index, port == everyPort})[port]
}

type planKey struct {
	view      view
	egress    int
	everyPort bool
}

var plans = memo.Define("route.plan", func(c *memo.Ctx, key planKey) map[uint32]portPlan {
	v := key.view
	scope := sharedScope(c, v.client.Scope, key.egress)
	layout := layoutKey{scope, key.egress, key.everyPort, v.caller, v.style, v.addressing}
	shared := layouts.Get(c, layout)
	all := make(map[uint32]portPlan, len(shared))
	for _, port := range slices.Sorted(maps.Keys(shared)) {
		all[port] = portPlan{layout, port, shared[port].hosts, shared[port].forClient(c, v)}
	}
	return all
}, func(a, b map[uint32]portPlan) bool { return maps.EqualFunc(a, b, portPlan.equal) })

// sharedScope returns the zero Scope if that sees the same services and routes as this one, and otherwise the scope itself.
// Most namespaces see everything, and so share one layout.
func sharedScope(c *memo.Ctx, scope mesh.Scope, egress int) mesh.Scope {
	listeners := mesh.Egresses(c, scope)
	// A scope that imports less must not come to depend on the whole mesh.
	if len(listeners) != 1 || egress != 0 || !slices.Contains(listeners[0].Hosts(scope), mesh.Import{Namespace: "*", Host: "*"}) {
		return scope
	}
	var anyNamespace mesh.Scope
	if slices.Equal(listeners[0].Services, mesh.Egresses(c, anyNamespace)[0].Services) &&
		slices.Equal(mesh.EgressAliases(c, scope, 0), mesh.EgressAliases(c, anyNamespace, 0)) &&
		slices.Equal(mesh.EgressBindings(c, scope, 0), mesh.EgressBindings(c, anyNamespace, 0)) {
		return anyNamespace
	}
	return scope
}

// forClient returns, by index, the hosts that differ for a client: with bare names for its own namespace's services,
// or with its DestinationRules' hash keys.
func (l *layout) forClient(c *memo.Ctx, v view) map[int]Planned {
	ownNamespace := l.byNamespace[v.client.Namespace]
	if len(ownNamespace)+len(l.hashed) == 0 {
		return nil
	}
	own, taken := map[int]Planned{}, maps.Clone(l.bareNames)
	for _, e := range ownNamespace {
		h := l.hosts[e.index].host.Value()
		h.Domains = NamesOf(append(h.Domains.List(), e.claimBareNames(c, v.client.Namespace, taken)...))
		own[e.index] = h.Plan()
	}
	for _, e := range l.hashed {
		h := cmp.Or(own[e.index], l.hosts[e.index]).host.Value()
		if e.binding == nil {
			h.service.rule = hashingRule(c, v.client, e.service.Host)
		}
		h.Sources = memo.ListOf(lists.Map(slices.Collect(h.Sources.All()), func(s Source) Source { return s.WithHashing(c, v.client) })...)
		own[e.index] = h.Plan()
	}
	return own
}
