package cluster

import (
	"encoding/base64"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/deploy/image"
	"telltale/test/node"
	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

var (
	istioBin    = flag.String("istio-bin", "", "a folder with Istio's pilot-discovery and pilot-agent; it turns on the tests beside Istio")
	istioSource = flag.String("istio-source", "", "Istio's source archive, unpacked, for its charts and its bootstrap template")
)

// Stock Envoy stands in for Istio's build, so istiod must send none of the filters that only that build has.
// CLOUD_PLATFORM keeps Istio's programs from looking for a cloud's metadata server.
const istiodValues = `
image: %s
autoscaleEnabled: false
resources: {requests: {cpu: 10m, memory: 64Mi}}
telemetry: {enabled: false}
env: {PILOT_ENABLE_METADATA_EXCHANGE: "false", PILOT_ENABLE_ALPN_FILTER: "false", CLOUD_PLATFORM: none}
meshConfig: {defaultConfig: {proxyMetadata: {CLOUD_PLATFORM: none}}}
global:
  proxy: {image: %[2]s, resources: {requests: {cpu: 10m}}}
  proxy_init: {image: %[2]s}
`

// installIstio installs an istiod with no revision. On a node that is kept, it may have been done.
func installIstio(t *testing.T, c *nodetest.Cluster, g guide, istiodFlags ...string) {
	prepareIstio(t, c, g)
	g.run(t, c, `
helm status istiod -n istio-system && exit
helm install istio-base istio/base -n istio-system --create-namespace
helm install istiod istio/istiod -n istio-system -f first-values.yaml --wait `+strings.Join(istiodFlags, " "))
}

// installRevision installs the revision 1-29 with the tag prod. It signs with an intermediate of an operator's root.
func installRevision(t *testing.T, c *nodetest.Cluster, g guide) {
	prepareIstio(t, c, g)
	ca := testbed.NewCA(t, testbed.NewCA(t, nil, "root", 72*time.Hour), "intermediate", 48*time.Hour)
	folder := filepath.Join(g.dir, "cacerts")
	testbed.Must(t, os.Mkdir(folder, 0o700))
	ca.Write(t, folder)
	testbed.WriteFile(t, filepath.Join(folder, "cert-chain.pem"), ca.Cert+ca.Root)
	g.run(t, c, `
helm install istio-base istio/base -n istio-system --create-namespace --set defaultRevision=1-29
kubectl -n istio-system create secret generic cacerts --from-file=cacerts
helm install istiod-1-29 istio/istiod -n istio-system -f first-values.yaml --set 'revision=1-29,revisionTags={prod}' --wait
`)
}

// prepareIstio loads Istio's images, and gives its own charts the names that the guide has for them.
func prepareIstio(t *testing.T, c *nodetest.Cluster, g guide) {
	pilot := image.Program(node.Registry, "pilot", filepath.Join(*istioBin, "pilot-discovery"))
	pilot.User = "1337:1337"
	values := fmt.Sprintf(istiodValues, c.Load(pilot), c.Load(istioProxyImage(t)))
	testbed.WriteFile(t, filepath.Join(g.dir, "first-values.yaml"), values)

	charts := filepath.Join(*istioSource, "manifests", "charts")
	testbed.Must(t, os.Mkdir(filepath.Join(g.dir, "istio"), 0o755))
	g.link(t, "istio/base", filepath.Join(charts, "base"))
	g.link(t, "istio/gateway", filepath.Join(charts, "gateway"))
	g.link(t, "istio/istiod", filepath.Join(charts, "istio-control", "istio-discovery"))
}

// istioProxyImage is telltale's, with Istio's agent in place of ours.
func istioProxyImage(t *testing.T) image.Image {
	const ours, theirs = "/usr/local/bin/telltale", "/usr/local/bin/pilot-agent"
	i, err := image.Proxy(node.Registry, testbed.Repo(t), filepath.Join(*istioBin, "pilot-agent"), testbed.EnvoyPath(t))
	testbed.Must(t, err)
	i.Repository, i.Entrypoint, i.Cmd = node.Registry+"/proxyv2", []string{theirs}, nil
	i.Files[theirs] = i.Files[ours]
	delete(i.Files, ours)
	i.Files["/var/lib/istio/envoy/envoy_bootstrap_tmpl.json"] = filepath.Join(*istioSource, "tools/packaging/common/envoy_bootstrap.json")
	for _, command := range []string{"", "-save", "-restore"} {
		i.Links["/usr/sbin/iptables-nft"+command], i.Links["/usr/sbin/ip6tables-nft"+command] = "xtables-nft-multi", "xtables-nft-multi"
	}
	i.Links["/run"] = "tmp" // for the lock of iptables
	return i
}

// These settings have Istio's agent make every request that it adds to Envoy's. Nothing listens on the probe's port at first.
const everyRequest = `
proxyMetadata: {CLOUD_PLATFORM: none, ISTIO_META_DNS_CAPTURE: "true", PROXY_CONFIG_XDS_AGENT: "true", ISTIO_META_AUTO_REGISTER_GROUP: late}
readinessProbe: {tcpSocket: {host: 127.0.0.1, port: 9090}, periodSeconds: 1, failureThreshold: 1}
`

// injectedByIstiod returns a pod as istioctl kube-inject would leave it, without creating it.
func (m *migration) injectedByIstiod() *corev1.Pod {
	pod, err := m.Client.CoreV1().Pods(m.bank.Name).Create(m.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "late", Annotations: map[string]string{"proxy.istio.io/config": everyRequest}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: m.AppImage(), Args: []string{"serve", "late", "8080"}}}},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	testbed.Must(m.t, err)
	pod.ObjectMeta = metav1.ObjectMeta{Name: pod.Name, Labels: pod.Labels, Annotations: pod.Annotations}
	return pod
}

