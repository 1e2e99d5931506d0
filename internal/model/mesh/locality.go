package mesh

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/stattag"
)

// DefaultClusterID is what Istio calls the cluster that it runs in.
const DefaultClusterID = stattag.DefaultCluster

// The labels that Istio gives every workload without their being written on it.
const (
	subZoneLabel = "topology.istio.io/subzone"
	clusterLabel = "topology.istio.io/cluster"
	networkLabel = "topology.istio.io/network"
)

// Locality is where a workload runs.
type Locality struct{ Region, Zone, SubZone string }

// ParseLocality reads region/zone/subzone, of which the later parts may be missing.
func ParseLocality(text string) Locality {
	parts := append(strings.Split(text, "/"), "", "")
	return Locality{parts[0], parts[1], parts[2]}
}

func (l Locality) String() string {
	return strings.TrimRight(l.Region+"/"+l.Zone+"/"+l.SubZone, "/")
}

// labelledLocality reads the label that overrides a workload's locality. A label's value cannot hold a slash, so dots separate the parts.
func labelledLocality(labels Labels) Locality {
	text := cmp.Or(labels.Get("topology.istio.io/locality"), labels.Get("istio-locality"))
	if !strings.Contains(text, "/") {
		text = strings.ReplaceAll(text, ".", "/")
	}
	return ParseLocality(text)
}

// A memo of its own, because nodes change far more often than their topology.
var nodeLocality = memo.Define("mesh.nodeLocality", func(c *memo.Ctx, name string) Locality {
	node := Object(c, finding.Ref{Kind: resource.Node, Name: name})
	if node == nil {
		return Locality{}
	}
	return Locality{
		Region:  cmp.Or(node.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelFailureDomainBetaRegion]),
		Zone:    cmp.Or(node.Labels[corev1.LabelTopologyZone], node.Labels[corev1.LabelFailureDomainBetaZone]),
		SubZone: node.Labels[subZoneLabel],
	}
}, memo.Same)

// Placement is a workload's labels together with the topology that subsets and failoverPriority can name as labels.
type Placement struct {
	Labels   Labels
	Locality Locality
	Node     string
	Network  string
}

// Label returns the value of a written or a topology label, or "".
func (p Placement) Label(key string) string {
	var implied string
	switch key {
	case corev1.LabelTopologyRegion:
		implied = p.Locality.Region
	case corev1.LabelTopologyZone:
		implied = p.Locality.Zone
	case subZoneLabel:
		implied = p.Locality.SubZone
	case corev1.LabelHostname:
		implied = p.Node
	case networkLabel:
		implied = p.Network
	case clusterLabel:
		implied = DefaultClusterID
	}
	return cmp.Or(implied, p.Labels.Get(key))
}

// Canonical returns the service name and revision that telemetry reports for a workload. The revision may be empty.
func Canonical(labels Labels, workload string) (name, revision string) {
	return stattag.Canonical(labels.Get, workload)
}

// Match reports whether the workload has every label of a subset.
func (p Placement) Match(selector map[string]string) bool {
	for key, want := range selector {
		_, written := p.Labels.Lookup(key)
		if absent := want == "" && !written; absent || p.Label(key) != want {
			return false
		}
	}
	return true
}

// Placement returns where the proxy runs.
func (p *Proxy) Placement() Placement {
	return Placement{p.Labels, p.Locality, p.Node, p.Metadata["NETWORK"]}
}
