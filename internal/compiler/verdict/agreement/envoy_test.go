package agreement

import (
	"cmp"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/envoy/compiled"
	"telltale/test/testbed"
)

// The sockets are files, so they reach into Envoy's network namespace.
const bootstrap = `
node: {id: judge, cluster: judge}
layered_runtime: {layers: [{name: static, static_layer: {re2.max_program_size.error_level: 32768}}]}
stats_config: {stats_matcher: {reject_all: true}}
typed_dns_resolver_config:
  name: loopback
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig
    resolvers: [{socket_address: {address: 127.0.0.1, port_value: 53}}]
dynamic_resources:
  lds_config: {ads: {}}
  cds_config: {ads: {}}
  ads_config: {api_type: GRPC, set_node_on_first_message_only: true, grpc_services: [{envoy_grpc: {cluster_name: xds-grpc}}]}
static_resources:
  clusters:
  - name: xds-grpc
    http2_protocol_options: {}
    load_assignment: {cluster_name: xds-grpc, endpoints: [{lb_endpoints: [{endpoint: {address: {pipe: {path: ads.sock}}}}]}]}
  - {name: sds-grpc, http2_protocol_options: {}}
  - {name: agent}
  - {name: prometheus_stats}
`

type adsStream = discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer

// judge is a live Envoy, and the least of an ADS server that gets its answers.
type judge struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer
	t       *testing.T
	binary  string
	dir     string
	streams chan session
	process *testbed.Process
	session
	node  *corev3.Node
	nonce int
	tries int
}

type session struct {
	stream   adsStream
	requests chan *discoveryv3.DiscoveryRequest
}

func startJudge(t *testing.T) *judge {
	binary, err := filepath.Abs(testbed.EnvoyPath(t))
	testbed.Must(t, err)
	trial := exec.Command(testbed.Tool(t, "unshare"), "-rn", testbed.Tool(t, "ip"), "link", "set", "lo", "up")
	if out, err := trial.CombinedOutput(); err != nil {
		testbed.Missing(t, "cannot make a network namespace: %v: %s", err, out)
	}
	j := &judge{t: t, binary: binary, dir: testbed.ShortTempDir(t), streams: make(chan session, 1)}
	testbed.WriteFile(t, filepath.Join(j.dir, "bootstrap.yaml"), bootstrap)
	writeFixtures(t, j.dir)
	socket, err := net.Listen("unix", filepath.Join(j.dir, "ads.sock"))
	testbed.Must(t, err)
	server := grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, j)
	go func() { _ = server.Serve(socket) }() // returns when stopped
	t.Cleanup(server.Stop)
	j.restart()
	return j
}

func (j *judge) StreamAggregatedResources(stream adsStream) error {
	s := session{stream, make(chan *discoveryv3.DiscoveryRequest, 1024)}
	defer close(s.requests)
	j.streams <- s
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		s.requests <- request
	}
}

func (j *judge) restart() {
	if j.process != nil {
		j.process.Kill()
	}
	cmd := exec.Command("unshare", "-rn", "sh", "-c", `ip link set lo up && exec "$@"`, "sh", j.binary,
		"-c", "bootstrap.yaml", "--disable-hot-restart", "--concurrency", "1", "--drain-time-s", "0", "-l", "critical")
	cmd.Dir, cmd.Env = j.dir, []string{"PATH=" + os.Getenv("PATH")}
	j.process = testbed.Start(j.t, "envoy", cmd)
	select {
	case j.session = <-j.streams:
	case <-time.After(testbed.Patience):
		j.t.Fatal("Envoy did not connect")
	}
	j.node = (<-j.requests).GetNode()
	j.send(compiled.Cluster, nil)
	for request := range j.requests {
		if request.GetTypeUrl() == compiled.Listener.URL() {
			break
		}
	}
	if a := j.await(map[string]string{compiled.Listener.URL(): j.send(compiled.Listener, nil)}); a.crashed {
		j.t.Fatal("Envoy did not start")
	}
}

