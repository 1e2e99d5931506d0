package filter

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/clustername"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// ToService returns the target that is a port of a service. Clients under the same DestinationRule get the same pointer.
func ToService(c *memo.Ctx, client mesh.Client, service *mesh.Service, port mesh.Port) *Target {
	return serviceTargets.Get(c, servicePort{service, port, mesh.RuleFor(c, client, service.ServiceID)})
}

type servicePort struct {
	service *mesh.Service
	port    mesh.Port
	rule    *mesh.Rule
}

var serviceTargets = memo.Define("filter.serviceTarget", func(c *memo.Ctx, k servicePort) *Target {
	t := ToCluster(clustername.Outbound(k.port.Number, "", k.service.Host))
	if pattern := mesh.Config(c).GetOutboundClusterStatName(); pattern != "" {
		t.proxy.StatPrefix = outboundStatName(pattern, k.service, "", mesh.Port{Number: k.port.Number})
	}
	t.marks.Add("", k.port.Origin)
	t.applyRule(k.rule, "")
	return t
}, (*Target).equal)

// Route names an entry of a VirtualService's tcp or tls list.
type Route struct {
	VirtualService finding.Ref
	TLS            bool
	Index          int
}

// Origin is the field that holds the route.
func (r Route) Origin() finding.Origin {
	if r.TLS {
		return r.VirtualService.At("spec.tls[%d]", r.Index)
	}
	return r.VirtualService.At("spec.tcp[%d]", r.Index)
}

func (r Route) destinations(c *memo.Ctx) []*networking.RouteDestination {
	spec := resource.Spec[*networking.VirtualService](mesh.Object(c, r.VirtualService))
	switch {
	case r.TLS && r.Index < len(spec.GetTls()):
		return spec.GetTls()[r.Index].GetRoute()
	case !r.TLS && r.Index < len(spec.GetTcp()):
		return spec.GetTcp()[r.Index].GetRoute()
	}
	return nil
}

// ToRoute returns the target of a route, for connections that arrive on port. It is nil if the route has no destination.
func ToRoute(c *memo.Ctx, client mesh.Client, route Route, port mesh.Port) *Target {
	return routeTargets.Get(c, routedPort{client, route, port})
}

type routedPort struct {
	client mesh.Client
	route  Route
	port   mesh.Port
}

var routeTargets = memo.Define("filter.routeTarget", func(c *memo.Ctx, k routedPort) *Target {
	destinations := k.route.destinations(c)
	if len(destinations) == 0 {
		return nil
	}
	first := destinations[0].GetDestination()
	cluster, service := k.resolve(c, first)
	t, subset := ToCluster(cluster), first.GetSubset()
	t.marks.Add("", k.route.Origin())
	if len(destinations) > 1 {
		k.split(c, t, destinations)
		subset = ""
	} else {
		t.marks.Add("cluster", k.route.Origin().At(".route[0].destination"))
		if pattern := mesh.Config(c).GetOutboundClusterStatName(); pattern != "" && service != nil {
			t.proxy.StatPrefix = outboundStatName(pattern, service, subset, k.port)
		}
	}
	// One proxy has one policy, so that of the first destination holds for all.
	if service != nil {
		t.applyRule(mesh.RuleFor(c, k.client, service.ServiceID), subset)
	}
	return t
}, (*Target).equal)

func (k routedPort) split(c *memo.Ctx, t *Target, destinations []*networking.RouteDestination) {
	split := &tcpv3.TcpProxy_WeightedCluster{}
	for i, d := range destinations {
		if d.GetWeight() <= 0 {
			continue
		}
		cluster, _ := k.resolve(c, d.GetDestination())
		path := "weighted_clusters.clusters[" + strconv.Itoa(len(split.Clusters)) + "]"
		t.marks.Add(path, k.route.Origin().At(".route[%d]", i))
		split.Clusters = append(split.Clusters, &tcpv3.TcpProxy_WeightedCluster_ClusterWeight{Name: cluster, Weight: uint32(d.GetWeight())})
	}
	t.proxy.StatPrefix = k.route.VirtualService.Name + "." + k.route.VirtualService.Namespace
	t.proxy.ClusterSpecifier = &tcpv3.TcpProxy_WeightedClusters{WeightedClusters: split}
}

