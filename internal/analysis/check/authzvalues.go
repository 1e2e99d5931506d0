package check

import (
	"regexp"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/model/mesh"
)

// ruleValues asks whether any request can have each value that a rule tests for.
func ruleValues(p *pass) {
	for _, rule := range clausesOf(p.o) {
		for _, t := range rule.tests() {
			for i := range t.values {
				p.ruleValue(t, i)
			}
			switch t.key {
			case byHost:
				p.hostVariants(t)
			case byAddress, byClientAddress:
				p.addresses(t)
			case byMethod:
				p.grpcMethods(t)
			}
			if name := dottedClaim.FindStringSubmatch(t.key); name != nil {
				p.never(t, 0, "a dot is part of a claim's name, and does not reach into %s", name[1]).fix("write request.auth.claims[%s][%s]", name[1], name[2])
			}
		}
	}
}

// never reports a value that nothing matches. That shuts callers out of an ALLOW rule, and leaves a hole in any other.
func (p *pass) never(t test, i int, format string, args ...any) *draft {
	d := p.report(finding.RuleNeverMatches, t.value(i), format, args...)
	if p.allows() != t.negated {
		return d.so("the requests that it was meant for get 403").when(!p.guards(), finding.Warning)
	}
	return d.so("the requests that it was meant for are not stopped").when(true, finding.Warning)
}

var regexLike = regexp.MustCompile(`\.\*|\.\+|^\^|\$$|\[.*\]|\(.*\|.*\)|/:\w`)

func (p *pass) ruleValue(t test, i int) {
	value := t.values[i]
	inner := strings.TrimSuffix(value, "*")
	if strings.HasPrefix(value, "*") {
		inner = value[1:]
	}
	switch {
	case t.key == byPrincipal && strings.HasPrefix(value, "spiffe://"):
		p.never(t, i, "Istio puts spiffe:// before a principal itself, so this one never matches").fix("write %s", strings.TrimPrefix(value, "spiffe://"))
	case t.key == byPath && strings.Contains(value, "{*"), t.key == byNamespace && strings.Contains(value, "*"):
	case strings.Contains(inner, "*") && t.key == byPath:
		p.never(t, i, "a * is a wildcard only at the start or at the end; in %q it is an ordinary character", value).fix("use {*} for one segment, or {**} for several")
	case strings.Contains(inner, "*") && t.key != byToken:
		p.never(t, i, "a * is a wildcard only at the start or at the end; in %q it is an ordinary character", value).fix("use one *, or test the parts separately, such as namespaces")
	case t.key == byPath && strings.Contains(value, "?"):
		p.never(t, i, "the path is compared without its query").fix("write %s", value[:strings.Index(value, "?")])
	case t.key == byPath && regexLike.MatchString(value):
		p.never(t, i, "%q is compared as plain text, not as a pattern", value).fix("use a * at the end, or {*} for a segment")
	case t.key == byPath && !strings.HasPrefix(value, "/") && !strings.HasPrefix(value, "*"):
		p.never(t, i, "every path starts with /, and %q does not", value).fix("write /%s", value)
	case t.key == byMethod && value != strings.ToUpper(value):
		p.never(t, i, "methods are upper case").fix("write %s", strings.ToUpper(value))
	case t.key == byHost && strings.Contains(value, "/"):
		p.never(t, i, "a host has no scheme and no path").fix("write the host name alone")
	case (t.key == byMethod || t.identity()) && strings.Contains(value, ","):
		p.never(t, i, "%q is one value, not a list", value).fix("write each as an item of its own")
	case (t.key == "request.auth.claims[scope]" || t.key == "request.auth.claims[permission]") && strings.Contains(value, " "):
		p.never(t, i, "this claim is split at its spaces, and each word is compared alone").fix("write a condition for each word that is required, or a value for each that is enough")
	case strings.Contains(value, "*"):
	case t.key == byPrincipal:
		p.principal(t, i)
	case t.key == byAccount:
		namespace, account, qualified := strings.Cut(value, "/")
		if !qualified {
			namespace, account = p.o.Namespace, value
		}
		p.account(t, i, namespace, account)
	case t.key == byNamespace:
		p.account(t, i, value, "")
	}
}

