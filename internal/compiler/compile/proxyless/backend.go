package proxyless

import (
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/cluster"
	"telltale/internal/compiler/compile/endpoint"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

type backendsKey struct {
	tables memo.List[*compiled.Resource]
	client mesh.Client
	from   mesh.Placement
}

type backendSets struct{ clusters, assignments *compiled.Set }

var allBackends = memo.Define("proxyless.backends", func(c *memo.Ctx, key backendsKey) backendSets {
	var names []string
	for table := range key.tables.All() {
		names = append(names, clustersOf.Get(c, table)...)
	}
	slices.Sort(names)
	var clusters, assignments []*compiled.Resource
	for _, name := range slices.Compact(names) {
		if pair := backend(c, key.client, key.from, name); pair != nil {
			clusters, assignments = append(clusters, pair[0]), append(assignments, pair[1])
		}
	}
	return backendSets{compiled.NewSet(clusters), compiled.NewSet(assignments)}
}, func(a, b backendSets) bool { return a.clusters.Equal(b.clusters) && a.assignments.Equal(b.assignments) })

// backend returns the cluster of that name and its assignment, or nothing if the client has no such cluster.
func backend(c *memo.Ctx, client mesh.Client, from mesh.Placement, clusterName string) []*compiled.Resource {
	name, ok := clustername.Parse(clusterName)
	if !ok {
		return nil
	}
	s := mesh.ServiceOrAlias(c, client.Scope, name.Host)
	if s == nil || s.ExternalName != "" {
		return nil
	}
	rule := mesh.DestinationRuleFor(c, client, s.ServiceID)
	port, ok := s.Port(name.Port)
	if !ok || name.Subset != "" && rule.Subset(name.Subset) == nil {
		return nil
	}
	pool := mesh.PoolOf(s, port, rule, name.Subset)
	return backends.Get(c, backendKey{pool, endpoint.ViewpointOf(c, pool, from)})
}

type backendKey struct {
	pool mesh.Pool
	from endpoint.Viewpoint
}

var backends = memo.Define("proxyless.backend", func(c *memo.Ctx, key backendKey) []*compiled.Resource {
	assignment := endpoint.Assign(c, key.pool, endpoint.Sidecar, key.from)
	if mesh.ResolvesByDNS(key.pool.Service.Resolution) { // an assignment may hold only IPs
		assignment.Value.Endpoints, assignment.Marks = nil, nil
	}
	return []*compiled.Resource{clusterOf(c, key.pool), compiled.Seal(assignment.Value, assignment.Marks)}
}, endpoint.SameResources)

// clusterOf has only what gRPC implements. It cannot choose TLS by endpoint, so there is no auto mutual TLS.
func clusterOf(c *memo.Ctx, pool mesh.Pool) *compiled.Resource {
	name, policy := endpoint.Sidecar.ClusterName(pool), pool.Policy
	built := &clusterv3.Cluster{
		Name: name, AltStatName: cluster.StatName(name),
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{ServiceName: name, EdsConfig: overADS},
	}
	marks := compiled.Marks{{Origin: pool.Port.Origin}}
	if pool.Transport(c, mesh.Proxyless) == mesh.MeshTLS {
		built.TransportSocket = meshSocket(cluster.ServerNames(c, pool))
		marks.Add("transport_socket", policy.TLS.Origin)
	}
	if most := policy.Pool.Value.GetHttp().GetHttp2MaxRequests(); most > 0 {
		built.CircuitBreakers = &clusterv3.CircuitBreakers{
			Thresholds: []*clusterv3.CircuitBreakers_Thresholds{{MaxRequests: wrapperspb.UInt32(uint32(most))}},
		}
		marks.Add("circuit_breakers", policy.Pool.Origin.At(".http.http2MaxRequests"))
	}
	if policy.LoadBalancer.Value.GetSimple() == networking.LoadBalancerSettings_LEAST_REQUEST {
		built.LbPolicy = clusterv3.Cluster_LEAST_REQUEST
		marks.Add("lb_policy", policy.LoadBalancer.Origin)
	}
	// gRPC refuses a Maglev cluster, so that too gets a ring.
	if hash := policy.LoadBalancer.Value.GetConsistentHash(); hash != nil {
		built.LbPolicy = clusterv3.Cluster_RING_HASH
		if size := cluster.RingSize(hash); size != 0 {
			built.LbConfig = &clusterv3.Cluster_RingHashLbConfig_{
				RingHashLbConfig: &clusterv3.Cluster_RingHashLbConfig{MinimumRingSize: wrapperspb.UInt64(size)},
			}
		}
		marks.Add("lb_policy", policy.LoadBalancer.Origin)
	}
	return compiled.Seal(built, marks)
}

// meshSocket names the certificate provider of the client's bootstrap, in the old fields and the new, since old and
// new clients are both in use.
//
//nolint:staticcheck // The old fields are deprecated.
func meshSocket(names []string) *corev3.TransportSocket {
	const provider, cert, roots = "default", "default", "ROOTCA"
	return security.Socket(&tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		TlsCertificateProviderInstance: &tlsv3.CertificateProviderPluginInstance{InstanceName: provider, CertificateName: cert},
		TlsCertificateCertificateProviderInstance: &tlsv3.CommonTlsContext_CertificateProviderInstance{InstanceName: provider,
			CertificateName: cert},
		ValidationContextType: &tlsv3.CommonTlsContext_CombinedValidationContext{
			CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
				ValidationContextCertificateProviderInstance: &tlsv3.CommonTlsContext_CertificateProviderInstance{InstanceName: provider,
					CertificateName: roots},
				DefaultValidationContext: &tlsv3.CertificateValidationContext{
					CaCertificateProviderInstance: &tlsv3.CertificateProviderPluginInstance{InstanceName: provider, CertificateName: roots},
					MatchSubjectAltNames:          security.ExactSANs(names),
				},
			},
		},
	}})
}
