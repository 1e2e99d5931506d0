package xds

import (
	"slices"
	"strconv"
	"sync"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"

	"telltale/internal/base/wire"
	"telltale/internal/envoy/compiled"
	"telltale/test/testbed"
)

// skimmer reads a response's type and nonce alone, so that the clients cost little beside the server.
type skimmer struct{ encoding.CodecV2 }

func (skimmer) Unmarshal(data mem.BufferSlice, v any) error {
	head := make([]byte, 128)
	data.CopyTo(head)
	r := v.(*testbed.XDSResponse)
	r.Nonce = string(wire.Value(head, nonceField))
	return nil
}

// BenchmarkFanOut times one change on its way to 500 proxies that hold 3,000 clusters each, clients included.
func BenchmarkFanOut(b *testing.B) {
	const proxies = 500
	names := manyNames("outbound|80||service.namespace.svc.cluster.local-", 3000)
	var assignments []*compiled.Resource
	var hosts []*compiled.Piece
	for _, name := range names {
		assignments = append(assignments, assignment(name, 1))
		hosts = append(hosts, compiled.SealVirtualHost(virtualHost(name, name), nil))
	}
	changes := []struct {
		typ    compiled.Type
		names  []string
		config func(revision int) *Config
	}{
		{eds, names, func(revision int) *Config {
			return config(append(slices.Clone(assignments[1:]), assignment(names[0], revision))...)
		}},
		{rds, []string{"80"}, func(revision int) *Config {
			edited := compiled.SealVirtualHost(virtualHost("*", strconv.Itoa(revision)), nil)
			return config(compiled.JoinRoutes(&routev3.RouteConfiguration{Name: "80"}, nil, append(slices.Clone(hosts), edited)))
		}},
	}
	for _, change := range changes {
		b.Run(change.typ.String(), func(b *testing.B) {
			inBothProtocols(b, func(b *testing.B, delta bool) {
				addr, source := testbed.FreeAddr(b), newSource(change.config(0))
				start(b, addr, source, Options{})
				var arrivals sync.WaitGroup
				arrivals.Add(proxies)
				for i := range proxies {
					c := testbed.DialXDS(b, addr, delta, &corev3.Node{Id: strconv.Itoa(i)},
						grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20),
						grpc.WithDefaultCallOptions(grpc.ForceCodecV2(skimmer{encoding.GetCodecV2("proto")})))
					c.Subscribe(change.typ, change.names...)
					go func() {
						for r := (testbed.XDSResponse{Type: change.typ}); c.Stream.RecvMsg(&r) == nil; arrivals.Done() {
							c.Answer(r, "")
						}
					}()
				}
				arrivals.Wait()
				for revision := 1; b.Loop(); revision++ {
					arrivals.Add(proxies)
					source.set(change.config(revision))
					arrivals.Wait()
				}
			})
		})
	}
}
