package ondemand

import (
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"telltale/internal/base/wire"
	_ "telltale/internal/envoy/envoytype"
)

// written returns a message that is given as YAML, in which ENVOY. stands for the start of an extension's type URL.
func written(t *testing.T, m proto.Message, text string) []byte {
	t.Helper()
	asJSON, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(text, "ENVOY.", "type.googleapis.com/envoy.extensions.")))
	if err == nil {
		err = protojson.Unmarshal(asJSON, m)
	}
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return marshal(m)
}

func TestWhichClustersAreLoadedEarly(t *testing.T) {
	const eds = `name: "outbound|80||a", type: EDS, eds_cluster_config: {eds_config: {ads: {}}}`
	tls := func(secret string) string {
		return eds + `, transport_socket_matches: [{transport_socket: {typed_config: {
  "@type": ENVOY.transport_sockets.tls.v3.UpstreamTlsContext,
  common_tls_context: {tls_certificate_sds_secret_configs: [{name: "` + secret + `"}]}}}}]`
	}
	for text, want := range map[string]bool{
		eds: false, tls("default"): false, `name: "outbound|80||a", type: ORIGINAL_DST`: false,
		tls("kubernetes://client"):                                                      true,
		`name: "outbound|legacy", type: STATIC`:                                         true,
		`name: "inbound|80||", type: ORIGINAL_DST`:                                      true,
		`name: "outbound|80||a", type: STRICT_DNS`:                                      true,
		`name: "outbound|80||a", cluster_type: {name: envoy.clusters.aggregate}`:        true,
		eds + `, health_checks: [{}]`:                                                   true,
		eds + `, least_request_lb_config: {slow_start_config: {slow_start_window: 9s}}`: true,
	} {
		if _, early := examineCluster(written(t, &clusterv3.Cluster{}, "{"+text+"}")); early != want {
			t.Errorf("early is %t for %s", early, text)
		}
	}
}

func TestWhichHostsAreLoadedEarly(t *testing.T) {
	perFilter := func(config string) string { return `typed_per_filter_config: {f: {"@type": ` + config + `}}` }
	const disabled = "type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true"
	for text, want := range map[string]hostTraits{
		`routes: [{route: {cluster: a, timeout: 1s, request_mirror_policies: [{cluster: b}]}}]`: {},
		`routes: [{` + perFilter("ENVOY.filters.http.fault.v3.HTTPFault") + `}]`:                {},
		`domains: ["*"], routes: [{route: {cluster: "outbound|80||a"}}]`:                        {},
		`domains: ["*"], routes: [{route: {cluster: PassthroughCluster}}]`:                      {early: true},
		perFilter(disabled): {early: true},
		`routes: [{route: {weighted_clusters: {clusters: [{` + perFilter(disabled) + `}]}}}]`: {early: true},
		`routes: [{route: {idle_timeout: 1s}}]`:                                               {early: true},
		`routes: [{route: {upgrade_configs: [{upgrade_type: websocket, enabled: false}]}}]`:   {early: true},
		`routes: [{tracing: {}}]`:                           {early: true},
		`routes: [{match: {connect_matcher: {}}}]`:          {early: true},
		`routes: [{route: {internal_redirect_policy: {}}}]`: {early: true, redirects: true},
	} {
		if got := examineHost(written(t, &routev3.VirtualHost{}, "{"+text+"}")); got != want {
			t.Errorf("got %+v for %s", got, text)
		}
	}
}

func TestARoutesOwnScriptCountsAsAListenersDoes(t *testing.T) {
	perRoute := func(config string) string { return `{"@type": ENVOY.filters.http.lua.v3.LuaPerRoute, ` + config + `}` }
	inline := func(code string) string {
		return perRoute(`source_code: {inline_string: 'function envoy_on_request(h) ` + code + ` end'}`)
	}
	moves := inline(`h:headers():replace(":authority", "other")`)
	type result struct{ wholeTable, anyCluster bool }
	for config, want := range map[string]result{
		perRoute(`disabled: true`):          {},
		inline(`h:headers():add("a", "b")`): {},
		moves:                               {wholeTable: true},
		`{"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, config: ` + moves + `}`: {wholeTable: true},
		perRoute(`source_code: {filename: /guard.lua}`):                                            {wholeTable: true, anyCluster: true},
	} {
		own := `typed_per_filter_config: {lua: ` + config + `}`
		share := `routes: [{route: {weighted_clusters: {clusters: [{name: a, ` + own + `}]}}}]`
		for _, text := range []string{own, `routes: [{` + own + `}]`, share} {
			body := written(t, &routev3.VirtualHost{}, "{"+text+"}")
			table := newRoutes("1", nil, []*host{parseHost(body, &packer{})})
			if got := (result{table.whole != "", needsOfHost(body).anyCluster != ""}); got != want {
				t.Errorf("got %+v for %s", got, text)
			}
		}
	}
}

