package mesh

import (
	"cmp"
	"slices"

	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
)

// Services returns every service that the scope has clusters for: those imported,
// and the destinations of imported VirtualServices.
func Services(c *memo.Ctx, scope Scope) []*Service { return scopeServices.Get(c, scope) }

var scopeServices = memo.Define("mesh.scopeServices", func(c *memo.Ctx, scope Scope) []*Service {
	listeners := Egresses(c, scope)
	hidden := func(s *Service) bool { return !s.VisibleIn(scope.Namespace) }
	// With no Sidecar, a route can add only a service of the scope's own namespace that is not exported to it.
	importsAll := listeners[0].Listener == nil
	if importsAll && (scope.Gateway || !slices.ContainsFunc(ServicesIn(c, scope.Namespace), hidden)) {
		return listeners[0].Services
	}
	var all []*Service
	at := map[string]int{}
	add := func(s *Service) {
		if i, seen := at[s.Host]; seen {
			all[i] = unionOfViews(c, all[i], s)
			return
		}
		at[s.Host], all = len(all), append(all, s)
	}
	for _, e := range listeners {
		for _, s := range slices.Concat(e.Services, e.routed(c, scope)) {
			add(s)
		}
	}
	return inAgeOrder(all)
}, slices.Equal)

// routed returns the services that the listener's VirtualServices route to, with only
// the ports that they name. If the listener has a port, then only that one, named or not.
func (e Egress) routed(c *memo.Ctx, scope Scope) []*Service {
	var found []*Service
	for _, binding := range EgressBindings(c, scope, e.Index) {
		for _, d := range binding.Ports {
			s, port := routedService(c, scope, d.Host), cmp.Or(e.onlyPort(), d.Port)
			forOthers := d.onlyFrom != "" && d.onlyFrom != scope.Namespace
			if s == nil || s.ExternalName != "" || forOthers {
				continue
			}
			if _, ok := s.Port(port); ok || port == 0 {
				found = append(found, narrow(c, s, s.portsFor(scope, port), everyAlias))
			}
		}
	}
	return found
}

// routedService is the service that a route brings into a scope: that of the scope's
// own namespace, exported or not, else the visible one whose namespace sorts first.
func routedService(c *memo.Ctx, scope Scope, host string) *Service {
	var best *Service
	for _, s := range ServicesNamed(c, host) {
		switch {
		case s.Namespace == scope.Namespace:
			return s
		case !s.VisibleIn(scope.Namespace), best != nil && best.Kubernetes():
		case best == nil, s.Kubernetes(), s.Namespace < best.Namespace:
			best = s
		}
	}
	return best
}

// InScope reports whether the scope has clusters for a host.
func InScope(c *memo.Ctx, scope Scope, host string) bool {
	visible := func(s *Service) bool { return s.ExternalName == "" && s.VisibleIn(scope.Namespace) }
	if len(SidecarOf(c, scope).GetEgress()) == 0 && slices.ContainsFunc(ServicesNamed(c, host), visible) {
		return true // without depending on every other service
	}
	return scopeHosts.Get(c, scope)[host]
}

var scopeHosts = memo.Define("mesh.scopeHosts", func(c *memo.Ctx, scope Scope) map[string]bool {
	hosts := map[string]bool{}
	for _, s := range Services(c, scope) {
		hosts[s.Host] = true
	}
	return hosts
}, deepEqual)

// ServiceFor returns the service that a full host name means in the scope, or nil.
// For an ExternalName Service it is the service behind it. The service
// need not be imported (see InScope), so the answer depends on that host alone.
func ServiceFor(c *memo.Ctx, scope Scope, host string) *Service {
	if s := visibleService(c, scope, Unalias(c, scope, host)); s != nil && s.ExternalName == "" {
		return asSeenIn(c, scope, s)
	}
	return nil
}

// Unalias returns the host that an ExternalName Service stands for, in the registry or not. Any other host stands for itself.
func Unalias(c *memo.Ctx, scope Scope, host string) string {
	var seen []string
	for !slices.Contains(seen, host) {
		s := visibleService(c, scope, host)
		if s == nil || s.ExternalName == "" {
			break
		}
		seen, host = append(seen, host), s.ExternalName
	}
	return host
}

