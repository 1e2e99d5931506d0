package trace

import (
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	templatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/match/uri_template/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/base/lists"
	"telltale/internal/envoy/compiled"
)

// table is a route table with its domains indexed.
type table struct {
	*routev3.RouteConfiguration
	at        place
	hosts     []*routev3.VirtualHost
	domains   map[string]int
	base      *table   // has the domains of the hosts that the two share; may be nil
	wildcards []string // those with a leading star first, the longest first, and * last
}

// tableOf is nil if the proxy is never sent the table.
func (f flow) tableOf(manager *hcmv3.HttpConnectionManager, at place) *table {
	if inline := manager.GetRouteConfig(); inline != nil {
		return newTable(inline, at.field("route_config"), inline.GetVirtualHosts())
	}
	if r := f.ConfigOf(f.at).Snapshot[compiled.Route].Get(manager.GetRds().GetRouteConfigName()); r != nil {
		return f.tableIn(r)
	}
	return nil
}

func (t *Tracer) tableIn(r *compiled.Resource) *table {
	switch {
	case t.tables[r] != nil:
	case r.Base != nil:
		t.tables[r] = t.variant(r)
	default:
		t.tables[r] = newTable(head[routev3.RouteConfiguration](t, r), t.placeOf(r), piecesOf[routev3.VirtualHost](t, r))
	}
	return t.tables[r]
}

func newTable(config *routev3.RouteConfiguration, at place, hosts []*routev3.VirtualHost) *table {
	t := &table{RouteConfiguration: config, at: at, hosts: hosts, domains: make(map[string]int, len(hosts))}
	for i := range hosts {
		t.index(i)
	}
	t.sortWildcards()
	return t
}

// variant indexes only the hosts in which a table differs from its base.
func (t *Tracer) variant(r *compiled.Resource) *table {
	base := t.tableIn(r.Base)
	v := &table{
		RouteConfiguration: base.RouteConfiguration, at: t.placeOf(r), base: base,
		hosts: slices.Clone(base.hosts), domains: map[string]int{}, wildcards: slices.Clone(base.wildcards),
	}
	for i, piece := range r.Pieces {
		if piece != r.Base.Pieces[i] {
			v.hosts[i] = decoded[*compiled.Piece, routev3.VirtualHost](t.pieces, piece, piece.Body)
			v.index(i)
		}
	}
	v.sortWildcards()
	return v
}

func (t *table) index(host int) {
	for _, domain := range t.hosts[host].GetDomains() {
		domain = strings.ToLower(domain)
		if t.domains[domain] = host; strings.Contains(domain, "*") {
			t.wildcards = append(t.wildcards, domain)
		}
	}
}

func (t *table) sortWildcards() {
	rank := func(domain string) int {
		if domain != "*" && domain[0] == '*' {
			return len(domain) + 1<<16
		}
		return len(domain)
	}
	slices.SortFunc(t.wildcards, func(a, b string) int { return rank(b) - rank(a) })
}

// hostWith returns the index of the virtual host that lists a domain.
func (t *table) hostWith(domain string) (i int, ok bool) {
	if i, ok = t.domains[domain]; ok || t.base == nil {
		return i, ok
	}
	i, ok = t.base.domains[domain]
	return i, ok && t.hosts[i] == t.base.hosts[i]
}

// hostFor returns the index of the virtual host that takes an authority, or -1.
func (t *table) hostFor(authority string) int {
	name := strings.ToLower(authority)
	if t.GetIgnorePortInHostMatching() {
		name, _ = cutPort(name)
	}
	if i, ok := t.hostWith(name); ok {
		return i
	}
	for _, domain := range t.wildcards {
		before, after, _ := strings.Cut(domain, "*")
		matches := domain == "*" || len(name) >= len(domain) && strings.HasPrefix(name, before) && strings.HasSuffix(name, after)
		if i, ok := t.hostWith(domain); ok && matches {
			return i
		}
	}
	return -1
}

// routed holds the virtual host and the route that were chosen. Either is nil if none matched.
type routed struct {
	host            *routev3.VirtualHost
	route           *routev3.Route
	hostAt, routeAt place
	needsTLS        bool
}

func (x *exchange) chooseRoute() (r routed) {
	x.noteHost(x.manager.GetRds().GetRouteConfigName(), x.message.get(":authority"))
	if x.table == nil {
		return r
	}
	i := x.table.hostFor(x.message.get(":authority"))
	if i < 0 {
		return r
	}
	r.host, r.hostAt = x.table.hosts[i], x.table.at.index("virtual_hosts", i)
	if r.needsTLS = r.host.GetRequireTls() != routev3.VirtualHost_NONE && x.message.get("x-forwarded-proto") != "https"; r.needsTLS {
		return r
	}
	if r.host.GetMatcher() != nil {
		x.assume(StageRoute, r.hostAt.field("matcher").blame(),
			"a virtual host's matcher tree cannot be evaluated; assumed that it finds no route")
	}
	for j := range x.routesToTry(r.host) {
		route := r.host.GetRoutes()[j]
		if !x.routeMatches(route.GetMatch()) || fractionTaken(route) <= x.drawn {
			continue
		}
		r.route, r.routeAt = route, r.hostAt.index("routes", j)
		m := route.GetMatch()
		if m.GetRuntimeFraction().GetRuntimeKey() != "" || len(m.GetFilterState()) > 0 || m.GetTlsContext().GetValidated() != nil {
			x.assume(StageRoute, r.routeAt.field("match").blame(),
				"the route also depends on a runtime key, filter state or a certificate; assumed that it matches")
		}
		break
	}
	return r
}

