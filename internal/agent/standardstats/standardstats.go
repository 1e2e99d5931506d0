// Package standardstats makes Istio's standard metrics of what stock Envoy counts.
//
// It works once for each scrape, where a label that Envoy added would cost time on every request and memory in every filter chain.
// It passes on all other metrics as they are. Only TCP connections and gRPC messages are counted here, from Envoy's reports.
package standardstats

import (
	"cmp"
	"net/url"
	"slices"

	"telltale/internal/envoy/clustername"
	"telltale/internal/protocol/spiffe"
	"telltale/internal/protocol/stattag"
)

const (
	envoyPrefix = "envoy_"
	unknown     = "unknown"
	// blockedRoute answers for hosts outside the registry. It has no cluster, and Istio counts it as the black hole.
	blockedRoute = "block_all"
)

// complete leaves alone a label that Envoy has set, since that may be a Telemetry's choice.
func complete(labels map[string]string, tag stattag.Tag, self stattag.Workload) {
	delete(labels, stattag.Name)
	set := func(name, value string) {
		if _, has := labels[name]; !has && !slices.Contains(tag.Removed, name) {
			labels[name] = value
		}
	}
	self = stattag.ParseWorkload(self.String()) // as its peers have it, and with nothing to escape
	peer, peerSide, security := stattag.ParseWorkload(tag.Peer), stattag.Source, "none"
	if tag.Reporter == stattag.Source {
		peerSide, security = stattag.Destination, unknown // The proxy may have originated TLS, or failed to connect.
	}
	if peer.Cluster == stattag.DefaultCluster { // The control plane calls its only cluster so, whatever the proxies are told.
		peer.Cluster = self.Cluster
	}
	if id, ok := identity(tag.Principal); ok {
		peer.Namespace, security = cmp.Or(peer.Namespace, id.Namespace), "mutual_tls"
	} else if tag.Principal != "" && tag.Reporter == stattag.Destination {
		security = "mutual_tls"
	}
	set("connection_security_policy", security)
	set("request_protocol", protocol(tag))
	for side, w := range map[string]stattag.Workload{tag.Reporter: self, peerSide: peer} {
		set(side+"_workload", w.Name)
		set(side+"_workload_namespace", w.Namespace)
		set(side+"_cluster", w.Cluster)
		set(side+"_canonical_service", w.Service)
		set(side+"_canonical_revision", cmp.Or(w.Revision, stattag.Latest))
		set(side+"_app", cmp.Or(w.App, w.Service))
		set(side+"_version", cmp.Or(w.Version, w.Revision))
	}
	if name, has := labels["destination_service_name"]; has && name == "" && tag.Peer == blockedRoute {
		labels["destination_service_name"] = clustername.BlackHole
	}
	// Prometheus drops an empty label, and Kiali then drops the series.
	for name, value := range labels {
		if value == "" && name != "grpc_response_status" {
			labels[name] = unknown
		}
	}
}

func identity(principal string) (spiffe.Identity, bool) {
	uri, err := url.Parse(principal)
	if err != nil {
		return spiffe.Identity{}, false
	}
	id, err := spiffe.Parse(uri)
	return id, err == nil
}

func protocol(tag stattag.Tag) string {
	if tag.Protocol == stattag.TCP || tag.Protocol == stattag.HTTP {
		return tag.Protocol
	}
	return stattag.GRPC
}
