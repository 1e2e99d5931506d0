package upstream

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	istiostats "istio.io/api/envoy/extensions/stats"

	"telltale/internal/base/lists"
	"telltale/internal/protocol/stattag"
)

// cutShort follows a format operator whose value a request may choose. A longer value would only fill memory.
const cutShort = ":256%"

// series is how Envoy labels one metric.
type series struct {
	labels map[string]string // each is a format string
	tag    stattag.Tag       // from which the agent makes the other labels
}

// firstOf takes the first of Envoy's format operators that has a value. Each is NAME or NAME(PARAMETER).
// The closing % is left to the caller.
func firstOf(operators ...string) string {
	for i, operator := range operators {
		if name, parameter, has := strings.Cut(strings.TrimSuffix(operator, ")"), "("); has {
			operators[i] = fmt.Sprintf(`{"command":%q,"param":%q}`, name, parameter)
		} else {
			operators[i] = strconv.Quote(name)
		}
	}
	return `%COALESCE({"operators":[` + strings.Join(operators, ",") + `]})`
}

// standardSeries has the labels that every metric of a protocol starts from.
func (e chainEdit) standardSeries(protocol string, plugin *istiostats.PluginConfig) series {
	self, peer, side := stattag.Source, stattag.Destination, "UPSTREAM"
	if e.inbound {
		self, peer, side = peer, self, "DOWNSTREAM"
	}
	tag := stattag.Tag{Reporter: self, Protocol: protocol, Principal: "%" + side + "_PEER_URI_SAN%"}
	if !e.inbound {
		ofEndpoint, ofCluster := "UPSTREAM_METADATA(istio:"+workloadKey+")", "CLUSTER_METADATA("+metadataKey+":"+workloadKey+")"
		tag.Peer = firstOf(ofEndpoint, ofCluster, "ROUTE_NAME") + "%"
	} else if e.fromMesh {
		tag.Peer = "%DOWNSTREAM_PEER_OTHERNAME_SAN%"
	}
	labels := map[string]string{
		"reporter":                      self,
		self + "_principal":             "%" + side + "_LOCAL_URI_SAN%",
		peer + "_principal":             tag.Principal,
		"destination_service":           clusterMetadata(serviceKey),
		"destination_service_name":      clusterMetadata(nameKey),
		"destination_service_namespace": clusterMetadata(namespaceKey),
	}
	if protocol != stattag.GRPC { // Messages are counted before their call has an outcome.
		labels["response_flags"] = "%RESPONSE_FLAGS%"
	}
	if protocol == httpOrGRPC {
		labels["response_code"], labels["grpc_response_status"] = "%RESPONSE_CODE%", grpcStatus
	}
	if protocol != stattag.TCP && !plugin.GetDisableHostHeaderFallback() {
		labels["destination_service"] = firstOf("CLUSTER_METADATA("+metadataKey+":"+serviceKey+")", "REQ(:authority)") + cutShort
	}
	return series{labels, tag}
}

// nameSelf is for a metric that can be read without the agent. Envoy finds the name at run time, so that workloads share the bytes.
func (s *series) nameSelf() {
	s.labels[s.tag.Reporter+"_workload"] = "%CEL(xds.node.metadata['WORKLOAD_NAME'])%"
	s.labels[s.tag.Reporter+"_workload_namespace"] = "%CEL(xds.node.metadata['NAMESPACE'])%"
}

// override applies a Telemetry's changes to the labels of a metric, and reports whether the metric is kept.
func (s *series) override(metric string, overrides []*istiostats.MetricConfig) bool {
	for _, o := range overrides {
		if o.GetName() != "" && o.GetName() != metric {
			continue
		}
		if o.GetDrop() {
			return false
		}
		for _, tag := range o.GetTagsToRemove() {
			if name, ok := LabelName(tag); ok {
				delete(s.labels, name)
				s.tag.Removed = append(s.tag.Removed, name)
			}
		}
		for _, tag := range lists.SortedKeys(o.GetDimensions()) {
			name, named := LabelName(tag)
			if format, err := LabelFormat(o.GetDimensions()[tag]); named && err == nil {
				s.labels[name] = format
			}
		}
	}
	s.labels[stattag.Name] = s.tag.String()
	return true
}

var (
	notInAName = regexp.MustCompile(`\W`)
	// Prometheus would refuse the whole page for most of these, and the rest are the agent's.
	unusableName = regexp.MustCompile(`^($|\d|__|le$|` + stattag.Prefix + `)`)
)

// LabelName returns the name that a Telemetry's tag has in Prometheus, and whether it can have one.
func LabelName(tag string) (name string, ok bool) {
	name = notInAName.ReplaceAllString(tag, "_")
	return name, !unusableName.MatchString(name)
}