func visibleService(c *memo.Ctx, scope Scope, host string) *Service {
	named := ServicesNamed(c, host)
	if len(named) == 0 {
		return nil
	}
	if len(named) == 1 && named[0].VisibleIn(scope.Namespace) {
		return named[0]
	}
	visible := visibleServices(named, scope.Namespace)
	for _, e := range egressListeners(c, scope) {
		imported := slices.DeleteFunc(slices.Clone(visible), func(s *Service) bool {
			return !e.importsService(scope, s.ServiceID, hostname.Covers)
		})
		if len(imported) > 0 {
			return onePerHost(imported, scope)[0]
		}
	}
	return routedService(c, scope, host)
}

// onePerHost keeps one service for each host that several namespaces define. It prefers the one in a sidecar's own namespace,
// then a Kubernetes Service, then the first. It overwrites the list, which must be in order of precedence.
func onePerHost(list []*Service, scope Scope) []*Service {
	winners := map[string]*Service{} // only of hosts that a ServiceEntry has, since no two Services clash
	for _, s := range list {
		if winners[s.Host] == nil && !s.Kubernetes() {
			winners[s.Host] = s
		}
	}
	if len(winners) == 0 {
		return list
	}
	own := func(s *Service) bool { return !scope.Gateway && s.Namespace == scope.Namespace }
	for _, s := range list {
		if winner := winners[s.Host]; winner != nil && !own(winner) && (own(s) || s.Kubernetes()) {
			winners[s.Host] = s
		}
	}
	return slices.DeleteFunc(list, func(s *Service) bool { return winners[s.Host] != nil && winners[s.Host] != s })
}

// A serviceView is a service with some of its ports and aliases left out. Each mask has one byte for each entry: 1 to keep it.
type serviceView struct {
	id             ServiceID
	ports, aliases string
}

// Scopes that keep the same parts share one pointer.
var serviceViews = memo.Define("mesh.view", func(c *memo.Ctx, v serviceView) *Service {
	whole := ServiceOf(c, v.id)
	if whole == nil {
		return nil
	}
	s := *whole
	s.Ports, s.Aliases = masked(s.Ports, v.ports), masked(s.Aliases, v.aliases)
	return &s
}, deepEqual)

// portsFor returns a filter for the ports that are exported to a scope. If only is not 0, no other port passes.
// A service that is not exported to the scope at all is there because a route names it, and then exportTo limits no port.
func (s *Service) portsFor(scope Scope, only uint32) func(Port) bool {
	return func(p Port) bool {
		return (only == 0 || p.Number == only) && (s.exportsPort(p.Number, scope.Namespace) || !s.VisibleIn(scope.Namespace))
	}
}

func everyAlias(ServiceID) bool { return true }

// asSeenIn leaves out the ports of a service that are not exported to a scope. s must be the whole service, or nil.
func asSeenIn(c *memo.Ctx, scope Scope, s *Service) *Service {
	if s == nil || s.mergedPorts == nil {
		return s
	}
	return narrow(c, s, s.portsFor(scope, 0), everyAlias)
}

// narrow returns a whole service with only the ports and aliases to keep.
func narrow(c *memo.Ctx, s *Service, keepPort func(Port) bool, keepAlias func(ServiceID) bool) *Service {
	ports, aliases := mask(s.Ports, keepPort), mask(s.Aliases, keepAlias)
	if !slices.Contains(ports, 0) && !slices.Contains(aliases, 0) {
		return s
	}
	return serviceViews.Get(c, serviceView{s.ServiceID, string(ports), string(aliases)})
}

// unionOfViews joins two views of one service. If they are of different namespaces, the first wins.
func unionOfViews(c *memo.Ctx, a, b *Service) *Service {
	if a == b || a.ServiceID != b.ServiceID {
		return a
	}
	return narrow(c, ServiceOf(c, a.ServiceID),
		func(p Port) bool { return slices.Contains(a.Ports, p) || slices.Contains(b.Ports, p) },
		func(id ServiceID) bool { return slices.Contains(a.Aliases, id) || slices.Contains(b.Aliases, id) })
}

func mask[T any](list []T, keep func(T) bool) []byte {
	kept := make([]byte, len(list))
	for i, entry := range list {
		if keep(entry) {
			kept[i] = 1
		}
	}
	return kept
}

func masked[T any](list []T, mask string) []T {
	var kept []T
	for i, entry := range list {
		if i < len(mask) && mask[i] == 1 {
			kept = append(kept, entry)
		}
	}
	return kept
}
