package agreement

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	filelogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/testbed"
)

// One workload with an HTTP and a TCP port, which also calls itself.
const workload = `
apiVersion: v1
kind: Service
metadata: {name: app, namespace: shop}
spec: {clusterIP: 127.0.1.1, selector: {app: app}, ports: [{name: http, port: 80}, {name: tcp, port: 5432}]}
---
apiVersion: v1
kind: Pod
metadata: {name: app, namespace: shop, labels: {app: app, security.istio.io/tlsMode: istio}}
spec: {containers: [{name: app, image: app}, {name: istio-proxy, image: "proxyv2:1.29.6"}]}
status: {phase: Running, podIP: 127.0.2.1, conditions: [{type: Ready, status: "True"}]}
`

// The first patch gives the proxy the cluster that seeds count on.
const envoyFilter = `
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: mutant, namespace: shop}
spec:
  configPatches:
  - {applyTo: CLUSTER, match: {context: SIDECAR_OUTBOUND}, patch: {operation: ADD, value: {name: app}}}
  - {%s, value: %s}}
`

const (
	inboundHTTP = "match: {context: SIDECAR_INBOUND, listener: {filterChain: {filter: {name: envoy.filters.network.http_connection_manager"
	outboundTCP = "match: {context: SIDECAR_OUTBOUND, listener: {portNumber: 5432"
	tcpProxy    = ", filterChain: {filter: {name: envoy.filters.network.tcp_proxy}}"
	outbound    = "match: {context: SIDECAR_OUTBOUND}"
)

// patchesFor are the ways in which people apply a value of each place.
var patchesFor = map[string][]string{
	"http": {
		"applyTo: HTTP_FILTER, " + inboundHTTP + ", subFilter: {name: envoy.filters.http.router}}}}}, patch: {operation: INSERT_BEFORE",
		"applyTo: HTTP_FILTER, " + outbound + ", patch: {operation: INSERT_FIRST",
		"applyTo: HTTP_FILTER, " + inboundHTTP + "}}}}, patch: {operation: INSERT_FIRST",
	},
	"network":   {"applyTo: NETWORK_FILTER, " + outboundTCP + tcpProxy + "}}, patch: {operation: INSERT_BEFORE"},
	"last":      {"applyTo: NETWORK_FILTER, " + outboundTCP + tcpProxy + "}}, patch: {operation: REPLACE"},
	"hcm":       {"applyTo: NETWORK_FILTER, " + inboundHTTP + "}}}}, patch: {operation: MERGE"},
	"inspector": {"applyTo: LISTENER_FILTER, " + outboundTCP + "}}, patch: {operation: INSERT_FIRST"},
	"chain":     {"applyTo: FILTER_CHAIN, " + outboundTCP + "}}, patch: {operation: ADD"},
	"listener":  {"applyTo: LISTENER, " + outbound + ", patch: {operation: ADD"},
	"route": {
		"applyTo: HTTP_ROUTE, " + outbound + ", patch: {operation: INSERT_FIRST",
		"applyTo: HTTP_ROUTE, match: {context: SIDECAR_INBOUND}, patch: {operation: INSERT_FIRST",
		"applyTo: HTTP_ROUTE, " + outbound + ", patch: {operation: MERGE",
	},
	"vhost": {"applyTo: VIRTUAL_HOST, " + outbound + ", patch: {operation: ADD"},
	"table": {"applyTo: ROUTE_CONFIGURATION, patch: {operation: MERGE"},
	"cluster": {
		"applyTo: CLUSTER, " + outbound + ", patch: {operation: ADD",
		"applyTo: CLUSTER, " + outbound + ", patch: {operation: ADD",
		"applyTo: CLUSTER, match: {context: SIDECAR_OUTBOUND, cluster: {portNumber: 80}}, patch: {operation: MERGE",
	},
}

func TestEnvoyFiltersAgreeWithEnvoy(t *testing.T) {
	objects, _ := resource.Parse("workload.yaml", []byte(workload), resource.Options{})
	e := engine.Load(objects, mesh.Options{Domain: "cluster.local", Build: mesh.Upstream, Offline: true})
	var proxy *mesh.Proxy
	e.Read(func(c *memo.Ctx) { proxy = mesh.ProxyNamed(c, "app", "shop") })
	turn := 0
	agree(t, func(s sample) (snapshot compiled.Snapshot, ok bool) {
		if s.place == "hcm" {
			s.value = &listenerv3.Filter{ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: compiled.Any(s.value)}}
		}
		value, err := protojson.Marshal(s.value)
		testbed.Must(t, err)
		turn++
		ways := patchesFor[s.place]
		filters, unreadable := resource.Parse("mutant.yaml", fmt.Appendf(nil, envoyFilter, ways[turn%len(ways)], value), resource.Options{})
		if len(unreadable) > 0 {
			t.Fatalf("%v in %s", unreadable, value)
		}
		if filters[0].Invalid {
			return snapshot, false
		}
		e.Apply(resource.Batch{Upserts: filters})
		e.Read(func(c *memo.Ctx) {
			config := engine.Compile(c, proxy, engine.Asked{})
			snapshot = config.Snapshot
			for _, refusal := range config.Refused {
				if len(refusal.Blame) == 0 || refusal.Blame[0].Object != filters[0].Ref {
					t.Errorf("%q is blamed on %v, and not on the patch %s", refusal.Message, refusal.Blame, value)
				}
			}
		})
		return onLoopback(snapshot), true
	})
}

// onLoopback moves the listeners that take every address to one of loopback.
func onLoopback(s compiled.Snapshot) compiled.Snapshot {
	var listeners []*compiled.Resource
	for r := range s[compiled.Listener].All() {
		l := compiled.Decode[*listenerv3.Listener](r)
		if socket := l.GetAddress().GetSocketAddress(); socket.GetAddress() == "0.0.0.0" {
			socket.Address = "127.0.3.1"
			r = compiled.Seal(l, nil)
		}
		listeners = append(listeners, r)
	}
	s[compiled.Listener] = compiled.Layers{compiled.NewSet(listeners)}
	return s
}

// confined has the resources that confine has passed, most of which come again in every case.
var confined = map[compiled.Hash]bool{}

// confine ends the test before Envoy sees an address that is not loopback, or a file outside its folder.
func confine(t *testing.T, s compiled.Snapshot) {
	for _, layers := range s {
		for r := range layers.All() {
			if confined[r.Hash] {
				continue
			}
			confined[r.Hash] = true
			each(r.Message().ProtoReflect(), func(m protoreflect.Message) {
				if place := reaches(m.Interface()); place != "" {
					t.Fatalf("%s %s names %q", r.Type, r.Name, place)
				}
			})
		}
	}
}

// reaches returns what a message names outside the sandbox, or nothing.
func reaches(message proto.Message) string {
	file := ""
	switch m := message.(type) {
	case *corev3.SocketAddress:
		if ip, _ := netip.ParseAddr(m.GetAddress()); !ip.IsLoopback() && m.GetAddress() != "localhost" {
			return m.GetAddress()
		}
	case *corev3.DataSource:
		file = m.GetFilename()
	case *corev3.Pipe, *corev3.PathConfigSource, *corev3.WatchedDirectory, *filelogv3.FileAccessLog, *tlsv3.TlsKeyLog:
		file = m.(interface{ GetPath() string }).GetPath()
	}
	if filepath.IsLocal(file) {
		return ""
	}
	return file
}
