package mesh

import (
	"slices"

	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// The files called former* hold the interface that came before Route and Listener, until its last readers have moved.

type (
	Server     = Listener
	ServerHost = ListenerHost
	Edge       = GatewayProxy
)

var (
	HostCovers   = hostname.Covers
	HostsOverlap = hostname.Overlap
	isIP         = hostname.IsIP
)

func EdgeOf(c *memo.Ctx, p *Proxy) Edge                        { return GatewayProxyOf(c, p) }
func Servers(c *memo.Ctx, edge Edge) []*Server                 { return Listeners(c, edge) }
func AllServers(c *memo.Ctx, edge Edge) []*Server              { return AllListeners(c, edge) }
func ServerOf(gateway *resource.Object, i int, _ Edge) *Server { return WrittenListeners(gateway)[i] }
func (l *Listener) Gateway() string                            { return l.Parent().String() }
func GatewayBindings(c *memo.Ctx, gateway, namespace string) []*Binding {
	return AttachedBindings(c, lowerParents([]string{gateway}, "")[0], namespace)
}

type Condition struct {
	Gateways  []string
	Namespace string
	Labels    map[string]string
	Port      uint32
}

type SourceMatch = writtenMatch

func ConditionOf(m SourceMatch) Condition {
	return Condition{m.GetGateways(), m.GetSourceNamespace(), m.GetSourceLabels(), m.GetPort()}
}

func (caller Caller) Meets(want Condition) bool {
	if want.Port != 0 && want.Port != caller.Port {
		return false
	}
	if len(want.Gateways) > 0 {
		return slices.Contains(want.Gateways, caller.Gateway)
	}
	return caller.Labels.Match(want.Labels) && (want.Namespace == "" || want.Namespace == caller.Namespace)
}
