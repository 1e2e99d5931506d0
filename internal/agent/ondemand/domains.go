package ondemand

import (
	"hash/maphash"
	"net"
	"slices"
	"strings"

	"telltale/internal/base/wire"
)

var seed = maphash.MakeSeed()

// domains are those of one virtual host. Each view of a table goes through all its hosts, so it reads hashes and not text.
type domains struct {
	fields string   // of a virtual host
	sum    uint64   // the hash of fields
	exact  []uint64 // the hash of each domain, in lower case
	wild   bool     // some domain has a wildcard
}

func parseDomains(fields []byte) domains {
	all := slices.Collect(wire.Values(fields, domainsField))
	d := domains{fields: string(fields), sum: maphash.Bytes(seed, fields), exact: make([]uint64, len(all))}
	for i, domain := range all {
		d.exact[i], d.wild = maphash.String(seed, strings.ToLower(string(domain))), d.wild || slices.Contains(domain, '*')
	}
	return d
}

// names are the authorities that have been called, in lower case, each with and without its port, by their hashes.
type names map[uint64]string

func namesOf(authorities []string) names {
	all := names{}
	add := func(name string) { all[maphash.String(seed, name)] = name }
	for _, authority := range authorities {
		authority = strings.ToLower(authority)
		add(authority)
		if _, port, err := net.SplitHostPort(authority); err == nil {
			add(strings.TrimSuffix(authority, ":"+port))
		}
	}
	return all
}

// match reports whether some name fits one of the domains. All hosts that fit are loaded, and Envoy picks the best.
func (n names) match(d domains) bool {
	for _, hash := range d.exact {
		if _, called := n[hash]; called {
			return true
		}
	}
	return d.wild && n.matchWildcard(d)
}

func (n names) matchWildcard(d domains) bool {
	for domain := range wire.Values([]byte(d.fields), domainsField) {
		prefix, suffix, wild := strings.Cut(strings.ToLower(string(domain)), "*")
		for _, name := range n {
			if wild && strings.HasPrefix(name, prefix) && strings.HasSuffix(name, suffix) {
				return true
			}
		}
	}
	return false
}
