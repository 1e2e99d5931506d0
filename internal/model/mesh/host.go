package mesh

import (
	"slices"

	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
)

// Qualify turns a short host in an object of that namespace into a full one.
func Qualify(c *memo.Ctx, host, namespace string) string {
	return OptionsOf(c).Qualify(host, namespace)
}

// Qualify is the function Qualify for the keys of an Index.
func (o Options) Qualify(host, namespace string) string {
	return hostname.Qualify(host, namespace, o.Domain)
}

// Exported reports whether an object of namespace home is visible in namespace to. An empty exportTo means defaults.
func Exported(exportTo, defaults []string, home, to string) bool {
	if len(exportTo) == 0 {
		exportTo = defaults
	}
	return len(exportTo) == 0 || slices.ContainsFunc(exportTo, func(target string) bool {
		return target == "*" || target == to || target == "." && home == to
	})
}
