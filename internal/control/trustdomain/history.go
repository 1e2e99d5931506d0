package trustdomain

import (
	"maps"
	"slices"
	"time"

	"telltale/internal/model/resource"
)

const (
	recordName    = "trust-domains.json"
	recordVersion = 1
)

// history is the record that outlives restarts, and that replicas share.
type history struct {
	Version int `json:"version"`
	// Signing is the trust domain of new certificates, which last at most Lifetime.
	Signing  string        `json:"signing"`
	Lifetime time.Duration `json:"lifetimeNanoseconds"`
	// Expiries say when the last certificate of a domain expires, leaving out those that Signing and Lifetime account for.
	Expiries map[string]time.Time `json:"expiries,omitempty"`
	// Accepted gives, for each replica that is ready for a change, the new domain that all its proxies accept.
	Accepted map[string]string `json:"accepted,omitempty"`
}

// editable returns a copy whose maps can be written.
func (h history) editable() history {
	expiries, accepted := map[string]time.Time{}, map[string]string{}
	maps.Copy(expiries, h.Expiries)
	maps.Copy(accepted, h.Accepted)
	h.Version, h.Expiries, h.Accepted = recordVersion, expiries, accepted
	return h
}

// keepUntil notes that a certificate of the domain may last until then.
func (h history) keepUntil(domain string, expiry time.Time) {
	if h.Expiries[domain].Before(expiry) {
		h.Expiries[domain] = expiry.UTC()
	}
}

// at sorts the domains by whether their certificates have expired.
func (h history) at(now time.Time) resource.TrustDomains {
	domains := resource.TrustDomains{InUse: []string{h.Signing}}
	for _, domain := range slices.Sorted(maps.Keys(h.Expiries)) {
		switch {
		case domain == h.Signing:
		case now.Before(h.Expiries[domain]):
			domains.InUse = append(domains.InUse, domain)
		default:
			domains.Retired = append(domains.Retired, domain)
		}
	}
	// The order must not depend on which domain signs, or a switch would send new config to every proxy.
	slices.Sort(domains.InUse)
	return domains
}
