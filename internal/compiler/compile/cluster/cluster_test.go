package cluster_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"telltale/internal/compiler/compile/cluster"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/test/meshtest"
	"telltale/test/testbed"
)

const (
	cart               = "Service shop/cart | spec: {selector: {app: cart}, ports: [{name: http, port: 80, targetPort: 8080}]}"
	headless           = "Service shop/cart | spec: {clusterIP: None, selector: {app: cart}, ports: [{name: http, port: 80}]}"
	meshPod            = "Pod shop/a labels: {app: cart, security.istio.io/tlsMode: istio} | status: {podIP: 10.0.0.1}"
	plainPod           = "Pod shop/b labels: {app: cart} | status: {podIP: 10.0.0.2}"
	preserveHeaderCase = "ConfigMap istio-system/istio | data: {mesh: 'defaultConfig: {proxyHeaders: {preserveHttp1HeaderCase: true}}'}"
	toCart             = "outbound|80||cart.shop.svc.cluster.local"
)

func policy(fields string) string {
	return "DestinationRule shop/cart | spec: {host: cart, trafficPolicy: {" + fields + "}}"
}

// compact is a cluster as JSON without quotes or spaces.
func compact(t *testing.T, r *compiled.Resource) string {
	t.Helper()
	if r == nil {
		t.Fatal("no such cluster")
	}
	text, err := protojson.Marshal(r.Message())
	testbed.Must(t, err)
	return strings.NewReplacer(`"`, "", " ", "").Replace(string(text))
}

func TestWhatEachSettingBecomes(t *testing.T) {
	const identity, inbound = "exact:spiffe://cluster.local/ns/shop/sa/app", "inbound|8080||"
	for name, test := range map[string]struct {
		objects        []string
		cluster        string
		has, lacks     string
		path, blamedOn string
	}{
		"auto mutual TLS chooses by endpoint": {[]string{cart, meshPod}, toCart, identity, "", "", "spec.ports[0]"},
		"not into a namespace that disables it": {[]string{cart, meshPod,
			"PeerAuthentication shop/off-all | spec: {mtls: {mode: DISABLE}}"}, toCart, "", "transportSocket", "", ""},
		"not when the mesh turns it off": {[]string{cart, meshPod,
			"ConfigMap istio-system/istio | data: {mesh: 'enableAutoMtls: false'}"}, toCart, "", "transportSocket", "", ""},
		"headless, if every pod has a proxy": {[]string{headless, meshPod}, toCart, identity, "transportSocketMatches", "", ""},
		"headless, not if one lacks it": {[]string{headless, meshPod, plainPod},
			toCart, "ORIGINAL_DST", "transportSocket", "", ""},
		"SIMPLE checks the host by default": {[]string{cart, policy("tls: {mode: SIMPLE}")},
			toCart, "autoSni:true,autoSanValidation:true", "tlsCertificateSds", "transport_socket.typed_config.sni",
			"spec.trafficPolicy.tls"},
		"names replace the service's identities": {[]string{cart, meshPod, policy("tls: {mode: ISTIO_MUTUAL, subjectAltNames: [other]}")},
			toCart, "exact:other", identity, "", ""},
		"a secret needs a rule that selects": {[]string{cart, policy("tls: {mode: MUTUAL, credentialName: key}")},
			toCart, "", "kubernetes://key", "", ""},
		"port settings replace the whole policy": {[]string{cart, policy("outlierDetection: {interval: 1s}, " +
			"portLevelSettings: [{port: {number: 80}, loadBalancer: {simple: RANDOM}}]")}, toCart, "RANDOM", "outlierDetection",
			"lb_policy", "spec.trafficPolicy.portLevelSettings[0].loadBalancer"},
		"a table size is blamed on its rule": {[]string{cart, policy("loadBalancer: {consistentHash: {useSourceIp: true, " +
			"maglev: {tableSize: 7}}}")}, toCart, "tableSize:7", "", "maglev_lb_config.table_size", "spec.trafficPolicy.loadBalancer"},
		"header case is kept towards a service": {[]string{cart, preserveHeaderCase}, toCart, "preserve_case", "", "", ""},
		"and towards the application":           {[]string{cart, preserveHeaderCase}, inbound, "preserve_case", "", "", ""},
		"and towards an unknown host":           {[]string{preserveHeaderCase}, "PassthroughCluster", "preserve_case", "", "", ""},
		"the server's side gets the limits alone": {[]string{cart, policy("connectionPool: {tcp: {maxConnections: 3}}, " +
			"tls: {mode: SIMPLE}")}, inbound, "maxConnections:3,", "transportSocket", "", ""},
		"an unspecified endpoint is the workload's": {[]string{"Sidecar shop/s | spec: {ingress: [{port: {name: a, number: 8080, " +
			"protocol: HTTP}, defaultEndpoint: '0.0.0.0:9'}]}"}, inbound, "address:10.9.9.9,portValue:9", "", "load_assignment",
			"spec.ingress[0].defaultEndpoint"},
	} {
		t.Run(name, func(t *testing.T) {
			m := meshtest.New(t, mesh.Options{}, test.objects...)
			r := cluster.Compile(m.Ctx, meshtest.Sidecar("shop", "app", "cart")).Get(test.cluster)
			if text := compact(t, r); !strings.Contains(text, test.has) || test.lacks != "" && strings.Contains(text, test.lacks) {
				t.Errorf("want %q and no %q in %s", test.has, test.lacks, text)
			}
			if blamed := r.Blame(test.path); test.blamedOn != "" && (len(blamed) == 0 || blamed[0].Field != test.blamedOn) {
				t.Errorf("%q is blamed on %v, want %s", test.path, blamed, test.blamedOn)
			}
		})
	}
}

