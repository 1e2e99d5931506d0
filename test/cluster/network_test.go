package cluster

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

// No DNS server knows the host NAME.NAMESPACE.test. TCP carries no host name, so only an address tells two of these apart.
const tcpEntry = `---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: %[1]s}
spec:
  hosts: [%[1]s.$NAMESPACE.test]
  exportTo: [.]
  location: MESH_INTERNAL
  resolution: STATIC
  workloadSelector: {labels: {app: %[1]s}}
  ports: [{name: tcp, number: 7000, targetPort: 8080, protocol: TCP}]
`

const familyService = `---
apiVersion: v1
kind: Service
metadata: {name: %s}
spec: {selector: {app: web}, %s, ports: [{name: http, port: 80, targetPort: 8080}, {name: tcp, port: 7001, targetPort: 8080},
  {name: tcp-direct, port: 8080}]}
`

const edge = `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge}
spec:
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge, serves: $NAMESPACE}, annotations: {inject.istio.io/templates: gateway}}
    spec: {containers: [{name: istio-proxy, image: auto}]}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge}
spec: {selector: {serves: $NAMESPACE}, servers: [{port: {name: http, number: 8080, protocol: HTTP}, hosts: ["*"]}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: edge}
spec: {hosts: ["*"], gateways: [edge], http: [{route: [{destination: {host: web}}]}]}
`

// The callee is STRICT, so whatever arrives has passed both sidecars. The test uses each family that the cluster has.
func TestNamesAndAddressFamilies(t *testing.T) {
	t.Parallel()
	shop := nodetest.Mesh(t).Namespace("names", nodetest.Injected)
	shop.Apply(strict + edge + fmt.Sprintf(tcpEntry, "web") + fmt.Sprintf(tcpEntry, "till"))
	const captures = `proxy.istio.io/config: 'proxyMetadata: {ISTIO_META_DNS_CAPTURE: "true"}'`
	shop.Deploy(nodetest.App{Name: "web"}, nodetest.App{Name: "till", Annotations: captures})
	reaches := func(app, host, port string, headers ...string) {
		t.Helper()
		if reply := shop.Await(http.StatusOK, "till", "http://"+net.JoinHostPort(host, port), headers...); reply.Echo.Workload != app {
			t.Errorf("%s:%s led to %s, not %s", host, port, reply.Echo.Workload, app)
		}
	}

	for _, app := range []string{"web", "till"} {
		reaches(app, app+"."+shop.Name+".test", "7000")
	}
	if _, err := shop.Call("web", "http://till."+shop.Name+".test:7000"); err == nil || !strings.Contains(err.Error(), "lookup") {
		t.Errorf("a pod that does not capture DNS should not find the host: %v", err)
	}
	shop.WaitFor("jsonpath={.status.addresses[1].value}", "--namespace", shop.Name, "serviceentry/web")
	const addresses = "jsonpath={.status.addresses[*].value}"
	recorded := strings.Fields(shop.MustKubectl("--namespace", shop.Name, "get", "serviceentry/web", "-o", addresses))
	answer, err := shop.Exec("till", "nslookup", "-type=SRV", "_http._tcp.web."+shop.Name+".svc.cluster.local")
	testbed.Must(t, err)
	testbed.Must(t, holds(answer, " 80 web."+shop.Name)) // which only the cluster's DNS knows

	web, err := shop.Client.CoreV1().Services(shop.Name).Get(t.Context(), "web", metav1.GetOptions{})
	testbed.Must(t, err)
	for i, family := range web.Spec.IPFamilies {
		name := strings.ToLower(string(family))
		shop.Apply(fmt.Sprintf(familyService, name, "ipFamilies: ["+family+"]") +
			fmt.Sprintf(familyService, "headless-"+name, "clusterIP: None, ipFamilies: ["+family+"]"))
		reaches("web", web.Spec.ClusterIPs[i], "80")
		reaches("web", name, "80")
		reaches("web", name, "7001")
		reaches("web", "headless-"+name, "8080")
		reaches("web", shop.Pod("edge").Status.PodIPs[i].IP, "8080", "Host: shop.example")
		if family == "IPv4" {
			reaches("web", recorded[0], "7000")
		} else {
			reaches("web", recorded[1], "7000")
		}
	}
}