func (p *pass) principal(t test, i int) {
	parts := strings.Split(t.values[i], "/")
	if len(parts) != 5 || parts[1] != "ns" || parts[3] != "sa" {
		// A gateway's clients, and a federated domain's workloads, have names of other shapes.
		foreign := slices.ContainsFunc(governed(p.c, p.o), func(w *mesh.Workload) bool { return w.Proxy == mesh.Router }) ||
			len(parts) > 1 && strings.Contains(parts[0], ".") && !slices.Contains(security.TrustDomains(mesh.Config(p.c)), parts[0])
		p.never(t, i, "%q is not a principal that Istio issues", t.values[i]).fix("write %s/ns/NAMESPACE/sa/ACCOUNT", mesh.Config(p.c).GetTrustDomain()).ifSure(!foreign)
		return
	}
	if domains := security.TrustDomains(mesh.Config(p.c)); parts[0] != "cluster.local" && !slices.Contains(domains, parts[0]) {
		local := slices.ContainsFunc(mesh.Selected(p.c, parts[2], nil), func(w *mesh.Workload) bool { return w.ServiceAccount == parts[4] })
		p.never(t, i, "the mesh's trust domain is %s, not %s", domains[0], parts[0]).see(mesh.ConfigOrigin(p.c), "the mesh config").
			fix("write cluster.local, which always means the mesh's own, or add a trustDomainAliases entry").
			ifSure(local && (knowsMeshConfig(p.c) || whole(p.c, rootNamespace(p.c))) && len(mesh.Config(p.c).GetCaCertificates()) == 0)
		return
	}
	p.account(t, i, parts[2], parts[4])
}

// account asks whether any workload runs in a namespace, as an account if one is given.
func (p *pass) account(t test, i int, namespace, account string) {
	if !hasWorkloads.Get(p.c, namespace) {
		known := meshed.Get(p.c, struct{}{})
		if j := slices.IndexFunc(known, func(name string) bool { return typo(namespace, name) }); j >= 0 && namespaceObject(p.c, namespace) == nil {
			p.never(t, i, "there is no namespace %s", namespace).fix("correct the name").suggest(known[j])
		}
		return
	}
	callers := accountsIn.Get(p.c, namespace)
	if account == "" && !slices.ContainsFunc(callers, func(a identity) bool { return a.proxied }) ||
		slices.Contains(callers, identity{account, false}) && !slices.Contains(callers, identity{account, true}) {
		p.never(t, i, "the workloads that this names have no proxy, and so no identity").fix("inject sidecars in namespace %s", namespace).ifSure(whole(p.c, namespace))
	} else if account != "" && !slices.Contains(callers, identity{account, true}) {
		names := distinct(each(callers, func(a identity) string { return a.account }))
		// An account that is declared may be for a Job yet to come, and much in the root namespace is installed from elsewhere.
		unused := mesh.Object(p.c, finding.Ref{Kind: "ServiceAccount", Namespace: namespace, Name: account}) != nil && !slices.Contains(names, "default")
		alike := slices.ContainsFunc(mesh.Selected(p.c, namespace, nil), func(w *mesh.Workload) bool {
			return w.Name == account || typo(account, w.ServiceAccount) || strings.HasPrefix(account, w.ServiceAccount) || strings.HasPrefix(w.ServiceAccount, account)
		})
		p.never(t, i, "no workload in namespace %s runs as service account %s", namespace, account).
			fix("use the caller's serviceAccountName; those there are %s", some(names)).suggest(nearest(account, names)).
			ifSure(whole(p.c, namespace) && (alike || !unused && namespace != rootNamespace(p.c)))
	}
}

var dottedClaim = regexp.MustCompile(`^request\.auth\.claims\[(\w+)\.(\w{4,})\]$`)

// grpcMethods asks whether a test of the method can match on workloads that serve only gRPC.
func (p *pass) grpcMethods(t test) {
	var targets []mesh.Target
	for _, w := range governed(p.c, p.o) {
		targets = append(targets, targetsOf(p.c, w)...)
	}
	if len(targets) > 0 && every(targets, func(t mesh.Target) bool { return t.Port.Protocol == mesh.GRPC }) && !slices.ContainsFunc(t.values, func(method string) bool { return glob(method, "POST") }) {
		p.never(t, 0, "every gRPC call has the method POST").see(targets[0].Port.Origin, "the port is declared GRPC").fix("name the call under paths, as /PACKAGE.SERVICE/METHOD")
	}
}
