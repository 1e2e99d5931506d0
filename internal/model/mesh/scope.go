package mesh

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// Scope decides what a proxy can see. All proxies of a namespace under the
// same Sidecar resource share one, and so share their outbound config.
type Scope struct {
	Namespace string
	Sidecar   finding.Ref // zero if none applies, as for every gateway
	Gateway   bool
}

// ScopeOf returns the scope of a workload.
func ScopeOf(c *memo.Ctx, class Class) Scope {
	if class.Type == Router {
		return Scope{Namespace: class.Namespace, Gateway: true}
	}
	return scopes.Get(c, labelledIn{class.Namespace, class.Labels})
}

type labelledIn struct {
	namespace string
	labels    Labels
}

// The oldest Sidecar that selects the workload wins, then the namespace's default, then the root namespace's.
var scopes = memo.Define("mesh.scope", func(c *memo.Ctx, w labelledIn) Scope {
	sidecars := Selecting(c, resource.Sidecar, w.namespace, w.labels)
	if len(sidecars) == 0 {
		sidecars = Selecting(c, resource.Sidecar, Config(c).GetRootNamespace(), Labels{})
	}
	if len(sidecars) == 0 {
		return Scope{Namespace: w.namespace}
	}
	i := slices.IndexFunc(sidecars, func(o *resource.Object) bool { return len(Selector(o)) > 0 })
	return Scope{Namespace: w.namespace, Sidecar: sidecars[max(i, 0)].Ref}
}, memo.Same)

// SidecarOf returns the spec of the scope's Sidecar, or nil.
func SidecarOf(c *memo.Ctx, scope Scope) *networking.Sidecar {
	if scope.Sidecar == (finding.Ref{}) {
		return nil
	}
	return resource.Spec[*networking.Sidecar](Object(c, scope.Sidecar))
}

// OutboundPolicy returns what becomes of traffic to unknown hosts: the Sidecar's choice, else the mesh's.
func OutboundPolicy(c *memo.Ctx, scope Scope) *networking.OutboundTrafficPolicy {
	if policy := SidecarOf(c, scope).GetOutboundTrafficPolicy(); policy != nil {
		return policy
	}
	if Config(c).GetOutboundTrafficPolicy().GetMode() == meshconfig.MeshConfig_OutboundTrafficPolicy_REGISTRY_ONLY {
		return registryOnly
	}
	return allowAny
}

var (
	registryOnly = &networking.OutboundTrafficPolicy{Mode: networking.OutboundTrafficPolicy_REGISTRY_ONLY}
	allowAny     = &networking.OutboundTrafficPolicy{Mode: networking.OutboundTrafficPolicy_ALLOW_ANY}
)

// Egress is one egress listener of a scope. With no Sidecar there is one, which takes everything.
type Egress struct {
	Index    int                             // in the Sidecar's spec.egress
	Listener *networking.IstioEgressListener // nil with no Sidecar, or one that has no egress
	// Services are those visible and imported, in order of precedence, and one for each host.
	// A listener with a port has only that port of each.
	Services []*Service
}

// Egresses returns the scope's egress listeners, in order.
func Egresses(c *memo.Ctx, scope Scope) []Egress { return egresses.Get(c, ServiceScope(c, scope)) }

var egresses = memo.Define("mesh.egresses", func(c *memo.Ctx, scope Scope) []Egress {
	list := egressListeners(c, scope)
	for i := range list {
		list[i].Services = list[i].imported(c, scope)
	}
	return list
}, func(a, b []Egress) bool {
	return slices.EqualFunc(a, b, func(a, b Egress) bool {
		return slices.Equal(a.Services, b.Services) && proto.Equal(a.Listener, b.Listener)
	})
})

// egressListeners is Egresses without the services, for a reader that must not depend on them.
func egressListeners(c *memo.Ctx, scope Scope) []Egress {
	written := SidecarOf(c, scope).GetEgress()
	list := make([]Egress, max(len(written), 1))
	for i, listener := range written {
		list[i] = Egress{Index: i, Listener: listener}
	}
	return list
}

