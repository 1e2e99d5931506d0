package route

import (
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// hashingRules indexes the DestinationRules that ask for consistent hashing. One with a wildcard host has the key "*".
// Any other has the key "" and the first label of its host, which is the same in the host's short and full forms.
var hashingRules = mesh.NewIndex("route.hashingRules", func(o *resource.Object, _ mesh.Options) []string {
	spec := resource.Spec[*networking.DestinationRule](o)
	subsetHashes := func(s *networking.Subset) bool { return hashes(s.GetTrafficPolicy()) }
	switch {
	case !hashes(spec.GetTrafficPolicy()) && !slices.ContainsFunc(spec.GetSubsets(), subsetHashes):
		return nil
	case hostname.IsWildcard(spec.GetHost()):
		return []string{"*"}
	}
	return []string{firstLabel(spec.GetHost()), ""}
}, resource.DestinationRule)

func firstLabel(host string) string {
	label, _, _ := strings.Cut(host, ".")
	return label
}

func hashes(policy *networking.TrafficPolicy) bool {
	portHashes := func(p *networking.TrafficPolicy_PortTrafficPolicy) bool {
		return p.GetLoadBalancer().GetConsistentHash() != nil
	}
	return policy.GetLoadBalancer().GetConsistentHash() != nil || slices.ContainsFunc(policy.GetPortLevelSettings(), portHashes)
}

// hashingRule returns a host's rule only if some rule for it hashes, so that edits to the others disturb no route.
// As in Istio, a route to an ExternalName Service takes the rule of that name, and not the rule of its target.
func hashingRule(c *memo.Ctx, client mesh.Client, host string) *mesh.DestinationRule {
	if !hashingInUse.Get(c, struct{}{}).covers(c, host) {
		return nil
	}
	service := mesh.ServiceOrAlias(c, client.Scope, host)
	if service == nil || service.ExternalName == "" && !mesh.InScope(c, client.Scope, host) {
		return nil
	}
	return mesh.DestinationRuleFor(c, client, service.ServiceID)
}

func (use hashingUse) covers(c *memo.Ctx, host string) bool {
	return use.byWildcard || use.byName && len(hashingRules.Refs(c, firstLabel(host))) > 0
}

// hashingUse says which sorts of DestinationRule hash anywhere in the mesh. In most meshes none does.
type hashingUse struct{ byWildcard, byName bool }

var hashingInUse = memo.Define("route.hashingInUse", func(c *memo.Ctx, _ struct{}) hashingUse {
	return hashingUse{len(hashingRules.Refs(c, "*")) > 0, len(hashingRules.Refs(c, "")) > 0}
}, memo.Same)

type hashChoice struct {
	hash   *networking.LoadBalancerSettings_ConsistentHashLB
	origin finding.Origin
}

// hashPolicy says what to hash for a subset and port, by the most specific setting. It is nil if nothing.
func hashPolicy(rule *mesh.DestinationRule, subset string, port uint32) (*routev3.RouteAction_HashPolicy, finding.Origin) {
	if rule == nil {
		return nil, finding.Origin{}
	}
	var choice hashChoice
	choice.refine(rule.Spec.GetTrafficPolicy(), rule.PolicyOrigin, port)
	for i, s := range rule.Spec.GetSubsets() {
		if s.GetName() == subset {
			choice.refine(s.GetTrafficPolicy(), rule.SubsetOrigins[i].At(".trafficPolicy"), port)
			break
		}
	}
	return hashKey(choice.hash), choice.origin
}

func (h *hashChoice) refine(policy *networking.TrafficPolicy, origin finding.Origin, port uint32) {
	if hash := policy.GetLoadBalancer().GetConsistentHash(); hash != nil {
		*h = hashChoice{hash, origin.At(".loadBalancer.consistentHash")}
	}
	for i, settings := range policy.GetPortLevelSettings() {
		if hash := settings.GetLoadBalancer().GetConsistentHash(); hash != nil && settings.GetPort().GetNumber() == port {
			*h = hashChoice{hash, origin.At(".portLevelSettings[%d].loadBalancer.consistentHash", i)}
			return
		}
	}
}

func hashKey(in *networking.LoadBalancerSettings_ConsistentHashLB) *routev3.RouteAction_HashPolicy {
	out := &routev3.RouteAction_HashPolicy{}
	switch key := in.GetHashKey().(type) {
	case *networking.LoadBalancerSettings_ConsistentHashLB_HttpHeaderName:
		out.PolicySpecifier = &routev3.RouteAction_HashPolicy_Header_{
			Header: &routev3.RouteAction_HashPolicy_Header{HeaderName: key.HttpHeaderName},
		}
	case *networking.LoadBalancerSettings_ConsistentHashLB_HttpCookie:
		cookie := &routev3.RouteAction_HashPolicy_Cookie{
			Name: key.HttpCookie.GetName(), Path: key.HttpCookie.GetPath(), Ttl: key.HttpCookie.GetTtl(),
		}
		for _, a := range key.HttpCookie.GetAttributes() {
			cookie.Attributes = append(cookie.Attributes, &routev3.RouteAction_HashPolicy_CookieAttribute{
				Name: a.GetName(), Value: a.GetValue(),
			})
		}
		out.PolicySpecifier = &routev3.RouteAction_HashPolicy_Cookie_{Cookie: cookie}
	case *networking.LoadBalancerSettings_ConsistentHashLB_UseSourceIp:
		out.PolicySpecifier = &routev3.RouteAction_HashPolicy_ConnectionProperties_{
			ConnectionProperties: &routev3.RouteAction_HashPolicy_ConnectionProperties{SourceIp: key.UseSourceIp},
		}
	case *networking.LoadBalancerSettings_ConsistentHashLB_HttpQueryParameterName:
		out.PolicySpecifier = &routev3.RouteAction_HashPolicy_QueryParameter_{
			QueryParameter: &routev3.RouteAction_HashPolicy_QueryParameter{Name: key.HttpQueryParameterName},
		}
	default:
		return nil
	}
	return out
}
