package mesh

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
)

// Principal is the name in a workload's certificate, without spiffe://.
func (w *Workload) Principal(trustDomain string) string {
	return trustDomain + "/ns/" + w.Object.Namespace + "/sa/" + cmp.Or(w.ServiceAccount, "default")
}

// TrustDomains returns the mesh's trust domain and then its aliases.
func TrustDomains(config *meshconfig.MeshConfig) []string {
	return lists.Unique(slices.Concat([]string{config.GetTrustDomain()}, config.GetTrustDomainAliases()))
}

// OwnDomains are the names that the mesh's own trust domain goes by.
type OwnDomains struct {
	Names  []string // the trust domain, and then its aliases
	change TrustDomainChange
}

// OwnDomainsOf returns the mesh's.
func OwnDomainsOf(c *memo.Ctx) OwnDomains {
	return OwnDomains{TrustDomains(Config(c)), TrustDomainChangeOf(c)}
}

// Aliased returns all that a condition's values stand for. One that names the mesh's own trust domain is repeated under
// each of the domain's aliases, as istiod does, and then under whatever a change of trust domain adds to those.
func (t AuthzCondition) Aliased(own OwnDomains) []string {
	alias, carryOver := own.aliasPrincipals, own.change.Principals
	if t.Key == KeyTrustDomain {
		alias, carryOver = own.aliasDomains, own.change.Domains
	} else if t.Key != KeyPrincipal {
		return t.Values
	}
	aliased := alias(t.Values)
	if len(own.change.Accepted) == 0 {
		return aliased
	}
	// A former domain stands for the present one, and so for its aliases too.
	return appendNew(aliased, carryOver(alias(carryOver(t.Values))))
}

// aliasPrincipals changes only the principals of the full form DOMAIN/ns/NAMESPACE/sa/ACCOUNT.
func (own OwnDomains) aliasPrincipals(principals []string) (all []string) {
	for _, principal := range principals {
		domain, account, _ := strings.Cut(principal, "/")
		if strings.Count(account, "/") != 3 {
			all = append(all, principal)
			continue
		}
		for _, alias := range domainAliases(domain, own.Names) {
			all = append(all, alias+"/"+account)
		}
	}
	return all
}

func (own OwnDomains) aliasDomains(patterns []string) (all []string) {
	for _, pattern := range patterns {
		all = append(all, domainAliases(pattern, own.Names)...)
	}
	return lists.Unique(all)
}

// domainAliases returns what a trust domain in a policy stands for. There, cluster.local always means the mesh's own.
func domainAliases(pattern string, domains []string) []string {
	own := pattern == "cluster.local" ||
		slices.ContainsFunc(domains, func(domain string) bool { return Glob(pattern, domain) || Glob(domain, pattern) })
	if !own || pattern == "*" {
		return []string{pattern}
	}
	return lists.Unique(lists.Map(domains, func(domain string) string {
		if strings.HasPrefix(pattern, "*") && Glob(pattern, domain) {
			return pattern
		}
		return domain
	}))
}

// Glob matches a value of a policy: a * counts only at the start or the end, and alone it needs some text.
func Glob(pattern, text string) bool {
	switch {
	case pattern == "*":
		return text != ""
	case strings.HasPrefix(pattern, "*"):
		return strings.HasSuffix(text, pattern[1:])
	case strings.HasSuffix(pattern, "*"):
		return strings.HasPrefix(text, pattern[:len(pattern)-1])
	}
	return pattern == text
}

// PeerRegex returns the regular expression that the whole SPIFFE id of a caller must match for one value of a condition
// on its namespace, trust domain or service account. An account with no namespace is in that of the policy.
func (t AuthzCondition) PeerRegex(value string) string {
	glob := func(star string) string {
		return strings.Join(lists.Map(strings.Split(value, "*"), regexp.QuoteMeta), star)
	}
	switch t.Key {
	case KeyNamespace:
		return ".*/ns/" + glob(".*") + "/.*"
	case KeyTrustDomain:
		return "spiffe://" + glob("[^/]*") + "/.*"
	}
	namespace, account, qualified := strings.Cut(value, "/")
	if !qualified {
		namespace, account = t.At.Object.Namespace, value
	}
	return "spiffe://.+/ns/" + regexp.QuoteMeta(namespace) + "/(.+/|)sa/" + regexp.QuoteMeta(account) + "(/.+)?"
}

// MetBy reports whether a caller that shows its certificate meets a condition on identity.
func (t AuthzCondition) MetBy(caller *Workload, own OwnDomains) bool {
	principal := caller.Principal(own.Names[0])
	return t.Negated != slices.ContainsFunc(t.Aliased(own), func(value string) bool {
		if t.Key == KeyPrincipal {
			return Glob(value, principal)
		}
		matched, err := regexp.MatchString("^"+t.PeerRegex(value)+"$", "spiffe://"+principal)
		return err == nil && matched
	})
}
