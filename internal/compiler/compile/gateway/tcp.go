package gateway

import (
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/filter"
	"telltale/internal/compiler/compile/route"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// boundL4 returns the VirtualServices with tcp or tls routes that share a host with the server.
func (w workload) boundL4(c *memo.Ctx, server *mesh.Server) []*mesh.VirtualService {
	return slices.DeleteFunc(mesh.GatewayL4(c, server.Gateway(), w.edge.Namespace), func(vs *mesh.VirtualService) bool {
		return len(server.Admit(vs.Namespace, vs.Hosts)) == 0
	})
}

// applies reports whether a tcp or tls match is for the server. A gateway cannot know a connection's source workload.
func applies(match mesh.SourceMatch, server *mesh.Server) bool {
	return (match.GetPort() == 0 || match.GetPort() == server.Spec.GetPort().GetNumber()) &&
		(len(match.GetGateways()) == 0 || slices.Contains(match.GetGateways(), server.Gateway()))
}

// routeChain gives one chain, or none if the route leads nowhere.
func (w workload) routeChain(c *memo.Ctx, server *mesh.Server, match chainMatch, r filter.Route) []*compiled.Piece {
	port := server.Spec.GetPort()
	to := filter.ToRoute(c, w.client, r, mesh.Port{Name: port.GetName(), Number: port.GetNumber(), Protocol: server.Protocol})
	if to == nil {
		return nil
	}
	return []*compiled.Piece{tcpChains.Get(c, tcpChain{w.stack.Network, server, match, to})}
}

// tcpChains sends all of a server's connections along the first tcp route that applies.
func (w workload) tcpChains(c *memo.Ctx, server *mesh.Server) []*compiled.Piece {
	forServer := func(m *networking.L4MatchAttributes) bool { return applies(m, server) }
	for _, vs := range w.boundL4(c, server) {
		for i, tcp := range vs.TCP {
			if len(tcp.GetMatch()) == 0 || slices.ContainsFunc(tcp.GetMatch(), forServer) {
				return w.routeChain(c, server, ownHosts(server), filter.Route{VirtualService: vs.Ref, Index: i})
			}
		}
	}
	return nil
}

// passthroughChains gives each tls match a chain, unless an earlier one on the socket has one of its names.
func (w workload) passthroughChains(c *memo.Ctx, server *mesh.Server, routed map[string]bool) []*compiled.Piece {
	var chains []*compiled.Piece
	taken := func(name string) bool { return routed[name] }
	for _, vs := range w.boundL4(c, server) {
		for i, tls := range vs.TLS {
			r := filter.Route{VirtualService: vs.Ref, TLS: true, Index: i}
			for j, match := range tls.GetMatch() {
				if !applies(match, server) || slices.ContainsFunc(match.GetSniHosts(), taken) {
					continue
				}
				for _, name := range match.GetSniHosts() {
					routed[name] = true
				}
				sni := sniMatch(match.GetSniHosts(), r.Origin().At(".match[%d].sniHosts", j))
				chains = append(chains, w.routeChain(c, server, sni, r)...)
			}
		}
	}
	return chains
}

// autoPassthroughChains gives a chain to each port and subset of each mesh service that the server's hosts take in.
func (w workload) autoPassthroughChains(c *memo.Ctx, server *mesh.Server) []*compiled.Piece {
	var chains []*compiled.Piece
	for _, service := range mesh.Services(c, w.client.Scope) {
		offers := func(h mesh.ServerHost) bool { return mesh.HostsOverlap(h.Host, service.Host) }
		if !service.External && slices.ContainsFunc(server.Hosts, offers) {
			rule := mesh.RuleFor(c, w.client, service.ServiceID)
			chains = append(chains, serviceChains.Get(c, exposedService{w.stack.Unguarded(), server, service, rule})...)
		}
	}
	return chains
}

type exposedService struct {
	network filter.Network
	server  *mesh.Server
	service *mesh.Service
	rule    *mesh.Rule
}

var serviceChains = memo.Define("gateway.serviceChains", func(c *memo.Ctx, key exposedService) []*compiled.Piece {
	subsets := []string{""}
	for _, subset := range key.rule.Subsets() {
		subsets = append(subsets, subset.GetName())
	}
	var chains []*compiled.Piece
	for _, port := range key.service.Ports {
		if port.Protocol == mesh.UDP {
			continue
		}
		for _, subset := range subsets {
			name := clustername.SNI(port.Number, subset, key.service.Host)
			match := chainMatch{serverNames: route.NamesOf([]string{name}), meshOnly: true, origin: port.Origin}
			to := filter.ToSNICluster(c, key.service, port, subset, key.rule)
			chains = append(chains, sealChain(c, key.server, match, key.network.TCP(to, key.server.Port, port.Protocol)))
		}
	}
	return chains
}, nil)
