package route

import (
	"strings"

	"telltale/internal/base/hostname"
	"telltale/internal/model/mesh"
)

// imports finds an egress listener's routes by the services that they name.
type imports struct {
	all    []*mesh.Binding
	claims mesh.Claims // needed only to settle wildcards
	byHost hostname.Index
}

func newImports(bindings []*mesh.Binding) imports {
	im := imports{all: bindings}
	for i, b := range bindings {
		for _, host := range b.Hosts {
			im.byHost.Add(strings.ToLower(host), i)
		}
	}
	if im.byHost.HasWildcards() {
		im.claims = mesh.ClaimsOf(bindings)
	}
	return im
}

// naming returns the routes that have a host in common with any of the services, in order of precedence.
func (im imports) naming(services []*mesh.Service) []*mesh.Binding {
	hosts := make([]string, len(services))
	for i, s := range services {
		hosts[i] = strings.ToLower(s.Host)
	}
	var found []*mesh.Binding
	for _, i := range im.byHost.Overlapping(hosts...) {
		found = append(found, im.all[i])
	}
	return found
}
