package agreement

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"telltale/internal/envoy/compiled"
	"telltale/test/testbed"
)

// A sample is one line of a file in testdata: a label, a place, and a value in YAML.
type sample struct {
	line  string // file:number
	label string
	place string
	value proto.Message
}

var shorthand = strings.NewReplacer(
	"{ext: ", `{"@type": type.googleapis.com/envoy.extensions.`,
	"{url: ", `{"@type": type.googleapis.com/`,
	"HCM,", `"@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,`,
	"ROUTER",
	`{name: envoy.filters.http.router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}`,
	"TCPPROXY",
	`{name: tcp, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, `+
		`stat_prefix: s, cluster: app}}`,
	"SERVERTLS,", `"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext,`,
	"CLIENTTLS,", `"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,`,
	"KEYPAIR", `{certificate_chain: {filename: cert.pem}, private_key: {filename: key.pem}}`,
	"ENDPOINT", `{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}}`,
	"NAMEDHOST", `{endpoint: {address: {socket_address: {address: localhost, port_value: 8080}}}}`,
	"ANYPATH", `match: {prefix: /}`,
)

func fill[M proto.Message](t testing.TB, m M, text string) M {
	t.Helper()
	json, err := yaml.YAMLToJSON([]byte(shorthand.Replace(text)))
	if err == nil {
		err = protojson.Unmarshal(json, m)
	}
	if err != nil {
		t.Errorf("%s: %v", text, err)
	}
	return m
}

func seal(t testing.TB, of compiled.Type, format string, args ...any) *compiled.Resource {
	return compiled.Seal(fill(t, (&compiled.Resource{Type: of}).Message(), fmt.Sprintf(format, args...)), nil)
}

// places are the messages that a patch can hold.
var places = map[string]proto.Message{
	"http":      new(hcmv3.HttpFilter),          // before the router
	"network":   new(listenerv3.Filter),         // before tcp_proxy
	"last":      new(listenerv3.Filter),         // instead of tcp_proxy
	"inspector": new(listenerv3.ListenerFilter), // added
	"hcm":       new(hcmv3.HttpConnectionManager),
	"chain":     new(listenerv3.FilterChain), // added
	"listener":  new(listenerv3.Listener),    // added
	"route":     new(routev3.Route),          // added
	"vhost":     new(routev3.VirtualHost),    // added
	"table":     new(routev3.RouteConfiguration),
	"cluster":   new(clusterv3.Cluster), // added
	"endpoints": new(endpointv3.ClusterLoadAssignment),
	"ecds":      new(corev3.TypedExtensionConfig),
}

func readSamples(t testing.TB, file string) []sample {
	text, err := os.ReadFile(filepath.Join("testdata", file))
	testbed.Must(t, err)
	var samples []sample
	for i, line := range strings.Split(string(text), "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		label, rest, _ := strings.Cut(line, " ")
		place, value, _ := strings.Cut(rest, " ")
		if strings.HasPrefix(value, "{ext: ") || strings.HasPrefix(value, "{url: ") || strings.HasPrefix(value, "{HCM") {
			value = "{name: patched, typed_config: " + value + "}"
		}
		m := fill(t, places[place].ProtoReflect().New().Interface(), value)
		samples = append(samples, sample{fmt.Sprintf("%s:%d", file, i+1), label, place, m})
	}
	return samples
}

// surroundings is the least config that has a place for every sample.
type surroundings struct {
	listener *listenerv3.Listener
	manager  *hcmv3.HttpConnectionManager
	table    *routev3.RouteConfiguration
	cluster  *compiled.Resource
}

func newSurroundings(t testing.TB) surroundings {
	return surroundings{
		fill(t, new(listenerv3.Listener), `{name: base, bind_to_port: false,
			address: {socket_address: {address: 127.0.0.1, port_value: 9000}},
			filter_chains: [{name: base, filter_chain_match: {destination_port: 80}, filters: [TCPPROXY]}]}`),
		fill(t, new(hcmv3.HttpConnectionManager),
			`{stat_prefix: s, rds: {route_config_name: base, config_source: {ads: {}}}, http_filters: [ROUTER]}`),
		fill(t, new(routev3.RouteConfiguration), `{name: table, virtual_hosts: [{name: base, domains: [base.localhost, "*"]}]}`),
		seal(t, compiled.Cluster, `{name: app}`),
	}
}

// around puts the value in its place. Values for hcm and table are merged.
func (base surroundings) around(place string, value proto.Message) (s compiled.Snapshot) {
	listener, manager, table := proto.CloneOf(base.listener), proto.CloneOf(base.manager), proto.CloneOf(base.table)
	chain := listener.GetFilterChains()[0]
	messages := []proto.Message{listener}
	switch v := proto.Clone(value).(type) {
	case *hcmv3.HttpFilter:
		manager.HttpFilters = append([]*hcmv3.HttpFilter{v}, manager.GetHttpFilters()...)
	case *hcmv3.HttpConnectionManager:
		proto.Merge(manager, v)
	case *listenerv3.Filter:
		chain.Filters = append([]*listenerv3.Filter{v}, chain.GetFilters()...)
	case *listenerv3.ListenerFilter:
		listener.ListenerFilters = append(listener.ListenerFilters, v)
	case *listenerv3.FilterChain:
		listener.FilterChains = append(listener.FilterChains, v)
	case *routev3.Route:
		table.VirtualHosts[0].Routes, messages = []*routev3.Route{v}, []proto.Message{table}
	case *routev3.VirtualHost:
		table.VirtualHosts, messages = append(table.VirtualHosts, v), []proto.Message{table}
	case *routev3.RouteConfiguration:
		v.Name, messages = "", []proto.Message{table}
		proto.Merge(table, v)
	case *listenerv3.Listener:
		messages = append(messages, v)
	default:
		messages = []proto.Message{v}
	}
	switch place {
	case "http", "hcm":
		chain.Filters = []*listenerv3.Filter{{Name: "hcm", ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: compiled.Any(manager)}}}
	case "last":
		chain.Filters = chain.GetFilters()[:1]
	}
	s[compiled.Cluster] = compiled.Layers{compiled.NewSet([]*compiled.Resource{base.cluster})}
	for _, m := range messages {
		r := compiled.Seal(m, nil)
		s[r.Type] = append(s[r.Type], compiled.NewSet([]*compiled.Resource{r}))
	}
	return s
}

// writeFixtures makes the files that samples name.
func writeFixtures(t testing.TB, dir string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testbed.Must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{"localhost"}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testbed.Must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	testbed.Must(t, err)
	testbed.WriteFile(t, filepath.Join(dir, "cert.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	testbed.WriteFile(t, filepath.Join(dir, "key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
}
