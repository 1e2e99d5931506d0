package auth

import (
	"regexp"
	"slices"
	"strings"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

func policyValues(p *rule.Pass) {
	for _, rule := range mesh.AuthzRulesOf(p.Object) {
		for _, t := range rule.Conditions() {
			for i := range t.Values {
				ruleValue(p, t, i)
			}
			switch t.Key {
			case mesh.KeyHost:
				hostVariants(p, t)
			case mesh.KeySourceIP, mesh.KeyRemoteIP:
				addresses(p, t)
			case mesh.KeyMethod:
				grpcMethods(p, t)
			}
			if name := dottedClaim.FindStringSubmatch(t.Key); name != nil {
				neverMatches(p, t, 0, "a dot is part of a claim's name, and does not reach into %s", name[1]).
					Help("write request.auth.claims[%s][%s]", name[1], name[2])
			}
		}
	}
}

// neverMatches reports a value that no request has. In an ALLOW rule that shuts callers out; in any other it leaves a hole.
func neverMatches(p *rule.Pass, t mesh.AuthzCondition, i int, format string, args ...any) *finding.Draft {
	d := p.Report(finding.RuleNeverMatches, t.AtValue(i), format, args...)
	if other := coveringValue(t, i); other != "" {
		return d.Note("it does nothing, and %q matches what it was meant for", other).As(finding.Warning)
	}
	if allows(p) != t.Negated {
		return d.Note("the requests that it was meant for get 403").AsIf(finding.Warning, !canRefuse(p))
	}
	return d.Note("the requests that it was meant for are not stopped").As(finding.Warning)
}

// coveringValue returns another value of a condition that matches what a faulty one was likely meant to, or "".
func coveringValue(t mesh.AuthzCondition, i int) string {
	value := t.Values[i]
	path, _, _ := strings.Cut(value, "?")
	template := strings.NewReplacer("**", "{**}", "*", "{*}").Replace(value)
	meant := []string{value, path, template, "/" + value, strings.ToUpper(value), strings.TrimPrefix(value, "spiffe://")}
	for _, other := range t.Values {
		sound := !strings.Contains(strings.TrimSuffix(other, "*"), "*") || !strings.Contains(other[1:], "*") || other == template
		if other != value && sound && slices.ContainsFunc(meant, func(text string) bool { return mesh.Glob(other, text) }) {
			return other
		}
	}
	return ""
}

var regexLike = regexp.MustCompile(`\.\*|\.\+|^\^|\$$|\[.*\]|\(.*\|.*\)|/:\w`)

func ruleValue(p *rule.Pass, t mesh.AuthzCondition, i int) {
	value := t.Values[i]
	inner := strings.TrimSuffix(value, "*")
	if strings.HasPrefix(value, "*") {
		inner = value[1:]
	}
	switch {
	case t.Key == mesh.KeyPrincipal && strings.HasPrefix(value, "spiffe://"):
		neverMatches(p, t, i, "Istio puts spiffe:// before a principal itself, so this one never matches").
			Help("write %s", strings.TrimPrefix(value, "spiffe://"))
	case t.Key == mesh.KeyPath && strings.Contains(value, "{*"), t.Key == mesh.KeyNamespace && strings.Contains(value, "*"):
	case strings.Contains(inner, "*") && t.Key == mesh.KeyPath:
		neverMatches(p, t, i, "a * is a wildcard only at the start or at the end; in %q it is an ordinary character", value).
			Help("use {*} for one segment, or {**} for several")
	case strings.Contains(inner, "*") && t.Key != mesh.KeyRequestPrincipal:
		neverMatches(p, t, i, "a * is a wildcard only at the start or at the end; in %q it is an ordinary character", value).
			Help("use one *, or test the parts separately, such as namespaces")
	case t.Key == mesh.KeyPath && strings.Contains(value, "?"):
		neverMatches(p, t, i, "the path is compared without its query").Help("write %s", value[:strings.Index(value, "?")])
	case t.Key == mesh.KeyPath && regexLike.MatchString(value):
		neverMatches(p, t, i, "%q is compared as plain text, not as a pattern", value).Help("use a * at the end, or {*} for a segment")
	case t.Key == mesh.KeyPath && !strings.HasPrefix(value, "/") && !strings.HasPrefix(value, "*"):
		neverMatches(p, t, i, "every path starts with /, and %q does not", value).Help("write /%s", value)
	case t.Key == mesh.KeyMethod && value != strings.ToUpper(value):
		neverMatches(p, t, i, "methods are upper case").Help("write %s", strings.ToUpper(value))
	case t.Key == mesh.KeyHost && strings.Contains(value, "/"):
		neverMatches(p, t, i, "a host has no scheme and no path").Help("write the host name alone")
	case (t.Key == mesh.KeyMethod || t.IsIdentity()) && strings.Contains(value, ","):
		neverMatches(p, t, i, "%q is one value, not a list", value).Help("write each as an item of its own")
	case (t.Key == "request.auth.claims[scope]" || t.Key == "request.auth.claims[permission]") && strings.Contains(value, " "):
		neverMatches(p, t, i, "this claim is split at its spaces, and each word is compared alone").
			Help("write a condition for each word that is required, or a value for each that is enough")
	case strings.Contains(value, "*"):
	case t.Key == mesh.KeyPrincipal:
		principalValue(p, t, i)
	case t.Key == mesh.KeyServiceAccount:
		namespace, account, qualified := strings.Cut(value, "/")
		if !qualified {
			namespace, account = p.Namespace, value
		}
		accountValue(p, t, i, namespace, account)
	case t.Key == mesh.KeyNamespace:
		accountValue(p, t, i, value, "")
	}
}

func principalValue(p *rule.Pass, t mesh.AuthzCondition, i int) {
	parts := strings.Split(t.Values[i], "/")
	if len(parts) != 5 || parts[1] != "ns" || parts[3] != "sa" {
		// A gateway's clients, and a federated domain's workloads, have names of other shapes.
		onGateway := slices.ContainsFunc(facts.Governed(p.Ctx, p.Object), facts.IsGateway)
		otherDomain := len(parts) > 1 && strings.Contains(parts[0], ".") &&
			!slices.Contains(mesh.TrustDomains(mesh.Config(p.Ctx)), parts[0])
		foreign := onGateway || otherDomain
		neverMatches(p, t, i, "%q is not a principal that Istio issues", t.Values[i]).
			Help("write %s/ns/NAMESPACE/sa/ACCOUNT", mesh.Config(p.Ctx).GetTrustDomain()).IfSure(!foreign)
		return
	}
	if domains := mesh.TrustDomains(mesh.Config(p.Ctx)); parts[0] != "cluster.local" && !slices.Contains(domains, parts[0]) {
		local := slices.ContainsFunc(mesh.Selected(p.Ctx, parts[2], nil), func(w *mesh.Workload) bool {
			return w.ServiceAccount == parts[4]
		})
		neverMatches(p, t, i, "the mesh's trust domain is %s, not %s", domains[0], parts[0]).
			See(mesh.ConfigOrigin(p.Ctx), "the mesh config").
			Help("write cluster.local, which always means the mesh's own, or add a trustDomainAliases entry").
			IfSure(local && facts.SureOfMeshConfig(p.Ctx) && len(mesh.Config(p.Ctx).GetCaCertificates()) == 0)
		return
	}
	accountValue(p, t, i, parts[2], parts[4])
}

// accountValue asks whether any workload runs in a namespace, as an account if one is given.
func accountValue(p *rule.Pass, t mesh.AuthzCondition, i int, namespace, account string) {
	if !facts.HasWorkloads(p.Ctx, namespace) {
		if meant := facts.MisspeltNamespace(p.Ctx, namespace); meant != "" {
			neverMatches(p, t, i, "there is no namespace %s", namespace).Help("correct the name").Suggest(meant)
		}
		return
	}
	callers := accountsIn.Get(p.Ctx, namespace)
	noneProxied := account == "" && !slices.ContainsFunc(callers, func(a identity) bool { return a.proxied })
	onlyUnproxied := slices.Contains(callers, identity{account, false}) && !slices.Contains(callers, identity{account, true})
	if noneProxied || onlyUnproxied {
		neverMatches(p, t, i, "the workloads that this names have no proxy, and so no identity").
			Help("inject sidecars in namespace %s", namespace).IfSure(facts.HasAll(p.Ctx, namespace))
	} else if account != "" && !slices.Contains(callers, identity{account, true}) {
		names := lists.Distinct(lists.Map(callers, func(a identity) string { return a.account }))
		// An account that is declared may be for a Job yet to come, and much in the root namespace is installed from elsewhere.
		declared := mesh.Object(p.Ctx, finding.Ref{Kind: "ServiceAccount", Namespace: namespace, Name: account}) != nil
		unused := declared && !slices.Contains(names, "default")
		listed := func(w *mesh.Workload) bool { return t.MetBy(w, mesh.OwnDomainsOf(p.Ctx)) != t.Negated }
		alike := slices.ContainsFunc(mesh.Selected(p.Ctx, namespace, nil), func(w *mesh.Workload) bool {
			prefix := strings.HasPrefix(account, w.ServiceAccount) || strings.HasPrefix(w.ServiceAccount, account)
			return !listed(w) && (w.Name == account || prefix || words.IsTypo(account, w.ServiceAccount))
		})
		// A name that is only out of date fails no request. These are signs that a caller was meant by it.
		misplaced := slices.ContainsFunc(mesh.Workloads(p.Ctx), func(w *mesh.Workload) bool {
			return w.ServiceAccount == account && !listed(w)
		})
		slip := alike || misplaced || declared && !unused
		neverMatches(p, t, i, "no workload in namespace %s runs as service account %s", namespace, account).
			Help("use the caller's serviceAccountName; those there are %s", words.List(names)).Suggest(words.Nearest(account, names)).
			AsIf(finding.Warning, !slip).
			IfSure(facts.HasAll(p.Ctx, namespace) && (alike || !unused && namespace != facts.RootNamespace(p.Ctx)))
	}
}

var dottedClaim = regexp.MustCompile(`^request\.auth\.claims\[(\w+)\.(\w{4,})\]$`)

// grpcMethods asks whether a test of the method can match on workloads that serve only gRPC.
func grpcMethods(p *rule.Pass, t mesh.AuthzCondition) {
	var targets []mesh.Target
	for _, w := range facts.Governed(p.Ctx, p.Object) {
		targets = append(targets, mesh.TargetsOf(p.Ctx, w)...)
	}
	onlyGRPC := len(targets) > 0 && lists.All(targets, func(t mesh.Target) bool { return t.Port.Protocol == mesh.GRPC })
	if onlyGRPC && !slices.ContainsFunc(t.Values, func(method string) bool { return mesh.Glob(method, "POST") }) {
		neverMatches(p, t, 0, "every gRPC call has the method POST").See(targets[0].Port.Origin, "the port is declared GRPC").
			Help("name the call under paths, as /PACKAGE.SERVICE/METHOD")
	}
}

// identity is a service account in use, and whether by a workload with a proxy.
type identity struct {
	account string
	proxied bool
}

var accountsIn = memo.Define("check.accountsIn", func(c *memo.Ctx, namespace string) []identity {
	return slices.Compact(lists.Map(mesh.Selected(c, namespace, nil), func(w *mesh.Workload) identity {
		return identity{w.ServiceAccount, !mesh.OutsideMesh(c, w)}
	}))
}, slices.Equal)
