package mesh

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// DropReason is why a gateway proxy does not run a listener.
type DropReason string

// The reasons.
const (
	PrivilegedPort    DropReason = "the proxy may not bind a port below 1024"
	ProtocolClash     DropReason = "an older server has the port, and the two protocols cannot share it"
	DuplicateTLSHost  DropReason = "an older server on the port has TLS settings for the same host"
	DuplicatePortName DropReason = "another HTTPS server of the Gateway has the same port number and name"
)

// Listeners returns the listeners that a gateway proxy runs, oldest first.
func Listeners(c *memo.Ctx, proxy GatewayProxy) []*Listener {
	return slices.DeleteFunc(slices.Clone(AllListeners(c, proxy)), func(l *Listener) bool { return l.Dropped != "" })
}

// AllListeners is Listeners with the dropped ones left in.
func AllListeners(c *memo.Ctx, proxy GatewayProxy) []*Listener { return allListeners.Get(c, proxy) }

var allListeners = memo.Define("mesh.listeners", func(c *memo.Ctx, proxy GatewayProxy) []*Listener {
	var all []*Listener
	sockets := map[gatewaySocket]*socketUse{}
	for _, gateway := range GatewaysSelecting(c, proxy.Labels) {
		for _, l := range gatewayListeners.Get(c, mappedGateway{gateway, proxy.targetPorts}) {
			if proxy.Unprivileged && l.Port > 0 && l.Port < 1024 {
				all = append(all, l.dropped(PrivilegedPort, finding.Origin{}))
				continue
			}
			socket := gatewaySocket{l.Bind, l.Port}
			if sockets[socket] == nil {
				sockets[socket] = &socketUse{tlsHosts: map[ListenerHost]*Listener{}, tables: map[string]*Listener{}}
			}
			if reason, rival := sockets[socket].join(l); rival != nil {
				l = l.dropped(reason, rival.Origin)
			}
			all = append(all, l)
		}
	}
	return all
}, slices.Equal)

type mappedGateway struct {
	gateway     *resource.Object
	targetPorts Labels
}

// A listener keeps its pointer, and so its filter chains, while other Gateways change.
var gatewayListeners = memo.Define("mesh.gatewayListeners", func(_ *memo.Ctx, key mappedGateway) []*Listener {
	return lowerListeners(key.gateway, GatewayProxy{targetPorts: key.targetPorts})
}, nil)

func (l *Listener) dropped(reason DropReason, rival finding.Origin) *Listener {
	copied := *l
	copied.Dropped, copied.Rival = reason, rival
	return &copied
}

type gatewaySocket struct {
	bind string
	port uint32
}

// socketUse is what older listeners have taken of a socket. Plain HTTP listeners share one by Host header, and TLS listeners by SNI.
// As in Istio, a plain listener may come after TLS ones and get the connections that they do not match, but no TLS one may come after it.
type socketUse struct {
	plain    *Listener // the first without TLS
	tlsHosts map[ListenerHost]*Listener
	tables   map[string]*Listener
}

// join adds the listener, or returns the older one that it clashes with.
func (u *socketUse) join(l *Listener) (DropReason, *Listener) {
	if u.plain != nil && (!l.Protocol.IsHTTP() || !u.plain.Protocol.IsHTTP()) {
		return ProtocolClash, u.plain
	}
	if u.plain == nil && !l.UsesTLS() {
		u.plain = l
	}
	if l.TLS == nil {
		return "", nil
	}
	for _, host := range l.Hosts {
		if rival := u.tlsHosts[host]; rival != nil {
			return DuplicateTLSHost, rival
		}
	}
	if l.UsesTLS() && l.RouteName != "" {
		if rival := u.tables[l.RouteName]; rival != nil {
			return DuplicatePortName, rival
		}
		u.tables[l.RouteName] = l
	}
	for _, host := range l.Hosts {
		u.tlsHosts[host] = l
	}
	return "", nil
}
