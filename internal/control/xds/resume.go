package xds

import (
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"telltale/internal/envoy/compiled"
)

// A reconnecting Envoy sends its first requests together. This is how long one that may never come is waited for.
const resumePatience = time.Second

// placeholderEndpoints names the endpoints that every placeholder waits for. They are never sent.
const placeholderEndpoints = "telltale-stand-in"

// resumption is what a sequencer learns of an Envoy that comes with config from an earlier stream.
type resumption struct {
	envoy          bool
	midWarming     bool     // the stream began while a cluster was warming, so the request for clusters is yet to come
	rewarmed       *nameSet // the endpoints of clusters that changed before the first request for endpoints
	claimedVersion string   // the version of clusters that a state-of-the-world proxy says it has, until that has been compared

	// leftovers are clusters that the proxy has from its last stream and the config lacks. They are known only because it asks
	// for their endpoints. Its routes may still use them, so those endpoints are left as they are.
	leftovers    *nameSet
	placeholders bool // each of them is being sent as a placeholder
}

// resume notes the first request of a type.
func (q *sequencer) resume(r *request) {
	s := &q.subs[r.typ]
	switch {
	case r.typ == compiled.Cluster && q.envoy:
		q.claimedVersion, q.leftovers = r.version, nil
	case r.typ == compiled.Endpoint:
		// A changed cluster warms until it is sent its endpoints, even those that the proxy says it has.
		s.resend(slices.Clone(q.rewarmed.list()))
		q.rewarmed = nil
		// Envoy asks for clusters first, unless one was still warming when its last stream broke.
		if q.envoy && !q.subs[compiled.Cluster].active {
			s.due, q.midWarming, q.restartRound = s.asked, true, true
		}
	}
}

// keepLeftovers keeps a reconnected Envoy's old clusters working. It reports whether nothing may be sent yet.
func (q *sequencer) keepLeftovers(now time.Time) (waiting bool) {
	clusters, endpoints := &q.subs[compiled.Cluster], &q.subs[compiled.Endpoint]
	early := now.Before(q.resumeEnd())
	switch {
	case q.timing.Unordered:
	case q.midWarming && !clusters.active && early:
		q.leftovers = q.findLeftovers()
	case q.midWarming && !clusters.active:
		// The request for clusters has not come, so the cluster that is warming must be a leftover. Let it finish.
		endpoints.resend(slices.Clone(q.leftovers.list()))
		q.leftovers = nil
	case q.claimedVersion == "" || q.claimedVersion == versionOf(q.target.Snapshot[compiled.Cluster]): // it has no clusters, or the right ones
	case q.target.refused(compiled.Cluster) != nil: // no clusters are sent, so it loses none
	case !endpoints.active && !q.subs[compiled.Listener].active && early:
		return true
	default:
		q.leftovers = q.findLeftovers()
		var placeholders []*compiled.Resource
		for _, name := range q.leftovers.list() {
			placeholders = append(placeholders, placeholder(name))
		}
		clusters.sent, q.placeholders = with(nil, placeholders), len(placeholders) > 0
	}
	q.claimedVersion = ""
	return false
}

func (q *sequencer) resumeEnd() time.Time { return q.since.Add(min(resumePatience, q.timing.Patience)) }

func (q *sequencer) findLeftovers() *nameSet {
	config := q.target.Snapshot
	return q.names.of(slices.DeleteFunc(slices.Clone(q.subs[compiled.Endpoint].asked.list()), func(name string) bool {
		return name == placeholderEndpoints || config[compiled.Cluster].Get(name) != nil || config[compiled.Endpoint].Get(name) != nil
	}))
}

// placeholder is sent for a leftover cluster, whose bytes the server does not have, since state of the world would
// delete it by omission. A placeholder never gets warm, so Envoy goes on using the version that it has.
func placeholder(name string) *compiled.Resource {
	return compiled.Seal(&clusterv3.Cluster{
		Name: name, ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig: &clusterv3.Cluster_EdsClusterConfig{ServiceName: placeholderEndpoints, EdsConfig: &corev3.ConfigSource{
			ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}}, InitialFetchTimeout: durationpb.New(0),
		}},
	}, nil)
}

// untouchedEndpoints returns the endpoints that are neither sent nor reported as missing.
func (q *sequencer) untouchedEndpoints() *nameSet {
	if q.placeholders {
		return q.names.union(q.leftovers, q.names.of([]string{placeholderEndpoints}))
	}
	return q.leftovers
}

// hasAllEndpoints reports whether the proxy has asked for and accepted the endpoints of every cluster.
// It takes the place of the clusters' ACK, which Envoy does not send while it has a placeholder.
func (q *sequencer) hasAllEndpoints() bool {
	endpoints := &q.subs[compiled.Endpoint]
	for cluster := range q.target.Snapshot[compiled.Cluster].All() {
		if name := cluster.Needs.Endpoints; name != "" && !endpoints.asked.has(name) {
			return false
		}
	}
	return !endpoints.busy()
}
