package server

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/compiler/engine"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
	"telltale/test/testbed"
)

func TestANewStreamDoesNotWaitForAnEdit(t *testing.T) {
	t.Parallel()
	s, err := New(t.Context(), Options{Source: files.NewFolder(t.TempDir(), resource.Options{}), XDSAddr: "127.0.0.1:0"})
	testbed.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()
	<-s.Ready()
	conn, err := grpc.NewClient(s.Addresses().XDS, grpc.WithTransportCredentials(insecure.NewCredentials()))
	testbed.Must(t, err)
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx)
	testbed.Must(t, err)
	request := &discoveryv3.DiscoveryRequest{
		Node: &corev3.Node{Id: "sidecar~10.0.0.1~web.shop~shop.svc.cluster.local"}, TypeUrl: compiled.Cluster.URL(),
	}
	nextHasCart := func() bool {
		testbed.Must(t, stream.Send(request))
		response, err := stream.Recv()
		testbed.Must(t, err)
		request.VersionInfo, request.ResponseNonce = response.GetVersionInfo(), response.GetNonce()
		return slices.ContainsFunc(response.GetResources(), func(r *anypb.Any) bool { return bytes.Contains(r.GetValue(), []byte("cart.shop")) })
	}

	cart, _ := resource.Parse("cart.yaml",
		[]byte("{apiVersion: v1, kind: Service, metadata: {name: cart, namespace: shop}, spec: {ports: [{port: 80}]}}"), resource.Options{})
	s.engine.Edit(func(tx *engine.Tx) {
		if tx.Apply(resource.Batch{Upserts: cart}); nextHasCart() {
			t.Error("a part of the unfinished edit was sent")
		}
	})
	if !nextHasCart() {
		t.Error("the finished edit was not sent")
	}
	stop()
	testbed.Must(t, errors.Join(conn.Close(), <-ended))
}
