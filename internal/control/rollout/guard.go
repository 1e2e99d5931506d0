package rollout

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/admission"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// mayGuard reports whether an object is of a kind that exists to keep requests or edits out.
func mayGuard(o *resource.Object) bool {
	if o == nil {
		return false
	}
	return resource.IsSecurityPolicy(o.Kind) || o.AddsRequiredFilter() || o.Ref == resource.MeshConfigRef || admission.IsRule(o)
}

// isGuard is mayGuard for a version that takes effect.
func isGuard(o *resource.Object) bool {
	return mayGuard(o) && len(mesh.Selectors(o)) > 0
}

// guardsInPart reports whether an object that is no guard has a part that keeps requests out, or that keeps guards in effect.
func guardsInPart(o *resource.Object) bool {
	switch o.Kind {
	case resource.Gateway, resource.KubernetesGateway, resource.ListenerSet:
		return slices.ContainsFunc(mesh.WrittenListeners(o), func(l *mesh.Listener) bool { return l.TLS != nil })
	case resource.VirtualService:
		return slices.ContainsFunc(mesh.WrittenRoute(o, mesh.Options{}).HTTP, refuses)
	case resource.Sidecar:
		return sidecarOpening(o, nil) != ""
	}
	return o.Kind == resource.Namespace
}

// opening says what a step's wanted version would let in that is kept out now. It is empty if there is nothing.
// Where that cannot be worked out, as for a patch, it assumes the worst.
func (p *plan) opening(s *step) string {
	old, next := s.before.effect, s.wanted
	switch s.ref.Kind {
	case resource.AuthorizationPolicy:
		return p.authorizationOpening(s)
	case resource.PeerAuthentication:
		return p.peerOpening(s)
	case resource.RequestAuthentication:
		return p.tokenOpening(s)
	case resource.EnvoyFilter, resource.WasmPlugin:
		return p.filterOpening(s)
	case resource.Gateway:
		return gatewayOpening(old, next)
	case resource.KubernetesGateway, resource.ListenerSet:
		return apiGatewayOpening(old, next)
	case resource.BackendTLSPolicy:
		return p.backendTLSOpening(s)
	case resource.ReferenceGrant:
		return grantOpening(old, next)
	case resource.VirtualService, resource.HTTPRoute, resource.GRPCRoute:
		return routeOpening(mesh.WrittenRoute(old, p.mesh), mesh.WrittenRoute(next, p.mesh))
	case resource.Sidecar:
		return sidecarOpening(old, next)
	case resource.Namespace:
		return p.namespaceOpening(old, next)
	}
	switch {
	case old == nil:
	case s.ref == resource.MeshConfigRef:
		return meshConfigOpening(old, next)
	case admission.IsRule(old):
		return "edits that it refuses may be admitted"
	}
	return ""
}

// logOpening tells of each guard that goes, and of each edit that makes one let in more.
func (p *plan) logOpening(s *step) {
	old := s.before.effect
	if old == nil || sameContent(old, s.wanted) || !discovered(p.c, s.ref) {
		return
	}
	if s.wanted != nil && !isGuard(old) && !guardsInPart(old) {
		return
	}
	switch opening := p.opening(s); {
	case opening != "" && s.wanted == nil:
		p.log.Warn("guard removed", "object", s.ref.String(), "opens", opening)
	case opening != "":
		p.log.Info("guard changed", "object", s.ref.String(), "opens", opening)
	case s.wanted == nil && isGuard(s.before.effect):
		p.log.Info("guard removed", "object", s.ref.String(), "opens", "nothing")
	}
}

func (p *plan) filterOpening(s *step) string {
	old := s.before.effect
	if !isGuard(old) {
		return ""
	}
	doesAsMuch := func(o *resource.Object) bool {
		if before, isPatch := old.Spec.(*networking.EnvoyFilter); isPatch {
			return !old.Invalid && containsAll(resource.Spec[*networking.EnvoyFilter](o).GetConfigPatches(), before.GetConfigPatches())
		}
		return !old.Invalid && proto.Equal(resource.Spec[proto.Message](o), resource.Spec[proto.Message](old))
	}
	if selected := p.scopeOf(old); !p.isCovered(old.Kind, selected, doesAsMuch) {
		return fmt.Sprintf("whatever its filters refuse may reach %s", selected)
	}
	return ""
}

func containsAll[T proto.Message](all, some []T) bool {
	return lists.All(some, func(wanted T) bool {
		return slices.ContainsFunc(all, func(item T) bool { return proto.Equal(item, wanted) })
	})
}

