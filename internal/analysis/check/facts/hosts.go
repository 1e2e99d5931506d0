package facts

import (
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/words"
	"telltale/internal/base/hostname"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

// AnyWildcard is the one key under which the indexes file all wildcard hosts.
const AnyWildcard = "*"

// HostKey is the key of a host in the indexes: the host itself, or AnyWildcard.
func HostKey(host string) string {
	if hostname.IsWildcard(host) {
		return AnyWildcard
	}
	return host
}

// RegistryOnly reports whether a scope's proxies refuse calls to unknown hosts.
func RegistryOnly(c *memo.Ctx, scope mesh.Scope) bool {
	return mesh.OutboundPolicy(c, scope).GetMode() == networking.OutboundTrafficPolicy_REGISTRY_ONLY
}

// PortNumbers returns a service's ports in order.
func PortNumbers(s *mesh.Service) []uint32 {
	return lists.Distinct(lists.Map(s.Ports, func(p mesh.Port) uint32 { return p.Number }))
}

// SplitHost reads the host of a Kubernetes Service.
func SplitHost(c *memo.Ctx, host string) (name, namespace string, ok bool) {
	name, namespace, ok = hostname.SplitService(host, mesh.OptionsOf(c).Domain)
	return name, namespace, ok && !strings.Contains(namespace, ".")
}

// MissingHost says whether a host that no service has is surely missing, and which was likely meant.
// home is the namespace of the object that names it.
func MissingHost(c *memo.Ctx, host, home string) (meant string, sure bool) {
	for _, longer := range mesh.OptionsOf(c).SearchPath(host, home) {
		if longer != host && len(mesh.ServicesNamed(c, longer)) > 0 {
			return longer, true
		}
	}
	name, namespace, inCluster := SplitHost(c, host)
	if inCluster && OperatorMayMake(c, namespace, name) {
		return "", false
	}
	var near []string
	for _, s := range mesh.AllServices(c) {
		bothInCluster := inCluster && s.Kubernetes()
		switch {
		case bothInCluster && s.Name == name && (namespace == home || words.IsTypo(namespace, s.Namespace)):
			return s.Host, true
		case bothInCluster && s.Namespace == namespace && words.IsTypo(name, s.Name), !bothInCluster && words.IsTypo(host, s.Host):
			near = append(near, s.Host)
		}
	}
	if inCluster {
		home = namespace
	}
	return words.Nearest(host, near), HasAll(c, home)
}

// IsOpaque reports whether a proxy passes a port's bytes on without reading HTTP in them.
func IsOpaque(protocol mesh.Protocol) bool { return protocol != mesh.Auto && !protocol.IsHTTP() }
