package endpoint

import (
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Refresh returns the group's set with the assignments of some services compiled anew. It compiles no other, so it is quick in a
// graph that has compiled nothing.
//
// It leaves alone an assignment that would have no healthy endpoint. Those may have moved to a port or subset that an edit
// has yet to add.
func (g Group) Refresh(
	c *memo.Ctx, set *compiled.Set, services map[mesh.ServiceID]bool, adapt func(*compiled.Resource) *compiled.Resource,
) *compiled.Set {
	var fresh []*compiled.Resource
	for o := range g.Outbounds.All() {
		if !services[o.Service.ServiceID] {
			continue
		}
		for _, r := range assignments.Get(c, g.member(c, o, mesh.ByEDS)) {
			r = adapt(r)
			if old := set.Get(r.Name); old != nil && old.Hash != r.Hash && hasHealthyEndpoint(r) {
				fresh = append(fresh, r)
			}
		}
	}
	return set.With(fresh)
}

func hasHealthyEndpoint(r *compiled.Resource) bool {
	healthy := func(e *endpointv3.LbEndpoint) bool {
		return e.GetHealthStatus() == corev3.HealthStatus_HEALTHY || e.GetHealthStatus() == corev3.HealthStatus_UNKNOWN
	}
	return slices.ContainsFunc(compiled.Decode[*endpointv3.ClusterLoadAssignment](r).GetEndpoints(),
		func(group *endpointv3.LocalityLbEndpoints) bool {
			return slices.ContainsFunc(group.GetLbEndpoints(), healthy)
		})
}
