package security

import (
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/model/mesh"
)

// TrustDomains returns the mesh's trust domain and then its aliases.
func TrustDomains(config *meshconfig.MeshConfig) []string {
	return distinct(slices.Concat([]string{config.GetTrustDomain()}, config.GetTrustDomainAliases()))
}

// ownDomains are the names that the mesh's own trust domain goes by.
type ownDomains struct {
	configured []string // the trust domain and its aliases
	change     mesh.TrustDomainChange
}

// principals returns all that a policy's principals stand for.
func (d ownDomains) principals(written []string) []string {
	return d.expand(written, aliasPrincipals, d.change.Principals)
}

// domains returns all that a policy's trustDomains stand for.
func (d ownDomains) domains(written []string) []string {
	return d.expand(written, aliasDomains, d.change.Domains)
}

// expand gives what istiod would, followed by whatever a change of trust domain adds to that.
func (d ownDomains) expand(written []string, alias func(values, domains []string) []string, carryOver func([]string) []string) []string {
	aliased := alias(written, d.configured)
	if len(d.change.Accepted) == 0 {
		return aliased
	}
	// A former domain stands for the present one, and so for its aliases too.
	for _, value := range carryOver(alias(carryOver(written), d.configured)) {
		if !slices.Contains(aliased, value) {
			aliased = append(aliased, value)
		}
	}
	return aliased
}

// cutDomain splits a principal of the full form DOMAIN/ns/NAMESPACE/sa/ACCOUNT.
func cutDomain(principal string) (domain, account string, ok bool) {
	domain, account, _ = strings.Cut(principal, "/")
	return domain, account, strings.Count(account, "/") == 3
}

// aliasPrincipals repeats each principal of the mesh's own trust domain under all of the domain's names.
func aliasPrincipals(principals, domains []string) []string {
	var all []string
	for _, principal := range principals {
		domain, account, ok := cutDomain(principal)
		if !ok {
			all = append(all, principal)
			continue
		}
		for _, alias := range aliasesOf(domain, domains) {
			all = append(all, alias+"/"+account)
		}
	}
	return all
}

func aliasDomains(patterns, domains []string) []string {
	var all []string
	for _, pattern := range patterns {
		all = append(all, aliasesOf(pattern, domains)...)
	}
	return distinct(all)
}

// aliasesOf returns what a trust domain in a policy stands for. There, cluster.local always means the mesh's own.
func aliasesOf(pattern string, domains []string) []string {
	own := pattern == "cluster.local" || slices.ContainsFunc(domains, func(domain string) bool {
		return mesh.DomainMatches(pattern, domain) || mesh.DomainMatches(domain, pattern)
	})
	if !own || pattern == "*" {
		return []string{pattern}
	}
	return distinct(each(domains, func(domain string) string {
		if strings.HasPrefix(pattern, "*") && mesh.DomainMatches(pattern, domain) {
			return pattern
		}
		return domain
	}))
}

// distinct drops repeats and keeps the order.
func distinct(names []string) []string {
	var kept []string
	for _, name := range names {
		if !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept
}
