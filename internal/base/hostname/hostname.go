// Package hostname completes and compares host names, as Istio's resources write them.
//
// A name that starts with * is a wildcard, and stands for every name that ends in the rest of it.
// Comparisons are case-sensitive; a caller that wants otherwise lowers both sides first.
package hostname

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"strings"
)

// IsIP reports whether host is an IP address and not a name.
func IsIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// IsWildcard reports whether host stands for many names.
func IsWildcard(host string) bool { return strings.HasPrefix(host, "*") }

// OfService returns the full name of a Kubernetes Service. domain is the cluster's DNS suffix, such as cluster.local.
func OfService(name, namespace, domain string) string {
	return name + "." + namespace + ".svc." + domain
}

// InCluster reports whether a host is under the names of Services, for which only the cluster's own DNS answers.
func InCluster(host, domain string) bool { return strings.HasSuffix(host, ".svc."+domain) }

// SplitService undoes OfService. It reports false for a host outside the cluster's domain.
// The host is cut at its first dot, so the namespace has a dot in it if the host names one pod of a Service.
func SplitService(host, domain string) (name, namespace string, ok bool) {
	short, inCluster := strings.CutSuffix(host, ".svc."+domain)
	name, namespace, ok = strings.Cut(short, ".")
	return name, namespace, inCluster && ok
}

// Qualify completes a host that is written in an object of that namespace. Only a name with no dot in it is short.
func Qualify(host, namespace, domain string) string {
	if host == "" || host == "*" || strings.Contains(host, ".") || IsIP(host) {
		return host
	}
	return OfService(host, namespace, domain)
}

// Covers reports whether every name that inner stands for is one that outer stands for. Either may be a wildcard.
func Covers(outer, inner string) bool {
	if suffix, wild := strings.CutPrefix(outer, "*"); wild {
		return strings.HasSuffix(strings.TrimPrefix(inner, "*"), suffix)
	}
	return outer == inner
}

// Overlap reports whether either host covers the other.
func Overlap(a, b string) bool { return Covers(a, b) || Covers(b, a) }

// OverlapAny reports whether host overlaps one of the others.
func OverlapAny(host string, others []string) bool {
	return slices.ContainsFunc(others, func(other string) bool { return Overlap(host, other) })
}

// Covering yields everything that covers host, most specific first: the host itself, then ever shorter wildcards, down to *.
func Covering(host string) iter.Seq[string] {
	return func(yield func(string) bool) {
		suffix, wild := strings.CutPrefix(host, "*")
		if !wild && !yield(host) {
			return
		}
		for i := range len(suffix) + 1 {
			if !yield("*" + suffix[i:]) {
				return
			}
		}
	}
}

// CompareSpecificity orders plain names before wildcards, longer before shorter, and then by alphabet.
func CompareSpecificity(a, b string) int {
	stars := func(host string) int { return len(host) - len(strings.TrimPrefix(host, "*")) }
	return cmp.Or(cmp.Compare(stars(a), stars(b)), cmp.Compare(len(b), len(a)), cmp.Compare(a, b))
}
