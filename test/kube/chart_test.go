package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/test/testbed"
)

const webURL, webHost = "http://10.96.0.80", "Host: web.shop"

// installation is the chart's two replicas and gateway, and a shop whose till calls its web.
type installation struct {
	*node
	replicas           []*pod
	toReplicas         *relay
	web, till, gateway *pod
}

func testChart(c *cluster) {
	in := install(c)
	for _, step := range []struct {
		name string
		run  func(*installation, *cluster)
	}{
		{"an injected pod gets its certificate and config", (*installation).testInjectedPods},
		{"only pods that opt in are injected, and only once", (*installation).testOptIn},
		{"a pod that cannot join the mesh is told so", (*installation).testNoSilentInjection},
		{"commands find the chart's mesh config", (*installation).testMeshConfig},
		{"kubectl apply changes what Envoy does", (*installation).testApply},
		{"the webhook refuses and warns", (*installation).testValidation},
		{"what reaches the proxies from other namespaces draws a warning and a status", (*installation).testAdvice},
		{"a gateway gets only the Secrets that it may read", (*installation).testCredentials},
		{"one replica answers for all", (*installation).testAllReplicas},
		{"replicas share the keys of a private issuer", (*installation).testPrivateIssuer},
		{"no request fails when the trust domain changes", (*installation).testTrustDomain},
		{"no request fails when a replica is killed", (*installation).testKill},
		{"config is served while the API server is cut off", (*installation).testCut},
		{"a pod that is deleted drains first", (*installation).testPreStop},
		{"an upgrade keeps the webhooks trusted", (*installation).testUpgrade},
		{"it needs no more rights, and writes only its own", (*installation).testAudit},
		{"with no replica running, other namespaces can still be changed", (*installation).testAllDown},
	} {
		if !c.t.Run(step.name, c.with(func(c *cluster) { step.run(in, c) })) {
			return
		}
	}
}

func install(c *cluster) *installation {
	in := &installation{node: startNode(c)}
	c.apply(c.fixture("shop.yaml"))
	c.apply(c.fixture("beside-istiod.yaml"))
	c.helm("install", "--create-namespace")
	for range 2 {
		in.replicas = append(in.replicas, in.run(in.templateOf("telltale-system", "telltale")))
	}
	in.exposeReplicas()
	in.waitReady(in.replicas...)
	testbed.Eventually(c.t, func() error { // until the leader has filled in the caBundles
		_, injection := c.tryPod(in.templateOf("shop", "till"))
		route := c.parse(webRoute("trial"))[0]
		_, validation := c.apiOf(route).Create(c.t.Context(), route, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return errors.Join(injection, validation)
	})
	in.web, in.till = in.run(in.templateOf("shop", "web")), in.run(in.templateOf("shop", "till"))
	in.gateway = in.run(in.templateOf("shop", "telltale-ingress"))
	c.apply(fmt.Sprintf(`apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, namespace: shop, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [%s], targetRef: {kind: Pod, namespace: shop, name: %s}}]`, in.web.Status.PodIP, in.web.Name))
	in.waitReady(in.web, in.till, in.gateway)
	testbed.Eventually(c.t, in.till.Expect(http.StatusOK, webURL, webHost))
	return in
}

func (c *cluster) helm(command string, args ...string) string {
	c.t.Helper()
	cmd := exec.Command(testbed.Tool(c.t, "helm"), command, "mesh", filepath.Join(testbed.Repo(c.t), "deploy", "chart"),
		"--values", "testdata/values.yaml", "--kubeconfig", c.Kubeconfig, "--namespace", "telltale-system")
	cmd.Args, cmd.Env = append(cmd.Args, args...), append(os.Environ(), "HOME="+c.t.TempDir())
	var here *testbed.Network
	output, err := here.Run(cmd)
	c.must(err)
	return output
}

// testUpgrade only tries the values that would reach into the namespaces of other tests.
func (in *installation) testUpgrade(c *cluster) {
	c.helm("upgrade", "--set", "validation.failurePolicy=Ignore")
	configuration, err := c.client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(
		c.t.Context(), "telltale", metav1.GetOptions{},
	)
	c.must(err)
	if hook := configuration.Webhooks[0]; *hook.FailurePolicy != "Ignore" ||
		string(hook.ClientConfig.CABundle) != c.waitForRoot("shop", "telltale") {
		c.t.Errorf("after an upgrade the webhook is %+v", hook)
	}
	other := c.helm("template", "--set", "revision=blue,injection.default=true,validation.allNamespaces=true,gateway.enabled=false",
		"--set", "existingCASecret=istio-system/cacerts,existingMeshConfigMap=istio-system/istio")
	_, err = c.Kubectl(other, "create", "--dry-run=server", "-f", "-")
	c.must(errors.Join(err, holds(other, "--ca-secret=istio-system/cacerts", "--opted-in-status=false", "default-namespace.inject")))
}

// exposeReplicas does for the chart's Service what kube-proxy and DNS would.
// A caller's address picks its replica, so that both have proxies.
func (in *installation) exposeReplicas() {
	service, err := in.client.CoreV1().Services("telltale-system").Get(in.t.Context(), "telltale", metav1.GetOptions{})
	in.must(err)
	dial := func(port int32, first int) (conn net.Conn, err error) {
		target := service.Spec.Ports[slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port })].TargetPort
		for i := 0; conn == nil && i < len(in.replicas); i++ {
			conn, err = in.DialContext(context.Background(), "tcp", in.replicas[(first+i)%len(in.replicas)].addr(target.IntValue()))
		}
		return conn, err
	}
	ip := service.Spec.ClusterIP
	in.hosts = ip + " telltale.telltale-system.svc\n"
	in.Configure(in.t, "address add "+ip+"/32 dev lo")
	in.services.route(ip+":443", func() (net.Conn, error) { return dial(443, 0) })
	in.toReplicas = startRelay(in.t, in.Listen(in.t, ip+":15012"), func(from net.Conn) (net.Conn, error) {
		return dial(15012, int(from.RemoteAddr().(*net.TCPAddr).IP.To4()[3]))
	})
}

