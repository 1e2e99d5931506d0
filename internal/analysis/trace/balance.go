package trace

import (
	"cmp"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
)

// These are Envoy's defaults. A priority takes all traffic while 1/1.4 of its endpoints are healthy. With less than half
// healthy, Envoy is in panic mode and ignores health.
const overprovisioning, panicThreshold = 1.4, 0.5

// pool is the endpoints of a locality, or of a whole priority.
type pool struct {
	weight  float64
	hosts   []host // the share of each is still its weight
	healthy []host
}

func (p pool) health(factor float64) float64 {
	if len(p.hosts) == 0 {
		return 0
	}
	return min(1, factor*float64(len(p.healthy))/float64(len(p.hosts)))
}

func joined(pools []pool) (all pool) {
	for _, p := range pools {
		all.hosts, all.healthy = append(all.hosts, p.hosts...), append(all.healthy, p.healthy...)
	}
	return all
}

// hosts returns the endpoints that get traffic, each with its share in the long run.
func (c cluster) hosts(assignment *endpointv3.ClusterLoadAssignment, at place) (hosts []host) {
	priorities := c.priorities(assignment, at)
	factor := cmp.Or(float64(assignment.GetPolicy().GetOverprovisioningFactor().GetValue())/100, overprovisioning)
	threshold := panicThreshold
	if set := c.GetCommonLbConfig().GetHealthyPanicThreshold(); set != nil {
		threshold = set.GetValue() / 100
	}
	total := 0.0
	for _, localities := range priorities {
		total += joined(localities).health(factor)
	}
	left := 1.0
	for _, localities := range priorities {
		all := joined(localities)
		load := left // with nothing healthy anywhere, the first priority takes all
		if total > 0 {
			load = min(left, all.health(factor)/min(total, 1))
		}
		if load < 1e-9 || len(all.hosts) == 0 {
			continue
		}
		left -= load
		switch {
		case total < 1 && all.health(1) < threshold:
			hosts = append(hosts, spread(all.hosts, load)...)
		case c.GetCommonLbConfig().GetLocalityWeightedLbConfig() != nil:
			hosts = append(hosts, byLocality(localities, factor, load)...)
		default:
			hosts = append(hosts, spread(all.healthy, load)...)
		}
	}
	return hosts
}

func (c cluster) priorities(assignment *endpointv3.ClusterLoadAssignment, at place) (priorities [][]pool) {
	const lowest = 128 // Envoy refuses any lower
	for i, locality := range assignment.GetEndpoints() {
		p := pool{weight: float64(locality.GetLoadBalancingWeight().GetValue())}
		for j, e := range locality.GetLbEndpoints() {
			address := e.GetEndpoint().GetAddress()
			h := host{
				address: cmp.Or(address.GetSocketAddress().GetAddress(), address.GetPipe().GetPath()),
				port:    uint16(address.GetSocketAddress().GetPortValue()), share: 1, socket: c.socketFor(e.GetMetadata()),
				origins: at.index("endpoints", i).index("lb_endpoints", j).blame(),
			}
			if c.GetLbPolicy() != clusterv3.Cluster_RANDOM {
				h.share = float64(max(e.GetLoadBalancingWeight().GetValue(), 1))
			}
			p.hosts = append(p.hosts, h)
			if status := e.GetHealthStatus(); status == corev3.HealthStatus_UNKNOWN || status == corev3.HealthStatus_HEALTHY {
				p.healthy = append(p.healthy, h)
			}
		}
		priority := int(min(locality.GetPriority(), lowest))
		for len(priorities) <= priority {
			priorities = append(priorities, nil)
		}
		priorities[priority] = append(priorities[priority], p)
	}
	return priorities
}

func byLocality(localities []pool, factor, load float64) (hosts []host) {
	total := 0.0
	for _, p := range localities {
		total += p.weight * p.health(factor)
	}
	if total == 0 {
		return spread(joined(localities).healthy, load)
	}
	for _, p := range localities {
		if weight := p.weight * p.health(factor); weight > 0 {
			hosts = append(hosts, spread(p.healthy, load*weight/total)...)
		}
	}
	return hosts
}

// spread divides a load by weight.
func spread(weighted []host, load float64) []host {
	hosts, total := slices.Clone(weighted), 0.0
	for _, h := range hosts {
		total += h.share
	}
	for i := range hosts {
		hosts[i].share *= load / total
	}
	return hosts
}
