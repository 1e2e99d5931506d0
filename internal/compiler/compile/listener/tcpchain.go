package listener

import (
	"maps"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/filter"
	"telltale/internal/model/mesh"
)

// stream is the plan of an outbound chain that forwards bytes.
type stream struct {
	serverNames words
	subnets     words
	to          *filter.Target
	port        uint32
	protocol    mesh.Protocol
	config      finding.Ref    // the VirtualService that the chain's metadata names
	origin      finding.Origin // of the match
}

func (s stream) matchesAll() bool { return s.serverNames == "" && s.subnets == "" }

// words is a set of names or addresses in a comparable form.
type words string

func wordsOf(list ...string) words {
	return words(strings.Join(slices.Compact(slices.Sorted(slices.Values(list))), " "))
}

func (w words) list() []string { return strings.Fields(string(w)) }

// addStream keeps the first of two chains with the same match, since Envoy refuses a listener that has both.
func (l *planned) addStream(s stream) {
	taken := s.matchesAll() && l.routes != "" && !l.sniffed ||
		slices.ContainsFunc(l.streams, func(o stream) bool { return o.serverNames == s.serverNames && o.subnets == s.subnets })
	if !taken {
		l.streams = append(l.streams, s)
	}
}

// routeIndex finds the routes whose TLS and TCP rules apply to a host.
type routeIndex struct {
	all    []*mesh.Route // in order of precedence
	byHost hostname.Index
}

func indexRoutes(all []*mesh.Route) routeIndex {
	index := routeIndex{all: all}
	for i, route := range all {
		for _, host := range route.Hosts {
			index.byHost.Add(host, i)
		}
	}
	return index
}

func (index routeIndex) find(host string) (found []*mesh.Route) {
	for _, i := range index.byHost.Overlapping(host) {
		found = append(found, index.all[i])
	}
	return found
}

// streams returns the chains of a service port: those of its routes, and then the service itself if they leave room.
func (p *planner) streams(service *mesh.Service, port mesh.Port, at place) []stream {
	base := stream{subnets: words(at.subnet), port: port.Number, protocol: port.Protocol}
	routed := p.tcpStreams
	if port.Protocol.IsTLS() {
		routed = p.tlsStreams
	}
	streams, complete := routed(p.routes.find(service.Host), port, base)
	streams = slices.DeleteFunc(streams, func(s stream) bool { return s.to == nil })
	if complete {
		return streams
	}
	if port.Protocol.IsTLS() && at.byName {
		names := []string{service.Host}
		for _, alias := range service.Aliases {
			names = append(names, p.spellings(alias)...)
		}
		base.serverNames = serverNames(names)
	}
	// A Sidecar may serve the only port of a service on a Unix socket.
	if len(service.Ports) == 1 {
		port.Number = service.Ports[0].Number
	}
	base.to, base.origin = filter.ToService(p.c, p.client, service, port), port.Origin
	return append(streams, base)
}

// spellings are the names that the caller's DNS search path resolves to a Kubernetes Service.
func (p *planner) spellings(id mesh.ServiceID) []string {
	name, _, _ := strings.Cut(id.Host, ".")
	names := []string{id.Host, id.Host + ".", name + "." + id.Namespace, name + "." + id.Namespace + ".svc"}
	if id.Namespace == p.client.Namespace {
		names = append(names, name)
	}
	return names
}

// serverNames is empty, and so matches any name, if one of the names is *.
func serverNames(names []string) words {
	if slices.Contains(names, "*") {
		return ""
	}
	return wordsOf(names...)
}

func (p *planner) tlsStreams(routes []*mesh.Route, port mesh.Port, base stream) (streams []stream, complete bool) {
	for _, route := range routes {
		for _, rule := range route.TLS {
			for _, match := range rule.Matches {
				if !p.accepts(rule, match, port) {
					continue
				}
				// As in Istio, subnets carry over to later matches that name none.
				if len(match.Subnets) > 0 {
					base.subnets = wordsOf(match.Subnets...)
				}
				s := p.routed(base, rule, port)
				s.serverNames, s.origin = serverNames(match.ServerNames), match.Origin
				streams = append(streams, s)
			}
		}
	}
	return streams, len(streams) > 0
}

// tcpStreams stops at the first rule that takes every connection.
func (p *planner) tcpStreams(routes []*mesh.Route, port mesh.Port, base stream) (streams []stream, complete bool) {
	for _, route := range routes {
		for _, rule := range route.TCP {
			takesAll := len(rule.Matches) == 0
			var subnets []string
			for _, match := range rule.Matches {
				if p.accepts(rule, match, port) {
					takesAll = takesAll || len(match.Subnets) == 0
					subnets = append(subnets, match.Subnets...)
				}
			}
			if takesAll {
				return append(streams, p.routed(base, rule, port)), true
			}
			if len(subnets) == 0 {
				continue
			}
			s := p.routed(base, rule, port)
			s.subnets, s.config = wordsOf(subnets...), finding.Ref{}
			if streams = append(streams, s); s.subnets == base.subnets {
				return streams, true
			}
		}
	}
	return streams, false
}

func (p *planner) routed(base stream, rule *mesh.RouteRule, port mesh.Port) stream {
	base.to, base.config, base.origin = filter.ToRule(p.c, p.client, rule, port), rule.Origin.Object, rule.Origin
	return base
}

// accepts reports whether a match of a TLS or TCP rule applies to this sidecar and port.
func (p *planner) accepts(rule *mesh.RouteRule, match mesh.Match, port mesh.Port) bool {
	return match.Caller.Accepts(rule.Kind, mesh.Caller{Parent: mesh.Sidecars, Namespace: p.client.Namespace, Labels: p.source, Port: port.Number})
}

type label struct{ key, value string }

// askedLabels are the labels that the scope's tcp and tls routes match callers by.
var askedLabels = memo.Define("listener.askedLabels", func(c *memo.Ctx, scope mesh.Scope) map[label]bool {
	asked := map[label]bool{}
	for _, egress := range mesh.Egresses(c, scope) {
		for _, route := range mesh.EgressL4(c, scope, egress.Index) {
			for _, rule := range slices.Concat(route.TLS, route.TCP) {
				for _, match := range rule.Matches {
					for key, value := range match.Caller.Labels {
						asked[label{key, value}] = true
					}
				}
			}
		}
	}
	return asked
}, maps.Equal)

// sourceLabels keeps the labels that could change a plan.
func sourceLabels(c *memo.Ctx, scope mesh.Scope, labels mesh.Labels) mesh.Labels {
	asked := askedLabels.Get(c, scope)
	if len(asked) == 0 {
		return mesh.Labels{}
	}
	kept := labels.Map()
	maps.DeleteFunc(kept, func(key, value string) bool { return !asked[label{key, value}] })
	return mesh.LabelsOf(kept)
}