const lateObjects = `
{apiVersion: networking.istio.io/v1, kind: WorkloadGroup, metadata: {name: late}, spec: {template: {}, probe: {tcpSocket: {port: 9090}}}}
---
{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: ledger},
  spec: {hosts: [ledger.test], addresses: [192.0.2.7], exportTo: [.], ports: [{name: tcp, number: 7000, protocol: TCP}]}}
`

var trustedCA = regexp.MustCompile(`"trusted_ca": {\s*"inline_bytes": "([^"]*)"`)

// startIstiosAgent runs one that has never met istiod, in a namespace that istiod has never seen.
func (m *migration) startIstiosAgent(pod *corev1.Pod) {
	late := m.NamedNamespace("late")
	late.Apply(lateObjects)
	_, err := m.Client.CoreV1().Pods(late.Name).Create(m.t.Context(), pod, metav1.CreateOptions{})
	testbed.Must(m.t, err)
	late.Await(http.StatusOK, "late", "http://web.shop")
	m.expectProxy(late, "late", "proxy")

	says := func(want string, command ...string) func() error {
		return func() error {
			output, _ := late.Exec("late", command...) // nslookup fails for the AAAA record
			return holds(output, want)
		}
	}
	m.Eventually(says("192.0.2.7", "nslookup", "ledger.test."))

	health := func(want string) func() error {
		return func() error {
			const healthy = "jsonpath={.items[*].status.conditions[?(@.type=='Healthy')].status}"
			return holds(m.MustKubectl("--namespace", late.Name, "get", "workloadentries", "--output", healthy), want)
		}
	}
	m.Eventually(health("False"))
	_, err = late.Exec("late", "sh", "-c", "testapp serve probe 9090 >/dev/null 2>&1 &")
	testbed.Must(m.t, err)
	m.Eventually(health("True"))

	partner := testbed.NewCA(m.t, nil, "partner", time.Hour).Root
	config, err := m.Client.CoreV1().ConfigMaps("telltale-system").Get(m.t.Context(), "mesh", metav1.GetOptions{})
	testbed.Must(m.t, err)
	config.Data["mesh"] += fmt.Sprintf("\ncaCertificates: [{pem: %q}]\n", partner)
	_, err = m.Client.CoreV1().ConfigMaps(config.Namespace).Update(m.t.Context(), config, metav1.UpdateOptions{})
	testbed.Must(m.t, err)
	m.Eventually(func() error {
		dump, err := late.Exec("late", "wget", "-qO-", "http://127.0.0.1:15000/config_dump?resource=dynamic_active_secrets")
		match := trustedCA.FindStringSubmatch(dump)
		if match == nil {
			return fmt.Errorf("the proxy has no roots: %.300s: %w", dump, err)
		}
		roots, err := base64.StdEncoding.DecodeString(match[1])
		testbed.Must(m.t, err)
		return holds(string(roots), strings.TrimSpace(partner))
	})
	for _, replica := range m.In("telltale-system").Pods("telltale") {
		if log := m.In("telltale-system").Logs(replica.Name, "telltale"); strings.Contains(log, "a type that is not served") {
			m.t.Errorf("Istio's agents have asked for more than is served:\n%s", log)
		}
	}
}
