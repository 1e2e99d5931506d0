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
		if p.scheme == "https" && p.port == 443 || p.scheme != "https" && p.port == 80 { // as a client would write it
			r.URL = r.URL[:strings.LastIndexByte(r.URL, ':')]
		}
		p.fill(&r)
	}
	return r
}

// distinctProbes also drops those that no client could send, such as with a header that a rule misspells.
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

// deriver reads probes off one side's hosts, ports, routes and rules.
type deriver struct {
	c        *memo.Ctx
	attached map[mesh.Parent][]*mesh.Route // by Gateway
	routes   map[string][]*mesh.Route      // of the sidecars, by host
	wild     []*mesh.Route                 // of the sidecars, with a wildcard among their hosts
	rules    map[string][]sample           // of the workloads behind a host
	probes   []probe
}

func probesOf(c *memo.Ctx, pairs []pair, which int) []probe {
	d := &deriver{c: c, attached: map[mesh.Parent][]*mesh.Route{}, routes: map[string][]*mesh.Route{}, rules: map[string][]sample{}}
	routed := d.indexRoutes()
	for _, s := range mesh.AllServices(c) {
		for _, port := range s.Ports {
			for _, id := range append([]mesh.ServiceID{s.ServiceID}, s.Aliases...) {
				if port.Protocol != mesh.UDP {
					d.callHost(id.Host, s.Host, port.Number, schemeOf(port.Protocol))
				}
			}
		}
	}
	for _, host := range routed {
		if len(mesh.ServicesNamed(c, host)) == 0 {
			d.callHost(host, host, 80, "http")
		}
	}
	d.callHost(unlistedHost, unlistedHost, 80, "http")
	d.callHost(unlistedHost, unlistedHost, 443, "tls")

	seen := map[string]bool{}
	for i, p := range pairs {
		if p[which] != nil && p[which].Gateway() && !seen[p[which].Group()] {
			seen[p[which].Group()] = true
			d.enterGateway(i, p[which].Proxy)
		}
	}
	return d.probes
}

// indexRoutes returns the hosts that the mesh has routes for.
func (d *deriver) indexRoutes() (hosts []string) {
	for _, ref := range mesh.RefsOfKind(d.c, resource.VirtualService) {
		vs := mesh.RouteOf(d.c, ref)
		if vs == nil {
			continue
		}
		for _, gateway := range vs.Parents {
			if gateway != mesh.Sidecars {
				d.attached[gateway] = append(d.attached[gateway], vs)
				continue
			}
			for _, host := range vs.Hosts {
				d.routes[host], hosts = append(d.routes[host], vs), append(hosts, host)
				if hostname.IsWildcard(host) {
					d.wild = append(d.wild, vs)
				}
			}
		}
	}
	return hosts
}

// schemeOf takes a port whose protocol is sniffed for HTTP.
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

// concrete is a host that a wildcard covers.
func concrete(host string) string {
	if host == "*" {
		return "any.example"
	}
	return strings.Replace(host, "*", "any", 1)
}

// callHost adds what workloads may ask of a host, which is a name for the service given.
func (d *deriver) callHost(host, service string, port uint32, scheme string) {
	routes := slices.Clone(d.routes[service])
	for _, vs := range d.wild {
		if hostname.OverlapAny(service, vs.Hosts) {
			routes = append(routes, vs)
		}
	}
	d.add(probe{gateway: fromInside, scheme: scheme, host: concrete(host), port: port}, routes, d.rulesBehind(service))
}

func (d *deriver) enterGateway(index int, gateway *mesh.Proxy) {
	rules := ruleSamples(d.c, gateway.Namespace, gateway.Labels)
	for _, server := range mesh.Listeners(d.c, mesh.GatewayProxyOf(d.c, gateway)) {
		base := probe{gateway: index, scheme: schemeOf(server.Protocol), port: server.Declared.Number}
		base.byService = exposes(d.c, gateway, base.port)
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
			base.host = concrete(host.Host)
			d.add(base, nil, rules)
		}
		for _, vs := range d.attached[server.Parent()] {
			for _, host := range server.Admit(vs.Namespace, vs.Hosts) {
				base.host = concrete(host)
				d.add(base, []*mesh.Route{vs}, rules)
			}
		}
	}
}

func exposes(c *memo.Ctx, gateway *mesh.Proxy, port uint32) bool {
	return slices.ContainsFunc(mesh.Targets(c, gateway), func(t mesh.Target) bool { return t.Port.Number == port })
}

// add tries each match of the routes and each of the rules, alone and together with the rules where the match leads.
func (d *deriver) add(base probe, routes []*mesh.Route, rules []sample) {
	try := func(match sample, rules []sample) {
		for _, rule := range append([]sample{{}}, rules...) {
			p := base
			p.sample = match.with(rule, base.host)
			d.probes = append(d.probes, p)
		}
	}
	try(sample{}, rules)
	for _, vs := range routes {
		for _, route := range vs.HTTP {
			further := slices.Clone(rules)
			for _, to := range route.Backends {
				further = append(further, d.rulesBehind(to.Host)...)
			}
			for _, match := range routeSamples(route) {
				try(match, further)
			}
		}
		for _, route := range vs.TLS {
			for _, match := range route.Matches {
				for _, name := range match.ServerNames {
					if p := base; p.scheme == "tls" && cmp.Or(match.Caller.Port, p.port) == p.port {
						p.host = concrete(name)
						d.probes = append(d.probes, p)
					}
				}
			}
		}
	}
}

// rulesBehind returns the samples of the policies on a host's workloads.
func (d *deriver) rulesBehind(host string) []sample {
	samples, known := d.rules[host]
	if known {
		return samples
	}
	for _, s := range mesh.ServicesNamed(d.c, host) {
		for _, port := range s.Ports {
			for _, e := range mesh.Endpoints(d.c, s.ServiceID, port.Number) {
				for _, one := range ruleSamples(d.c, e.Workload.Namespace, e.Labels) {
					if !slices.Contains(samples, one) {
						samples = append(samples, one)
					}
				}
			}
		}
	}
	d.rules[host] = samples
	return samples
}
