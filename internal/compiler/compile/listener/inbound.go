package listener

import (
	"cmp"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/filter"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// inboundKey is the part of a proxy that decides its inbound listeners. Replicas share one, unless a Sidecar lists their ports.
type inboundKey struct {
	host  host
	stack filter.Stack
	peers *mesh.PeerPolicy

	targets memo.List[mesh.Target] // the ports that services lead to, if no Sidecar lists ports
	sidecar finding.Ref            // the Sidecar that lists the ports
	own     finding.Ref            // that Sidecar as Istio names it: always in the workload's namespace
	address string                 // the workload's own address, if a Sidecar lists the ports
}

func inboundKeyOf(c *memo.Ctx, p *mesh.Proxy, scope mesh.Scope) inboundKey {
	key := inboundKey{
		host:  hostOf(p),
		stack: filter.StackOf(c, p, mesh.SideInbound),
		peers: mesh.PeerPolicyOf(c, p.Namespace, p.Labels),
	}
	switch {
	case len(ingressOf(c, scope.Sidecar)) > 0:
		key.sidecar, key.address = scope.Sidecar, key.host.wildcard()
		key.own = finding.Ref{Kind: resource.Sidecar, Namespace: scope.Namespace, Name: scope.Sidecar.Name}
		if len(p.IPs) > 0 {
			key.address = p.IPs[0]
		}
	case !key.host.uncaptured:
		key.targets = memo.ListOf(mesh.Targets(c, p)...)
	}
	return key
}

func ingressOf(c *memo.Ctx, sidecar finding.Ref) []*networking.IstioIngressListener {
	return resource.Spec[*networking.Sidecar](mesh.Object(c, sidecar)).GetIngress()
}

var inboundSets = memo.Define("listener.inboundSet", func(c *memo.Ctx, key inboundKey) *compiled.Set {
	var listeners []*compiled.Resource
	ports := key.ports(c)
	for _, port := range ports {
		if port.bound {
			l := boundListener(listenerName(port.bind, port.number), port.bind, port.number, corev3.TrafficDirection_INBOUND)
			listeners = append(listeners, key.finish(c, l, nil, []inboundPort{port}))
		}
	}
	if !key.host.uncaptured && outboundCapturePort(c) != 0 {
		listeners = append(listeners, key.virtualInbound(c, ports))
	}
	return compiled.NewSet(listeners)
}, (*compiled.Set).Equal)

// ports returns the workload's declared ports in order of number. If two declare the same port, the first wins.
func (key inboundKey) ports(c *memo.Ctx) []inboundPort {
	ports := slices.Concat(key.servicePorts(c), key.ingressPorts(c))
	ports = slices.DeleteFunc(ports, func(p inboundPort) bool {
		unbindable := p.bound && !key.host.canBind(p.number)
		return p.number == 0 || unbindable || key.host.reserved(c, p.number)
	})
	slices.SortStableFunc(ports, func(a, b inboundPort) int { return cmp.Compare(a.number, b.number) })
	return slices.CompactFunc(ports, func(a, b inboundPort) bool { return a.number == b.number })
}

func (key inboundKey) servicePorts(c *memo.Ctx) []inboundPort {
	var ports []inboundPort
	for t := range key.targets.All() {
		port := inboundPort{
			number: t.TargetPort, bind: key.host.wildcard(), protocol: t.Port.Protocol,
			service: t.Service.Host, servicePort: t.Port.Number,
			peers: key.peers.Mode(t.TargetPort), origin: t.Port.Origin,
		}
		if pattern := mesh.Config(c).GetInboundClusterStatName(); pattern != "" {
			if service := mesh.ServiceOf(c, t.Service); service != nil {
				port.statName = filter.StatName(pattern, service, "", t.Port)
			}
		}
		ports = append(ports, port)
	}
	return ports
}

func (key inboundKey) ingressPorts(c *memo.Ctx) []inboundPort {
	var ports []inboundPort
	for i, ingress := range ingressOf(c, key.sidecar) {
		number := ingress.GetPort().GetNumber()
		port := inboundPort{
			number: number, bind: cmp.Or(ingress.GetBind(), key.address), protocol: mesh.ParseProtocol(ingress.GetPort().GetProtocol()),
			bound:   key.host.uncaptured || ingress.GetCaptureMode() == networking.CaptureMode_NONE,
			service: key.own.Name + "." + key.own.Namespace, servicePort: number,
			peers: key.peers.Mode(number), origin: key.sidecar.At("spec.ingress[%d]", i), config: key.own,
		}
		if pattern := mesh.Config(c).GetInboundClusterStatName(); pattern != "" {
			service := &mesh.Service{ServiceID: mesh.ServiceID{Host: port.service}}
			port.statName = filter.StatName(pattern, service, "", mesh.Port{Name: ingress.GetPort().GetName(), Number: number})
		}
		// A port has one kind of TLS, and mutual TLS comes first.
		if ingress.GetTls() != nil && port.peers.Mode == mesh.Disable {
			port.ownTLS = ingress.GetTls()
			port.protocol = mesh.TCP
			if mesh.ParseProtocol(ingress.GetPort().GetProtocol()) == mesh.HTTPS {
				port.protocol = mesh.HTTP
			}
		}
		ports = append(ports, port)
	}
	return ports
}

// virtualInbound takes all captured inbound traffic. Ports that nothing declares pass through, under the same policies.
func (key inboundKey) virtualInbound(c *memo.Ctx, declared []inboundPort) *compiled.Resource {
	capture := inboundCapturePort(c)
	l := boundListener("virtualInbound", key.host.wildcard(), capture, corev3.TrafficDirection_INBOUND)
	alsoListen(l, key.host.secondWildcard())
	l.ListenerFilters = append(l.ListenerFilters, filter.OriginalDestination())
	if key.host.transparent {
		l.Transparent = wrapperspb.Bool(true)
		l.ListenerFilters = append(l.ListenerFilters, filter.OriginalSource())
	}
	rest := inboundPort{passthrough: true, peers: key.peers.Default}
	if pattern := mesh.Config(c).GetInboundClusterStatName(); pattern != "" {
		rest.statName = filter.StatName(pattern, &mesh.Service{}, "", mesh.Port{Name: l.Name})
	}
	ports := []inboundPort{rest}
	for _, own := range key.peers.Ports {
		if own.Port != capture && !slices.ContainsFunc(declared, func(p inboundPort) bool { return p.number == own.Port }) {
			rest.number, rest.peers = own.Port, own.PeerMode
			ports = append(ports, rest)
		}
	}
	ports = append(ports, slices.DeleteFunc(declared, func(p inboundPort) bool { return p.bound })...)
	return key.finish(c, l, []*compiled.Piece{inboundGuards.Get(c, key.stack.Network)}, ports)
}

var inboundGuards = memo.Define("listener.inboundGuard", func(c *memo.Ctx, network filter.Network) *compiled.Piece {
	return loopGuard("virtualInbound-blackhole", inboundCapturePort(c), network)
}, (*compiled.Piece).Equal)

// finish gives a listener the chains of its ports, and the inspectors that those need.
func (key inboundKey) finish(c *memo.Ctx, l *listenerv3.Listener, chains []*compiled.Piece, ports []inboundPort) *compiled.Resource {
	var marks compiled.Marks
	for _, port := range ports {
		chains = append(chains, port.chains(c, key.stack)...)
	}
	if ports[0].passthrough {
		ports = append(ports, inboundPort{number: inboundCapturePort(c), protocol: mesh.TCP, peers: mesh.PeerMode{Mode: mesh.Disable}})
	} else {
		marks.Add("", ports[0].origin)
	}
	l.ListenerFilters = append(l.ListenerFilters, inspectors(ports)...)
	l.ContinueOnListenerFiltersTimeout, l.ListenerFiltersTimeout = true, detectionTimeout(c)
	if key.host.balanceInbound {
		balanceExactly(l)
	}
	key.stack.Log(l, &marks)
	return compiled.JoinListener(l, marks, chains)
}
