package route_test

import (
	"testing"

	"telltale/internal/compiler/compile/route"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/test/routetest"
)

var service = routetest.Service

func table(m *routetest.Mesh, namespace, app, name string) *compiled.Resource {
	return route.Compile(m.Ctx, routetest.Proxy(mesh.Sidecar, namespace, app), []string{name}).Get(name)
}

// answers is a VirtualService that can be told from the others by its status.
func answers(name, head, status string) string {
	return "VirtualService " + name + " {" + head + ", http: [{directResponse: {status: " + status + "}}]}"
}

const registryOnly = `ConfigMap istio-system/istio {mesh: "outboundTrafficPolicy: {mode: REGISTRY_ONLY}"}`

func TestTables(t *testing.T) {
	for _, c := range []struct {
		name, table string
		objects     []string
		want        string
	}{{
		"the bare name works only in the service's namespace", "80",
		[]string{"Service shop/cart {clusterIP: 10.0.0.1, ports: [{name: http, port: 80}]}",
			service("web/blog", 80), service("web/other", 81)}, `
blog.web.K8S:80 [blog.web.K8S blog.web.K8S. blog.web blog.web.svc]
  / -> outbound|80||blog.web.K8S
cart.shop.K8S:80 [cart.shop.K8S cart.shop.K8S. cart.shop cart.shop.svc 10.0.0.1 cart]
  / -> outbound|80||cart.shop.K8S
allow_any [*]
  / -> PassthroughCluster`,
	}, {
		"a short name yields to another service's full name", "80",
		[]string{registryOnly, service("web/blog", 80),
			"ServiceEntry shop/e {hosts: [blog.web], resolution: DNS, ports: [{name: http, number: 80, protocol: HTTP}]}"}, `
blog.web.K8S:80 [blog.web.K8S blog.web.K8S. blog.web.svc]
  / -> outbound|80||blog.web.K8S
blog.web:80 [blog.web blog.web.]
  / -> outbound|80||blog.web
block_all [*]
  / -> 502`,
	}, {
		"an exact host beats a wildcard, and a named export beats an older public one", "81",
		[]string{registryOnly, service("web/a", 81), service("web/b", 81), service("web/c", 81),
			answers("web/all", `hosts: ["*.cluster.local"]`, "401"), answers("web/near", `hosts: ["*.web.svc.cluster.local"]`, "402"),
			answers("web/b1", "hosts: [b]", "403"), answers("web/b2", "hosts: [b], exportTo: [shop]", "404"),
			answers("web/c", `hosts: [c], exportTo: ["."]`, "405")}, `
a.web.K8S:81 [a.web.K8S a.web.K8S. a.web a.web.svc]
  / -> 402
b.web.K8S:81 [b.web.K8S b.web.K8S. b.web b.web.svc]
  / -> 404
c.web.K8S:81 [c.web.K8S c.web.K8S. c.web c.web.svc]
  / -> 402
block_all [*]
  / -> 502`,
	}, {
		"a host that is no service is on port 80, unless bound only to a gateway", "80",
		[]string{registryOnly, answers("web/a", "hosts: [Old.example.com]", "410"),
			answers("web/b", "hosts: [b.example.com], gateways: [edge]", "410")}, `
old.example.com:80 [old.example.com]
  / -> 410
block_all [*]
  / -> 502`,
	}, {
		"a sniffed port takes any Host header", "db.web.svc.cluster.local:7000",
		[]string{"Service web/db {ports: [{name: peer, port: 7000}]}", service("web/blog", 7000)}, `
db.web.K8S:7000 [*]
  / -> outbound|7000||db.web.K8S`,
	}, {
		"an HTTP proxy goes by host and port", "3128",
		[]string{registryOnly, service("web/a", 80), service("web/b", 81), service("ops/hidden", 80),
			`Sidecar shop/s {egress: [{port: {name: p, number: 3128, protocol: HTTP_PROXY}, hosts: ["web/*"]}]}`}, `
a.web.K8S:80 [a.web.K8S a.web.K8S:80 a.web.K8S. a.web.K8S.:80 a.web a.web:80 a.web.svc a.web.svc:80]
  / -> outbound|80||a.web.K8S
b.web.K8S:81 [b.web.K8S:81 b.web.K8S.:81 b.web:81 b.web.svc:81]
  / -> outbound|81||b.web.K8S
block_all [*]
  / -> 502`,
	}, {
		"matches for other callers and routes after a catch-all are left out", "80",
		[]string{registryOnly, `VirtualService web/a {hosts: [a.example.com], http: [
			{match: [{uri: {prefix: /mine}, sourceLabels: {app: client}}, {uri: {prefix: /theirs}, sourceLabels: {app: other}}],
			directResponse: {status: 201}},
			{match: [{sourceNamespace: web}, {port: 81}], directResponse: {status: 202}},
			{match: [{sourceNamespace: shop}], route: [{destination: {host: a, subset: v1}, weight: 90}, {destination: {host: b},
			weight: 10}, {destination: {host: c}}]},
			{match: [{uri: {prefix: /late}}], directResponse: {status: 203}}]}`}, `
a.example.com:80 [a.example.com]
  /mine -> 201
  / -> 90% outbound|80|v1|a.web.K8S, 10% outbound|80||b.web.K8S
block_all [*]
  / -> 502`,
	}, {
		"a delegate keeps only the routes within its root's match", "80",
		[]string{registryOnly, `VirtualService web/root {hosts: [a.example.com], http: [
			{match: [{uri: {prefix: /shop}}], delegate: {name: leaf, namespace: shop}},
			{match: [{uri: {prefix: /hidden}}], delegate: {name: hidden, namespace: shop}},
			{match: [{uri: {prefix: /gone}}], delegate: {name: gone}}]}`,
			`VirtualService shop/leaf {http: [{match: [{uri: {exact: /shop/a}}], directResponse: {status: 201}},
			{match: [{uri: {prefix: /admin}}], directResponse: {status: 202}}, {route: [{destination: {host: cart}}]}]}`,
			answers("shop/hidden", `exportTo: ["."]`, "203")}, `
a.example.com:80 [a.example.com]
  /shop/a -> 201
  /shop -> outbound|80||cart.shop.K8S
block_all [*]
  / -> 502`,
	}, {
		"an unknown name gets an empty table", "nonsense", []string{service("web/a", 80)}, "",
	}} {
		t.Run(c.name, func(t *testing.T) {
			routetest.Expect(t, routetest.Summary(table(routetest.New(t, c.objects...), "shop", "client", c.table)), c.want)
		})
	}
}
