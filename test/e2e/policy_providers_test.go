package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	otlplogs "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	otlptrace "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// serveProviders runs an OTLP collector, and two authorizers that refuse a path with "forbidden" in it:
// with 418 over HTTP and 402 over gRPC.
func serveProviders(t *testing.T, g guardedMesh) *otlpCollector {
	g.ops.ServeHTTP(8000, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("x-checked", "yes")
		if strings.Contains(r.URL.Path, "forbidden") {
			w.WriteHeader(http.StatusTeapot)
		}
	}))
	server, collector := grpc.NewServer(), &otlpCollector{}
	authv3.RegisterAuthorizationServer(server, grpcAuthorizer{})
	otlplogs.RegisterLogsServiceServer(server, otlpLogs{collector: collector})
	otlptrace.RegisterTraceServiceServer(server, otlpSpans{collector: collector})
	listener := g.ops.Listen(t, g.ops.Addr(4317))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return collector
}

// grpcAuthorizer also refuses connections to port 9002.
type grpcAuthorizer struct{}

func (grpcAuthorizer) Check(_ context.Context, r *authv3.CheckRequest) (*authv3.CheckResponse, error) {
	port := r.GetAttributes().GetDestination().GetAddress().GetSocketAddress().GetPortValue()
	if port != 9002 && !strings.Contains(r.GetAttributes().GetRequest().GetHttp().GetPath(), "forbidden") {
		return &authv3.CheckResponse{Status: status.New(codes.OK, "").Proto()}, nil
	}
	denied := &authv3.DeniedHttpResponse{Status: &typev3.HttpStatus{Code: typev3.StatusCode_PaymentRequired}}
	return &authv3.CheckResponse{
		Status:       status.New(codes.PermissionDenied, "").Proto(),
		HttpResponse: &authv3.CheckResponse_DeniedResponse{DeniedResponse: denied},
	}, nil
}

// otlpCollector remembers a line for each log record and for each attribute of a span.
type otlpCollector struct{ lines sync.Map }

func (c *otlpCollector) has(line string) bool {
	_, ok := c.lines.Load(line)
	return ok
}

func (c *otlpCollector) got(line string) func() error {
	return func() error {
		if !c.has(line) {
			return fmt.Errorf("the collector has no %q", line)
		}
		return nil
	}
}

type otlpLogs struct {
	otlplogs.UnimplementedLogsServiceServer
	collector *otlpCollector
}

func (s otlpLogs) Export(_ context.Context, r *otlplogs.ExportLogsServiceRequest) (*otlplogs.ExportLogsServiceResponse, error) {
	for _, resource := range r.GetResourceLogs() {
		for _, scope := range resource.GetScopeLogs() {
			for _, record := range scope.GetLogRecords() {
				s.collector.lines.Store("log "+record.GetBody().GetStringValue(), true)
			}
		}
	}
	return &otlplogs.ExportLogsServiceResponse{}, nil
}

type otlpSpans struct {
	otlptrace.UnimplementedTraceServiceServer
	collector *otlpCollector
}

func (s otlpSpans) Export(_ context.Context, r *otlptrace.ExportTraceServiceRequest) (*otlptrace.ExportTraceServiceResponse, error) {
	for _, resource := range r.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				for _, tag := range span.GetAttributes() {
					s.collector.lines.Store("span "+tag.GetKey()+"="+tag.GetValue().GetStringValue(), true)
				}
			}
		}
	}
	return &otlptrace.ExportTraceServiceResponse{}, nil
}
