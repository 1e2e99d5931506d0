package route

import (
	"maps"
	"slices"
	"strings"

	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

// A VirtualService for a host that is no service has no port of its own, and gets this one.
const defaultHTTPPort = 80

// layout is the part of a route table that many namespaces share. It lacks what depends on the client: the bare names
// of the services in its own namespace, and the hash keys of its DestinationRules. forClient adds those.
type layout struct {
	hosts []Planned // sorted by name
	// byNamespace has the hosts of the services with a name in each namespace, in order of precedence.
	byNamespace map[string][]*entry
	hashed      []*entry        // the hosts with a destination that some DestinationRule may hash
	bareNames   map[string]bool // the domains in use that could clash with a service's bare name
}

// entry is what a virtual host was made from.
type entry struct {
	name    string
	index   int // in layout.hosts
	planned Planned
	binding *mesh.Binding // nil for a service's default route
	service *mesh.Service // nil for a host that is no service
	form    domainForm
}

type layoutKey struct {
	scope      mesh.Scope
	egress     int
	everyPort  bool
	caller     mesh.Caller
	style      Style
	addressing mesh.Addressing
}

// layouts has all ports of an egress listener at once, so that no port costs a walk over the whole mesh.
var layouts = memo.Define("route.layout", func(c *memo.Ctx, key layoutKey) map[uint32]*layout {
	egresses := mesh.Egresses(c, key.scope)
	if key.egress >= len(egresses) {
		return nil
	}
	imported := newImports(mesh.EgressBindings(c, key.scope, key.egress))
	services := slices.Concat(mesh.EgressAliases(c, key.scope, key.egress), egresses[key.egress].Services)
	byPort := map[uint32][]*mesh.Service{everyPort: services}
	if !key.everyPort {
		byPort = servicesByPort(services)
	}
	all := make(map[uint32]*layout, len(byPort))
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		all[port] = newPlanner(c, key, port, byPort[port]).plan(imported)
	}
	return all
}, nil)

func servicesByPort(services []*mesh.Service) map[uint32][]*mesh.Service {
	byPort := map[uint32][]*mesh.Service{defaultHTTPPort: nil}
	for _, s := range services {
		for _, port := range s.Ports {
			if list := byPort[port.Number]; len(list) == 0 || list[len(list)-1] != s {
				byPort[port.Number] = append(list, s)
			}
		}
	}
	return byPort
}

// newLayout takes entries in order of precedence.
func newLayout(c *memo.Ctx, entries []*entry, bareNames map[string]bool) *layout {
	l := &layout{byNamespace: map[string][]*entry{}, bareNames: bareNames}
	hashing := hashingInUse.Get(c, struct{}{})
	mayHash := func(d mesh.RoutedPort) bool { return hashing.covers(c, d.Host) }
	for _, e := range entries {
		for _, name := range kubernetesNames(c, e.service) {
			if list := l.byNamespace[name.namespace]; len(list) == 0 || list[len(list)-1] != e {
				l.byNamespace[name.namespace] = append(list, e)
			}
		}
		serviceHashed := e.binding == nil && hashing.covers(c, e.service.Host)
		backendHashed := e.binding != nil && slices.ContainsFunc(e.binding.Ports, mayHash)
		if serviceHashed || backendHashed {
			l.hashed = append(l.hashed, e)
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return strings.Compare(a.name, b.name) })
	for i, e := range entries {
		e.index, l.hosts = i, append(l.hosts, e.planned)
	}
	return l
}
