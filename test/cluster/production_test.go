package cluster

import (
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

var earlier = flag.String("upgrade-from", "", "a checkout of an earlier release, with its bin/telltale; it turns on the whole run")

// production is a shop that an operator takes into the mesh and out again, by the guide. It has the guide's names.
// Requests come from a visitor outside the mesh, by the gateway and by the till, and end at web.
type production struct {
	*nodetest.Cluster
	t                     *testing.T
	guide                 guide
	system, shop, outside *nodetest.Namespace
}

// TestNoRequestFailsFromInstallToUninstall is a short slice unless it has -upgrade-from, as make cluster-soak gives it.
func TestNoRequestFailsFromInstallToUninstall(t *testing.T) {
	t.Parallel()
	p := newProduction(t)
	events := []productionEvent{
		{"install", (*production).install},
		{"the leader is killed", (*production).killLeader},
		{"uninstall", (*production).uninstall},
	}
	if *earlier != "" {
		events = wholeRun()
	}
	for _, event := range events {
		if !t.Run(event.name, func(t *testing.T) { event.run(p.forEvent(t)) }) && event.name == "install" {
			return
		}
	}
}

type productionEvent struct {
	name string
	run  func(*production)
}

func (p production) forEvent(t *testing.T) *production {
	p.t, p.Cluster = t, p.For(t)
	p.system, p.shop, p.outside = p.In(p.system.Name), p.In(p.shop.Name), p.In(p.outside.Name)
	return &p
}

func newProduction(t *testing.T) *production {
	c := nodetest.Connect(t)
	p := &production{Cluster: c, t: t, guide: newGuide(t, "production.md"), system: c.In("telltale-system")}
	c.AwaitDeletion(p.system.Name)
	t.Cleanup(func() {
		testbed.Must(t, c.Command("helm", "uninstall", "mesh", "--namespace", p.system.Name, "--ignore-not-found").Run())
	})
	c.DeleteAtEnd(p.system.Name)
	p.shop, p.outside = c.NamedNamespace("shop"), c.Namespace("outside")

	// Without such a hook a rolling restart loses requests, with a mesh or without one.
	const hooks = "lifecycle: {preStop: {sleep: {seconds: 5}}}, readinessProbe: {httpGet: {port: http}, periodSeconds: 1, timeoutSeconds: 9}"
	web := nodetest.App{Name: "web", Container: hooks}
	till := nodetest.App{Name: "till", Container: hooks, Annotations: `traffic.sidecar.istio.io/excludeInboundPorts: "8080"`}
	if *earlier != "" {
		web.Replicas, till.Volumes = 2, shortProxyToken("istio-token")
	}
	p.outside.Apply(nodetest.App{Name: "visitor"}.Manifests())
	p.shop.Deploy(web, till)
	p.outside.WaitReady()
	p.outside.Await(http.StatusOK, "visitor", byTheTill)
	return p
}

const (
	byTheTill    = "http://till.shop/forward?to=http://web"
	byTheGateway = "http://telltale-ingress.telltale-system"
)

const productionValues = `
image: %s
proxyImage: %s
meshConfig:
  discoverySelectors: [{matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [shop, telltale-system]}]}]
gateway: {enabled: true, labels: {istio: production}, replicas: %d}
`

func (p *production) writeValues(controlPlane, proxy, more string) {
	gateways := 1
	if *earlier != "" {
		gateways, more = 2, more+"\nextraArgs: [--cert-lifetime="+shortCertificates.String()+"]"
	}
	testbed.WriteFile(p.t, filepath.Join(p.guide.dir, "my-values.yaml"), fmt.Sprintf(productionValues, controlPlane, proxy, gateways)+more)
}

const guardedShop = strict + `---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  rules: [{from: [{source: {principals: [cluster.local/ns/shop/sa/till, cluster.local/ns/telltale-system/sa/telltale-ingress]}}]}]
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: door}
spec:
  selector: {istio: production}
  servers: [{port: {name: http, number: 80, protocol: HTTP}, hosts: [telltale-ingress.telltale-system]}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: door}
spec:
  hosts: [telltale-ingress.telltale-system]
  gateways: [door]
  http: [{retries: {attempts: 0}, route: [{destination: {host: web}}]}]
`

// guard applies STRICT and an ALLOW policy, and sees that both keep callers out.
func (p *production) guard() {
	p.shop.Apply(guardedShop + nodetest.WebRoute("first"))
	p.Eventually(p.shop.Marked("till", "first"))
	p.outside.Await(http.StatusOK, "visitor", byTheGateway)
	p.shop.Await(http.StatusForbidden, "web", "http://web")
	p.Eventually(func() error {
		if reply, err := p.outside.Call("visitor", "http://web.shop"); err == nil {
			return fmt.Errorf("under STRICT, a caller with no certificate got status %d", reply.Status)
		}
		return nil
	})
}

// A caller with no proxy that kept its connection to the till would race with the till's end, so this one keeps none.
func (p *production) loadByTheTill() *nodetest.Load {
	return p.outside.StartLoad("visitor", byTheTill, "-workers=1")
}

func (p *production) loadByTheGateway() *nodetest.Load {
	return p.outside.StartLoad("visitor", byTheGateway)
}

// underLoad has requests flow on every path from before an event until the mesh has settled. The till must outlive it.
func (p *production) underLoad(event func()) {
	p.t.Helper()
	loads := []*nodetest.Load{p.loadByTheGateway(), p.shop.StartLoad("till", "http://web")}
	event()
	p.settle()
	for _, load := range loads {
		load.StopClean()
	}
}

// settle waits for the pods that are leaving, and for every proxy to have its config. The whole run also outlasts their drains.
func (p *production) settle() {
	p.t.Helper()
	p.system.WaitReady()
	p.shop.WaitReady()
	proxies := len(p.shop.Pods("web")) + len(p.shop.Pods("till")) + len(p.system.Pods("telltale-ingress"))
	output := p.guide.run(p.t, p.Cluster, fmt.Sprintf("telltale wait --use-kube --revision telltale --drain=%t", *earlier != ""))
	testbed.Must(p.t, holds(output, fmt.Sprintf("in effect on %d proxies", proxies)))
}

func (p *production) install() {
	controlPlane, proxy := p.Images()
	p.writeValues(controlPlane, proxy, "")
	load := p.loadByTheTill()
	p.guide.run(p.t, p.Cluster, p.guide.blocks(p.t, "Install the chart", 1)...)
	output := p.guide.run(p.t, p.Cluster, p.guide.blocks(p.t, "Add a namespace", 2)...)
	if strings.Contains(output, "has no proxy") || !strings.Contains(output, "in effect on 3 proxies") {
		p.t.Errorf("the guide's commands ended before every pod had its proxy:\n%s", output)
	}
	p.guard()
	p.settle()
	load.StopClean()
}

// edit changes a route, and waits until it is in effect and the leader has said so.
func (p *production) edit(mark string) {
	p.t.Helper()
	p.Eventually(func() error { // the API server may first try a replica that has gone
		_, err := p.Kubectl(nodetest.WebRoute(mark), "apply", "--server-side", "--validate=false", "--namespace", p.shop.Name, "-f", "-")
		return err
	})
	p.Eventually(p.shop.Marked("till", mark))
	p.shop.AwaitAccepted("telltale", nodetest.WebRouteObject, "Accepted")
}

func (p *production) killLeader() {
	machine := p.Node()
	holder := func() string {
		lease, err := p.Client.CoordinationV1().Leases(p.system.Name).Get(p.t.Context(), "telltale-leader", metav1.GetOptions{})
		testbed.Must(p.t, err)
		return *lease.Spec.HolderIdentity
	}
	p.underLoad(func() {
		leader := holder()
		for _, replica := range p.system.Pods("telltale") {
			if strings.Contains(p.system.Logs(replica.Name, "telltale"), `"became the leader" replica=`+leader) {
				testbed.Must(p.t, machine.Kill(replica.Status.ContainerStatuses[0].ContainerID))
			}
		}
		p.edit("after-the-kill")
		if holder() == leader {
			p.t.Errorf("%s still leads", leader)
		}
	})
}

func (p *production) uninstall() {
	blocks := p.guide.blocks(p.t, "Uninstall", 3)
	till, gateway := p.loadByTheTill(), p.loadByTheGateway()
	p.guide.run(p.t, p.Cluster, blocks[:2]...)
	gateway.StopClean() // it goes with the chart
	p.guide.run(p.t, p.Cluster, blocks[2])
	till.StopClean()
	if reply := p.shop.Await(http.StatusOK, "till", "http://web"); reply.Header.Get("Server") != "" {
		p.t.Errorf("a request still passes a proxy: %v", reply.Header)
	}
	p.Eventually(func() error {
		left := p.MustKubectl("get", "pods,mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles",
			"--namespace", p.system.Name, "--selector", "app.kubernetes.io/instance=telltale", "--output=name")
		if left != "" {
			return fmt.Errorf("the uninstall has left:\n%s", left)
		}
		return nil
	})
}