// exec is kubectl exec in a replica that is running.
func (in *installation) exec(c *cluster, args ...string) (string, error) {
	running := in.replicas[slices.IndexFunc(in.replicas, func(p *pod) bool { return p.main.Running() })]
	return running.Run(exec.Command(testbed.Binary(c.t), args...))
}

// sync waits until all three proxies have what is in the cluster.
func (in *installation) sync(c *cluster) {
	c.t.Helper()
	output, err := in.exec(c, "wait", "--drain=false", "--proxies", "3", "--timeout", testbed.Patience.String())
	c.must(errors.Join(err, holds(output, "in effect on 3 proxies")))
}

// webRoute has no retries, so that no failure is hidden.
func webRoute(mark string) string {
	return `apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: web, namespace: shop}
spec:
  hosts: [web]
  http: [{retries: {attempts: 0}, headers: {request: {set: {x-mark: ` + mark + `}}}, route: [{destination: {host: web}}]}]`
}

// marked returns a check that the till's requests take webRoute(mark).
func (in *installation) marked(mark string) func() error {
	return func() error {
		reply, err := in.till.Call(webURL, webHost)
		if got := reply.Echo.Header.Get("X-Mark"); err == nil && got != mark {
			err = fmt.Errorf("status %d with the mark %q, not %q", reply.Status, got, mark)
		}
		return err
	}
}

func (in *installation) testApply(c *cluster) {
	for _, mark := range []string{"first", "second"} {
		_, err := c.Kubectl(webRoute(mark), "apply", "-f", "-")
		c.must(err)
		testbed.Eventually(c.t, in.marked(mark))
	}
	c.waitForCondition(webRoute(""), "telltale/Accepted", "True Accepted: it is in effect")
}

func (in *installation) testMeshConfig(c *cluster) {
	output, _ := testbed.Run(c.t, "render", "--proxy", in.till.Name+".shop", "--kubeconfig", c.Kubeconfig)
	c.must(holds(output, "the mesh config is ConfigMap telltale-system/telltale", "bank.example"))
	if strings.Contains(output, "hidden.example") {
		c.t.Error("render has not applied the chart's discoverySelectors")
	}
}

func (in *installation) testValidation(c *cluster) {
	_, err := c.tryInTime(c.fixture("late-filter.yaml"))
	c.must(holds(fmt.Sprint(err), "denied the request", `filter "cors" comes after envoy.filters.http.router, which must be last`))
	_, err = c.Kubectl(brokenRoute("shop"), "apply", "-f", "-")
	c.must(holds(fmt.Sprint(err), "denied the request", "spec.http[0].match[0].uri.regex"))

	early := strings.Replace(webRoute("early"), "{host: web}", "{host: web, subset: v9}", 1)
	output, err := c.tryInTime(early)
	c.must(errors.Join(holds(output, "configured"), holds(fmt.Sprint(err), "Warning: VirtualService shop/web", `"v9"`, "[undefined-subset]")))

	// What istiod's namespaces may hold is istiod's to say.
	_, err = c.Kubectl(brokenRoute("legacy"), "apply", "--dry-run=server", "-f", "-")
	c.must(err)
}

// tryInTime is a dry run whose error holds any warning. The webhook has only seconds, and says so when a busy machine has used them up.
func (c *cluster) tryInTime(manifest string) (output string, err error) {
	c.t.Helper()
	testbed.Eventually(c.t, func() error {
		output, err = c.Kubectl(manifest, "apply", "--dry-run=server", "--warnings-as-errors", "-f", "-")
		if holds(fmt.Sprint(err), "there was not time") == nil {
			return err
		}
		return nil
	})
	return output, err
}

// brokenRoute passes the CRD's schema, and not Istio's other rules.
func brokenRoute(namespace string) string {
	return `apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: web, namespace: ` + namespace + `}
spec:
  hosts: [web.example]
  http: [{match: [{uri: {regex: "(unclosed"}}], directResponse: {status: 500}}]`
}

func TestTheChartReadsItsValues(t *testing.T) {
	for values, want := range map[string]string{
		"image=a,proxyImage=b": "httpGet: {path: /live,",
		"proxyImage=b":         "set image to the control plane's image",
		"image=a,proxyImage=b,validation.allNamespace=true":                        "allNamespace",
		"image=a,proxyImage=b,existingCASecret=no-namespace":                       "existingCASecret",
		"image=a,proxyImage=b,gateway.enabled=true,gateway.serviceAnnotations.k=v": `"annotations":{"k":"v"}`,
	} {
		cmd := exec.Command(testbed.Tool(t, "helm"), "template", filepath.Join(testbed.Repo(t), "deploy", "chart"), "--set", values)
		output, _ := cmd.CombinedOutput()
		testbed.Must(t, holds(string(output), want))
	}
}
