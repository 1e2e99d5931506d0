package xds

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/envoy/compiled"
	"telltale/internal/protocol/tap"
	"telltale/test/testbed"
)

func TestMain(m *testing.M) { testbed.RunWithoutLeaks(m) }

func wantEnd(t *testing.T, c *testbed.XDSClient, code codes.Code, text string) {
	t.Helper()
	var err error
	for err == nil {
		_, err = c.Recv()
	}
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("the stream ended with %v, want %s and %q", err, code, text)
	}
}

func manyNames(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return names
}

func TestBadRequestsEndTheStreamWithTheReason(t *testing.T) {
	addr := testbed.FreeAddr(t)
	start(t, addr, newSource(config()), Options{})
	inBothProtocols(t, func(t *testing.T, delta bool) {
		dial := func(id string) *testbed.XDSClient { return testbed.DialXDS(t, addr, delta, &corev3.Node{Id: id}) }
		c := dial("")
		c.Subscribe(cds)
		wantEnd(t, c, codes.InvalidArgument, "must have a node")

		c = dial("greedy")
		c.Subscribe(rds, manyNames("a", MaxNames/2)...)
		c.Subscribe(rds, manyNames("a", MaxNames+1)...)
		wantEnd(t, c, codes.ResourceExhausted, "limit is 50000")

		c = dial("long")
		c.Subscribe(eds, strings.Repeat("x", MaxRequestSize))
		wantEnd(t, c, codes.ResourceExhausted, "larger than max")

		c = dial(strings.Repeat("x", MaxNodeSize))
		c.Subscribe(cds)
		wantEnd(t, c, codes.InvalidArgument, "limit of 1024 KiB")

		c = dial("nonsense")
		nonsense := new(emptypb.Empty)
		nonsense.ProtoReflect().SetUnknown([]byte("\x0a\xff\xff"))
		testbed.Must(t, c.Stream.SendMsg(nonsense))
		wantEnd(t, c, codes.InvalidArgument, "not a valid discovery request")
	})
}

func TestAnUnknownTypeIsIgnored(t *testing.T) {
	addr := testbed.FreeAddr(t)
	start(t, addr, newSource(config(cluster("a", 1))), Options{})
	c := testbed.DialXDS(t, addr, false, nil)
	testbed.Must(t, c.Stream.SendMsg(&discovery.DiscoveryRequest{Node: &corev3.Node{Id: "n"}, TypeUrl: "example.com/Other"}))
	c.Subscribe(cds)
	if r, err := c.Recv(); err != nil || r.Type != cds || r.Resources[0].Hash != cluster("a", 1).Hash {
		t.Fatalf("got %+v, %v", r, err)
	}
}

func TestStreamsPastTheLimitAreRefused(t *testing.T) {
	addr := testbed.FreeAddr(t)
	server, _ := start(t, addr, newSource(config()), Options{MaxStreams: 1})
	first := testbed.DialXDS(t, addr, true, &corev3.Node{Id: "first"})
	go first.Follow("") //nolint:errcheck // it ends with the test
	settle(t, server, "first")
	wantEnd(t, testbed.DialXDS(t, addr, true, nil), codes.ResourceExhausted, "too many streams: the limit is 1")
}

func TestACrowdPastTheConnectionRateIsRefused(t *testing.T) {
	addr := testbed.FreeAddr(t)
	server, _ := start(t, addr, newSource(config()), Options{ConnectRate: 1})
	for range 1000 { // the crowd that is already waiting
		server.admissions.Reserve()
	}
	wantEnd(t, testbed.DialXDS(t, addr, true, nil), codes.ResourceExhausted, "the limit is 1 a second")
}

func TestAProxyThatStopsReadingIsCutOff(t *testing.T) {
	bulky := func(port int) *Config { return config(assignment(strings.Repeat("a", 200<<10), port)) }
	addr, source := testbed.FreeAddr(t), newSource(bulky(0))
	server, _ := start(t, addr, source, Options{SendTimeout: 50 * time.Millisecond})
	testbed.DialXDS(t, addr, true, &corev3.Node{Id: "deaf"}).Subscribe(eds, strings.Repeat("a", 200<<10))
	port := 0
	testbed.Eventually(t, func() error {
		port++
		if source.set(bulky(port)); count(server.metrics.writeTimeouts) == 0 || len(server.Status()) > 0 {
			return fmt.Errorf("it is still connected after %d changes", port)
		}
		return nil
	})
}

