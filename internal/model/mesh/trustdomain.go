package mesh

import (
	"reflect"
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// TrustDomainChange keeps names meaning the same workloads after the mesh's trust domain has changed.
// It is zero, and adds nothing to any name, for a mesh that has only ever had one.
type TrustDomainChange struct {
	// Accepted is the mesh's trust domain, and then the earlier ones that certificates may still carry.
	Accepted []string
	// names are Accepted, and the earlier domains that only policies may still use.
	names []string
}

// TrustDomainChangeOf compares the mesh config with what the server says that it has signed.
func TrustDomainChangeOf(c *memo.Ctx) TrustDomainChange { return trustDomainChange.Get(c, struct{}{}) }

var trustDomainChange = memo.Define("mesh.trustDomainChange", func(c *memo.Ctx, _ struct{}) TrustDomainChange {
	history := resource.Spec[*resource.TrustDomains](Object(c, resource.TrustDomainHistoryRef))
	if history == nil {
		return TrustDomainChange{}
	}
	config := Config(c)
	accepted := appendNew([]string{config.GetTrustDomain()}, history.InUse)
	names := slices.Clone(accepted)
	for _, domain := range history.Retired {
		trusts := func(ca *meshconfig.MeshConfig_CertificateData) bool {
			return slices.Contains(ca.GetTrustDomains(), domain)
		}
		if nowAnotherMesh := slices.ContainsFunc(config.GetCaCertificates(), trusts); !nowAnotherMesh {
			names = appendNew(names, []string{domain})
		}
	}
	if len(names) == 1 {
		return TrustDomainChange{}
	}
	return TrustDomainChange{accepted, names}
}, func(a, b TrustDomainChange) bool { return reflect.DeepEqual(a, b) })

// Domains returns a policy's trustDomains, and all accepted ones if any of them names the mesh.
func (t TrustDomainChange) Domains(patterns []string) []string {
	return t.carryOver(patterns, func(pattern string) (domain, before, after string) { return pattern, "", "" })
}

// Principals returns a policy's principals, and those that name the mesh again under each accepted domain.
func (t TrustDomainChange) Principals(patterns []string) []string {
	return t.carryOver(patterns, func(pattern string) (domain, before, after string) {
		if domain, path, ok := strings.Cut(pattern, "/"); ok {
			return domain, "", "/" + path
		}
		if strings.HasSuffix(pattern, "*") { // such as corp.*, which ends inside the domain
			return pattern, "", "/*"
		}
		return "", "", ""
	})
}

// SPIFFEIDs returns subject alternative names, and those of the mesh again under each accepted domain.
func (t TrustDomainChange) SPIFFEIDs(names []string) []string {
	return t.carryOver(names, func(name string) (domain, before, after string) {
		principal, isSPIFFE := strings.CutPrefix(name, "spiffe://")
		if domain, path, ok := strings.Cut(principal, "/"); ok && isSPIFFE {
			return domain, "spiffe://", "/" + path
		}
		return "", "", ""
	})
}

// carryOver takes a function that finds the domain in a value, and the text to put round another domain.
func (t TrustDomainChange) carryOver(values []string, split func(string) (domain, before, after string)) []string {
	all := slices.Clip(values)
	for _, value := range values {
		domain, before, after := split(value)
		if !slices.ContainsFunc(t.names, func(name string) bool { return Glob(domain, name) }) {
			continue
		}
		for _, accepted := range t.Accepted {
			if !Glob(domain, accepted) {
				all = appendNew(all, []string{before + accepted + after})
			}
		}
	}
	return all
}
