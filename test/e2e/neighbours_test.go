package e2e

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"telltale/internal/envoy/compiled"
	"telltale/test/testbed"
)

// manyServices is enough config to fill the window of a proxy that does not read.
func manyServices(revision int) string {
	hosts := make([]string, 150)
	for i := range hosts {
		hosts[i] = fmt.Sprintf("s%d-%d.example", i, revision)
	}
	return strings.Replace(webService, "web.example", strings.Join(hosts, ", "), 1) + "  - {address: 10.0.0.9}\n"
}

func TestBadNeighboursCostAProxyNothing(t *testing.T) {
	t.Parallel()
	// Were the good proxy to wait for any of the others, it would wait past the end of the test.
	s := testbed.NewServe(t, "--ack-timeout", "1h", "--send-timeout", "1h", "--cluster-linger", "10ms")
	s.Write("services.yaml", manyServices(0))
	s.Start()
	var good []*testbed.XDSClient
	for _, delta := range []bool{false, true} {
		dial := func(name string) *testbed.XDSClient {
			return testbed.DialXDS(t, s.XDSAddr, delta, gatewayNode(fmt.Sprint(name, "-", delta), "shop"))
		}
		deaf, mute, greedy, nonsense := dial("deaf"), dial("mute"), dial("greedy"), dial("nonsense")
		deaf.Subscribe(compiled.Cluster)
		deaf.Subscribe(compiled.Endpoint, numberedNames(5000)...)
		mute.Subscribe(compiled.Cluster)
		go endOf(mute)                    //nolint:errcheck // it ends with the test
		go dial("contrary").Follow("no!") //nolint:errcheck // so does this

		greedy.Subscribe(compiled.Endpoint, numberedNames(100_000)...)
		if err := endOf(greedy); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("100,000 names got %v", err)
		}
		garbage := new(emptypb.Empty)
		garbage.ProtoReflect().SetUnknown([]byte("GET / HTTP/1.1\r\n"))
		testbed.Must(t, nonsense.Stream.SendMsg(garbage))
		if err := endOf(nonsense); status.Code(err) != codes.InvalidArgument {
			t.Errorf("nonsense got %v", err)
		}
		good = append(good, dial("good"))
		go good[len(good)-1].Follow("") //nolint:errcheck // it ends with the test
	}

	for revision := 1; revision <= 5; revision++ {
		s.Write("services.yaml", manyServices(revision))
		for _, proxy := range good {
			s.Eventually(func() error {
				held := proxy.Held(compiled.Endpoint)
				if len(held) != 150 || held[fmt.Sprintf("outbound|80||s0-%d.example", revision)] == nil {
					return fmt.Errorf("the proxy has %d assignments, and not those of revision %d alone", len(held), revision)
				}
				return nil
			})
		}
	}
	wantCommand(t, s, "wait --timeout 1s", 1,
		`deaf-true.shop: has not accepted CDS`, `mute-false.shop: has not accepted CDS`, `contrary-\w+.shop.* rejected: no!`)
	// Each of the two gets at most a make and a break for each revision; a loop would give thousands.
	if n := s.Metric(`pilot_total_xds_rejects{type="cds"}`); n > 2*6*4 {
		t.Errorf("%v responses were rejected", n)
	}
	if code := s.Stop(); code != 0 {
		t.Errorf("serve exited with %d on SIGTERM", code)
	}
}

func numberedNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("cluster-", i)
	}
	return names
}

// endOf reads a stream, answering nothing, and returns why it ended.
func endOf(c *testbed.XDSClient) (err error) {
	for err == nil {
		_, err = c.Recv()
	}
	return err
}
