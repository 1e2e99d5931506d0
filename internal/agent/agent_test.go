package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/anypb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/agent/sds"
	"telltale/internal/protocol/pod"
	"telltale/internal/protocol/spiffe"
	"telltale/test/testbed"
)

// bareADS is an xDS server that is not telltale: it sends fixed clusters and no listeners.
type bareADS struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer
	clusters []*anypb.Any
	streams  atomic.Int32
}

func (s *bareADS) StreamAggregatedResources(stream discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	s.streams.Add(1)
	for answered := map[string]bool{}; ; {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		if answered[request.GetTypeUrl()] {
			continue
		}
		answered[request.GetTypeUrl()] = true
		response := &discoveryv3.DiscoveryResponse{TypeUrl: request.GetTypeUrl(), VersionInfo: "1", Nonce: "1"}
		if request.GetTypeUrl() == s.clusters[0].GetTypeUrl() {
			response.Resources = s.clusters
		}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
}

func (s *bareADS) serve(t *testing.T, address string) (stop func()) {
	listener, err := net.Listen("tcp", address)
	testbed.Must(t, err)
	server := grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server.Stop
}

func clusterWithTLS(t *testing.T, name string, settings *networking.ClientTLSSettings) *anypb.Any {
	text, err := json.Marshal(object{"name": name, "transport_socket": extension("tls",
		"extensions.transport_sockets.tls.v3.UpstreamTlsContext", upstreamTLS(settings, "h2"))})
	testbed.Must(t, err)
	cluster := &clusterv3.Cluster{}
	testbed.Must(t, protojson.Unmarshal(text, cluster))
	packed, err := anypb.New(cluster)
	testbed.Must(t, err)
	return packed
}

func TestOnThePlainPortEnvoyGetsItsSecretsAndRidesOutAnOutage(t *testing.T) {
	dir := t.TempDir()
	client, err := sds.SelfSigned(spiffe.Identity{Namespace: "bank", ServiceAccount: "client"}, "test")
	testbed.Must(t, err)
	files := &networking.ClientTLSSettings{
		Mode: networking.ClientTLSSettings_MUTUAL, CaCertificates: filepath.Join(dir, "ca"),
		ClientCertificate: filepath.Join(dir, "cert"), PrivateKey: filepath.Join(dir, "key"),
	}
	for file, content := range map[string][]byte{
		files.CaCertificates: client.Roots, files.ClientCertificate: client.Chain, files.PrivateKey: client.Key,
	} {
		testbed.WriteFile(t, file, string(content))
	}
	ads := &bareADS{clusters: []*anypb.Any{
		clusterWithTLS(t, "mesh", &networking.ClientTLSSettings{Mode: networking.ClientTLSSettings_ISTIO_MUTUAL}),
		clusterWithTLS(t, "bank", files),
	}}
	config := Config{
		Name: "cart", IPs: []string{"127.0.0.1"}, PlainAddr: testbed.FreeAddr(t), StateOfTheWorld: true,
		Envoy: testbed.EnvoyPath(t), EnvoyLogLevel: "error", Concurrency: new(1), TerminationDrain: new(time.Duration(0)),
		AdminPort: new(testbed.FreePort(t)), StatusPort: new(testbed.FreePort(t)),
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*testbed.Patience)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, config, slog.New(slog.NewTextHandler(t.Output(), nil))) }()
	status, admin := "http://"+testbed.Loopback(*config.StatusPort), "http://"+testbed.Loopback(*config.AdminPort)
	shows := func(url, want string) {
		t.Helper()
		testbed.Eventually(t, func() error {
			page, err := fetch(ctx, http.MethodGet, url)
			if err == nil && !strings.Contains(string(page), want) {
				err = fmt.Errorf("%s lacks %q", url, want)
			}
			return err
		})
	}

	stop := ads.serve(t, config.PlainAddr)
	testbed.Must(t, WaitReady(ctx, status+pod.ReadyPath))
	shows(admin+"/certs", "spiffe://cluster.local/ns/default/sa/default")
	shows(admin+"/certs", "spiffe://test/ns/bank/sa/client")

	second := config
	second.StatusPort = new(0)
	if err := Run(ctx, second, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), "--admin-port") {
		t.Errorf("a second agent on the same admin port ended with %v", err)
	}

	stop()
	shows(status+pod.StatsPath, "\ntelltale_agent_connected 0")
	shows(status+pod.ReadyPath, "")
	ads.serve(t, config.PlainAddr)
	shows(status+pod.StatsPath, "\ntelltale_agent_connected 1")
	if streams := ads.streams.Load(); streams != 2 {
		t.Errorf("the server saw %d streams, want one before the outage and one after", streams)
	}

	_, _ = fetch(ctx, http.MethodPost, status+"/quitquitquit") // the agent may be gone before it answers
	if err := <-ended; err != nil || ctx.Err() != nil {
		t.Errorf("asked to quit, the agent ended with %v, %v", err, ctx.Err())
	}
	if _, err := fetch(ctx, http.MethodGet, admin+"/ready"); err == nil {
		t.Error("Envoy outlived its agent")
	}
}
