package xds

import (
	"errors"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacconfigv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
	"telltale/test/testbed"
)

func tcpListener(port int, cluster string, guards ...proto.Message) *compiled.Resource {
	chain := &listenerv3.FilterChain{}
	for _, config := range append(guards, &tcpv3.TcpProxy{StatPrefix: cluster, ClusterSpecifier: &tcpv3.TcpProxy_Cluster{Cluster: cluster}}) {
		chain.Filters = append(chain.Filters, &listenerv3.Filter{
			Name: string(proto.MessageName(config)), ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: compiled.Any(config)},
		})
	}
	return compiled.Seal(&listenerv3.Listener{Name: "tcp", Address: loopback(port), FilterChains: []*listenerv3.FilterChain{chain}}, nil)
}

func TestEnvoyKeepsItsTCPRouteAndTakesItsPolicyWhileAClusterIsRejected(t *testing.T) {
	withEnvoy(t, func(r *rig, _ bool) {
		r.port = testbed.FreePort(r)
		r.push(config(cluster("a", 1), assignment("a", r.a), tcpListener(r.port, "a")))
		r.reaches("a")
		unbuildable := compiled.Decode[*clusterv3.Cluster](cluster("b", 1))
		unbuildable.LbPolicy = clusterv3.Cluster_CLUSTER_PROVIDED
		toB := func(b *compiled.Resource, guards ...proto.Message) *Config {
			return config(b, assignment("b", r.b), tcpListener(r.port, "b", guards...))
		}
		if got := r.push(toB(compiled.Seal(unbuildable, nil))).Types; got[cds].State != Rejected || got[lds].State != Stale {
			r.Fatalf("the status is %+v", got)
		}
		r.reaches("a")

		r.push(toB(compiled.Seal(unbuildable, nil), &rbacv3.RBAC{StatPrefix: "guard", Rules: &rbacconfigv3.RBAC{}}))
		r.envoy.Eventually(func() error {
			_, _ = r.get() // it is refused once the listener is in place
			return wantCounted(r.envoy, "guard.rbac.denied")
		})
		r.push(toB(cluster("b", 1)))
		r.reaches("b")
	})
}

func wantCounted(envoy *testbed.Envoy, stat string) error {
	count, err := envoy.Stat(stat)
	if err == nil && count == 0 {
		return errors.New(stat + " is 0")
	}
	return err
}

// Dropping an old cluster has a rejected one tried again, outside any round.
func TestARouteWaitsWhileItsRejectedClusterIsTriedAgain(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, delta bool) {
		s := started(t, delta, routedTo("a", 1))
		s.set(routedTo("b", 1))
		s.ack(cds)
		s.ack(rds)
		s.set(routedTo("c", 1))
		s.want(s.nack(cds), "")
		s.want(s.pass(DefaultLinger), "CDS b c; EDS a(none)", "CDS -a; CDS c; EDS a(none)")
		s.want(s.nack(cds), "")
	})
}
