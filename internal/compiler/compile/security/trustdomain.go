package security

import (
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"
)

// TrustDomains returns the mesh's trust domain and then its aliases.
func TrustDomains(config *meshconfig.MeshConfig) []string {
	return distinct(slices.Concat([]string{config.GetTrustDomain()}, config.GetTrustDomainAliases()))
}

// WithAliases returns the SPIFFE ids, and each again under every alias of the trust domain, sorted.
func WithAliases(config *meshconfig.MeshConfig, ids []string) []string {
	all := slices.Clone(ids)
	for _, id := range ids {
		principal, isSPIFFE := strings.CutPrefix(id, spiffe)
		if _, account, ok := cutDomain(principal); ok && isSPIFFE {
			for _, alias := range config.GetTrustDomainAliases() {
				all = append(all, spiffe+alias+"/"+account)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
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
		return wildcardCovers(pattern, domain) || wildcardCovers(domain, pattern)
	})
	if !own || pattern == "*" {
		return []string{pattern}
	}
	return distinct(each(domains, func(domain string) string {
		if strings.HasPrefix(pattern, "*") && wildcardCovers(pattern, domain) {
			return pattern
		}
		return domain
	}))
}

func wildcardCovers(pattern, name string) bool {
	if tail, ok := strings.CutPrefix(pattern, "*"); ok {
		return strings.HasSuffix(name, tail)
	}
	if head, ok := strings.CutSuffix(pattern, "*"); ok {
		return strings.HasPrefix(name, head)
	}
	return pattern == name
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
