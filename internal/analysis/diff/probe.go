package diff

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/trace"
	"telltale/internal/base/hostname"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// probe is a request that is tried on both sides.
type probe struct {
	gateway      int // the index of the pair at which it arrives, or fromInside
	scheme, host string
	port         uint32
	clientCert   string
	byService    bool // a Service in front of the gateway has the port, and so is the way in
	sample
}

// fromInside is the gateway of a probe that every workload makes.
const fromInside = -1

// unlistedHost stands for all that no Service or ServiceEntry defines.
const unlistedHost = "unlisted.example"

func (p probe) target() string { return net.JoinHostPort(p.host, strconv.Itoa(int(p.port))) }

func (p probe) http() bool { return p.scheme != "tcp" && p.scheme != "tls" }

func (p probe) request() trace.Request {
	r := trace.Request{URL: p.scheme + "://" + p.target(), ClientCert: p.clientCert}
	if p.gateway != fromInside {
		r.SourceIP = p.source
	}
	if p.http() {
		defaultPort := p.scheme == "https" && p.port == 443 || p.scheme != "https" && p.port == 80
		if defaultPort { // a client would leave it out
			r.URL = r.URL[:strings.LastIndexByte(r.URL, ':')]
		}
		p.fill(&r)
	}
	return r
}

// distinctProbes drops duplicates, and probes that no client could send, such as with a header that a rule misspells.
func distinctProbes(probes []probe) []probe {
	seen := map[string]bool{}
	return slices.DeleteFunc(probes, func(p probe) bool {
		r := p.request()
		key := fmt.Sprint(p.gateway, r)
		known := seen[key]
		seen[key] = true
		return known || r.Validate() != nil
	})
}

// probeBuilder derives probes from one side's hosts, ports, routes and rules.
type probeBuilder struct {
	c         *memo.Ctx
	attached  map[mesh.Parent][]*mesh.Route // by Gateway
	routes    map[string][]*mesh.Route      // of the sidecars, by host
	wildcards []*mesh.Route                 // of the sidecars, with a wildcard among their hosts
	rules     map[string][]sample           // of the workloads behind a host
	probes    []probe
}

func probesOf(c *memo.Ctx, pairs []pair, which int) []probe {
	b := &probeBuilder{c: c, attached: map[mesh.Parent][]*mesh.Route{}, routes: map[string][]*mesh.Route{}, rules: map[string][]sample{}}
	routed := b.indexRoutes()
	for _, s := range mesh.AllServices(c) {
		for _, port := range s.Ports {
			for _, id := range append([]mesh.ServiceID{s.ServiceID}, s.Aliases...) {
				if port.Protocol != mesh.UDP {
					b.callHost(id.Host, s.Host, port.Number, schemeOf(port.Protocol))
				}
			}
		}
	}
	for _, host := range routed {
		if len(mesh.ServicesNamed(c, host)) == 0 {
			b.callHost(host, host, 80, "http")
		}
	}
	b.callHost(unlistedHost, unlistedHost, 80, "http")
	b.callHost(unlistedHost, unlistedHost, 443, "tls")

	seen := map[string]bool{}
	for i, p := range pairs {
		if p[which] != nil && p[which].Gateway() && !seen[p[which].Group()] {
			seen[p[which].Group()] = true
			b.enterGateway(i, p[which].Proxy)
		}
	}
	return b.probes
}

// indexRoutes returns the hosts that the mesh has routes for.
func (b *probeBuilder) indexRoutes() (hosts []string) {
	for _, ref := range mesh.RefsOfKind(b.c, resource.VirtualService) {
		vs := mesh.RouteOf(b.c, ref)
		if vs == nil {
			continue
		}
		for _, gateway := range vs.Parents {
			if gateway != mesh.Sidecars {
				b.attached[gateway] = append(b.attached[gateway], vs)
				continue
			}
			for _, host := range vs.Hosts {
				b.routes[host], hosts = append(b.routes[host], vs), append(hosts, host)
				if hostname.IsWildcard(host) {
					b.wildcards = append(b.wildcards, vs)
				}
			}
		}
	}
	for _, kind := range resource.RouteKinds {
		for _, ref := range mesh.RefsOfKind(b.c, kind) {
			b.indexOnServices(mesh.RouteOf(b.c, ref))
		}
	}
	return hosts
}

// indexOnServices files a Gateway API route, which may be nil, under the hosts of its parents.
func (b *probeBuilder) indexOnServices(route *mesh.Route) {
	if route == nil {
		return
	}
	for _, parent := range mesh.ServiceParents(b.c, route.Ref) {
		for _, host := range parent.Hosts {
			b.routes[host] = append(b.routes[host], route)
		}
	}
}