// fractionTaken is the part of the requests that a route takes of those that meet its match. It is 1 for no route.
func fractionTaken(route *routev3.Route) float64 {
	if fraction := route.GetMatch().GetRuntimeFraction(); fraction != nil {
		return fractionOf(fraction.GetDefaultValue())
	}
	return 1
}

func (x *exchange) routeMatches(m *routev3.RouteMatch) bool {
	whole := x.message.get(":path")
	if presented := m.GetTlsContext().GetPresented(); presented != nil && presented.GetValue() != (x.conn.peer != "") {
		return false
	}
	return x.pathMatches(m, whole) && lists.All(m.GetHeaders(), x.headerMatches) && lists.All(m.GetDynamicMetadata(), x.metadataMatches) &&
		(m.GetGrpc() == nil || strings.HasPrefix(x.message.get("content-type"), "application/grpc")) &&
		lists.All(m.GetQueryParameters(), func(q *routev3.QueryParameterMatcher) bool {
			value, present := parameter(whole, q.GetName())
			if asked, ok := q.GetQueryParameterMatchSpecifier().(*routev3.QueryParameterMatcher_PresentMatch); ok {
				return present == asked.PresentMatch
			}
			return present && (q.GetStringMatch() == nil || x.matches(q.GetStringMatch(), value))
		})
}

func (x *exchange) pathMatches(m *routev3.RouteMatch, whole string) bool {
	path, _ := split(whole)
	if x.table != nil && x.table.GetIgnorePathParametersInPathMatching() {
		path, _, _ = strings.Cut(path, ";")
	}
	fold := func(text string) string { return text }
	if sensitive := m.GetCaseSensitive(); sensitive != nil && !sensitive.GetValue() {
		fold = strings.ToLower
	}
	switch asked := m.GetPathSpecifier().(type) {
	case *routev3.RouteMatch_Prefix:
		return strings.HasPrefix(fold(path), fold(asked.Prefix))
	case *routev3.RouteMatch_Path:
		return fold(path) == fold(asked.Path)
	case *routev3.RouteMatch_PathSeparatedPrefix:
		return strings.HasPrefix(fold(path)+"/", fold(asked.PathSeparatedPrefix)+"/")
	case *routev3.RouteMatch_SafeRegex:
		return x.matchesRegex(asked.SafeRegex.GetRegex(), path)
	case *routev3.RouteMatch_PathMatchPolicy:
		template, _ := x.payload(asked.PathMatchPolicy.GetTypedConfig()).(*templatev3.UriTemplateMatchConfig)
		return x.matchesTemplate(template.GetPathTemplate(), path)
	}
	return x.message.get(":method") == "CONNECT"
}

// level is a weighted cluster, a route, a virtual host or a table: each can change headers and configure filters.
type level struct {
	settings
	at place
}

type settings interface {
	GetTypedPerFilterConfig() map[string]*anypb.Any
	GetRequestHeadersToAdd() []*corev3.HeaderValueOption
	GetRequestHeadersToRemove() []string
}

// levels has the most specific first.
func (x *exchange) levels() []level {
	if x.routed.route == nil {
		return nil
	}
	return []level{{x.routed.route, x.routeAt}, {x.host, x.hostAt}, {x.table, x.table.at}}
}

// announce adds the step for the route. That waits until something depends on the route, since a filter may yet change it.
// The default route of an inbound port gets no step.
func (x *exchange) announce() {
	route := x.routed.route
	if x.announced || route == nil || toApplication(route.GetRoute().GetCluster()) {
		return
	}
	x.announced = true
	name := ""
	if route.GetName() != "" {
		name = fmt.Sprintf(", route %q", route.GetName())
	}
	x.step(StageRoute, x.routeAt.field("match").blame(), "host %s%s: %s", x.host.GetName(), name, describeMatch(route.GetMatch()))
}

func describeMatch(m *routev3.RouteMatch) string {
	var terms []string
	switch {
	case m.GetPath() != "":
		terms = append(terms, "path "+m.GetPath())
	case m.GetSafeRegex() != nil:
		terms = append(terms, "path ~"+m.GetSafeRegex().GetRegex())
	case m.GetPathSeparatedPrefix() != "":
		terms = append(terms, "path under "+m.GetPathSeparatedPrefix())
	case len(m.GetPrefix()) > 1:
		terms = append(terms, "path "+m.GetPrefix()+"*")
	}
	for _, h := range m.GetHeaders() {
		term := strings.TrimSpace(strings.TrimPrefix(h.GetName(), ":") + " " + describeString(h.GetStringMatch()))
		if h.GetInvertMatch() {
			term = "not " + term
		}
		terms = append(terms, term)
	}
	for _, q := range m.GetQueryParameters() {
		terms = append(terms, strings.TrimSuffix("?"+q.GetName()+"="+describeString(q.GetStringMatch()), "="))
	}
	if len(m.GetDynamicMetadata()) > 0 {
		terms = append(terms, "the token's claims")
	}
	if len(terms) == 0 {
		return "any request"
	}
	return strings.Join(terms, ", ")
}
