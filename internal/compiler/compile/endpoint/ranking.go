package endpoint

import (
	"maps"
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// Ranking is how a pool's callers prefer some endpoints to others. The zero Ranking treats all alike.
type Ranking struct {
	distribute []*networking.LocalityLoadBalancerSetting_Distribute
	labels     []string // failoverPriority: each is KEY, to match the caller, or KEY=VALUE
	byLocality bool     // nearest first, after labels
	failover   []*networking.LocalityLoadBalancerSetting_Failover
	nodeLocal  bool
	weighted   bool
	origin     finding.Origin
}

// preferredLabels spells out Kubernetes' traffic distributions as failover priorities.
func preferredLabels(s *mesh.Service) []string {
	zone := []string{"topology.istio.io/network", corev1.LabelTopologyRegion, corev1.LabelTopologyZone}
	switch s.Prefer {
	case "PreferClose", corev1.ServiceTrafficDistributionPreferSameZone:
		return zone
	case corev1.ServiceTrafficDistributionPreferSameNode:
		return append(zone, "topology.istio.io/subzone", corev1.LabelHostname)
	}
	return nil
}

// KeepsUnready reports whether unready pods stay listed, as unhealthy. A traffic
// distribution has no outlier detection, so only they can tell Envoy to fail over.
func KeepsUnready(s *mesh.Service) bool { return preferredLabels(s) != nil }

// RankingOf takes the rule's locality setting, else the Service's traffic distribution, else the mesh's setting.
// Failover needs outlier detection, without which Envoy would never leave the first priority.
func RankingOf(config *meshconfig.MeshConfig, pool mesh.Pool) Ranking {
	r := Ranking{nodeLocal: pool.Service.NodeLocal}
	setting := pool.Policy.LoadBalancer.Value.GetLocalityLbSetting()
	switch preferred := preferredLabels(pool.Service); {
	case setting != nil:
		r.origin = pool.Policy.LoadBalancer.Origin.At(".localityLbSetting")
	case preferred != nil:
		r.labels, r.weighted, r.origin = preferred, true, finding.Origin{Object: pool.Service.Object}
		return r
	default:
		setting = config.GetLocalityLbSetting()
	}
	switch enabled := setting.GetEnabled(); {
	case enabled != nil && !enabled.GetValue():
	case len(setting.GetDistribute()) > 0:
		r.distribute, r.weighted = setting.GetDistribute(), true
	case pool.Policy.Outlier.Value != nil:
		r.labels, r.failover = setting.GetFailoverPriority(), setting.GetFailover()
		r.byLocality, r.weighted = len(r.labels) == 0 || len(r.failover) > 0, len(r.labels)+len(r.failover) > 0
	}
	if mesh.ResolvesByDNS(pool.Service.Resolution) {
		r.labels = nil
	}
	return r
}

// Weighted reports whether the cluster must balance between localities by their weights.
func (r Ranking) Weighted() bool { return r.weighted }

func (r Ranking) dependence() dependence {
	keys := map[string]string{}
	for _, label := range r.labels {
		if !strings.Contains(label, "=") {
			keys[label] = ""
		}
	}
	if r.nodeLocal {
		keys[corev1.LabelHostname] = ""
	}
	return dependence{r.byLocality || r.distribute != nil, mesh.LabelsOf(keys)}
}

// The distances between localities. Past otherRegion are the regions that a failover rule does not name.
const (
	sameSubZone = iota
	sameZone
	sameRegion
	otherRegion
	lastResort
	distances
)

func (r Ranking) apply(groups []group, from Viewpoint) []group {
	if r.distribute != nil {
		r.spread(groups, from.locality)
		return groups
	}
	if len(r.labels) > 0 {
		var parts []group
		for _, g := range groups {
			for _, part := range groupBy(g.endpoints, func(e mesh.Endpoint) int { return r.mismatch(e, from) }) {
				part.priority = r.mismatch(part.endpoints[0], from) * distances
				parts = append(parts, part)
			}
		}
		groups = parts
	}
	priorities := make([]int, len(groups))
	for i := range groups {
		if r.byLocality {
			groups[i].priority += r.distance(from.locality, groups[i].locality)
		}
		priorities[i] = groups[i].priority
	}
	// Envoy wants priorities with no gaps.
	slices.Sort(priorities)
	priorities = slices.Compact(priorities)
	for i := range groups {
		groups[i].priority = slices.Index(priorities, groups[i].priority)
	}
	return groups
}

// mismatch is 0 if the endpoint has all of the caller's labels, and higher the earlier in the list the first difference is.
func (r Ranking) mismatch(e mesh.Endpoint, from Viewpoint) int {
	for i, label := range r.labels {
		key, want, fixed := strings.Cut(label, "=")
		if !fixed {
			want = from.labels.Get(key)
		}
		if e.Label(key) != want {
			return len(r.labels) - i
		}
	}
	return 0
}

func (r Ranking) distance(from, to mesh.Locality) int {
	switch {
	case from == to:
		return sameSubZone
	case from.Region == to.Region && from.Zone == to.Zone:
		return sameZone
	case from.Region == to.Region:
		return sameRegion
	}
	for _, rule := range r.failover {
		if rule.GetFrom() == from.Region {
			if rule.GetTo() != to.Region {
				return lastResort
			}
			break
		}
	}
	return otherRegion
}

// spread follows the first rule for the caller's locality. Localities share a percentage
// by their weights, and those that the rule leaves out lose their endpoints.
func (r Ranking) spread(groups []group, from mesh.Locality) {
	rule := slices.IndexFunc(r.distribute, func(d *networking.LocalityLoadBalancerSetting_Distribute) bool {
		return within(from, d.GetFrom())
	})
	if rule < 0 {
		return
	}
	shares, served := r.distribute[rule].GetTo(), make([]bool, len(groups))
	// Backwards, so that a pattern comes before the wider one that ends in a star.
	for _, pattern := range slices.Backward(slices.Sorted(maps.Keys(shares))) {
		var matched []*group
		var total uint64
		for i := range groups {
			if !served[i] && within(groups[i].locality, pattern) {
				served[i], matched, total = true, append(matched, &groups[i]), total+max(groups[i].weight, 1)
			}
		}
		for _, g := range matched {
			if share := max(g.weight, 1) * uint64(shares[pattern]); share > 0 {
				g.weight = (share + total - 1) / total
			}
		}
	}
	for i := range groups {
		if !served[i] {
			groups[i].endpoints = nil
		}
	}
}

func within(l mesh.Locality, pattern string) bool {
	want := mesh.ParseLocality(pattern)
	matches := func(want, have string) bool { return want == "*" || want == "" || want == have }
	return (want.Region == "*" || want.Region == l.Region) && matches(want.Zone, l.Zone) && matches(want.SubZone, l.SubZone)
}
