package cluster

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	collectorlogs "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	collectortrace "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/proto"
)

// recordSpans takes what a proxy posts to a Zipkin or OTLP collector.
func recordSpans(p *taskPod, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	switch r.URL.Path {
	case "/api/v2/spans":
		var spans []struct {
			Name, Kind    string
			LocalEndpoint struct{ ServiceName string }
			Tags          map[string]string
		}
		_ = json.Unmarshal(body, &spans)
		for _, span := range spans {
			p.recordSpan("zipkin", span.LocalEndpoint.ServiceName, span.Kind, span.Name, span.Tags)
		}
	case "/v1/traces":
		var request collectortrace.ExportTraceServiceRequest
		_ = proto.Unmarshal(body, &request)
		p.recordOTLP("otlp-http", &request)
	}
}

func (p *taskPod) recordSpan(format, service, kind, name string, tags map[string]string) {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		if key != "node_id" && key != "response_size" { // these follow the pod's name
			pairs = append(pairs, key+"="+tags[key])
		}
	}
	p.record("%s %s of %s: %s %s", format, kind, service, name, strings.Join(pairs, " "))
}

func (p *taskPod) recordOTLP(format string, request *collectortrace.ExportTraceServiceRequest) {
	for _, resource := range request.GetResourceSpans() {
		service := attributes(resource.GetResource().GetAttributes())["service.name"]
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				kind := strings.TrimPrefix(span.GetKind().String(), "SPAN_KIND_")
				p.recordSpan(format, service, kind, span.GetName(), attributes(span.GetAttributes()))
			}
		}
	}
}

func attributes(pairs []*otlp.KeyValue) map[string]string {
	all := map[string]string{}
	for _, pair := range pairs {
		all[pair.GetKey()] = pair.GetValue().GetStringValue()
	}
	return all
}

type spanCollector struct {
	collectortrace.UnimplementedTraceServiceServer
	pod *taskPod
}

func (c spanCollector) Export(
	_ context.Context, request *collectortrace.ExportTraceServiceRequest,
) (*collectortrace.ExportTraceServiceResponse, error) {
	c.pod.recordOTLP("otlp", request)
	return &collectortrace.ExportTraceServiceResponse{}, nil
}

type logCollector struct {
	collectorlogs.UnimplementedLogsServiceServer
	pod *taskPod
}

func (c logCollector) Export(
	_ context.Context, request *collectorlogs.ExportLogsServiceRequest,
) (*collectorlogs.ExportLogsServiceResponse, error) {
	for _, resource := range request.GetResourceLogs() {
		for _, scope := range resource.GetScopeLogs() {
			for _, entry := range scope.GetLogRecords() {
				c.pod.record("log: %s", strings.TrimSpace(entry.GetBody().GetStringValue()))
			}
		}
	}
	return &collectorlogs.ExportLogsServiceResponse{}, nil
}
