package validate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/hostname"
)

func virtualService(f field, vs *networking.VirtualService, namespace string) {
	const inDelegate = " in a VirtualService with no hosts, which is a delegate"
	delegate := len(vs.Hosts) == 0
	if delegate {
		f.forbid(len(vs.Gateways) > 0, "gateways", inDelegate)
		f.forbid(len(vs.Tcp) > 0, "tcp", inDelegate)
		f.forbid(len(vs.Tls) > 0, "tls", inDelegate)
	}
	f.need(len(vs.Http)+len(vs.Tcp)+len(vs.Tls) > 0, "http", ", or tcp or tls")
	forSidecars := len(vs.Gateways) == 0 || slices.Contains(vs.Gateways, "mesh")
	virtualHosts(f, vs.Hosts, forSidecars)
	each(f, "gateways", vs.Gateways, gatewayName)
	exportTo(f, vs.ExportTo, namespace, false)
	each(f, "http", vs.Http, func(f field, route *networking.HTTPRoute) {
		f.forbid(delegate && route.Delegate != nil, "delegate", inDelegate)
		httpRoute(f, route)
		each(f, "match", route.Match, func(f field, match *networking.HTTPMatchRequest) {
			httpMatch(f, match, forSidecars)
		})
	})
	each(f, "tcp", vs.Tcp, func(f field, route *networking.TCPRoute) {
		each(f, "match", route.Match, func(f field, match *networking.L4MatchAttributes) { connectionMatch(f, match) })
		connectionRoute(f, route.Route)
	})
	each(f, "tls", vs.Tls, func(f field, route *networking.TLSRoute) {
		f.need(len(route.Match) > 0, "match", "")
		each(f, "match", route.Match, func(f field, match *networking.TLSMatchAttributes) { tlsMatch(f, match, vs.Hosts) })
		connectionRoute(f, route.Route)
	})
}

func virtualHosts(f field, hosts []string, forSidecars bool) {
	seen := once[string]{}
	wildcards := slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return !hostname.IsWildcard(host) })
	each(f, "hosts", hosts, func(f field, host string) {
		if !hostname.IsIP(host) {
			wildcardHost(f, host)
		}
		if host == "*" && forSidecars {
			f.refuse(`host "*" cannot be used for sidecars`, "name the hosts, or list gateways and leave out mesh")
		}
		seen.check(f, host)
		if i := slices.IndexFunc(wildcards, func(w string) bool { return w != host && hostname.Covers(w, host) }); i >= 0 {
			f.refuse(fmt.Sprintf("host %q is already covered by %q", host, wildcards[i]), "remove one, or move it to a VirtualService of its own")
		}
	})
}

func gatewayName(f field, name string) {
	namespace, short, qualified := strings.Cut(name, "/")
	if qualified && (!isLabel(namespace) || !isLabel(short)) || !qualified && hostFault(name, false) != "" {
		cannotBe(f, name, "write NAMESPACE/NAME, the name of a Gateway in this namespace, or mesh")
	}
}

type sourceMatch interface {
	GetPort() uint32
	GetSourceLabels() map[string]string
	GetGateways() []string
}

func source(f field, match sourceMatch) {
	optionalPort(f.at("port"), match.GetPort())
	labels(f.at("sourceLabels"), match.GetSourceLabels())
	each(f, "gateways", match.GetGateways(), gatewayName)
}

func connectionMatch(f field, match interface {
	sourceMatch
	GetDestinationSubnets() []string
},
) {
	source(f, match)
	each(f, "destinationSubnets", match.GetDestinationSubnets(), ipOrRange)
}

func tlsMatch(f field, match *networking.TLSMatchAttributes, hosts []string) {
	connectionMatch(f, match)
	f.need(len(match.SniHosts) > 0, "sniHosts", "")
	each(f, "sniHosts", match.SniHosts, func(f field, sni string) {
		if !hostname.IsIP(sni) {
			wildcardHost(f, sni)
		}
		if !slices.ContainsFunc(hosts, func(host string) bool { return hostname.Covers(host, sni) }) {
			f.refuse(fmt.Sprintf("SNI host %q is not within the VirtualService's hosts", sni), "add it to spec.hosts")
		}
	})
}

