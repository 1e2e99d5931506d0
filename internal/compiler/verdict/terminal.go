package verdict

import (
	"cmp"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	upstreamhttpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/envoy/compiled"
)

// filter is an entry of a list of HTTP or network filters.
type filter interface {
	proto.Message
	GetName() string
	GetTypedConfig() *anypb.Any
}

type filterList struct {
	field   string
	slot    *slot
	filters []filter
}

func listOf[F filter](field string, s *slot, filters []F) filterList {
	list := filterList{field, s, make([]filter, len(filters))}
	for i, f := range filters {
		list.filters[i] = f
	}
	return list
}

func onFilterLists(run func(*walk, filterList)) []check {
	return []check{
		on(func(w *walk, c *listenerv3.FilterChain) { run(w, listOf("filters", networkFilter, c.GetFilters())) }),
		on(func(w *walk, m *hcmv3.HttpConnectionManager) {
			run(w, listOf("http_filters", httpFilter, m.GetHttpFilters()))
		}),
		on(func(w *walk, u *hcmv3.HttpConnectionManager_UpgradeConfig) {
			run(w, listOf("filters", httpFilter, u.GetFilters()))
		}),
		on(func(w *walk, r *routerv3.Router) {
			run(w, listOf("upstream_http_filters", upstreamFilter, r.GetUpstreamHttpFilters()))
		}),
		on(func(w *walk, o *upstreamhttpv3.HttpProtocolOptions) {
			run(w, listOf("http_filters", upstreamFilter, o.GetHttpFilters()))
		}),
	}
}

// terminals are the factories that end a list. Those mapped to false do so or not by their config.
var terminals = map[string]bool{
	"envoy.filters.http.router":                     true,
	"envoy.filters.http.upstream_codec":             true,
	"envoy.filters.network.http_connection_manager": true,
	"envoy.filters.network.tcp_proxy":               true,
	"envoy.filters.network.direct_response":         true,
	"envoy.filters.network.echo":                    true,
	"envoy.filters.network.redis_proxy":             true,
	"envoy.filters.network.thrift_proxy":            true,
	"envoy.filters.network.dubbo_proxy":             true,
	"envoy.filters.network.generic_proxy":           true,

	"envoy.extensions.filters.http.dynamic_modules":                            false,
	"envoy.filters.http.match_delegate":                                        false,
	"envoy.filters.http.mcp_router":                                            false,
	"envoy.filters.network.dynamic_modules":                                    false,
	"envoy.filters.network.reverse_tunnel":                                     false,
	"envoy.filters.network.reverse_tunnel_drain_aware_http_connection_manager": false,
}

// terminal goes by the config's type, as Envoy does, so renaming the router changes nothing.
func (l filterList) terminal(i int) (terminal, certain bool) {
	name := nameOf(l.filters[i].GetTypedConfig())
	f, known := stock().byType[factoryKey{l.slot.categories[0], name}]
	terminal, listed := terminals[f.name]
	return terminal, known && (terminal || !listed) || isIstioType(name)
}

func filterAfterTerminal(w *walk, l filterList) {
	for i := range len(l.filters) - 1 {
		if terminal, _ := l.terminal(i); terminal {
			w.reject(compiled.Index(l.field, i+1), "filter %q comes after %s, which must be last",
				l.filters[i+1].GetName(), l.filters[i].GetName()).
				with(compiled.Index(l.field, i)).fix("use INSERT_BEFORE")
			return
		}
	}
}

func lastIsTerminal(w *walk, l filterList) {
	last := len(l.filters) - 1
	if last < 0 {
		return
	}
	if f, ok := l.filters[last].(*hcmv3.HttpFilter); ok && f.GetDisabled() {
		w.reject(compiled.Index(l.field, last)+".disabled", "the last filter, %q, cannot be disabled", f.GetName()).fix("remove disabled")
	}
	if terminal, certain := l.terminal(last); terminal || !certain {
		return
	}
	for i := range last {
		if terminal, _ := l.terminal(i); terminal {
			return // one cause, which filterAfterTerminal reports
		}
	}
	w.reject(compiled.Index(l.field, last), "the last filter, %q, passes traffic on, and nothing follows it", l.filters[last].GetName()).
		fix("end the list with the router, or with a proxy filter such as tcp_proxy")
}

// FilterKind is the kind of list that a filter belongs in.
type FilterKind int

// The kinds.
const (
	HTTPFilter FilterKind = iota
	NetworkFilter
	ListenerFilter
)

// KindOfFilter tells from a filter's config where it belongs, and whether it must be last. An unknown type counts as HTTP.
func KindOfFilter(config *anypb.Any) (kind FilterKind, terminal bool) {
	name := nameOf(config)
	home := cmp.Or(slotOfFilter(name), httpFilter)
	kinds := map[*slot]FilterKind{networkFilter: NetworkFilter, listenerFilter: ListenerFilter}
	return kinds[home], terminals[stock().byType[factoryKey{home.categories[0], name}].name]
}
