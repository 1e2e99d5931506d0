// Package security compiles RequestAuthentication and AuthorizationPolicy into Envoy
// filters, and holds the TLS parts that listeners and clusters share.
//
// It fails closed: a policy that is invalid, or whose keys or provider are missing,
// refuses the traffic that it would have judged. It builds filters and leaves placing them to others.
package security

import (
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// HTTPFilter is an HTTP filter with its provenance.
type HTTPFilter = compiled.Marked[*hcmv3.HttpFilter]

// NetworkFilter is a network filter with its provenance.
type NetworkFilter = compiled.Marked[*listenerv3.Filter]

// NewHTTPFilter packs a filter's config. The paths of marks start at the filter.
func NewHTTPFilter(name string, config proto.Message, marks compiled.Marks) HTTPFilter {
	typed := &hcmv3.HttpFilter_TypedConfig{TypedConfig: compiled.Any(config)}
	return HTTPFilter{Value: &hcmv3.HttpFilter{Name: name, ConfigType: typed}, Marks: marks}
}

// NewNetworkFilter packs a filter's config. The paths of marks start at the filter.
func NewNetworkFilter(name string, config proto.Message, marks compiled.Marks) NetworkFilter {
	typed := &listenerv3.Filter_TypedConfig{TypedConfig: compiled.Any(config)}
	return NetworkFilter{Value: &listenerv3.Filter{Name: name, ConfigType: typed}, Marks: marks}
}

// Filters guard a workload's inbound or gateway chains. They run in the order
// custom, authn, authz, and are kept apart so that Wasm plugins can go between.
type Filters struct {
	CustomHTTP, AuthnHTTP, AuthzHTTP []HTTPFilter
	CustomTCP, AuthzTCP              []NetworkFilter
}

// None is the filters of a chain that no policy guards.
var None = &Filters{}

// FiltersOf returns a workload's filters. Workloads under the same policies get the same pointer.
func FiltersOf(c *memo.Ctx, class mesh.Class) *Filters {
	return filters.Get(c, guarded{
		authn:   mesh.AudienceOf(c, resource.RequestAuthentication, class.Namespace, class.Labels),
		authz:   mesh.AudienceOf(c, resource.AuthorizationPolicy, class.Namespace, class.Labels),
		gateway: class.Type == mesh.Router,
	})
}

type guarded struct {
	authn, authz mesh.Audience
	gateway      bool
}

var filters = memo.Define("security.filters", compileFilters, func(a, b *Filters) bool {
	return compiled.SameParts(a.CustomHTTP, b.CustomHTTP) && compiled.SameParts(a.AuthnHTTP, b.AuthnHTTP) &&
		compiled.SameParts(a.AuthzHTTP, b.AuthzHTTP) &&
		compiled.SameParts(a.CustomTCP, b.CustomTCP) && compiled.SameParts(a.AuthzTCP, b.AuthzTCP)
})

// evaluationOrder has the actions that Envoy's RBAC enforces by itself.
var evaluationOrder = []struct {
	policy api.AuthorizationPolicy_Action
	envoy  rbacv3.RBAC_Action
}{
	{api.AuthorizationPolicy_AUDIT, rbacv3.RBAC_LOG},
	{api.AuthorizationPolicy_DENY, rbacv3.RBAC_DENY},
	{api.AuthorizationPolicy_ALLOW, rbacv3.RBAC_ALLOW},
}

func compileFilters(c *memo.Ctx, key guarded) *Filters {
	byAction := map[api.AuthorizationPolicy_Action][]*resource.Object{}
	for _, policy := range key.authz.Policies(c) {
		action := actionOf(policy)
		byAction[action] = append(byAction[action], policy)
	}
	var authn []*resource.Object
	for _, policy := range key.authn.Policies(c) {
		if policy.Invalid {
			byAction[api.AuthorizationPolicy_DENY] = append(byAction[api.AuthorizationPolicy_DENY], policy)
		} else {
			authn = append(authn, policy)
		}
	}
	if len(authn) == 0 && len(byAction) == 0 {
		return None
	}
	domains := mesh.OwnDomainsOf(c)
	httpScope, tcpScope := ruleScope{trustDomains: domains}, ruleScope{trustDomains: domains, tcp: true}
	f := &Filters{AuthnHTTP: jwtFilters(c, authn, key.gateway)}
	f.addCustom(c, byAction[api.AuthorizationPolicy_CUSTOM], httpScope, tcpScope)
	for _, action := range evaluationOrder {
		if policies := byAction[action.policy]; len(policies) > 0 {
			f.AuthzHTTP = append(f.AuthzHTTP, newEngine(action.envoy, policies, httpScope).httpFilter())
			f.AuthzTCP = append(f.AuthzTCP, newEngine(action.envoy, policies, tcpScope).networkFilter())
		}
	}
	return f
}