type weighted interface {
	GetDestination() *networking.Destination
	GetWeight() int32
}

func connectionRoute(f field, route []*networking.RouteDestination) {
	f.need(len(route) > 0, "route", "")
	destinations(f, route)
}

func destinations[T weighted](f field, route []T) {
	each(f, "route", route, func(f field, to T) {
		destination(f.at("destination"), to.GetDestination())
		notNegative(f.at("weight"), to.GetWeight())
	})
	if len(route) > 1 && !slices.ContainsFunc(route, func(to T) bool { return to.GetWeight() != 0 }) {
		f.at("route").refuse("the route has several destinations, and none has a weight", "give each destination a weight")
	}
}

func destination(f field, d *networking.Destination) {
	if d == nil {
		return
	}
	if d.Host == "*" {
		cannotBe(f.at("host"), d.Host, "name the service to send to")
	}
	wildcardHost(f.at("host"), d.Host)
	if d.Subset != "" {
		label(f.at("subset"), d.Subset)
	}
	if d.Port != nil {
		port(f.at("port.number"), d.Port.Number)
	}
}

func httpMatch(f field, match *networking.HTTPMatchRequest, forSidecars bool) {
	source(f, match)
	if match.SourceNamespace != "" {
		label(f.at("sourceNamespace"), match.SourceNamespace)
	}
	regexMatch(f.at("uri"), match.Uri)
	stringMatch(f.at("scheme"), match.Scheme)
	stringMatch(f.at("method"), match.Method)
	stringMatch(f.at("authority"), match.Authority)
	headerMatches(f.at("headers"), match.Headers, forSidecars)
	absent := maps.Clone(match.WithoutHeaders)
	maps.DeleteFunc(absent, func(_ string, value *networking.StringMatch) bool { return value.GetRegex() == "*" }) // means any value
	headerMatches(f.at("withoutHeaders"), absent, forSidecars)
	for name, value := range sorted(match.QueryParams) {
		stringMatch(f.at("queryParams").key(name), value)
	}
}

func headerMatches(f field, matches map[string]*networking.StringMatch, forSidecars bool) {
	for name, value := range sorted(matches) {
		if !strings.HasPrefix(strings.ToLower(name), "@request.auth.claims") {
			headerName(f.key(name), name, ":")
		} else if forSidecars {
			f.key(name).refuse("JWT claims can be matched only at a gateway", "list the gateway in spec.gateways, and leave out mesh")
		}
		stringMatch(f.key(name), value)
	}
}

func headerName(f field, name, optionalPrefix string) {
	if bare := strings.TrimPrefix(name, optionalPrefix); bare == "" || !onlyOf(bare, "!#$%&'*+-.^_`|~") {
		f.refuse(fmt.Sprintf("%q is not a header name", name), "name one header, with no spaces or separators")
	}
}

func stringMatch(f field, match *networking.StringMatch) {
	if prefix, ok := match.GetMatchType().(*networking.StringMatch_Prefix); ok && prefix.Prefix == "" {
		f.at("prefix").refuse("prefix cannot be empty", "to match any value, write {}")
	}
	regexMatch(f, match)
}

func regexMatch(f field, match *networking.StringMatch) {
	if m, ok := match.GetMatchType().(*networking.StringMatch_Regex); ok {
		routeRegex(f.at("regex"), m.Regex)
	}
}

func routeRegex(f field, pattern string) {
	const longest = 1024
	switch {
	case pattern == "":
		f.refuse(f.name()+" cannot be empty", "to match anything, write .*")
	case len(pattern) > longest:
		f.refuse(fmt.Sprintf("%s has %d characters, and the limit is %d", f.name(), len(pattern), longest), "split it into several matches")
	default:
		regex(f, pattern)
	}
}
