package listener

import (
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/filter"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// handshakeTimeout bounds the set-up of a chain's transport socket.
const handshakeTimeout = 15 * time.Second

type setKey struct {
	plan  planKey
	group group
	stack filter.Stack
	self  string // the address that gets no listener
}

var outboundSets = memo.Define("listener.outboundSet", func(c *memo.Ctx, key setKey) *compiled.Set {
	var listeners []*compiled.Resource
	for _, l := range plannedGroups.Get(c, groupKey{key.plan, key.group}) {
		if key.self == "" || l.bind != key.self {
			listeners = append(listeners, outboundListener(c, l, key))
		}
	}
	if len(listeners) == 0 {
		return nil
	}
	return compiled.NewSet(listeners)
}, (*compiled.Set).Equal)

// listenerKey describes a listener apart from its HTTP chain, so that every scope that plans the same one shares it.
type listenerKey struct {
	outbound
	network  filter.Network
	chains   memo.List[tcpChain]
	fallback tcpChain // for what no chain takes
	catchAll catchAll
	balance  bool
}

func outboundListener(c *memo.Ctx, l *planned, set setKey) *compiled.Resource {
	key := listenerKey{outbound: l.outbound, network: set.stack.Network, balance: set.plan.host.balanceOutbound}
	chains := l.chains
	hasOtherChains, httpTakesAll := len(chains) > 1 || l.routes != "", l.routes != "" && !l.sniffed
	switch i := slices.IndexFunc(chains, tcpChain.matchesAll); {
	case i >= 0 && hasOtherChains:
		key.fallback = chains[i]
		chains = slices.Concat(chains[:i], chains[i+1:])
	case i < 0 && !httpTakesAll:
		key.catchAll = catchAllOf.Get(c, set.plan.client.Scope)
	}
	key.chains = memo.ListOf(chains...)
	base := outboundListeners.Get(c, key)
	if l.routes == "" {
		return base
	}
	return httpListeners.Get(c, httpKey{base, set.stack, l.port, l.protocol, l.routes, l.sniffed})
}

// httpKey is a shared listener and the chain that each workload adds to it.
type httpKey struct {
	base     *compiled.Resource
	stack    filter.Stack
	port     uint32
	protocol mesh.Protocol
	routes   string
	sniffed  bool
}

var httpListeners = memo.Define("listener.outboundHTTP", func(_ *memo.Ctx, key httpKey) *compiled.Resource {
	return key.base.WithChain(compiled.SealChain(key.chain()))
}, nil)

var outboundListeners = memo.Define("listener.outbound", func(c *memo.Ctx, key listenerKey) *compiled.Resource {
	l := boundListener(listenerName(key.bind, key.port), key.bind, key.port, corev3.TrafficDirection_OUTBOUND)
	alsoListen(l, key.secondBind)
	if !key.bound {
		l.BindToPort, l.MaxConnectionsToAcceptPerSocketEvent = wrapperspb.Bool(false), nil
	}
	if key.balance {
		balanceExactly(l)
	}
	var marks compiled.Marks
	marks.Add("", key.origin)

	var chains []*compiled.Piece
	byName := false
	for s := range key.chains.All() {
		chains = append(chains, tcpChains.Get(c, tcpChainKey{s, key.network}))
		byName = byName || s.serverNames != ""
	}
	if chain, chainMarks := key.defaultChain(); chain != nil {
		l.DefaultFilterChain = chain
		marks.Nest("default_filter_chain", chainMarks)
	}

	if byName {
		l.ListenerFilters = append(l.ListenerFilters, filter.TLSInspector())
	}
	if key.sniffed {
		l.ListenerFilters = append(l.ListenerFilters, filter.HTTPInspector())
	}
	l.ContinueOnListenerFiltersTimeout, l.ListenerFiltersTimeout = true, durationpb.New(0)
	if key.sniffed {
		l.ListenerFiltersTimeout = detectionTimeout(c)
	}
	return compiled.JoinListener(l, marks, chains)
}, (*compiled.Resource).Equal)

func (key httpKey) chain() (*listenerv3.FilterChain, compiled.Marks) {
	filters := key.stack.HTTP(filter.HTTP{Port: key.port, StatPrefix: "outbound_" + key.base.Name, Protocol: key.protocol, RDS: key.routes})
	chain := &listenerv3.FilterChain{Filters: filters.Value, TransportSocketConnectTimeout: durationpb.New(handshakeTimeout)}
	if key.sniffed {
		chain.FilterChainMatch = &listenerv3.FilterChainMatch{TransportProtocol: plainText, ApplicationProtocols: plainHTTP()}
	}
	return chain, filters.Marks
}

func (key listenerKey) defaultChain() (*listenerv3.FilterChain, compiled.Marks) {
	switch {
	case key.fallback.to != nil:
		return key.fallback.chain(key.network)
	case key.catchAll.cluster != "":
		filters := key.catchAll.filters(key.network)
		return &listenerv3.FilterChain{
			Name:             "PassthroughFilterChain",
			FilterChainMatch: &listenerv3.FilterChainMatch{},
			Filters:          filters.Value,
		}, filters.Marks
	}
	return nil, nil
}

type tcpChainKey struct {
	tcpChain
	network filter.Network
}

var tcpChains = memo.Define("listener.tcpChain", func(_ *memo.Ctx, key tcpChainKey) *compiled.Piece {
	return compiled.SealChain(key.chain(key.network))
}, nil)

func (s tcpChain) chain(network filter.Network) (*listenerv3.FilterChain, compiled.Marks) {
	filters := network.TCP(s.to, s.port, s.protocol)
	chain := &listenerv3.FilterChain{
		Filters:                       filters.Value,
		Metadata:                      compiled.ConfigMetadata(s.config),
		TransportSocketConnectTimeout: durationpb.New(handshakeTimeout),
	}
	if !s.matchesAll() {
		chain.FilterChainMatch = &listenerv3.FilterChainMatch{
			ServerNames: s.serverNames.list(), PrefixRanges: filter.Ranges(s.subnets.list()),
		}
	}
	filters.Marks.Add("", s.origin)
	return chain, filters.Marks
}
