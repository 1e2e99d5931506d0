package security

import (
	"fmt"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	netrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const (
	httpRBACFilter    = "envoy.filters.http.rbac"
	networkRBACFilter = "envoy.filters.network.rbac"
	tcpStatPrefix     = "tcp."
)

// ruleSet is the policies of one action, as one RBAC engine takes them.
type ruleSet struct {
	rbac    *rbacv3.RBAC // nil if no policy is in the set, which is not the same as having no rules
	marks   compiled.Marks
	origins []finding.Origin // each policy in the set
}

// engine is the config of one RBAC filter.
type engine struct {
	enforced, shadow ruleSet
	shadowPrefix     string
}

// actionOf says what a policy does. An invalid one denies, unless it could never have refused anything.
func actionOf(policy *resource.Object) api.AuthorizationPolicy_Action {
	action := resource.Spec[*api.AuthorizationPolicy](policy).GetAction()
	if policy.Invalid && action != api.AuthorizationPolicy_AUDIT {
		return api.AuthorizationPolicy_DENY
	}
	return action
}

// newEngine compiles policies that all have one action.
func newEngine(action rbacv3.RBAC_Action, policies []*resource.Object, scope ruleScope) engine {
	var e engine
	for _, policy := range policies {
		set := &e.enforced
		if policy.Kind == resource.AuthorizationPolicy && mesh.DryRun(policy) {
			set = &e.shadow
		}
		set.add(action, policy, scope, "", "")
	}
	switch {
	case e.shadow.rbac == nil || action == rbacv3.RBAC_ALLOW:
		e.shadowPrefix = "istio_dry_run_allow_"
	case action == rbacv3.RBAC_DENY:
		e.shadowPrefix = "istio_dry_run_deny_"
	}
	return e
}

// add puts a policy's rules in the set, with before and after around the name of each.
func (s *ruleSet) add(action rbacv3.RBAC_Action, policy *resource.Object, scope ruleScope, before, after string) {
	if s.rbac == nil {
		s.rbac = &rbacv3.RBAC{Action: action, Policies: map[string]*rbacv3.Policy{}}
	}
	s.origins = append(s.origins, policy.At("spec"))
	put := func(label string, rule compiled.Marked[*rbacv3.Policy]) {
		name := fmt.Sprintf("%sns[%s]-policy[%s]-%s%s", before, policy.Namespace, policy.Name, label, after)
		s.rbac.Policies[name] = rule.Value
		s.marks.Nest(compiled.Key("policies", name), rule.Marks)
	}
	rules := mesh.AuthzRulesOf(policy)
	switch {
	case policy.Invalid:
		put("invalid["+policy.Kind+"]", constantRule(permissions.always(), principals.always(), policy))
		return
	case len(rules) == 0:
		put("rule[0]", constantRule(permissions.not(permissions.always()), principals.not(principals.always()), policy))
	}
	scope.allow = action == rbacv3.RBAC_ALLOW
	for i, rule := range rules {
		if rule, ok := scope.compileRule(rule); ok {
			put(compiled.Index("rule", i), rule)
		}
	}
}

func constantRule(what *rbacv3.Permission, who *rbacv3.Principal, policy *resource.Object) compiled.Marked[*rbacv3.Policy] {
	rule := &rbacv3.Policy{Permissions: []*rbacv3.Permission{what}, Principals: []*rbacv3.Principal{who}}
	return compiled.Part(rule, policy.At("spec"))
}

// marks blames the filter as a whole on every policy in it, since that is who refuses a request that no ALLOW rule matches.
func (e engine) marks() compiled.Marks {
	var marks compiled.Marks
	for _, set := range []ruleSet{e.enforced, e.shadow} {
		for _, origin := range set.origins {
			marks.Add("", origin)
		}
	}
	for _, origin := range e.enforced.origins {
		marks.Add("typed_config.rules", origin)
	}
	marks.Nest("typed_config.rules", e.enforced.marks)
	marks.Nest("typed_config.shadow_rules", e.shadow.marks)
	return marks
}

func (e engine) httpFilter() HTTPFilter {
	config := &httprbacv3.RBAC{Rules: e.enforced.rbac, ShadowRules: e.shadow.rbac, ShadowRulesStatPrefix: e.shadowPrefix}
	return NewHTTPFilter(httpRBACFilter, config, e.marks())
}

func (e engine) networkFilter() NetworkFilter {
	config := &netrbacv3.RBAC{
		Rules: e.enforced.rbac, ShadowRules: e.shadow.rbac,
		ShadowRulesStatPrefix: e.shadowPrefix, StatPrefix: tcpStatPrefix,
	}
	return NewNetworkFilter(networkRBACFilter, config, e.marks())
}
