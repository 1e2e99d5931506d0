package cluster

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

const strict = `---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: default}
spec: {mtls: {mode: STRICT}}
`

const greetingProxyConfig = `---
apiVersion: networking.istio.io/v1beta1
kind: ProxyConfig
metadata: {name: default}
spec: {concurrency: 1, environmentVariables: {GREETING: "costs $(POD_NAME) or $5"}}
`

// lateFilter is one that Envoy would reject.
const lateFilter = `---
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: late-cors}
spec:
  configPatches:
  - applyTo: HTTP_FILTER
    match: {listener: {filterChain: {filter: {name: envoy.filters.network.http_connection_manager,
      subFilter: {name: envoy.filters.http.router}}}}}
    patch:
      operation: INSERT_AFTER
      value: {name: cors, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors}}
`

// brokenRoute passes the CRD's schema, and not Istio's other rules.
const brokenRoute = `---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: broken}
spec:
  hosts: [web.example]
  http: [{match: [{uri: {regex: "(unclosed"}}], directResponse: {status: 500}}]
`

// TestAShopInTheMesh takes its steps in order, so that two pods do for all of them.
func TestAShopInTheMesh(t *testing.T) {
	t.Parallel()
	shop := nodetest.Mesh(t).Namespace("shop", nodetest.Injected)
	shop.Apply(strict + greetingProxyConfig)
	shop.AwaitAccepted(nodetest.Shared.Revision, "networking.istio.io/v1beta1/proxyconfigs/default", "Accepted")
	shop.Deploy(nodetest.App{Name: "till"}, nodetest.App{
		Name: "web", GracePeriod: nodetest.Patience,
		Container: `readinessProbe: {httpGet: {port: http}, periodSeconds: 1, timeoutSeconds: 9},
           lifecycle: {preStop: {exec: {command: [sh, -c, "until test -e /tmp/done; do sleep 1; done"]}}}`,
	})
	step := func(name string, run func(*testing.T, *nodetest.Namespace)) {
		t.Run(name, func(t *testing.T) { run(t, shop.For(t).In(shop.Name)) })
	}
	step("pods use mutual TLS and the namespace's ProxyConfig", injectedPodsAreSetUp)
	step("kubectl apply changes what Envoy does", applyReachesEnvoy)
	step("the webhook refuses and warns", webhookJudgesEdits)
	step("injecting twice changes nothing", injectsOnlyOnce)
	step("a pod that is deleted drains first", deletedPodDrains)
}

func injectedPodsAreSetUp(t *testing.T, shop *nodetest.Namespace) {
	caller := shop.Await(http.StatusOK, "till", "http://web").Echo.Header.Get("X-Forwarded-Client-Cert")
	identity := "spiffe://cluster.local/ns/" + shop.Name + "/sa/"
	testbed.Must(t, holds(caller, "By="+identity+"web", "URI="+identity+"till"))

	// The rewritten probe has passed, and the one that was written would not have.
	if page, err := shop.Get("web", "8080", "/"); err == nil {
		t.Errorf("under STRICT, a caller with no certificate got %s", page)
	}

	// The kubelet has not expanded the ProxyConfig's text.
	envoy, err := shop.Call("web", "http://127.0.0.1:15000/server_info")
	testbed.Must(t, errors.Join(err, holds(envoy.Body, `"concurrency": 1,`, "costs $(POD_NAME) or $5")))
}

func applyReachesEnvoy(t *testing.T, shop *nodetest.Namespace) {
	for _, mark := range []string{"first", "second"} {
		shop.Apply(nodetest.WebRoute(mark))
		shop.Eventually(shop.Marked("till", mark))
	}
	testbed.Must(t, holds(shop.AwaitAccepted(nodetest.Shared.Revision, nodetest.WebRouteObject, "Accepted"), "it is in effect"))
}

func webhookJudgesEdits(t *testing.T, shop *nodetest.Namespace) {
	_, err := shop.Try(lateFilter)
	testbed.Must(t, holds(fmt.Sprint(err), "denied the request", `filter "cors" comes after envoy.filters.http.router, which must be last`))
	_, err = shop.Try(brokenRoute)
	testbed.Must(t, holds(fmt.Sprint(err), "denied the request", "spec.http[0].match[0].uri.regex"))

	warnings, err := shop.Try(strings.Replace(nodetest.WebRoute("early"), "{host: web}", "{host: web, subset: v9}", 1))
	testbed.Must(t, errors.Join(err, holds(warnings, "Warning: VirtualService "+shop.Name+"/web", `"v9"`, "[undefined-subset]")))

	warnings, err = shop.Try(`{apiVersion: v1, kind: Pod, metadata: {name: host},
  spec: {hostNetwork: true, containers: [{name: a, image: a}]}}`)
	testbed.Must(t, errors.Join(err, holds(warnings, "Warning: the pod gets no proxy, since it uses the host's network")))
}

// deletedPodDrains looks at web's pod while the application's preStop hook keeps it running.
func deletedPodDrains(t *testing.T, shop *nodetest.Namespace) {
	shop.MustKubectl("--namespace", shop.Name, "expose", "deployment", "web", "--name=leaving", "--port=80", "--target-port=8080",
		`--overrides={"spec": {"publishNotReadyAddresses": true}}`)
	shop.Await(http.StatusOK, "till", "http://leaving")
	web := shop.Pod("web")
	shop.MustKubectl("--namespace", shop.Name, "scale", "deployment", "web", "--replicas=0")
	shop.Await(http.StatusServiceUnavailable, "till", "http://"+net.JoinHostPort(web.Status.PodIP, "15021")+"/healthz/ready")
	shop.Await(http.StatusOK, "till", "http://leaving")
	_, _ = shop.Kubectl("", "--namespace", shop.Name, "exec", web.Name, "--container=app", "--", "touch", "/tmp/done") // which may end it
}

// The other tests rely on this, and a failure here is not telltale's.
func TestTheClusterCarriesBothFamilies(t *testing.T) {
	t.Parallel()
	c := nodetest.Connect(t)
	c.Node()
	c.NeedDualStack()
	plain := c.Namespace("plain")
	plain.Deploy(nodetest.App{Name: "web"})
	c.MustKubectl("--namespace", plain.Name, "patch", "service", "web", "--patch", `{"spec": {"type": "LoadBalancer"}}`)
	c.WaitFor("jsonpath={.status.loadBalancer.ingress[1].ip}", "--namespace", plain.Name, "service/web")
	service, err := c.Client.CoreV1().Services(plain.Name).Get(t.Context(), "web", metav1.GetOptions{})
	testbed.Must(t, err)
	var here *testbed.Network
	for i, ip := range service.Spec.ClusterIPs {
		plain.Await(http.StatusOK, "web", "http://"+net.JoinHostPort(ip, "80"))
		c.Eventually(here.Expect(http.StatusOK, "http://"+net.JoinHostPort(service.Status.LoadBalancer.Ingress[i].IP, "80")))
	}
	answer, err := plain.Exec("web", "nslookup", "outside.example")
	testbed.Must(t, err)
	testbed.Must(t, holds(answer, "10.244.0.1", "fd00:10:244::1"))
	if routes, err := c.Node().Command("ip", "route", "show", "default").Output(); err != nil || len(routes) > 0 {
		t.Errorf("the node has a route out: %s %v", routes, err)
	}
}