// send returns the nonce. If Envoy has died, await says so.
func (j *judge) send(t compiled.Type, resources []*compiled.Resource) string {
	j.nonce++
	response := &discoveryv3.DiscoveryResponse{TypeUrl: t.URL(), Nonce: strconv.Itoa(j.nonce), VersionInfo: strconv.Itoa(j.nonce)}
	for _, r := range resources {
		response.Resources = append(response.Resources, &anypb.Any{TypeUrl: t.URL(), Value: r.Bytes()})
	}
	_ = j.stream.Send(response)
	return response.GetNonce()
}

// answer is what Envoy made of some config.
type answer struct {
	refusal string // the first, or empty
	crashed bool   // or hung
}

// await reads requests until each type has answered its nonce.
func (j *judge) await(nonces map[string]string) (a answer) {
	timeout := time.After(*patience)
	for len(nonces) > 0 {
		select {
		case request, open := <-j.requests:
			if !open {
				return answer{crashed: true}
			}
			if detail := request.GetErrorDetail(); detail != nil && a.refusal == "" {
				a.refusal = cmp.Or(detail.GetMessage(), "no reason given")
			}
			if nonces[request.GetTypeUrl()] == request.GetResponseNonce() {
				delete(nonces, request.GetTypeUrl())
			}
		case <-timeout:
			return answer{crashed: true}
		}
	}
	return a
}

// try offers the config and at once takes it away again. So no answer waits
// for a cluster to warm, and each try meets an Envoy that holds nothing.
func (j *judge) try(s compiled.Snapshot) answer {
	const triesPerProcess = 500 // Envoy keeps some state for ever
	if j.tries++; j.tries%triesPerProcess == 0 {
		j.restart()
	}
	nonces := map[string]string{}
	offer := func(t compiled.Type, resources []*compiled.Resource) { nonces[t.URL()] = j.send(t, resources) }
	of := func(t compiled.Type) []*compiled.Resource { return slices.Collect(s[t].All()) }

	offer(compiled.Cluster, slices.Concat(of(compiled.Cluster), carriers(j.t, j.tries, of(compiled.Endpoint))))
	if endpoints := of(compiled.Endpoint); len(endpoints) > 0 {
		offer(compiled.Endpoint, endpoints)
	}
	offer(compiled.Listener, of(compiled.Listener))
	for _, t := range []compiled.Type{compiled.Route, compiled.Extension} {
		if resources := of(t); len(resources) > 0 {
			offer(compiled.Listener, carriers(j.t, j.tries, resources))
			offer(t, resources)
		}
	}
	offer(compiled.Listener, nil)
	offer(compiled.Cluster, nil)
	a := j.await(nonces)
	if a.crashed {
		j.restart()
	}
	return a
}

// carriers are listeners or clusters that make Envoy ask for the resources.
func carriers(t *testing.T, try int, resources []*compiled.Resource) []*compiled.Resource {
	var all []*compiled.Resource
	for i, r := range resources {
		name := fmt.Sprintf("carrier-%d-%s-%d", try, r.Type, i)
		if r.Type == compiled.Endpoint {
			all = append(all,
				seal(t, compiled.Cluster, `{name: %s, type: EDS, eds_cluster_config: {service_name: %q, eds_config: {ads: {}}}}`, name,
					r.Name))
			continue
		}
		source := fmt.Sprintf(`rds: {route_config_name: %q, config_source: {ads: {}}}, http_filters: [ROUTER]`, r.Name)
		if r.Type == compiled.Extension {
			source = fmt.Sprintf(`route_config: {}, http_filters: [{name: %q, config_discovery: {config_source: {ads: {}}, `+
				`type_urls: [%q]}}, ROUTER]`,
				r.Name, compiled.Decode[*corev3.TypedExtensionConfig](r).GetTypedConfig().GetTypeUrl())
		}
		all = append(all, seal(t, compiled.Listener, `{name: %s, bind_to_port: false,
				address: {socket_address: {address: 127.0.0.2, port_value: %d}},
			filter_chains: [{filters: [{name: hcm, typed_config: {HCM, stat_prefix: s, %s}}]}]}`, name, 1+i, source))
	}
	return all
}

var patience = flag.Duration("patience", testbed.Patience, "how long Envoy may take to answer before it counts as crashed")