// Import is one of an egress listener's hosts. Namespace is a name or "*".
type Import struct{ Namespace, Host string }

// Hosts returns what the listener imports, with "." resolved and "~" left out.
func (e Egress) Hosts(scope Scope) []Import {
	if e.Listener == nil {
		return []Import{{"*", "*"}}
	}
	var imports []Import
	for _, written := range e.Listener.GetHosts() {
		if i, ok := parseImport(written, scope); ok {
			imports = append(imports, i)
		}
	}
	return imports
}

func parseImport(written string, scope Scope) (Import, bool) {
	namespace, host, ok := strings.Cut(written, "/")
	if namespace == "." {
		namespace = scope.Namespace
	}
	return Import{namespace, host}, ok && namespace != "~"
}

// Imports reports whether an egress listener's hosts import a host that is defined in that namespace.
// A wildcard host is imported if any part of it is, which is the rule for VirtualServices.
func (e Egress) Imports(scope Scope, namespace, host string) bool {
	return e.importsService(scope, ServiceID{host, namespace}, hostname.Overlap)
}

func (e Egress) importsService(scope Scope, id ServiceID, match func(imported, host string) bool) bool {
	return e.Listener == nil || slices.ContainsFunc(e.Listener.GetHosts(), func(written string) bool {
		i, ok := parseImport(written, scope)
		return ok && (i.Namespace == "*" || i.Namespace == id.Namespace) && match(i.Host, id.Host)
	})
}

// candidates returns the services that the import may match. It reads as little of the registry as it can.
func (i Import) candidates(c *memo.Ctx) []*Service {
	switch {
	case !hostname.IsWildcard(i.Host):
		return ServicesNamed(c, i.Host)
	case i.Namespace != "*":
		return ServicesIn(c, i.Namespace)
	case i.Host == "*":
		return AllServices(c)
	}
	return servicesUnder.Get(c, i.Host)
}

var servicesUnder = memo.Define("mesh.servicesUnder", func(c *memo.Ctx, wildcard string) []*Service {
	return slices.DeleteFunc(slices.Clone(AllServices(c)), func(s *Service) bool { return !hostname.Covers(wildcard, s.Host) })
}, slices.Equal)

// onlyPort is the one port of its services that the listener takes, or 0 for all.
func (e Egress) onlyPort() uint32 {
	if ParseProtocol(e.Listener.GetPort().GetProtocol()) == HTTPProxy {
		return 0
	}
	return e.Listener.GetPort().GetNumber()
}

func (e Egress) imported(c *memo.Ctx, scope Scope) []*Service {
	var found []*Service
	imports, port := e.Hosts(scope), e.onlyPort()
	for _, i := range imports {
		candidates := i.candidates(c)
		found = slices.Grow(found, len(candidates))
		for _, s := range candidates {
			_, hasPort := s.Port(port)
			portFits := port == 0 || hasPort && s.exportsPort(port, scope.Namespace)
			if portFits && e.importsService(scope, s.ServiceID, hostname.Covers) {
				found = append(found, s)
			}
		}
	}
	if len(imports) > 1 {
		found = inAgeOrder(found)
	}
	found = onePerHost(visibleServices(found, scope.Namespace), scope)
	found = slices.DeleteFunc(found, func(s *Service) bool { return s.ExternalName != "" })
	for i, s := range found {
		if port != 0 || len(s.Aliases) > 0 || s.mergedPorts != nil {
			found[i] = narrow(c, s, s.portsFor(scope, port), func(alias ServiceID) bool {
				// An alias is imported as if it were of its target's namespace.
				return e.importsService(scope, ServiceID{alias.Host, s.Namespace}, hostname.Covers)
			})
		}
	}
	return found
}