func TestWhatAListenerNeeds(t *testing.T) {
	const authz = "outbound|9000||authz.example"
	manager := func(filter string) string {
		return `{"@type": ENVOY.filters.network.http_connection_manager.v3.HttpConnectionManager, upgrade_configs: [{upgrade_type: websocket}],
  rds: {route_config_name: "80", config_source: {ads: {}}}, http_filters: [{name: f, ` + filter + `}]}`
	}
	typed := func(config string) string {
		return manager(`typed_config: {"@type": ENVOY.filters.http.` + config + `}`)
	}
	lua := func(code string) string {
		return typed(`lua.v3.Lua, default_source_code: {inline_string: 'function envoy_on_request(h) ` + code + ` end'}`)
	}
	const proxy = `{"@type": ENVOY.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: "outbound|1||db", cluster: "outbound|1||db"`
	type result struct{ needsAuthz, anyCluster, wholeTable, asksForCluster bool }
	for text, want := range map[string]result{
		typed("router.v3.Router"): {},
		typed(`ratelimit.v3.RateLimit,
  rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: "` + authz + `", authority: a}}}`): {
			needsAuthz: true,
		},
		typed(`ext_authz.v3.ExtAuthz, http_service: {server_uri: {cluster: "` + authz + `"}}`): {needsAuthz: true, wholeTable: true},
		manager(`disabled: true, typed_config: {"@type": ENVOY.filters.http.rbac.v3.RBAC}`):    {wholeTable: true},
		typed("wasm.v3.Wasm"):                                            {anyCluster: true, wholeTable: true},
		lua(`h:headers():add("a", "b")`):                                 {},
		lua(`h:httpCall("` + authz + `", {}, "", 1)`):                    {needsAuthz: true, wholeTable: true},
		lua(`h:httpCall("outbound|" .. rest, {}, "", 1)`):                {anyCluster: true, wholeTable: true},
		lua(`require("guard").check(h)`):                                 {anyCluster: true, wholeTable: true},
		typed(`lua.v3.Lua, default_source_code: {filename: /guard.lua}`): {anyCluster: true, wholeTable: true},
		`{"@type": ENVOY.filters.network.sni_cluster.v3.SniCluster}`:     {anyCluster: true},
		proxy + "}": {asksForCluster: true},
		proxy + `, access_log: [{typed_config: {"@type": ENVOY.access_loggers.grpc.v3.TcpGrpcAccessLogConfig,
  common_config: {grpc_service: {envoy_grpc: {cluster_name: "` + authz + `"}}}}}]}`: {needsAuthz: true, asksForCluster: true},
	} {
		a := adaptListener(written(t, &listenerv3.Listener{},
			`{traffic_direction: OUTBOUND, filter_chains: [{filters: [{typed_config: `+text+`}]}]}`))
		got := result{slices.Contains(a.needs.clusters, authz), a.needs.anyCluster != "", a.wholeTables["80"] != "", a.tcpClusters != nil}
		if got != want || slices.Contains(a.needs.clusters, "outbound|1||db") {
			t.Errorf("got %+v and %q for %s", got, a.needs.clusters, text)
		}
	}
}

func TestAClusterIsFoundWhateverTheLengthOfItsName(t *testing.T) {
	for length := 1; length < 300; length++ {
		name := "outbound|80||" + strings.Repeat("a", length)
		// The field after the name starts with a byte that could be part of it.
		config := wire.Append(wire.Append(nil, 1, name), 6, "b")
		if found := needsOf(config); !slices.Contains(found.clusters, name) {
			t.Fatalf("%s: found %q", name, found.clusters)
		}
	}
}

func TestEveryHostThatAnAuthorityFitsIsLoaded(t *testing.T) {
	for _, c := range []struct {
		domain, authority string
		want              bool
	}{
		{"Cart.shop", "cart.SHOP:80", true}, {"cart:80", "cart:80", true}, {"[fd00::1]", "[fd00::1]:80", true},
		{"*.shop", "a.b.shop:80", true}, {"cart.*", "cart.shop", true}, {"*", "any", true},
		{"cart", "cart.shop", false}, {"*.shop", "shop.example", false},
	} {
		h := parseHost(marshal(&routev3.VirtualHost{Domains: []string{"other", c.domain}}), &packer{})
		if got := namesOf([]string{c.authority}).match(h.domains); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