func gatewayOpening(old, next *resource.Object) string {
	if next == nil {
		return ""
	}
	for _, listener := range mesh.WrittenListeners(next) {
		known := old != nil && slices.ContainsFunc(mesh.WrittenListeners(old), func(was *mesh.Listener) bool {
			samePort := was.Port == listener.Port && was.Protocol == listener.Protocol && was.Bind == listener.Bind
			return samePort && proto.Equal(was.TLS, listener.TLS) && lists.Subset(listener.Hosts, was.Hosts)
		})
		if !known {
			return fmt.Sprintf("the gateway takes more on port %d", listener.Port)
		}
	}
	return ""
}

// routeOpening looks for a refusal that is gone, and for requests that a gateway would newly pass on.
func routeOpening(old, next *mesh.Route) string {
	for _, rule := range lists.Filter(old.HTTP, refuses) {
		if !rulesTake(lists.Filter(next.HTTP, refuses), rule) {
			return fmt.Sprintf("requests that it answers with %d may be routed", rule.DirectResponse.GetStatus())
		}
	}
	if lists.All(next.Parents, func(parent mesh.Parent) bool { return parent == mesh.Sidecars }) {
		return ""
	}
	routedBefore := func(rule *mesh.RouteRule) bool { return rulesTake(lists.Filter(old.HTTP, passesOn), rule) }
	reachesNoFurther := lists.Subset(next.Parents, old.Parents) && lists.Subset(next.Hosts, old.Hosts)
	if reachesNoFurther && lists.All(lists.Filter(next.HTTP, passesOn), routedBefore) {
		return ""
	}
	return "a gateway routes more requests for " + strings.Join(next.Hosts, ", ")
}

func refuses(rule *mesh.RouteRule) bool {
	status := rule.DirectResponse.GetStatus()
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

func passesOn(rule *mesh.RouteRule) bool {
	return len(rule.Backends) > 0 || rule.Delegate != finding.Ref{}
}

// rulesTake reports whether every request that meets one rule also meets one of some others.
func rulesTake(others []*mesh.RouteRule, one *mesh.RouteRule) bool {
	return lists.All(one.MatchesOrAny(), func(narrow mesh.Match) bool {
		return slices.ContainsFunc(others, func(other *mesh.RouteRule) bool {
			return slices.ContainsFunc(other.MatchesOrAny(), func(wide mesh.Match) bool { return wide.CoversRequests(narrow) })
		})
	})
}

func sidecarOpening(old, next *resource.Object) string {
	before, after := resource.Spec[*networking.Sidecar](old), resource.Spec[*networking.Sidecar](next)
	confines := func(sidecar *networking.Sidecar) bool {
		policy := sidecar.GetOutboundTrafficPolicy()
		return policy != nil && policy.GetMode() == networking.OutboundTrafficPolicy_REGISTRY_ONLY
	}
	if confines(before) && !confines(after) {
		return "its workloads may call hosts that are not in the registry"
	}
	for _, listener := range before.GetIngress() {
		if listener.GetTls() != nil && !containsAll(after.GetIngress(), []*networking.IstioIngressListener{listener}) {
			return fmt.Sprintf("port %d may no longer require TLS", listener.GetPort().GetNumber())
		}
	}
	return ""
}

// namespaceOpening looks for guards that lose their effect, because the discoverySelectors no longer select their namespace.
func (p *plan) namespaceOpening(old, next *resource.Object) string {
	config := mesh.Config(p.c)
	if !mesh.Discovers(config, old) || mesh.Discovers(config, next) {
		return ""
	}
	for ref, t := range p.tracks {
		if ref.Namespace == next.Name && isGuard(p.eventual(t)) {
			return "the discoverySelectors leave out " + next.Name + ", so that its guards have no effect"
		}
	}
	return ""
}

func meshConfigOpening(old, next *resource.Object) string {
	guarding := func(o *resource.Object) *meshconfig.MeshConfig {
		c := resource.MeshConfig(o)
		return &meshconfig.MeshConfig{
			PathNormalization: c.GetPathNormalization(), OutboundTrafficPolicy: c.GetOutboundTrafficPolicy(), MeshMTLS: c.GetMeshMTLS(),
			RootNamespace: c.GetRootNamespace(), DiscoverySelectors: c.GetDiscoverySelectors(), EnableAutoMtls: c.GetEnableAutoMtls(),
			TrustDomain: c.GetTrustDomain(), TrustDomainAliases: c.GetTrustDomainAliases(), CaCertificates: c.GetCaCertificates(),
			DefaultConfig: &meshconfig.ProxyConfig{GatewayTopology: c.GetDefaultConfig().GetGatewayTopology()},
		}
	}
	if proto.Equal(guarding(old), guarding(next)) {
		return ""
	}
	return "settings that policies rely on change, such as path normalization, trust or the root namespace"
}