// resolve returns an ExternalName Service as it is, with the cluster of the host behind it.
func (k routedPort) resolve(c *memo.Ctx, d *networking.Destination) (cluster string, service *mesh.Service) {
	written := mesh.Qualify(c, d.GetHost(), k.route.VirtualService.Namespace)
	host, port := mesh.Unalias(c, k.client.Scope, written), k.port.Number
	if host == written {
		service = mesh.ServiceFor(c, k.client.Scope, host)
	} else {
		service = mesh.ServicesNamed(c, written)[0]
	}
	if service != nil && len(service.Ports) == 1 {
		port = service.Ports[0].Number
	}
	return clustername.Outbound(cmp.Or(d.GetPort().GetNumber(), port), d.GetSubset(), host), service
}

// applyRule sets the parts of a DestinationRule that live in the TCP proxy and not in the cluster.
func (t *Target) applyRule(rule *mesh.Rule, subset string) {
	if rule == nil {
		return
	}
	policy := rule.Spec.GetTrafficPolicy()
	pool := policy.GetConnectionPool().GetTcp()
	if t.proxy.IdleTimeout = pool.GetIdleTimeout(); t.proxy.IdleTimeout != nil {
		t.marks.Add("idle_timeout", rule.PolicyOrigin.At(".connectionPool.tcp.idleTimeout"))
	}
	if t.proxy.MaxDownstreamConnectionDuration = pool.GetMaxConnectionDuration(); t.proxy.MaxDownstreamConnectionDuration != nil {
		t.marks.Add("max_downstream_connection_duration", rule.PolicyOrigin.At(".connectionPool.tcp.maxConnectionDuration"))
	}
	balancer, balancerOrigin := policy.GetLoadBalancer(), rule.PolicyOrigin
	tunnel, tunnelOrigin := policy.GetTunnel(), rule.PolicyOrigin
	if subset != "" {
		tunnel = nil // a subset does not inherit it
	}
	for i, s := range rule.Spec.GetSubsets() {
		if s.GetName() != subset {
			continue
		}
		origin := rule.SubsetOrigins[i].At(".trafficPolicy")
		tunnel, tunnelOrigin = s.GetTrafficPolicy().GetTunnel(), origin
		if own := s.GetTrafficPolicy().GetLoadBalancer(); own != nil {
			balancer, balancerOrigin = own, origin
		}
		break
	}
	if balancer.GetConsistentHash().GetUseSourceIp() {
		t.proxy.HashPolicy = []*typev3.HashPolicy{{PolicySpecifier: &typev3.HashPolicy_SourceIp_{SourceIp: &typev3.HashPolicy_SourceIp{}}}}
		t.marks.Add("hash_policy", balancerOrigin.At(".loadBalancer.consistentHash.useSourceIp"))
	}
	if tunnel != nil {
		t.proxy.TunnelingConfig = &tcpv3.TcpProxy_TunnelingConfig{
			Hostname: net.JoinHostPort(tunnel.GetTargetHost(), strconv.Itoa(int(tunnel.GetTargetPort()))),
			UsePost:  tunnel.GetProtocol() == "POST",
		}
		t.marks.Add("tunneling_config", tunnelOrigin.At(".tunnel"))
	}
}

// outboundStatName has no target port to give: a service's pods may each have their own.
func outboundStatName(pattern string, service *mesh.Service, subset string, port mesh.Port) string {
	return StatName(strings.ReplaceAll(pattern, "%TARGET_PORT%", "0"), service, subset, port)
}

// StatName fills in the mesh config's inboundClusterStatName or OutboundClusterStatName.
func StatName(pattern string, service *mesh.Service, subset string, port mesh.Port) string {
	short := service.Host
	if service.Kubernetes() {
		short = service.Name + "." + service.Namespace
	}
	return strings.NewReplacer(
		"%SERVICE%", short,
		"%SERVICE_NAME%", service.Name,
		"%SERVICE_FQDN%", service.Host,
		"%SUBSET_NAME%", subset,
		"%SERVICE_PORT%", strconv.Itoa(int(port.Number)),
		"%SERVICE_PORT_NAME%", port.Name,
	).Replace(pattern)
}