// schemeOf returns the scheme to probe a port with. A port whose protocol is sniffed is probed as HTTP.
func schemeOf(protocol mesh.Protocol) string {
	switch {
	case protocol == mesh.GRPC:
		return "grpc"
	case protocol.IsHTTP2():
		return "h2c"
	case protocol.IsHTTP() || protocol == mesh.Auto:
		return "http"
	case protocol.IsTLS():
		return "tls"
	}
	return "tcp"
}

// exampleHost returns an example of a host that a wildcard covers.
func exampleHost(host string) string {
	if host == "*" {
		return "any.example"
	}
	return strings.Replace(host, "*", "any", 1)
}

// callHost adds the requests that workloads may send to a host, which is the service's own name or an alias.
func (b *probeBuilder) callHost(host, service string, port uint32, scheme string) {
	routes := slices.Clone(b.routes[service])
	for _, vs := range b.wildcards {
		if hostname.OverlapAny(service, vs.Hosts) {
			routes = append(routes, vs)
		}
	}
	b.add(probe{gateway: fromInside, scheme: scheme, host: exampleHost(host), port: port}, routes, b.rulesBehind(service))
}

func (b *probeBuilder) enterGateway(index int, gateway *mesh.Proxy) {
	rules := ruleSamples(b.c, gateway.Namespace, gateway.Labels)
	for _, server := range mesh.Listeners(b.c, mesh.GatewayProxyOf(b.c, gateway)) {
		base := probe{gateway: index, scheme: schemeOf(server.Protocol), port: server.Declared.Number}
		base.byService = exposes(b.c, gateway, base.port)
		switch mode := server.TLS.GetMode(); {
		case !server.UsesTLS():
		case mode == networking.ServerTLSSettings_ISTIO_MUTUAL || server.AutoPassthrough():
			continue // only proxies come here, and the probes from inside follow them
		case mode == networking.ServerTLSSettings_MUTUAL:
			base.clientCert = append(slices.Clip(server.TLS.GetSubjectAltNames()), "client.example")[0]
			fallthrough
		default:
			if base.scheme = "tls"; server.Protocol == mesh.HTTPS && server.Terminates() {
				base.scheme = "https"
			}
		}
		for _, host := range server.Hosts {
			base.host = exampleHost(host.Host)
			b.add(base, nil, rules)
		}
		for _, vs := range b.routesOn(server) {
			for _, host := range server.Admit(vs.Namespace, vs.Hosts) {
				base.host = exampleHost(host)
				b.add(base, []*mesh.Route{vs}, rules)
			}
		}
	}
}

func (b *probeBuilder) routesOn(server *mesh.Listener) []*mesh.Route {
	if !server.IsGatewayAPI() {
		return b.attached[server.Parent()]
	}
	return lists.Map(mesh.RoutesOn(b.c, server), func(a mesh.AttachedRoute) *mesh.Route { return mesh.RouteOf(b.c, a.Route) })
}

func exposes(c *memo.Ctx, gateway *mesh.Proxy, port uint32) bool {
	return slices.ContainsFunc(mesh.Targets(c, gateway), func(t mesh.Target) bool { return t.Port.Number == port })
}

// add tries each match of the routes and each of the rules, alone and together with the rules where the match leads.
func (b *probeBuilder) add(base probe, routes []*mesh.Route, rules []sample) {
	try := func(match sample, rules []sample) {
		for _, rule := range append([]sample{{}}, rules...) {
			p := base
			p.sample = match.with(rule, base.host)
			b.probes = append(b.probes, p)
		}
	}
	try(sample{}, rules)
	for _, vs := range routes {
		for _, route := range vs.HTTP {
			further := slices.Clone(rules)
			for _, to := range route.Backends {
				further = append(further, b.rulesBehind(to.Host)...)
			}
			for _, match := range routeSamples(route) {
				try(match, further)
			}
		}
		for _, route := range vs.TLS {
			for _, match := range route.Matches {
				for _, name := range match.ServerNames {
					if p := base; p.scheme == "tls" && cmp.Or(match.Caller.Port, p.port) == p.port {
						p.host = exampleHost(name)
						b.probes = append(b.probes, p)
					}
				}
			}
		}
	}
}

// rulesBehind returns the samples of the policies on a host's workloads.
func (b *probeBuilder) rulesBehind(host string) []sample {
	samples, known := b.rules[host]
	if known {
		return samples
	}
	type workload struct {
		namespace string
		labels    mesh.Labels
	}
	seen := map[workload]bool{}
	for _, s := range mesh.ServicesNamed(b.c, host) {
		for _, port := range s.Ports {
			for _, e := range mesh.Endpoints(b.c, s.ServiceID, port.Number) {
				if w := (workload{e.Workload.Namespace, e.Labels}); !seen[w] {
					seen[w], samples = true, append(samples, ruleSamples(b.c, w.namespace, w.labels)...)
				}
			}
		}
	}
	samples = lists.Unique(samples)
	b.rules[host] = samples
	return samples
}
