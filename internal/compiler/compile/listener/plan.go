package listener

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// planKey is the part of a proxy that decides which outbound listeners it has and where they lead.
type planKey struct {
	client mesh.Client
	source mesh.Labels // those that some tcp or tls route asks for
	host   host
}

// socket is where an outbound listener takes connections.
type socket struct {
	bind string
	port uint32
}

// outbound is the plan of one listener, apart from its TCP chains.
type outbound struct {
	socket
	secondBind string        // the same in the other family, if the proxy has both
	bound      bool          // has a socket of its own; otherwise virtualOutbound hands connections over
	routes     string        // the name of its route table, if it takes HTTP
	protocol   mesh.Protocol // of its HTTP port if it has one, else of its first
	sniffed    bool          // only what looks like HTTP goes to the route table
	origin     finding.Origin
}

type planned struct {
	outbound
	chains []tcpChain
	pod    bool // for one pod of a headless service
	egress int  // the egress listener that it belongs to
}

// group is a part of a plan that becomes one shared set.
type group int

const (
	serviceTCP group = iota
	serviceHTTP
	podTCP
	podHTTP
	numGroups
)

func (l *planned) group() group {
	switch {
	case l.pod && l.routes != "":
		return podHTTP
	case l.pod:
		return podTCP
	case l.routes != "":
		return serviceHTTP
	}
	return serviceTCP
}

var plans = memo.Define("listener.plan", func(c *memo.Ctx, key planKey) (groups [numGroups][]*planned) {
	p := planner{c: c, planKey: key, taken: map[socket]*planned{}}
	for _, egress := range mesh.Egresses(c, key.client.Scope) {
		p.addEgress(egress)
	}
	for _, l := range p.listeners {
		p.claimSecondBind(l)
		groups[l.group()] = append(groups[l.group()], l)
	}
	return groups
}, nil)

type groupKey struct {
	plan  planKey
	group group
}

// plannedGroups compares each group with its last version. Most edits change none, and so rebuild no listener.
var plannedGroups = memo.Define("listener.plannedGroup", func(c *memo.Ctx, key groupKey) []*planned {
	listeners := slices.Clone(plans.Get(c, key.plan)[key.group])
	slices.SortFunc(listeners, func(a, b *planned) int { return cmp.Or(cmp.Compare(a.bind, b.bind), cmp.Compare(a.port, b.port)) })
	return listeners
}, func(a, b []*planned) bool {
	return slices.EqualFunc(a, b, func(a, b *planned) bool { return a.outbound == b.outbound && slices.Equal(a.chains, b.chains) })
})

// claimSecondBind drops a listener's second address if another listener has it, since Envoy would reject both.
func (p *planner) claimSecondBind(l *planned) {
	if at := (socket{l.secondBind, l.port}); p.taken[at] == nil {
		p.taken[at] = l
	} else {
		l.secondBind = ""
	}
}

// ownPodListener returns the proxy's address if a headless service has listeners on it.
// The proxy must not have those: its own inbound traffic would loop through them.
func ownPodListener(c *memo.Ctx, key planKey, p *mesh.Proxy) string {
	byBind := func(l *planned, ip string) int { return cmp.Compare(l.bind, ip) }
	for _, g := range []group{podTCP, podHTTP} {
		listeners := plannedGroups.Get(c, groupKey{key, g})
		for _, ip := range p.IPs {
			if _, found := slices.BinarySearchFunc(listeners, ip, byBind); found {
				return ip
			}
		}
	}
	return ""
}

type planner struct {
	c *memo.Ctx
	planKey
	listeners []*planned
	taken     map[socket]*planned

	// Of the egress listener that is being planned:
	egress int
	bind   mesh.Address // empty lets each service choose
	bound  bool
	origin finding.Origin
	routes routeIndex
}

