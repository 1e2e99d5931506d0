package verdict

import (
	"fmt"
	"slices"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
)

func virtualHost(i, version int) *compiled.Piece {
	name := fmt.Sprintf("app%d", i)
	host := &routev3.VirtualHost{Name: name, Routes: []*routev3.Route{{
		Match: &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}},
		Action: &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: fmt.Sprint(name,
			"|v", version)}}},
	}}}
	for _, suffix := range []string{"", ".shop", ".shop.svc", ".shop.svc.cluster.local", ".shop.svc.cluster.local."} {
		host.Domains = append(host.Domains, name+suffix)
	}
	return compiled.SealVirtualHost(host, nil)
}

func virtualHosts(n int) []*compiled.Piece {
	hosts := make([]*compiled.Piece, n)
	for i := range hosts {
		hosts[i] = virtualHost(i, 0)
	}
	return hosts
}

func table(hosts []*compiled.Piece) compiled.Layers {
	return compiled.Layers{layer(compiled.JoinRoutes(&routev3.RouteConfiguration{Name: "80"}, nil, hosts))}
}

func BenchmarkOneOfAThousandHostsChanges(b *testing.B) {
	g, hosts := memo.NewGraph(), virtualHosts(1000)
	var layers compiled.Layers
	watcher := memo.Watch(g, func(c *memo.Ctx) []Problem { return Judge(c, upstream, compiled.Route, layers) }, func() {})
	layers = table(hosts)
	watcher.Get()
	for version := 1; b.Loop(); version++ {
		b.StopTimer()
		hosts = slices.Clone(hosts)
		hosts[version%1000] = virtualHost(version%1000, version)
		layers = table(hosts)
		b.StartTimer()
		if watcher.Reset(); len(watcher.Get()) > 0 {
			b.Fatal(watcher.Get())
		}
		g.Sweep()
	}
}
