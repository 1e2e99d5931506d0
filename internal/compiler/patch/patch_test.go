package patch_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const shop = `
{apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {selector: {app: cart}, ports: [{name: http, port: 80, targetPort: 8080}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: cart, labels: {app: cart}}, spec: {containers: [{name: app, image: app},
  {name: istio-proxy, image: "proxyv2:1.29.6"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {containers: [{name: app, image: app},
  {name: istio-proxy, image: "proxyv2:1.29.6"}]}}
`

const cartCluster = "outbound|80||cart.shop.svc.cluster.local"

func envoyFilter(namespace, name, spec string, patches ...string) string {
	return fmt.Sprintf("---\n{apiVersion: networking.istio.io/v1alpha3, kind: EnvoyFilter, metadata: {name: %s, "+
		"namespace: %s}, spec: {%s configPatches: [%s]}}\n",
		name, namespace, spec, strings.Join(patches, ", "))
}

// compile returns the configs of cart and of web, from one engine.
func compile(t *testing.T, filters string) (cart, web *engine.Config) {
	t.Helper()
	objects, unreadable := resource.Parse("in.yaml", []byte(shop+filters), resource.Options{Namespace: "shop"})
	for _, o := range objects {
		unreadable = append(unreadable, o.Findings...)
	}
	if len(unreadable) > 0 {
		t.Fatal(unreadable)
	}
	engine.Load(objects, mesh.Options{Offline: true}).Read(func(c *memo.Ctx) {
		cart = engine.Compile(c, mesh.ProxyNamed(c, "cart", "shop"), engine.Asked{})
		web = engine.Compile(c, mesh.ProxyNamed(c, "web", "shop"), engine.Asked{})
	})
	return cart, web
}

func onHTTP(operation, anchor, name string) string {
	match, value := "{name: envoy.filters.network.http_connection_manager}", ""
	if anchor != "" {
		match = "{name: envoy.filters.network.http_connection_manager, subFilter: {name: " + anchor + "}}"
	}
	if name != "" {
		value = `, value: {name: ` + name + `, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors}}`
	}
	return "{applyTo: HTTP_FILTER, match: {listener: {filterChain: {filter: " + match + "}}}, " +
		"patch: {operation: " + operation + value + "}}"
}

