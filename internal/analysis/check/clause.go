package check

import (
	"slices"
	"strconv"
	"strings"

	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func authorization(o *resource.Object) *api.AuthorizationPolicy {
	return resource.Spec[*api.AuthorizationPolicy](o)
}

// test is one field of a rule, under the key that a condition would use for it.
type test struct {
	key     string
	values  []string
	negated bool
	at      finding.Origin
}

const (
	byPrincipal, byNamespace, byAccount = "source.principal", "source.namespace", "source.serviceAccount"
	byAddress, byClientAddress, byPort  = "source.ip", "remote.ip", "destination.port"
	byToken, byHost, byMethod, byPath   = "request.auth.principal", "request.host", "request.method", "request.path"
)

func (t test) http() bool     { return strings.HasPrefix(t.key, "request.") }
func (t test) token() bool    { return strings.HasPrefix(t.key, "request.auth.") }
func (t test) identity() bool { return strings.HasPrefix(t.key, "source.") && t.key != byAddress }

func (t test) value(i int) finding.Origin { return t.at.At("[%d]", i) }

// clause is a rule's tests. It matches if all of when do, and all of some one from, and all of some one to.
type clause struct {
	from, to [][]test
	when     []test
	at       finding.Origin
}

func (r clause) tests() []test {
	return slices.Concat(slices.Concat(r.from...), slices.Concat(r.to...), r.when)
}

// holds evaluates the rule, given the outcome of each test.
func (r clause) holds(passes func(test) bool) bool {
	anyOf := func(groups [][]test) bool {
		return len(groups) == 0 || slices.ContainsFunc(groups, func(group []test) bool { return every(group, passes) })
	}
	return anyOf(r.from) && anyOf(r.to) && every(r.when, passes)
}

func testsOf(at finding.Origin, key, field string, values, notValues []string) []test {
	if len(values)+len(notValues) == 0 {
		return nil
	}
	all := []test{{key, values, false, at.At(".%s", field)}, {key, notValues, true, at.At(".not%s%s", strings.ToUpper(field[:1]), field[1:])}}
	return where(all, func(t test) bool { return len(t.values) > 0 })
}

func clausesOf(o *resource.Object) []clause {
	var clauses []clause
	for i, rule := range authorization(o).GetRules() {
		r := clause{at: o.At("spec.rules[%d]", i)}
		for j, from := range rule.GetFrom() {
			s, at := from.GetSource(), r.at.At(".from[%d].source", j)
			r.from = append(r.from, slices.Concat(
				testsOf(at, byPrincipal, "principals", s.GetPrincipals(), s.GetNotPrincipals()),
				testsOf(at, byNamespace, "namespaces", s.GetNamespaces(), s.GetNotNamespaces()),
				testsOf(at, byAccount, "serviceAccounts", s.GetServiceAccounts(), s.GetNotServiceAccounts()),
				testsOf(at, "source.trustDomain", "trustDomains", s.GetTrustDomains(), s.GetNotTrustDomains()),
				testsOf(at, byToken, "requestPrincipals", s.GetRequestPrincipals(), s.GetNotRequestPrincipals()),
				testsOf(at, byAddress, "ipBlocks", s.GetIpBlocks(), s.GetNotIpBlocks()),
				testsOf(at, byClientAddress, "remoteIpBlocks", s.GetRemoteIpBlocks(), s.GetNotRemoteIpBlocks()),
			))
		}
		for j, to := range rule.GetTo() {
			op, at := to.GetOperation(), r.at.At(".to[%d].operation", j)
			r.to = append(r.to, slices.Concat(
				testsOf(at, byHost, "hosts", op.GetHosts(), op.GetNotHosts()), testsOf(at, byMethod, "methods", op.GetMethods(), op.GetNotMethods()),
				testsOf(at, byPath, "paths", op.GetPaths(), op.GetNotPaths()), testsOf(at, byPort, "ports", op.GetPorts(), op.GetNotPorts()),
			))
		}
		for j, when := range rule.GetWhen() {
			r.when = append(r.when, testsOf(r.at.At(".when[%d]", j), when.GetKey(), "values", when.GetValues(), when.GetNotValues())...)
		}
		clauses = append(clauses, r)
	}
	return clauses
}

// glob matches as Istio does: a * counts only at the start or the end, and alone it needs some value.
func glob(pattern, value string) bool {
	switch {
	case pattern == "*":
		return value != ""
	case strings.HasPrefix(pattern, "*"):
		return strings.HasSuffix(value, pattern[1:])
	case strings.HasSuffix(pattern, "*"):
		return strings.HasPrefix(value, pattern[:len(pattern)-1])
	}
	return pattern == value
}

// request is as much of a request as the manifests tell.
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
func (r request) allowedBy(c *memo.Ctx, rules []clause) bool {
	return slices.ContainsFunc(rules, func(rule clause) bool { return rule.holds(func(t test) bool { return r.passes(c, t, true) }) })
}

// passes gives the outcome of a test, or unknown if the request does not tell.
func (r request) passes(c *memo.Ctx, t test, unknown bool) bool {
	var matches func(pattern string) bool
	switch {
	case t.key == byPort && r.port != 0:
		matches = func(pattern string) bool { return pattern == strconv.Itoa(int(r.port)) }
	case t.key == byHost && len(r.authorities) > 0:
		return slices.ContainsFunc(r.authorities, func(host string) bool {
			return slices.ContainsFunc(t.values, func(pattern string) bool { return glob(strings.ToLower(pattern), strings.ToLower(host)) }) != t.negated
		})
	case t.identity() && r.anonymous, t.key == "connection.sni" && r.plain:
		return t.negated
	case r.from == nil:
		return unknown
	case t.key == byNamespace:
		matches = func(pattern string) bool {
			return glob(pattern, r.from.Object.Namespace) || strings.Contains(strings.Trim(pattern, "*"), "*") && unknown
		}
	case t.key == byAccount:
		matches = func(pattern string) bool {
			return pattern == r.from.Object.Namespace+"/"+r.from.ServiceAccount || pattern == r.from.ServiceAccount && t.at.Object.Namespace == r.from.Object.Namespace
		}
	case t.key == byPrincipal:
		matches = func(pattern string) bool {
			domains := append(security.TrustDomains(mesh.Config(c)), "cluster.local")
			if written, _, _ := strings.Cut(pattern, "/"); !knowsMeshConfig(c) && !whole(c, rootNamespace(c)) {
				domains = append(domains, written)
			}
			return slices.ContainsFunc(domains, func(domain string) bool { return glob(pattern, principal(domain, r.from)) })
		}
	default:
		return unknown
	}
	return slices.ContainsFunc(t.values, matches) != t.negated
}

func principal(domain string, w *mesh.Workload) string {
	return domain + "/ns/" + w.Object.Namespace + "/sa/" + w.ServiceAccount
}

// enforced returns the policies of one action that are in force on a workload, the narrowest first.
func enforced(c *memo.Ctx, w *mesh.Workload, action api.AuthorizationPolicy_Action) []*resource.Object {
	all := where(policiesOn(c, resource.AuthorizationPolicy, w), func(o *resource.Object) bool {
		return authorization(o).GetAction() == action && !security.DryRun(o)
	})
	slices.SortStableFunc(all, func(a, b *resource.Object) int { return len(mesh.Selector(b)) - len(mesh.Selector(a)) })
	return all
}

func clausesIn(policies []*resource.Object) []clause {
	return slices.Concat(each(policies, clausesOf)...)
}

func (p *pass) action() api.AuthorizationPolicy_Action { return authorization(p.o).GetAction() }

func (p *pass) allows() bool { return p.action() == api.AuthorizationPolicy_ALLOW }

// guards reports whether the policy can refuse a request.
func (p *pass) guards() bool {
	return p.action() != api.AuthorizationPolicy_AUDIT && !security.DryRun(p.o)
}
