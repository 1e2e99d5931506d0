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

// neverSent names the endpoints that every stand-in waits for.
const neverSent = "telltale-stand-in"

// resumption is what a sequencer learns of an Envoy that comes with config from an earlier stream.
type resumption struct {
	envoy      bool
	midWarming bool     // the stream began while a cluster warmed, so the request for clusters is yet to come
	rewarmed   *nameSet // the endpoints of clusters that changed before the first request for endpoints
	claimed    string   // the version of its clusters in state of the world, until it has been looked at

	// strays are clusters that it asks endpoints for and that the config lacks. Its routes may
	// still use them, so nothing is said of their endpoints.
	strays   *nameSet
	standIns bool // the strays are retained as stand-ins
}

// resume notes the first request of a type.
func (q *sequencer) resume(r *request) {
	s := &q.subs[r.typ]
	switch {
	case r.typ == compiled.Cluster && q.envoy:
		q.claimed, q.strays = r.version, nil
	case r.typ == compiled.Endpoint:
		// Finish its warming, whatever endpoints it says it holds.
		s.owe(slices.Clone(q.rewarmed.list()))
		q.rewarmed = nil
		// Envoy asks for clusters first, unless one was still warming when its last stream broke.
		if q.envoy && !q.subs[compiled.Cluster].active {
			s.owed, q.midWarming, q.redo = s.asked, true, true
		}
	}
}

// spareStrays keeps a reconnected Envoy's old clusters working. It reports whether nothing may be sent yet.
func (q *sequencer) spareStrays(now time.Time) (waiting bool) {
	clusters, endpoints := &q.subs[compiled.Cluster], &q.subs[compiled.Endpoint]
	early := now.Before(q.resumeEnd())
	switch {
	case q.timing.Unordered:
	case q.midWarming && !clusters.active && early:
		q.strays = q.findStrays()
	case q.midWarming && !clusters.active:
		// It must be a stray that is warming.
		endpoints.owe(slices.Clone(q.strays.list()))
		q.strays = nil
	case q.claimed == "" || q.claimed == versionOf(q.target.Snapshot[compiled.Cluster]) || q.target.refused(compiled.Cluster) != nil:
	case !endpoints.active && !q.subs[compiled.Listener].active && early:
		return true
	default:
		q.strays = q.findStrays()
		var standIns []*compiled.Resource
		for _, name := range q.strays.list() {
			standIns = append(standIns, standIn(name))
		}
		clusters.sent, q.standIns = with(nil, standIns), len(standIns) > 0
	}
	q.claimed = ""
	return false
}

func (q *sequencer) resumeEnd() time.Time { return q.since.Add(min(resumePatience, q.timing.Patience)) }

func (q *sequencer) findStrays() *nameSet {
	config := q.target.Snapshot
	return q.names.of(slices.DeleteFunc(slices.Clone(q.subs[compiled.Endpoint].asked.list()), func(name string) bool {
		return name == neverSent || config[compiled.Cluster].Get(name) != nil || config[compiled.Endpoint].Get(name) != nil
	}))
}

// standIn takes the place of a cluster that state of the world would delete by omission, and whose bytes
// are lost. It never gets warm, and Envoy goes on using the version that it has until a new one is.
func standIn(name string) *compiled.Resource {
	return compiled.Seal(&clusterv3.Cluster{
		Name: name, ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig: &clusterv3.Cluster_EdsClusterConfig{ServiceName: neverSent, EdsConfig: &corev3.ConfigSource{
			ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}}, InitialFetchTimeout: durationpb.New(0),
		}},
	}, nil)
}

// unspoken returns the endpoints of which the proxy is to be told nothing.
func (q *sequencer) unspoken() *nameSet {
	if q.standIns {
		return q.names.union(q.strays, q.names.of([]string{neverSent}))
	}
	return q.strays
}

// hasAllEndpoints does for the clusters' ACK, which Envoy holds back for as long as it has a stand-in.
func (q *sequencer) hasAllEndpoints() bool {
	endpoints := &q.subs[compiled.Endpoint]
	for cluster := range q.target.Snapshot[compiled.Cluster].All() {
		if name := cluster.Needs.Endpoints; name != "" && !endpoints.asked.has(name) {
			return false
		}
	}
	return !endpoints.busy()
}