// httpFilters lists the outbound HTTP filters from the fault filter on, and those before it that a test added.
func httpFilters(t *testing.T, config *engine.Config) string {
	t.Helper()
	l := compiled.Decode[*listenerv3.Listener](config.Snapshot[compiled.Listener].Get("0.0.0.0_80"))
	var manager hcmv3.HttpConnectionManager
	if err := l.GetFilterChains()[0].GetFilters()[0].GetTypedConfig().UnmarshalTo(&manager); err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, f := range manager.GetHttpFilters() {
		if name := strings.TrimPrefix(f.GetName(), "envoy.filters.http."); !strings.HasPrefix(name, "istio.") && name != "grpc_stats" {
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

func TestOperationsOnFilters(t *testing.T) {
	const cors = "envoy.filters.http.cors"
	for want, patches := range map[string][]string{
		"fault a cors router":    {onHTTP("INSERT_BEFORE", cors, "a")},
		"fault cors a router":    {onHTTP("INSERT_AFTER", cors, "a")},
		"b a fault cors router":  {onHTTP("INSERT_BEFORE", "", "a"), onHTTP("INSERT_FIRST", "absent", "b")},
		"fault cors router a b":  {onHTTP("ADD", cors, "a"), onHTTP("INSERT_AFTER", "", "b")},
		"fault a router":         {onHTTP("REPLACE", cors, "a")},
		"fault router":           {onHTTP("REMOVE", cors, "")},
		"fault cors router":      {onHTTP("REMOVE", "", ""), onHTTP("REPLACE", "absent", "a"), onHTTP("INSERT_AFTER", "absent", "a")},
		"late fault cors router": {onHTTP("MERGE", "a", "late"), onHTTP("INSERT_FIRST", "", "a")},
	} {
		if cart, _ := compile(t, envoyFilter("shop", "f", "", patches...)); httpFilters(t, cart) != want {
			t.Errorf("got %q, want %q", httpFilters(t, cart), want)
		}
	}
}

func TestOrderIsPriorityThenRootNamespaceThenAge(t *testing.T) {
	insert := func(namespace, name, spec string) string {
		return envoyFilter(namespace, name, spec, onHTTP("INSERT_BEFORE", "envoy.filters.http.router", name))
	}
	old := strings.Replace(insert("shop", "a-new", ""), "namespace: shop", `namespace: shop, creationTimestamp: "2026-01-01T00:00:00Z"`, 1)
	cart, _ := compile(t, old+insert("shop", "b-old", "")+insert("istio-system", "root", "")+
		insert("istio-system", "last", "priority: 1,")+insert("shop", "first", "priority: -1,")+insert("other", "elsewhere", ""))
	if got, want := httpFilters(t, cart), "fault cors first root b-old a-new last router"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOperationsOnRoutes(t *testing.T) {
	on := func(operation, anchor, name string) string {
		match := ""
		if anchor != "" {
			match = "match: {routeConfiguration: {vhost: {route: {name: " + anchor + "}}}}, "
		}
		return "{applyTo: HTTP_ROUTE, " + match + "patch: {operation: " + operation +
			", value: {name: " + name + ", match: {prefix: /}, direct_response: {status: 200}}}}"
	}
	for want, patches := range map[string][]string{
		"a default b": {on("INSERT_BEFORE", "default", "a"), on("INSERT_AFTER", "default", "b")},
		"b default a": {on("ADD", "", "a"), on("INSERT_FIRST", "default", "b"), on("INSERT_FIRST", "absent", "c")},
		"a":           {on("ADD", "", "a"), on("REMOVE", "default", "x"), on("REMOVE", "a", "x")},
	} {
		cart, _ := compile(t, envoyFilter("shop", "f", "", patches...))
		hosts := compiled.Decode[*routev3.RouteConfiguration](cart.Snapshot[compiled.Route].Get("80")).GetVirtualHosts()
		var names []string
		first := slices.IndexFunc(hosts, func(h *routev3.VirtualHost) bool { return h.GetName() != "allow_any" })
		for _, route := range hosts[first].GetRoutes() {
			names = append(names, route.GetName())
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAPatchLeavesWhatOtherProxiesShareAlone(t *testing.T) {
	cart, web := compile(t, envoyFilter("shop", "f", "workloadSelector: {labels: {app: cart}},",
		"{applyTo: CLUSTER, match: {cluster: {service: cart.shop.svc.cluster.local}}, patch: {operation: MERGE, "+
			"value: {connect_timeout: 500ms}}}"))
	timeout := func(config *engine.Config, name string) string {
		return compiled.Decode[*clusterv3.Cluster](config.Snapshot[compiled.Cluster].Get(name)).GetConnectTimeout().AsDuration().String()
	}
	got := []string{
		timeout(cart, cartCluster), timeout(cart, "inbound|8080||"), timeout(cart, "PassthroughCluster"), timeout(web, cartCluster),
	}
	if want := []string{"500ms", "500ms", "10s", "10s"}; !slices.Equal(got, want) {
		t.Errorf("connect timeouts are %v, want %v", got, want)
	}
}

func TestProvenanceMovesWithWhatIsInserted(t *testing.T) {
	cart, _ := compile(t, envoyFilter("shop", "f", "", onHTTP("INSERT_FIRST", "", "a"), onHTTP("INSERT_FIRST", "", "b")))
	l := cart.Snapshot[compiled.Listener].Get("0.0.0.0_80")
	for path, want := range map[string]string{
		"http_filters[0]":      "spec.configPatches[1].patch.operation",
		"http_filters[1].name": "spec.configPatches[0].patch.value.name",
	} {
		if got := l.Blame("filter_chains[0].filters[0].typed_config." + path); len(got) != 1 || got[0].Field != want {
			t.Errorf("%s is blamed on %v, want %s", path, got, want)
		}
	}
}
