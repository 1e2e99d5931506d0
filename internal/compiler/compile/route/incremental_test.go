package route_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/route"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/routetest"
)

func split(name string, weight int) string {
	_, host, _ := strings.Cut(name, "/")
	return fmt.Sprintf(`VirtualService %s {hosts: [%s], http: [{route: [
		{destination: {host: %[2]s, subset: v1}, weight: %d}, {destination: {host: %[2]s, subset: v2}, weight: 1}]}]}`, name, host, weight)
}

// watchedMesh has a split for each service and a sidecar in each namespace. refresh brings all their tables up to date.
func watchedMesh(t testing.TB, services, namespaces int) (m *routetest.Mesh, refresh func()) {
	m = routetest.New(t)
	for i := range services {
		name := fmt.Sprintf("ns%d/svc%d", i%namespaces, i)
		m.Put(service(name, 80), split(name, 1))
	}
	var watchers []*memo.Watcher[compiled.Layers]
	for i := range namespaces {
		p := routetest.Proxy(mesh.Sidecar, fmt.Sprint("ns", i), "client")
		watchers = append(watchers, memo.Watch(m.Graph(), func(c *memo.Ctx) compiled.Layers {
			return route.Compile(c, p, []string{"80"})
		}, func() {}))
	}
	refresh = func() {
		for _, w := range watchers {
			w.Get()
		}
		m.Graph().Sweep()
	}
	refresh()
	return m, refresh
}

func TestAnEditRecompilesOnlyItsOwnHosts(t *testing.T) {
	for _, services := range []int{10, 300} {
		m, refresh := watchedMesh(t, services, 5)
		before := m.Graph().Computed()
		m.Put(split("ns0/svc0", 9), "DestinationRule ns1/svc1 {host: svc1, trafficPolicy: {loadBalancer: {simple: RANDOM}}}")
		refresh()
		after := m.Graph().Computed()
		// One host has the bare name for its own namespace, and the other namespaces share the second.
		for name, want := range map[string]int{"route.virtualHost": 2, "route.layout": 0, "route.plan": 0, "route.table": 5} {
			if got := after[name] - before[name]; got != want {
				t.Errorf("with %d services, %s ran %d times, want %d", services, name, got, want)
			}
		}
	}
}

func TestNamespacesThatSeeTheSameMeshShareOneLayout(t *testing.T) {
	m, refresh := watchedMesh(t, 20, 5)
	before := m.Graph().Computed()
	m.Put(service("ns0/new", 80))
	refresh()
	after := m.Graph().Computed()
	for name, want := range map[string]int{"route.layout": 1, "route.virtualHost": 2} {
		if got := after[name] - before[name]; got != want {
			t.Errorf("%s ran %d times, want %d", name, got, want)
		}
	}
}

func TestAScopedSidecarHearsNothingOfOtherNamespaces(t *testing.T) {
	m := routetest.New(t, service("shop/cart", 80), `Sidecar shop/s {egress: [{hosts: ["./*"]}]}`)
	table(m, "shop", "client", "80")
	before := m.Graph().Computed()
	m.Put(service("web/blog", 80), split("web/blog", 1))
	table(m, "shop", "client", "80")
	if after := m.Graph().Computed(); !maps.Equal(before, after) {
		t.Errorf("computed %v, and then %v", before, after)
	}
}

func TestOnlyLabelsThatAMatchNamesPartProxies(t *testing.T) {
	m := routetest.New(t, service("shop/cart", 80),
		"VirtualService shop/cart {hosts: [cart], http: [{match: [{sourceLabels: {app: admin}}], directResponse: {status: 403}}]}")
	a, b, admin := table(m, "shop", "a", "80"), table(m, "shop", "b", "80"), table(m, "shop", "admin", "80")
	if a != b || a.Hash == admin.Hash {
		t.Errorf("a and b must share a table that admin does not get:\n%s\n%s\n%s",
			routetest.Summary(a), routetest.Summary(b), routetest.Summary(admin))
	}
}

func TestEditsGiveWhatAFreshCompileGives(t *testing.T) {
	versions := []string{
		service("shop/a", 80), service("shop/a", 81), service("web/b", 80), service("web/b", 81),
		"Service shop/c {type: ExternalName, externalName: b.web.svc.cluster.local, ports: [{name: http, port: 80}]}",
		split("shop/a", 1), split("shop/a", 2), answers("shop/a", `hosts: [a, x.example.com], exportTo: ["."]`, "201"),
		answers("web/b", "hosts: [b]", "202"), answers("web/b", `hosts: ["*.local"]`, "203"),
		answers("web/b", "hosts: [b], gateways: [g]", "204"),
		"VirtualService shop/root {hosts: [a, c], http: [{match: [{sourceLabels: {app: client}}], delegate: {name: leaf}}]}",
		"VirtualService shop/leaf {http: [{route: [{destination: {host: c}}]}]}", answers("shop/leaf", "exportTo: [web]", "205"),
		"DestinationRule shop/a {host: a, trafficPolicy: {loadBalancer: {consistentHash: {useSourceIp: true}}}}",
		"DestinationRule shop/a {host: a}",
		`Sidecar shop/s {egress: [{hosts: ["./*"]}]}`,
		`Sidecar shop/s {egress: [{port: {name: h, number: 81, protocol: HTTP}, hosts: ["web/*"]}, {hosts: ["*/*"]}]}`,
		registryOnly, `ConfigMap istio-system/istio {mesh: "defaultVirtualServiceExportTo: [.]"}`,
	}
	compile := func(m *routetest.Mesh) compiled.Layers {
		return route.Compile(m.Ctx, routetest.Proxy(mesh.Sidecar, "shop", "client"), []string{"80", "81"})
	}
	rapid.Check(t, func(t *rapid.T) {
		m, current := routetest.New(t), map[finding.Ref]string{}
		for _, object := range rapid.SliceOfN(rapid.SampledFrom(versions), 4, 16).Draw(t, "edits") {
			words := strings.Fields(strings.Replace(object, "/", " ", 1))
			ref := finding.Ref{Kind: words[0], Namespace: words[1], Name: words[2]}
			if current[ref] == object {
				delete(current, ref)
				m.Store.Apply(resource.Batch{Deletes: []finding.Ref{ref}})
			} else {
				current[ref] = object
				m.Put(object)
			}
			compile(m)
		}
		if fresh := routetest.New(t, slices.Sorted(maps.Values(current))...); !compile(m).Equal(compile(fresh)) {
			t.Fatalf("the tables differ from a fresh compile of %v", current)
		}
	})
}

func BenchmarkWeightEdit(b *testing.B) {
	m, refresh := watchedMesh(b, 1000, 50)
	for weight := 2; b.Loop(); weight++ {
		m.Put(split("ns0/svc0", weight))
		refresh()
	}
}

func BenchmarkNewService(b *testing.B) {
	m, refresh := watchedMesh(b, 1000, 50)
	for i := 0; b.Loop(); i++ {
		m.Put(service(fmt.Sprint("ns0/new", i), 80))
		refresh()
	}
}
