package patch

import (
	"slices"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
)

type (
	tableItem = item[*routev3.RouteConfiguration]
	hostItem  = item[*routev3.VirtualHost]
)

func tableMatch(p *Patch) *networking.EnvoyFilter_RouteConfigurationMatch {
	return p.Spec.GetMatch().GetRouteConfiguration()
}

// meetsTable reads the port and server from the table's name: 80, host:80,
// inbound|80||, http.80 or https.443.PORTNAME.GATEWAY.NAMESPACE.
func (s site) meetsTable(p *Patch, name string, ports portFacts) bool {
	match := tableMatch(p)
	if !s.meetsContext(p) {
		return false
	}
	if s.context != gateway {
		port := name[strings.LastIndex(name, ":")+1:]
		if parts := strings.Split(name, "|"); len(parts) == 4 {
			port = parts[1]
		}
		return s.meetsPort(p, byTablePort, match.GetPortNumber(), number(port)) && s.meets(p, byTableName, match.GetName(), name)
	}
	parts := append(strings.Split(name, "."), "")
	var portName, owner string
	if parts[0] == "https" && len(parts) > 5 {
		portName, owner = parts[2], parts[4]+"/"+parts[3]
	}
	var written []uint32
	for _, port := range ports.of(parts[1]) {
		written = append(written, number(port))
	}
	if written == nil {
		written = []uint32{number(parts[1])}
	}
	return s.meetsPort(p, byTablePort, match.GetPortNumber(), written...) &&
		s.meets(p, byTablePortName, match.GetPortName(), portName) &&
		s.meets(p, byTableGateway, match.GetGateway(), owner) &&
		s.meets(p, byTableName, match.GetName(), name)
}

func number(digits string) uint32 {
	n, _ := strconv.ParseUint(digits, 10, 32) // no port is 0, which matches none
	return uint32(n)
}

// patchHead merges into the table, and returns the patches for its hosts and the hosts to add.
func patchHead(s site, patches []*Patch, table *tableItem, ports portFacts) (onHosts []*Patch, added []hostItem) {
	for _, p := range patches {
		switch {
		case !s.meetsTable(p, table.Value.GetName(), ports):
		case p.applyTo() == networking.EnvoyFilter_ROUTE_CONFIGURATION:
			mergeWhole(s, p, table)
		case p.applyTo() == networking.EnvoyFilter_VIRTUAL_HOST && p.operation() == opAdd:
			added = append(added, valueOf[*routev3.VirtualHost](p))
			s.touched(p, true)
		default:
			onHosts = append(onHosts, p)
		}
	}
	return onHosts, added
}

func patchInlineTable(s site, patches []*Patch, table *tableItem) {
	onHosts, added := patchHead(s, patches, table, "")
	var hosts []hostItem
	for _, host := range takeItems(&table.Marks, "virtual_hosts", table.Value.GetVirtualHosts()) {
		if patchHost(s, onHosts, &host) {
			hosts = append(hosts, host)
		}
	}
	table.Value.VirtualHosts = putItems(&table.Marks, "virtual_hosts", append(hosts, added...))
}

// patchTable patches each virtual host by itself, so that an edit of one leaves the others' work standing.
func patchTable(c *memo.Ctx, s site, patches []*Patch, r *compiled.Resource, ports portFacts) *compiled.Resource {
	table := tableItem{Value: compiled.Unmarshal[*routev3.RouteConfiguration](r.Head), Marks: slices.Clone(r.HeadMarks())}
	onHosts, added := patchHead(s, patches, &table, ports)
	pieces := slices.Clone(r.Pieces)
	if len(table.Value.GetVirtualHosts()) > 0 && slices.ContainsFunc(patches, replacesHosts) {
		pieces = nil
	}
	for _, merged := range takeItems(&table.Marks, "virtual_hosts", table.Value.GetVirtualHosts()) {
		pieces = append(pieces, compiled.SealVirtualHost(merged.Value, merged.Marks))
	}
	table.Value.VirtualHosts = nil
	if len(onHosts) > 0 {
		key := hostKey{table: r.Name, patches: listOf(onHosts)}
		for i := range pieces {
			key.host = pieces[i]
			result := patchedHost.Get(c, key)
			pieces[i], s.inner = result.piece, append(s.inner, result.trail)
		}
		pieces = slices.DeleteFunc(pieces, func(p *compiled.Piece) bool { return p == nil })
	}
	for _, host := range added {
		pieces = append(pieces, compiled.SealVirtualHost(host.Value, host.Marks))
	}
	return compiled.JoinRoutes(table.Value, table.Marks, pieces)
}

