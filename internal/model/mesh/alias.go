package mesh

import (
	"slices"

	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
)

// EgressAliases returns the ExternalName Services that an egress listener imports, oldest first.
// They have no clusters, but a VirtualService may give them routes of their own.
func EgressAliases(c *memo.Ctx, scope Scope, egress int) []*Service {
	return egressAliases.Get(c, egressKey{scope: ServiceScope(c, scope), index: egress})
}

var egressAliases = memo.Define("mesh.egressAliases", func(c *memo.Ctx, key egressKey) []*Service {
	listeners := egressListeners(c, key.scope)
	if key.index >= len(listeners) {
		return nil
	}
	var found []*Service
	e := listeners[key.index]
	for _, i := range e.Hosts(key.scope) {
		for _, s := range i.candidates(c) {
			if s.ExternalName != "" && s.VisibleIn(key.scope.Namespace) && e.importsService(key.scope, s.ServiceID, hostname.Covers) {
				found = append(found, s)
			}
		}
	}
	return inAgeOrder(found)
}, slices.Equal)

// ServiceOrAlias is ServiceFor, except that an ExternalName Service stands for itself.
func ServiceOrAlias(c *memo.Ctx, scope Scope, host string) *Service {
	return asSeenIn(c, scope, visibleService(c, scope, host))
}
