package cluster_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"telltale/internal/compiler/compile/cluster"
	"telltale/internal/compiler/compile/endpoint"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/test/meshtest"
	"telltale/test/testbed"
)

func compileBoth(m *meshtest.Mesh, p *mesh.Proxy) compiled.Layers {
	return append(cluster.Compile(m.Ctx, p), endpoint.Compile(m.Ctx, p)...)
}

func TestAnEditRecompilesOneServiceForAllNamespaces(t *testing.T) {
	m := meshtest.New(t, mesh.Options{}, cart, meshPod, policy("loadBalancer: {simple: RANDOM}"))
	proxies := []*mesh.Proxy{meshtest.Sidecar("shop")}
	for i := range 20 {
		m.Put(fmt.Sprintf("Service team%d/api | spec: {ports: [{name: http, port: 80}]}", i))
		proxies = append(proxies, meshtest.Sidecar(fmt.Sprint("team", i)))
	}
	after := func(objects ...string) map[string]int {
		return m.Recomputed(func() {
			m.Put(objects...)
			for _, p := range proxies {
				compileBoth(m, p)
			}
		})
	}
	for _, step := range []struct {
		name string
		runs map[string]int
		want [4]int
	}{
		{"the first compile", after(), [4]int{21, 2, 21, 2}},
		{"a new pod", after(plainPod), [4]int{0, 0, 1, 1}},
		{"a new limit", after(policy("connectionPool: {tcp: {maxConnections: 3}}")), [4]int{1, 1, 1, 0}},
	} {
		got := [4]int{
			step.runs["cluster.outbound"], step.runs["cluster.outboundSet"], step.runs["endpoint.assignments"], step.runs["endpoint.set"],
		}
		if got != step.want {
			t.Errorf("%s built %v (a service's clusters, sets of them, a service's assignments, sets of them), want %v",
				step.name, got, step.want)
		}
	}
}

func TestAScopedProxyIsUndisturbedByOtherNamespaces(t *testing.T) {
	m := meshtest.New(t, mesh.Options{}, cart, meshPod, "Sidecar shop/default | spec: {egress: [{hosts: [./*]}]}")
	p := meshtest.Sidecar("shop", "app", "cart")
	compileBoth(m, p)
	runs := m.Recomputed(func() {
		for _, object := range []string{cart, meshPod, policy("tls: {mode: SIMPLE}")} {
			m.Put(strings.Replace(object, "shop/", "far/", 1))
		}
		compileBoth(m, p)
	})
	if len(runs) > 0 {
		t.Errorf("recomputed %v", runs)
	}
}

func TestAnyEditsGiveWhatAFreshCompileGives(t *testing.T) {
	entry := func(name, rest string) string {
		return "ServiceEntry " + name + " | spec: {hosts: [db.example.com], ports: [{name: tcp, number: 1}], " + rest + "}"
	}
	objects := []string{
		cart, headless, meshPod, plainPod, "Service shop/cart | spec: {type: ExternalName, externalName: db.example.com}",
		"Pod shop/b labels: {app: cart, istio-locality: east.a} | status: {podIP: 10.0.0.3}",
		"EndpointSlice shop/s labels: {kubernetes.io/service-name: cart} | addressType: IPv4, ports: [{name: http, " +
			"port: 9}], endpoints: [{addresses: [10.0.0.1], targetRef: {kind: Pod, name: a}}]",
		"WorkloadEntry shop/vm | spec: {address: 192.0.2.1, serviceAccount: vm, locality: west, labels: {app: cart}}",
		policy("outlierDetection: {interval: 1s}"), policy("loadBalancer: {simple: PASSTHROUGH}"),
		"DestinationRule shop/more | spec: {host: cart, subsets: [{name: v1, labels: {app: cart}}]}",
		"DestinationRule shop/more | spec: {host: '*.com', workloadSelector: {matchLabels: {app: cart}}, " +
			"trafficPolicy: {outlierDetection: {interval: 1s}}}",
		entry("shop/db", "resolution: DNS"), entry("shop/db", "resolution: STATIC, workloadSelector: {labels: {app: cart}}"),
		entry("ops/db", "resolution: NONE"),
		"Sidecar shop/s | spec: {egress: [{hosts: [ops/*]}], inboundConnectionPool: {tcp: {maxConnections: 2}}}",
		"Sidecar shop/s | spec: {egress: [{port: {name: a, number: 80, protocol: HTTP}, hosts: [./*]}], " +
			"ingress: [{port: {name: a, number: 8080, protocol: TCP}}]}",
		"VirtualService ops/v | spec: {hosts: [a.example.com], http: [{route: [{destination: {host: cart.shop.svc.cluster.local}}]}]}",
		"PeerAuthentication shop/p | spec: {mtls: {mode: DISABLE}}",
		"ConfigMap istio-system/istio | data: {mesh: 'defaultServiceExportTo: [.]'}",
	}
	near := meshtest.Sidecar("shop", "app", "cart")
	near.Locality = mesh.ParseLocality("east/a")
	testbed.Must(t, errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "40")))
	rapid.Check(t, func(r *rapid.T) {
		m, held := meshtest.New(t, mesh.Options{}), map[string]string{}
		for _, object := range rapid.SliceOfN(rapid.SampledFrom(objects), 4, 16).Draw(r, "edits") {
			if name := strings.Join(strings.Fields(object)[:2], " "); held[name] == object {
				m.Delete(object)
				delete(held, name)
			} else {
				m.Put(object)
				held[name] = object
			}
			fresh := meshtest.New(t, mesh.Options{}, slices.Sorted(maps.Values(held))...)
			for _, p := range []*mesh.Proxy{near, meshtest.Sidecar("web")} {
				if !compileBoth(m, p).Equal(compileBoth(fresh, p)) {
					r.Fatalf("a proxy in %s differs after %s", p.Namespace, object)
				}
			}
		}
	})
}
