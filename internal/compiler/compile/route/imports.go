package route

import (
	"slices"
	"strings"

	"telltale/internal/model/mesh"
)

// imports finds an egress listener's VirtualServices by the services that they name.
type imports struct {
	all       []*mesh.Binding
	claims    mesh.Claims // needed only to settle wildcards
	byHost    map[string][]int
	wildcards []int
}

func newImports(bindings []*mesh.Binding) imports {
	im := imports{all: bindings, byHost: make(map[string][]int, len(bindings))}
	for i, b := range bindings {
		for _, host := range b.Hosts {
			if isWildcard(host) {
				im.wildcards = append(im.wildcards, i)
			} else {
				host = strings.ToLower(host)
				im.byHost[host] = append(im.byHost[host], i)
			}
		}
	}
	if len(im.wildcards) > 0 {
		im.claims = mesh.ClaimsOf(bindings)
	}
	return im
}

// naming returns the VirtualServices that have a host in common with any of the services, in order of precedence.
func (im imports) naming(services []*mesh.Service) []*mesh.Binding {
	var indexes []int
	for _, s := range services {
		host := strings.ToLower(s.Host)
		overlaps := func(own string) bool { return mesh.HostsOverlap(strings.ToLower(own), host) }
		indexes = append(indexes, im.byHost[host]...)
		for _, i := range im.wildcards {
			if slices.ContainsFunc(im.all[i].Hosts, overlaps) {
				indexes = append(indexes, i)
			}
		}
		if !isWildcard(host) {
			continue
		}
		for own, named := range im.byHost {
			if overlaps(own) {
				indexes = append(indexes, named...)
			}
		}
	}
	slices.Sort(indexes)
	found := make([]*mesh.Binding, 0, len(indexes))
	for _, i := range slices.Compact(indexes) {
		found = append(found, im.all[i])
	}
	return found
}

func isWildcard(host string) bool { return strings.HasPrefix(host, "*") }
