package mesh

import (
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// DropReason is why a gateway proxy does not run a server.
type DropReason string

// The reasons.
const (
	PrivilegedPort    DropReason = "the proxy may not bind a port below 1024"
	ProtocolClash     DropReason = "an older server has the port, and the two protocols cannot share it"
	DuplicateTLSHost  DropReason = "an older server on the port has TLS settings for the same host"
	DuplicatePortName DropReason = "another HTTPS server of the Gateway has the same port number and name"
)

// Servers returns the servers that a gateway proxy runs, oldest first.
func Servers(c *memo.Ctx, edge Edge) []*Server {
	return slices.DeleteFunc(slices.Clone(AllServers(c, edge)), func(s *Server) bool { return s.Dropped != "" })
}

// AllServers is Servers with the dropped ones left in.
func AllServers(c *memo.Ctx, edge Edge) []*Server { return allServers.Get(c, edge) }

var allServers = memo.Define("mesh.servers", func(c *memo.Ctx, edge Edge) []*Server {
	var all []*Server
	sockets := map[gatewaySocket]*socketUse{}
	for _, gateway := range GatewaysSelecting(c, edge.Labels) {
		for i := range resource.Spec[*networking.Gateway](gateway).GetServers() {
			s := servers.Get(c, serverKey{gateway, i, edge.targetPorts})
			if edge.Unprivileged && s.Port > 0 && s.Port < 1024 {
				all = append(all, s.dropped(PrivilegedPort, finding.Origin{}))
				continue
			}
			socket := gatewaySocket{s.Spec.GetBind(), s.Port}
			if sockets[socket] == nil {
				sockets[socket] = &socketUse{tlsHosts: map[ServerHost]*Server{}, tables: map[string]*Server{}}
			}
			if reason, rival := sockets[socket].join(s); rival != nil {
				s = s.dropped(reason, rival.Origin)
			}
			all = append(all, s)
		}
	}
	return all
}, slices.Equal)

type serverKey struct {
	gateway     *resource.Object
	index       int
	targetPorts Labels
}

// A server keeps its pointer, and so its filter chains, while other Gateways change.
var servers = memo.Define("mesh.server", func(_ *memo.Ctx, key serverKey) *Server {
	return ServerOf(key.gateway, key.index, Edge{targetPorts: key.targetPorts})
}, nil)

func (s *Server) dropped(reason DropReason, rival finding.Origin) *Server {
	copied := *s
	copied.Dropped, copied.Rival = reason, rival
	return &copied
}

type gatewaySocket struct {
	bind string
	port uint32
}

// socketUse is what older servers have taken. Plain HTTP servers share a socket by Host header, and TLS servers
// by SNI. As in Istio, a plain server may follow TLS ones and take what they leave, but none may follow it.
type socketUse struct {
	plain    *Server // the first without TLS
	tlsHosts map[ServerHost]*Server
	tables   map[string]*Server
}

// join adds the server, or returns the one in its way.
func (u *socketUse) join(s *Server) (DropReason, *Server) {
	if u.plain != nil && (!s.Protocol.IsHTTP() || !u.plain.Protocol.IsHTTP()) {
		return ProtocolClash, u.plain
	}
	if u.plain == nil && !s.UsesTLS() {
		u.plain = s
	}
	if s.Spec.GetTls() == nil {
		return "", nil
	}
	for _, host := range s.Hosts {
		if rival := u.tlsHosts[host]; rival != nil {
			return DuplicateTLSHost, rival
		}
	}
	if s.UsesTLS() && s.RouteName != "" {
		if rival := u.tables[s.RouteName]; rival != nil {
			return DuplicatePortName, rival
		}
		u.tables[s.RouteName] = s
	}
	for _, host := range s.Hosts {
		u.tlsHosts[host] = s
	}
	return "", nil
}