func (p *planner) addEgress(egress mesh.Egress) {
	spec := egress.Listener
	p.egress, p.bind, p.origin = egress.Index, mesh.Address{First: spec.GetBind()}, finding.Origin{}
	p.routes = indexRoutes(mesh.EgressL4(p.c, p.client.Scope, egress.Index))
	p.bound = p.host.uncaptured || spec.GetCaptureMode() == networking.CaptureMode_NONE || isUnixSocket(p.bind.First)
	if p.bound && p.bind.First == "" {
		p.bind = p.host.Family.Loopback()
	}
	if spec.GetPort() != nil || spec.GetBind() != "" {
		p.origin = p.client.Sidecar.At("spec.egress[%d]", egress.Index)
	}
	if spec.GetPort() != nil {
		for _, service := range egress.Services {
			p.addDeclaredPort(service, spec.GetPort())
		}
		return
	}
	for _, at := range portsToPlan.Get(p.c, egressKey{mesh.ServiceScope(p.c, p.client.Scope), egress.Index}) {
		p.addPort(at.service, at.port)
	}
}

type egressKey struct {
	scope mesh.Scope
	index int
}

type servicePort struct {
	service *mesh.Service
	port    mesh.Port
}

// portsToPlan leaves out each HTTP port that repeats an earlier one, since the two share a listener.
// Most of a mesh is such ports, and most namespaces share the list.
var portsToPlan = memo.Define("listener.portsToPlan", func(c *memo.Ctx, key egressKey) (ports []servicePort) {
	egresses, seen := mesh.Egresses(c, key.scope), map[mesh.Port]bool{}
	if key.index >= len(egresses) {
		return nil
	}
	for _, service := range egresses[key.index].Services {
		for _, port := range service.Ports {
			if kind := (mesh.Port{Number: port.Number, Protocol: port.Protocol}); !port.Protocol.IsHTTP() || !seen[kind] {
				ports, seen[kind] = append(ports, servicePort{service, port}), true
			}
		}
	}
	return ports
}, slices.Equal)

func isUnixSocket(bind string) bool { return strings.HasPrefix(bind, "unix://") }

// addDeclaredPort serves a service on the port of an egress listener, whose protocol overrides the service's.
func (p *planner) addDeclaredPort(service *mesh.Service, declared *networking.SidecarPort) {
	port := mesh.Port{
		Name: declared.GetName(), Number: declared.GetNumber(), Protocol: mesh.ParseProtocol(declared.GetProtocol()), Origin: p.origin,
	}
	p.addAddresses(service, port)
}

func (p *planner) addPort(service *mesh.Service, port mesh.Port) {
	headless := service.Resolution == networking.ServiceEntry_NONE && len(service.AddressesOf(port.Number)) == 0
	if !headless || p.bind.First != "" || port.Protocol.IsHTTP() || port.Protocol == mesh.UDP {
		p.addAddresses(service, port)
		return
	}
	// Callers of a headless service dial its pods, so each pod's address gets a listener.
	endpoints := mesh.Endpoints(p.c, service.ServiceID, port.Number)
	if len(endpoints) == 0 && !service.Kubernetes() && !selectsWorkloads(p.c, service) {
		p.addAddresses(service, port)
	}
	for _, e := range endpoints {
		for _, address := range []string{e.Address, e.SecondAddress} {
			if _, err := netip.ParseAddr(address); err == nil {
				p.add(service, port, destination{bind: mesh.Address{First: address}, pod: true})
			}
		}
	}
}

func selectsWorkloads(c *memo.Ctx, service *mesh.Service) bool {
	return resource.Spec[*networking.ServiceEntry](mesh.Object(c, service.Object)).GetWorkloadSelector() != nil
}

// destination is how connections to a service are told from others on the same port.
type destination struct {
	bind   mesh.Address
	subnet string // if the service's address is a range, which no listener can bind
	byName bool   // the address says nothing, so TLS goes by server name
	pod    bool
}

