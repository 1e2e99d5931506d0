package xds

import (
	"slices"
	"strings"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"telltale/internal/base/wire"
	"telltale/internal/envoy/compiled"
)

// Envoy starts a NACK like this when it has applied every cluster except those that it goes on to name.
const someClustersFailed = "Error adding/updating cluster(s) "

// missingClusters returns the clusters of the target that the proxy has rejected or is not sent.
func (q *sequencer) missingClusters() *nameSet {
	s := &q.subs[compiled.Cluster]
	names := slices.DeleteFunc(q.target.refused(compiled.Cluster), func(name string) bool { return s.sent.Get(name) != nil })
	if s.rejection != nil {
		failures, partial := strings.CutPrefix(s.rejection.Reason, someClustersFailed)
		suspects := slices.Clone(s.unconfirmed.list())
		for _, f := range s.inFlight { // a cluster that is being tried again is not there yet
			suspects = append(suspects, namesOf(f.fresh.resources)...)
		}
		for _, name := range suspects {
			if !partial || strings.HasPrefix(failures, name+": ") || strings.Contains(failures, ", "+name+": ") {
				names = append(names, name)
			}
		}
	}
	return q.names.of(names)
}

// updateRoutes sends the route tables. A virtual host stays as it was if its new version names a cluster that the proxy lacks.
func (q *sequencer) updateRoutes(now time.Time) (heldBack bool) {
	return q.updateHoldingBack(compiled.Route, keepOldHosts, now)
}

// updateListeners does the same for TCP routes. The rest of a filter chain is sent, since it has the security policies.
func (q *sequencer) updateListeners(now time.Time) (heldBack bool) {
	return q.updateHoldingBack(compiled.Listener, keepOldTCPRoutes, now)
}

// mixer returns next with the old version of each part that newly names one of the clusters.
type mixer func(old, next *compiled.Resource, clusters *nameSet) *compiled.Resource

func (q *sequencer) updateHoldingBack(t compiled.Type, mix mixer, now time.Time) bool {
	s := &q.subs[t]
	if !s.active {
		return false
	}
	want, refused := s.acceptable(q.target)
	var heldBack []*compiled.Resource
	if clusters := q.missingClusters(); clusters != nil && !q.timing.Unordered {
		for _, next := range q.updated(s.sent, want) {
			if old := s.sent.Get(next.Name); old != nil && s.wants(next.Name) {
				if mixed := mix(old, next, clusters); mixed != next {
					heldBack = append(heldBack, mixed)
				}
			}
		}
	}
	if heldBack != nil {
		want = with(q.without(want, q.names.of(namesOf(heldBack))), heldBack)
	}
	q.send(s, want, refused, now)
	return heldBack != nil
}

// keepOldHosts returns table with the old version of each virtual host that newly names one of the clusters.
func keepOldHosts(old, table *compiled.Resource, clusters *nameSet) *compiled.Resource {
	hosts := map[string]*compiled.Piece{}
	for _, host := range old.Pieces {
		hosts[host.HostName()] = host
	}
	pieces := slices.Clone(table.Pieces)
	for i, host := range pieces {
		before := hosts[host.HostName()]
		if before != nil && before.Hash == host.Hash {
			continue
		}
		needed := slices.DeleteFunc(destinations(host), func(name string) bool { return !clusters.has(name) })
		switch {
		case len(needed) == 0:
		case old.Head == nil:
			return old // only its version is known, from a reconnect
		case before != nil:
			had := destinations(before)
			if slices.ContainsFunc(needed, func(name string) bool { return !slices.Contains(had, name) }) {
				pieces[i] = before
			}
		}
	}
	if slices.Equal(pieces, table.Pieces) {
		return table
	}
	head := compiled.Decode[*routev3.RouteConfiguration](table)
	head.VirtualHosts = nil
	return compiled.JoinRoutes(head, nil, pieces)
}

// destinations returns the clusters that a virtual host routes to.
func destinations(host *compiled.Piece) (clusters []string) {
	const routes, action, cluster, split, shares, shareName = 3, 2, 1, 3, 1, 1
	for route := range wire.Values(host.Body(), routes) {
		to := wire.Value(route, action)
		clusters = append(clusters, string(wire.Value(to, cluster)))
		for share := range wire.Values(wire.Value(to, split), shares) {
			clusters = append(clusters, string(wire.Value(share, shareName)))
		}
	}
	return clusters
}