// These fields are newer than Istio 1.29, so Envoy is the only judge of what they become.
func TestEnvoyAcceptsTheNewestFields(t *testing.T) {
	m := meshtest.New(t, mesh.Options{},
		"ServiceEntry shop/api | spec: {hosts: [api.example.com], resolution: DNS, ports: [{name: grpc, number: 80, protocol: GRPC}]}",
		`DestinationRule shop/api | spec: {host: api.example.com, trafficPolicy: {
			loadBalancer: {backendUtilization: {weightUpdatePeriod: 2s, errorUtilizationPenaltyPercent: 150},
				localityLbSetting: {failover: [{from: a, to: b}]}},
			connectionPool: {http: {http2KeepAlive: {interval: 10s, timeout: 2s}}}, retryBudget: {budgetInterval: 3s},
			outlierDetection: {failurePercentageThreshold: 40, outlierDetectionHttpErrorCodes: [429, 503]}}}`)
	r := cluster.Compile(m.Ctx, meshtest.Sidecar("shop")).Get("outbound|80||api.example.com")
	for _, want := range []string{"errorUtilizationPenalty:1.5", "connectionKeepalive", "budgetInterval:3s",
		"enforcingFailurePercentage:100", "exact:429"} {
		if text := compact(t, r); !strings.Contains(text, want) {
			t.Errorf("want %q in %s", want, text)
		}
	}
	built := compiled.Decode[*clusterv3.Cluster](r)
	built.Filters = nil // Istio's own
	static := &bootstrapv3.Bootstrap_StaticResources{Clusters: []*clusterv3.Cluster{built}}
	bootstrap, err := protojson.Marshal(&bootstrapv3.Bootstrap{StaticResources: static})
	testbed.Must(t, err)
	file := filepath.Join(t.TempDir(), "bootstrap.json")
	testbed.WriteFile(t, file, string(bootstrap))
	if out, err := exec.Command(testbed.EnvoyPath(t), "--mode", "validate", "-l", "error", "-c", file).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}