func TestAPanicForOneProxyIsReportedAndSparesTheOthers(t *testing.T) {
	addr := testbed.FreeAddr(t)
	server, _ := start(t, addr, newSource(routedTo("a", 1)), Options{})
	for _, id := range []string{"panic", "fine"} {
		go testbed.DialXDS(t, addr, true, &corev3.Node{Id: id}).Follow("") //nolint:errcheck // it ends with the test
	}
	testbed.Eventually(t, func() error {
		bad, _ := statusOf(server, "panic")
		good, _ := statusOf(server, "fine")
		if bad.Err == nil || !strings.Contains(bad.Err.Error(), "a bug in the compiler") || good.Types[rds].State != Synced {
			return fmt.Errorf("the error is %v and the other's routes are %s", bad.Err, good.Types[rds].State)
		}
		return nil
	})
}

func TestDrainSendsProxiesAway(t *testing.T) {
	addr := testbed.FreeAddr(t)
	server, _ := start(t, addr, newSource(config()), Options{})
	c := testbed.DialXDS(t, addr, false, &corev3.Node{Id: "n"})
	c.Subscribe(cds)
	_, err := c.Recv()
	testbed.Must(t, err)
	server.Drain()
	wantEnd(t, c, codes.Unavailable, "shutting down")
	wantEnd(t, testbed.DialXDS(t, addr, false, nil), codes.Unavailable, "shutting down")
}

func TestStreamsShareTheirNamesAndExtensions(t *testing.T) {
	sh := newShared()
	read := func(names ...string) request {
		r := request{first: true}
		testbed.Must(t, sh.decode(compiled.Any(&discovery.DiscoveryRequest{
			Node: &corev3.Node{Id: names[0], Extensions: []*corev3.Extension{{Name: "router"}}}, TypeUrl: eds.URL(), ResourceNames: names,
		}).Value, &r))
		return r
	}
	a, b := read("x", "y", "z"), read("z", "x", "y", "x")
	if a.names != b.names || a.node.Extensions[0] != b.node.Extensions[0] || b.node.Id != "z" {
		t.Fatalf("%+v and %+v share too little or too much", a, b)
	}
	if sh.names.union(read("x", "y").names, read("y", "z").names) != a.names {
		t.Fatal("a union is not the set of the same names")
	}
}

func TestFetchGoesThroughTheAgent(t *testing.T) {
	page := strings.Repeat("config ", 2<<20) // more than one message may hold
	admin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/config_dump" {
			w.WriteHeader(http.StatusTeapot)
			return
		}
		_, _ = fmt.Fprint(w, page)
	}))
	defer admin.Close()
	addr := testbed.FreeAddr(t)
	server, _ := start(t, addr, newSource(config()), Options{})
	agent := testbed.DialXDS(t, addr, false, &corev3.Node{
		Id: "n", Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{tap.NodeKey: structpb.NewStringValue("1")}},
	})
	agent.Subscribe(eds)
	go func() {
		for question := new(discovery.DiscoveryResponse); agent.Stream.RecvMsg(question) == nil; {
			_ = tap.Answer(t.Context(), agent.Conn, tap.Page(question.VersionInfo), question.Nonce, admin.Listener.Addr().String())
		}
	}()
	proxy := settle(t, server, "n")
	if got, err := server.Fetch(t.Context(), proxy, tap.ConfigDump); string(got) != page {
		t.Errorf("got %d bytes of %d: %v", len(got), len(page), err)
	}
	for page, want := range map[tap.Page]string{tap.Clusters: "418", "quitquitquit": "does not serve"} {
		if _, err := server.Fetch(t.Context(), proxy, page); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", page, err, want)
		}
	}
}
