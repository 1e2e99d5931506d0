package listener

import (
	"cmp"
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/filter"
	"telltale/internal/compiler/compile/route"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// inboundPort is a port of the workload, and how it is served.
type inboundPort struct {
	number      uint32 // 0 stands for every port that is not listed
	bind        string
	bound       bool // has a listener of its own
	passthrough bool // no service or Sidecar declares it
	protocol    mesh.Protocol
	peers       mesh.PeerMode
	ownTLS      *networking.ServerTLSSettings

	service     string
	servicePort uint32
	statName    string
	config      finding.Ref
	origin      finding.Origin
}

// variant is one kind of connection that a port accepts.
type variant struct {
	transport string
	protocols []string
	terminate bool // the proxy ends the TLS; otherwise it is the application's own
	http      bool
}

func (p inboundPort) variants() []variant {
	http, sniffed := p.protocol.IsHTTP(), p.protocol == mesh.Auto
	meshHTTP := variant{transport: encrypted, terminate: true, http: true}
	meshHTTP.protocols = []string{filter.MeshHTTP10, filter.MeshHTTP11, filter.MeshHTTP2}
	sniffedHTTP := variant{transport: plainText, protocols: plainHTTP(), http: true}
	plain := variant{transport: plainText, http: http}
	terminated := variant{transport: encrypted, terminate: true, http: http}
	passed := variant{transport: encrypted}
	switch mode := p.peers.Mode; {
	case p.ownTLS != nil, mode == mesh.Strict && !sniffed:
		return []variant{terminated}
	case mode == mesh.Strict:
		return []variant{meshHTTP, terminated}
	case mode == mesh.Disable && sniffed:
		return []variant{sniffedHTTP, plain}
	case mode == mesh.Disable:
		return []variant{plain}
	case sniffed:
		terminated.protocols = []string{filter.MeshExchange, filter.MeshTCP}
		return []variant{meshHTTP, sniffedHTTP, terminated, plain, passed}
	}
	terminated.protocols = filter.MeshProtocols()
	if http {
		return []variant{terminated, plain}
	}
	return []variant{terminated, passed, plain}
}

// chains returns the port's filter chains. The TCP ones are keyed without the HTTP filters, so that workloads share them.
func (p inboundPort) chains(c *memo.Ctx, stack filter.Stack) []*compiled.Piece {
	var chains []*compiled.Piece
	if p.protocol == mesh.Auto || p.protocol.IsHTTP() {
		chains = inboundChains.Get(c, chainsKey{p, stack, true})
	}
	if !p.protocol.IsHTTP() {
		chains = slices.Concat(chains, inboundChains.Get(c, chainsKey{p, filter.Stack{Network: stack.Network}, false}))
	}
	return chains
}

type chainsKey struct {
	inboundPort
	stack filter.Stack
	http  bool
}

var inboundChains = memo.Define("listener.inboundChains", func(c *memo.Ctx, key chainsKey) []*compiled.Piece {
	filters := key.filters()
	filters.Marks.Add("", key.origin)
	filters.Marks.Add("filter_chain_match", key.origin)
	filters.Marks.Add("filter_chain_match", key.peers.Origin)
	var chains []*compiled.Piece
	for _, v := range key.variants() {
		if v.http != key.http {
			continue
		}
		chain := &listenerv3.FilterChain{
			Name:             key.name(),
			FilterChainMatch: &listenerv3.FilterChainMatch{TransportProtocol: v.transport, ApplicationProtocols: v.protocols},
			Filters:          filters.Value,
			Metadata:         compiled.ConfigMetadata(key.config),
		}
		if key.number != 0 {
			chain.FilterChainMatch.DestinationPort = wrapperspb.UInt32(key.number)
		}
		marks := slices.Clip(filters.Marks)
		switch {
		case key.ownTLS != nil:
			socket := security.Terminate(c, key.ownTLS, key.origin.At(".tls"), key.protocol)
			chain.TransportSocket = socket.Value
			marks.Nest("transport_socket", socket.Marks)
		case v.terminate:
			chain.TransportSocket = security.MeshServerTLS(c, key.http)
			marks.Add("transport_socket", key.peers.Origin)
		}
		chains = append(chains, compiled.SealChain(chain, marks))
	}
	return chains
}, func(a, b []*compiled.Piece) bool { return slices.EqualFunc(a, b, (*compiled.Piece).Equal) })

func (key chainsKey) name() string {
	switch {
	case !key.passthrough:
		return listenerName(key.bind, key.number)
	case key.http:
		return "virtualInbound-catchall-http"
	}
	return "virtualInbound"
}

func (key chainsKey) filters() filter.Filters {
	cluster, httpStats := clustername.Inbound(key.number), "inbound_"+key.name()
	if key.passthrough {
		cluster, httpStats = clustername.InboundPassthrough, clustername.InboundPassthrough
	}
	if !key.http {
		return key.stack.TCP(filter.ToCluster(cluster).WithStatPrefix(cmp.Or(key.statName, cluster)), key.number, key.protocol)
	}
	routes := compiled.Marked[*routev3.RouteConfiguration]{Value: route.Inbound(cluster, key.service, key.servicePort, key.protocol)}
	return key.stack.HTTP(filter.HTTP{Port: key.number, StatPrefix: httpStats, Protocol: key.protocol, Routes: routes})
}
