package xds

import (
	"bytes"
	"slices"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
)

func TestLargeTablesArriveWholeAndShareTheirBuffers(t *testing.T) {
	var hosts []*compiled.Piece
	for _, name := range manyNames("service-", 500) {
		hosts = append(hosts, compiled.SealVirtualHost(virtualHost(name, name), nil))
	}
	sh := newShared()
	send := func(hosts []*compiled.Piece) mem.BufferSlice {
		table := compiled.JoinRoutes(&routev3.RouteConfiguration{Name: "80"}, nil, hosts)
		buffers := sh.encode(&response{typ: rds, typeURL: rds.URL(), resources: []*compiled.Resource{table}}, false)
		var got discoveryv3.DiscoveryResponse
		if err := proto.Unmarshal(buffers.Materialize(), &got); err != nil || !bytes.Equal(got.GetResources()[0].GetValue(), table.Bytes()) {
			t.Fatalf("the response does not hold the table: %v", err)
		}
		return buffers[2:] // past the heads of the response and the table
	}
	first, second := send(hosts), send(slices.Delete(slices.Clone(hosts), 250, 251))
	if own := slices.DeleteFunc(second, func(b mem.Buffer) bool { return slices.Contains(first, b) }); len(own) > 1 {
		t.Errorf("a table with one host less has %d buffers of its own", len(own))
	}
}
