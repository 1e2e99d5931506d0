package listener

import (
	"fmt"
	"strings"
	"testing"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

func service(name, namespace string, n int, port string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: %s}, "+
		"spec: {clusterIP: 10.96.%d.%d, selector: {app: %[1]s}, ports: [%[5]s]}}\n",
		name, namespace, n/250, n%250+1, port)
}

func virtualService(host, kind, subset string) string {
	return fmt.Sprintf("---\n{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: %s}, "+
		"spec: {hosts: [%[1]s], %s: [{route: [{destination: {host: %[1]s, subset: %[3]s}}]}]}}\n",
		host, kind, subset)
}

const httpPort, tcpPort = "{name: http, port: 80}", "{name: tcp, port: 5432}"

func TestAnEditRebuildsOnlyTheListenersThatItChanges(t *testing.T) {
	base := service("web", "shop", 1, httpPort) + service("db", "shop", 2, tcpPort) + service("queue", "shop", 3, tcpPort) +
		virtualService("web", "http", "v1")
	for name, test := range map[string]struct {
		edit    string
		rebuilt int
		chains  int // HTTP ones, which the workloads share
	}{
		"an HTTP route":             {virtualService("web", "http", "v2"), 0, 0},
		"a service on an HTTP port": {service("api", "shop", 4, httpPort), 0, 0},
		"a TCP service":             {service("cache", "shop", 5, tcpPort), 1, 0},
		"a new HTTP port":           {service("admin", "shop", 6, "{name: http, port: 81}"), 1, 1},
		"a TCP route":               {virtualService("db", "tcp", "v2"), 2, 0}, // once a namespace
	} {
		t.Run(name, func(t *testing.T) {
			m, fresh := newMesh(t, base), newMesh(t, base+test.edit)
			proxies := []*mesh.Proxy{m.proxy("web"), m.proxy("db"), m.proxy("ui", "NAMESPACE=front")}
			for _, p := range proxies {
				Compile(m.graph.Read(), p)
			}
			before := m.graph.Computed()
			m.apply(test.edit)
			for _, p := range proxies {
				if !Compile(m.graph.Read(), p).Equal(Compile(fresh.graph.Read(), p)) {
					t.Errorf("%s differs from a fresh compile", p.ID)
				}
			}
			for name, want := range map[string]int{"listener.outbound": test.rebuilt, "listener.outboundHTTP": test.chains,
				"listener.inboundSet": 0, "listener.entrySet": 0} {
				if got := m.graph.Computed()[name] - before[name]; got != want {
					t.Errorf("%s ran %d times, want %d", name, got, want)
				}
			}
		})
	}
}

func TestEqualListenersAreShared(t *testing.T) {
	m := newMesh(t, service("web", "shop", 1, httpPort)+service("db", "shop", 2, tcpPort))
	compile := func(app string, metadata ...string) compiled.Layers {
		return Compile(m.graph.Read(), m.proxy(app, metadata...))
	}
	web, replica, stranger := compile("web"), compile("web", "INSTANCE_IPS=10.1.0.2"), compile("ui", "NAMESPACE=front")
	for i := range web {
		if web[i] != replica[i] {
			t.Errorf("replicas have their own copies of layer %d", i)
		}
	}
	for _, name := range []string{"10.96.0.3_5432", "virtualOutbound"} {
		if web.Get(name) == nil || web.Get(name) != stranger.Get(name) {
			t.Errorf("workloads in different namespaces do not share %s", name)
		}
	}
}

func BenchmarkDistinctWorkloads(b *testing.B) {
	const services, workloads, namespaces = 1000, 2000, 50
	var manifests strings.Builder
	for i := range services {
		manifests.WriteString(service(fmt.Sprint("app", i), fmt.Sprint("team", i%namespaces), i,
			[]string{httpPort, httpPort, httpPort, tcpPort}[i%4]))
	}
	for b.Loop() {
		b.StopTimer()
		m := newMesh(b, manifests.String())
		var proxies []*mesh.Proxy
		for i := range workloads {
			proxies = append(proxies, m.proxy(fmt.Sprint("app", i), fmt.Sprint("NAMESPACE=team", i%namespaces)))
		}
		b.StartTimer()
		for _, p := range proxies {
			memo.Watch(m.graph, func(c *memo.Ctx) compiled.Layers { return Compile(c, p) }, func() {}).Get()
		}
	}
}
