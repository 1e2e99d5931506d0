package mesh

import (
	"net/netip"
	"slices"
	"strings"

	"telltale/internal/base/memo"
)

// Qualify turns a short host in an object of that namespace into a full one.
func Qualify(c *memo.Ctx, host, namespace string) string {
	return OptionsOf(c).Qualify(host, namespace)
}

// Qualify is the function Qualify for the keys of an Index.
func (o Options) Qualify(host, namespace string) string {
	if host == "" || host == "*" || strings.Contains(host, ".") || isIP(host) {
		return host
	}
	return host + "." + namespace + ".svc." + o.Domain
}

// HostCovers reports whether every name that inner stands for is one that outer stands for. Either may be a wildcard.
func HostCovers(outer, inner string) bool {
	if suffix, wild := strings.CutPrefix(outer, "*"); wild {
		return strings.HasSuffix(strings.TrimPrefix(inner, "*"), suffix)
	}
	return outer == inner
}

// HostsOverlap reports whether either host covers the other.
func HostsOverlap(a, b string) bool { return HostCovers(a, b) || HostCovers(b, a) }

func wildcarded(host string) bool { return strings.HasPrefix(host, "*") }

func isIP(address string) bool {
	_, err := netip.ParseAddr(address)
	return err == nil
}

// Exported reports whether an object of namespace home is visible in namespace to. defaults stands in for an empty exportTo.
func Exported(exportTo, defaults []string, home, to string) bool {
	if len(exportTo) == 0 {
		exportTo = defaults
	}
	return len(exportTo) == 0 || slices.ContainsFunc(exportTo, func(target string) bool {
		return target == "*" || target == to || target == "." && home == to
	})
}