func (p *planner) addAddresses(service *mesh.Service, port mesh.Port) {
	wildcard := p.host.Family.Wildcard()
	if port.Protocol.IsHTTP() { // goes by the Host header, whatever the address
		p.add(service, port, destination{bind: cmp.Or(p.bind, wildcard)})
		return
	}
	switch addresses := p.host.AddressesOf(p.c, service, port.Number); {
	case port.Protocol == mesh.UDP:
	case p.bind.First != "":
		byName := len(addresses) == 0 && p.bind.First == wildcard.First || slices.ContainsFunc(addresses, isRange)
		p.add(service, port, destination{bind: p.bind, byName: byName})
	case len(addresses) == 0:
		p.add(service, port, destination{bind: wildcard, byName: true})
	default:
		for _, address := range addresses {
			switch {
			case isRange(address):
				p.add(service, port, destination{bind: wildcard, subnet: address.First, byName: true})
			case address.First == wildcard.First:
				p.add(service, port, destination{bind: wildcard, byName: true})
			default:
				p.add(service, port, destination{bind: address})
			}
		}
	}
}

func isRange(address mesh.Address) bool { return strings.Contains(address.First, "/") }

// add puts a service port on a listener. In a conflict the older service wins.
func (p *planner) add(service *mesh.Service, port mesh.Port, at destination) {
	l := p.listener(socket{at.bind.First, port.Number}, port, at.pod)
	mayBeHTTP := port.Protocol == mesh.Auto || port.Protocol.IsHTTP()
	if l == nil || l.routes != "" && mayBeHTTP {
		return
	}
	l.secondBind = cmp.Or(l.secondBind, at.bind.Second)
	if mayBeHTTP {
		p.addHTTP(l, service, port)
	}
	if !port.Protocol.IsHTTP() {
		for _, s := range p.chains(service, port, at) {
			l.addChain(s)
		}
	}
}

func (p *planner) addHTTP(l *planned, service *mesh.Service, port mesh.Port) {
	// A wildcard listener also catches other traffic to its port number, which must pass.
	wildcard := l.bind == p.host.wildcard()
	sniffed := port.Protocol == mesh.Auto || wildcard && port.Protocol != mesh.HTTPProxy
	if !sniffed && slices.ContainsFunc(l.chains, tcpChain.matchesAll) {
		return
	}
	l.sniffed, l.protocol = sniffed, port.Protocol
	switch {
	case port.Number == 0:
		l.routes = l.bind
	case port.Protocol == mesh.Auto && !wildcard:
		l.routes = service.Host + ":" + decimal(port.Number)
	default:
		l.routes = decimal(port.Number)
	}
}

// listener returns the listener on a socket, which it creates if need be, or nil if the port cannot use that socket.
func (p *planner) listener(at socket, port mesh.Port, pod bool) *planned {
	if l := p.taken[at]; l != nil {
		cannotSniff := isServerFirst(l.protocol) || isServerFirst(port.Protocol)
		if l.egress != p.egress || l.protocol != port.Protocol && cannotSniff {
			return nil
		}
		return l
	}
	wildcard := at.bind == p.host.wildcard()
	unbindable := p.bound && !p.host.canBind(at.port)
	clashesWithProxy := (wildcard || p.bound) && p.host.reserved(p.c, at.port)
	if unbindable || clashesWithProxy {
		return nil
	}
	l := &planned{outbound: outbound{socket: at, bound: p.bound, protocol: port.Protocol, origin: p.origin}, pod: pod, egress: p.egress}
	// A wildcard listener belongs to no one service.
	if !wildcard {
		l.origin = cmp.Or(p.origin, port.Origin)
	}
	p.taken[at] = l
	p.listeners = append(p.listeners, l)
	return l
}

// isServerFirst reports whether clients wait for the server, so that sniffing their port would hang them.
func isServerFirst(protocol mesh.Protocol) bool {
	return protocol == mesh.MySQL || protocol == mesh.Mongo
}
