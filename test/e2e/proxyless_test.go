package e2e

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	grpcxds "google.golang.org/grpc/xds"

	"telltale/test/testbed"
)

const ledgerBackends = `
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: ledger, namespace: bank}
spec:
  hosts: [ledger.bank.example]
  location: MESH_INTERNAL
  resolution: STATIC
  ports: [{name: grpc, number: 9000, protocol: GRPC}]
  endpoints:
  - {address: 127.0.0.1, ports: {grpc: %d}, labels: {version: v1}}
  - {address: 127.0.0.1, ports: {grpc: %d}, labels: {version: v2}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: ledger, namespace: bank}
spec:
  host: ledger.bank.example
  subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]
`

const ledgerSplit = `
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: ledger, namespace: bank}
spec:
  hosts: [ledger.bank.example]
  http:
  - match: [{headers: {x-canary: {exact: "1"}}}]
    route: [{destination: {host: ledger.bank.example, subset: v2}}]
  - route:
    - {destination: {host: ledger.bank.example, subset: v1}, weight: %d}
    - {destination: {host: ledger.bank.example, subset: v2}, weight: %d}
`

// grpc-go's own xDS client resolves a service, follows its header match and weights, and picks up an edit.
func TestProxylessGRPCFollowsAWeightedSplit(t *testing.T) {
	v1, v2 := startHealthServer(t), startHealthServer(t)
	serve := testbed.NewServe(t)
	serve.Write("backends.yaml", fmt.Sprintf(ledgerBackends, v1, v2))
	serve.Write("split.yaml", fmt.Sprintf(ledgerSplit, 80, 20))
	serve.Start()

	resolver, err := grpcxds.NewXDSResolverWithConfigForTesting(fmt.Appendf(nil, `{
		"xds_servers": [{"server_uri": %q, "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]}],
		"node": {"id": "sidecar~127.0.0.1~client.bank~bank.svc.cluster.local", "metadata": {"GENERATOR": "grpc"}}
	}`, serve.XDSAddr))
	testbed.Must(t, err)
	conn, err := grpc.NewClient("xds:///ledger.bank.example:9000",
		grpc.WithResolvers(resolver), grpc.WithTransportCredentials(insecure.NewCredentials()))
	testbed.Must(t, err)
	t.Cleanup(func() { testbed.Must(t, conn.Close()) })

	reachV2 := func(ctx context.Context, least, most int) func() error {
		return func() error {
			ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
			defer cancel()
			count := 0
			for range 400 {
				var answered peer.Peer
				if _, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{}, grpc.Peer(&answered)); err != nil {
					return err
				}
				if answered.Addr.String() == testbed.Loopback(v2) {
					count++
				}
			}
			if count < least || count > most {
				return fmt.Errorf("%d of 400 calls reached v2, want %d to %d", count, least, most)
			}
			return nil
		}
	}
	serve.Eventually(reachV2(t.Context(), 50, 110))
	serve.Eventually(reachV2(metadata.AppendToOutgoingContext(t.Context(), "x-canary", "1"), 400, 400))
	serve.Write("split.yaml", fmt.Sprintf(ledgerSplit, 20, 80))
	serve.Eventually(reachV2(t.Context(), 290, 350))
}

func startHealthServer(t *testing.T) (port int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	server := grpc.NewServer()
	healthv1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }() // it ends with an error only once stopped
	t.Cleanup(server.Stop)
	return listener.Addr().(*net.TCPAddr).Port
}