func replacesHosts(p *Patch) bool {
	table, _ := p.Value.Message.(*routev3.RouteConfiguration)
	return p.operation() == opMergeLists && len(table.GetVirtualHosts()) > 0
}

type hostKey struct {
	host    *compiled.Piece
	table   string
	patches patchList
}

type hostResult struct {
	piece *compiled.Piece // nil if removed
	trail *Trail
}

var patchedHost = memo.Define("patch.virtualHost", func(c *memo.Ctx, key hostKey) hostResult {
	host := hostItem{Value: compiled.Unmarshal[*routev3.VirtualHost](key.host.Body()), Marks: slices.Clone(key.host.Marks())}
	s := newSite(compiled.Route, key.table, networking.EnvoyFilter_ANY).in("virtual host " + host.Value.GetName())
	switch {
	case !patchHost(s, patchesIn.Get(c, key.patches), &host):
		return hostResult{nil, s.Trail}
	case !s.changedAnything():
		return hostResult{key.host, s.Trail}
	}
	return hostResult{compiled.SealVirtualHost(host.Value, host.Marks), s.Trail}
}, nil)

func (s site) meetsHost(p *Patch, host *routev3.VirtualHost) bool {
	match := tableMatch(p).GetVhost()
	return s.meets(p, byHostName, match.GetName(), host.GetName()) && s.meets(p, byHostDomain, match.GetDomainName(), host.GetDomains()...)
}

func patchHost(s site, patches []*Patch, host *hostItem) (kept bool) {
	for _, p := range only(patches, networking.EnvoyFilter_VIRTUAL_HOST) {
		switch {
		case !s.meetsHost(p, host.Value):
		case p.merges():
			mergeWhole(s, p, host)
		case p.operation() == opReplace:
			*host = valueOf[*routev3.VirtualHost](p)
			s.touched(p, true)
		default:
			s.touched(p, true)
			return false
		}
	}
	onRoutes := matching(only(patches, networking.EnvoyFilter_HTTP_ROUTE), func(p *Patch) bool { return s.meetsHost(p, host.Value) })
	if len(onRoutes) > 0 {
		routes := patchRoutes(s, onRoutes, takeItems(&host.Marks, "routes", host.Value.GetRoutes()))
		host.Value.Routes = putItems(&host.Marks, "routes", routes)
	}
	return true
}

// patchRoutes merges and removes first and inserts afterwards, the other way round from filters.
func patchRoutes(s site, patches []*Patch, routes []item[*routev3.Route]) []item[*routev3.Route] {
	removed := map[*routev3.Route]bool{}
	for i, route := range routes {
		for _, p := range patches {
			switch {
			case removed[route.Value] || !p.merges() && p.operation() != opRemove || !s.meetsRoute(p, route.Value):
			case p.merges():
				mergeWhole(s, p, &routes[i])
			default:
				removed[route.Value] = true
				s.touched(p, true)
			}
		}
	}
	routes = slices.DeleteFunc(routes, func(route item[*routev3.Route]) bool { return removed[route.Value] })
	for _, p := range patches {
		a := anchor[*routev3.Route]{tableMatch(p).GetVhost().GetRoute() != nil, func(r *routev3.Route) bool { return s.meetsRoute(p, r) }}
		matches := func(route item[*routev3.Route]) bool { return a.matches(route.Value) }
		alreadyApplied := p.merges() || p.operation() == opRemove
		// Among routes, INSERT_FIRST too needs the route that its match names.
		lacksAnchor := p.operation() == opInsertFirst && a.given && !slices.ContainsFunc(routes, matches)
		if alreadyApplied || lacksAnchor {
			continue
		}
		routes = rearrange(s, p, nil, routes, a)
	}
	return routes
}

func (s site) meetsRoute(p *Patch, route *routev3.Route) bool {
	match, action := tableMatch(p).GetVhost().GetRoute(), ""
	switch route.GetAction().(type) {
	case *routev3.Route_Route:
		action = "ROUTE"
	case *routev3.Route_Redirect:
		action = "REDIRECT"
	case *routev3.Route_DirectResponse:
		action = "DIRECT_RESPONSE"
	}
	return s.meets(p, byRouteName, match.GetName(), route.GetName()) &&
		(match.GetAction() == networking.EnvoyFilter_RouteConfigurationMatch_RouteMatch_ANY ||
			s.meets(p, byRouteAction, match.GetAction().String(), action))
}
