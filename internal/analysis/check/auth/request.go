package auth

import (
	"slices"
	"strconv"
	"strings"

	api "istio.io/api/security/v1beta1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// request is what the manifests show of a request.
type request struct {
	port uint32
	// anonymous is set if it is known to have no certificate, and from if it is known to have that workload's.
	anonymous bool
	from      *mesh.Workload
	// plain is set if it is known not to use TLS.
	plain bool
	// authorities are the Host headers that it may have; none if that is not known.
	authorities []string
}

// allowedBy reports whether one of the rules may match.
func (r request) allowedBy(c *memo.Ctx, rules []facts.AuthzRule) bool {
	return slices.ContainsFunc(rules, func(rule facts.AuthzRule) bool {
		return rule.Holds(func(t facts.AuthzCondition) bool { return r.passes(c, t, true) })
	})
}

// passes reports whether the request meets a condition. It returns unknown if too little is known of the request.
func (r request) passes(c *memo.Ctx, t facts.AuthzCondition, unknown bool) bool {
	var matches func(pattern string) bool
	switch {
	case t.Key == facts.KeyPort && r.port != 0:
		matches = func(pattern string) bool { return pattern == strconv.Itoa(int(r.port)) }
	case t.Key == facts.KeyHost && len(r.authorities) > 0:
		return slices.ContainsFunc(r.authorities, func(host string) bool {
			return slices.ContainsFunc(t.Values, func(pattern string) bool {
				return facts.Glob(strings.ToLower(pattern), strings.ToLower(host))
			}) != t.Negated
		})
	case t.IsIdentity() && r.anonymous, t.Key == "connection.sni" && r.plain:
		return t.Negated
	case r.from == nil:
		return unknown
	case t.Key == facts.KeyNamespace:
		matches = func(pattern string) bool {
			return facts.Glob(pattern, r.from.Object.Namespace) || strings.Contains(strings.Trim(pattern, "*"), "*") && unknown
		}
	case t.Key == facts.KeyServiceAccount:
		matches = func(pattern string) bool {
			return pattern == r.from.Object.Namespace+"/"+r.from.ServiceAccount ||
				pattern == r.from.ServiceAccount && t.At.Object.Namespace == r.from.Object.Namespace
		}
	case t.Key == facts.KeyPrincipal:
		matches = func(pattern string) bool {
			domains := append(security.TrustDomains(mesh.Config(c)), "cluster.local")
			if written, _, _ := strings.Cut(pattern, "/"); !facts.SureOfMeshConfig(c) {
				domains = append(domains, written)
			}
			return slices.ContainsFunc(domains, func(domain string) bool { return facts.Glob(pattern, principal(domain, r.from)) })
		}
	default:
		return unknown
	}
	return slices.ContainsFunc(t.Values, matches) != t.Negated
}

func principal(domain string, w *mesh.Workload) string {
	return domain + "/ns/" + w.Object.Namespace + "/sa/" + w.ServiceAccount
}

// enforced returns the policies of one action that are in force on a workload, the narrowest first.
func enforced(c *memo.Ctx, w *mesh.Workload, action api.AuthorizationPolicy_Action) []*resource.Object {
	all := lists.Filter(facts.PoliciesOn(c, resource.AuthorizationPolicy, w), func(o *resource.Object) bool {
		return facts.Authorization(o).GetAction() == action && !security.DryRun(o)
	})
	slices.SortStableFunc(all, func(a, b *resource.Object) int { return len(mesh.Selector(b)) - len(mesh.Selector(a)) })
	return all
}
