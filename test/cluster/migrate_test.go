package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

// migration is a mesh of Istio's that an operator takes to telltale and back, by the guide. The namespace shop moves,
// and bank keeps Istio's proxies throughout. The shop has a gateway from Istio's chart, which moves with it. A visitor outside
// the mesh calls by that, and has the till make the calls that come from shop.
type migration struct {
	*nodetest.Cluster
	t                   *testing.T
	guide               guide
	shop, bank, outside *nodetest.Namespace
	// names are the guide's commands that say which Istio this is. They come before those of each step.
	names string
	// revisioned is set for the istiod that has a revision, and has deployed the Gateway hall.
	revisioned bool
	// gateways are the hosts by which the visitor calls. All have the one certificate.
	gateways    []string
	certificate string
}

const guardedByIstio = `
{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: default, namespace: istio-system},
  spec: {mtls: {mode: STRICT}}}
---
{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: nothing, namespace: istio-system}, spec: {}}
---
{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: web, namespace: shop},
  spec: {selector: {matchLabels: {app: web}}, rules: [{from: [{source: {principals: [
    cluster.local/ns/shop/sa/till, cluster.local/ns/bank/sa/vault, cluster.local/ns/shop/sa/door,
    cluster.local/ns/shop/sa/hall-istio, cluster.local/ns/late/sa/default]}}]}]}}
---
{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: vault, namespace: bank},
  spec: {selector: {matchLabels: {app: vault}}, rules: [{from: [{source: {principals: [cluster.local/ns/shop/sa/till]}}]}]}}
`

const shopDoor = `
{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: door}, stringData: {tls.crt: %q, tls.key: %q}}
---
{apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: door}, spec: {selector: {istio: door},
  servers: [{port: {number: 443, name: https, protocol: HTTPS}, hosts: [door.shop], tls: {mode: SIMPLE, credentialName: door}}]}}
---
{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: door},
  spec: {hosts: [door.shop], gateways: [door], http: [{retries: {attempts: 0}, route: [{destination: {host: web}}]}]}}
---
{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: door},
  spec: {selector: {matchLabels: {istio: door}}, rules: [{to: [{operation: {notPaths: [/admin]}}]}]}}
`

// shopHall is a Gateway of the Gateway API, which istiod deploys.
const shopHall = `
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: hall}, spec: {gatewayClassName: istio,
  listeners: [{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: door}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: hall},
  spec: {parentRefs: [{name: hall}], rules: [{backendRefs: [{name: web, port: 80}]}]}}
---
{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: hall}, spec: {
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: hall}], rules: [{to: [{operation: {notPaths: [/admin]}}]}]}}
`

// The guide has a block of commands for each way.
const there, back = 0, 1

// Each of these tests needs a cluster to itself, with one IP family: Istio captures only IPv4 by default.

func TestNoRequestFailsFromIstioAndBack(t *testing.T) {
	m := newMigration(t)
	m.names = m.guide.blocks(t, "Name your Istio", 2)[0]
	installIstio(t, m.Cluster, m.guide)
	m.deploy("istio-injection=enabled", "istio-injection=enabled")
	m.thereAndBack()
}

// This istiod has a revision, a tag and an operator's CA, and has deployed a Gateway.
func TestNoRequestFailsFromARevisionAndBack(t *testing.T) {
	m := newMigration(t)
	if *gatewayAPI == "" {
		t.Skip("it needs the Gateway API's CRDs: see make migrate")
	}
	m.names = m.guide.blocks(t, "Name your Istio", 2)[1]
	m.MustKubectl("apply", "--server-side", "--kustomize", filepath.Join(*gatewayAPI, "config", "crd"))
	installRevision(t, m.Cluster, m.guide)
	m.deploy("istio.io/rev=prod", "istio.io/rev=1-29")
	m.shop.Apply(shopHall)
	m.gateways = append(m.gateways, "hall-istio.shop")
	m.revisioned = true
	m.thereAndBack()
}

// thereAndBack takes every step and every way back, under load.
func (m *migration) thereAndBack() {
	t := m.t
	for _, load := range m.startLoads() {
		defer load.StopClean()
	}
	install, move := m.guide.blocks(t, "2. Install beside istiod", 2), m.guide.blocks(t, "3. Move a namespace", 2)
	detach, remove := m.guide.blocks(t, "4. Stop depending on istiod", 2), m.guide.blocks(t, "5. Remove istiod", 2)

	report := m.step("check", m.guide.blocks(t, "1. Check", 1)[0])
	testbed.Must(t, holds(report, "shop", "bank"))
	if strings.Contains(report, "template") {
		t.Errorf("precheck doubts Istio's own templates:\n%s", report)
	}
	m.step("install", install[there])
	m.step("move", move[there])
	m.expectShop("agent", "moved")

	pod := m.injectedByIstiod()
	m.step("stop depending on istiod", detach[there])
	m.relabelBank(there)
	m.step("remove istiod", remove[there])
	m.expectShop("agent", "without-istiod")
	t.Run("Istio's agent starts under telltale", func(t *testing.T) { m.forStep(t).startIstiosAgent(pod) })
	m.shop.Restart("deployment/web") // Istio's proxies must hear of the new endpoint from telltale
	if m.revisioned {
		m.takeOverHallAndBack()
		m.takeOverHallAndBack() // the way back must leave nothing that spoils a second try
	}

	m.step("bring istiod back", remove[back])
	m.expectShop("agent", "istiod-is-back")
	m.relabelBank(back)
	m.step("depend on istiod again", detach[back])
	m.step("move back", move[back])
	m.step("uninstall", install[back])
	m.expectShop("proxy", "as-at-first")
}

func (m *migration) relabelBank(way int) {
	if m.revisioned {
		m.step("relabel bank", m.guide.blocks(m.t, "Namespaces that name a revision", 2)[way])
	}
}

func (m *migration) takeOverHallAndBack() {
	steps := m.guide.blocks(m.t, "6. Take over the Gateways that istiod deployed", 2)
	addresses := func() string {
		return m.MustKubectl("--namespace", m.shop.Name, "get", "service", "hall-istio", "--output",
			"jsonpath={.metadata.uid} {.spec.clusterIP} {.spec.ports[*].nodePort} {.status.loadBalancer}")
	}
	before := addresses()
	m.step("take over the Gateway", steps[there])
	m.expectHall("agent")
	if now := addresses(); now != before {
		m.t.Errorf("the Gateway's Service had %s, and has %s", before, now)
	}
	m.step("give the Gateway back", steps[back])
	m.expectHall("proxy")
}

func newMigration(t *testing.T) *migration {
	if *istioBin == "" || *istioSource == "" {
		t.Skip("it needs Istio's programs: see make migrate")
	}
	c := nodetest.Connect(t)
	c.Node() // it leaves Istio installed
	m := &migration{Cluster: c, t: t, guide: newGuide(t, "migrate.md"), gateways: []string{"door.shop"}}
	c.DeleteAtEnd("istio-system")
	c.DeleteAtEnd("telltale-system")
	controlPlane, proxy := c.Images()
	testbed.WriteFile(t, filepath.Join(m.guide.dir, "my-values.yaml"), fmt.Sprintf("{image: %s, proxyImage: %s}", controlPlane, proxy))
	return m
}

// deploy starts the workloads under Istio, in namespaces that ask for its proxy with these labels.
func (m *migration) deploy(shopLabel, bankLabel string) {
	t, c := m.t, m.Cluster
	m.shop, m.bank, m.outside = c.NamedNamespace("shop"), c.NamedNamespace("bank"), c.Namespace("outside")
	c.MustKubectl("label", "namespace", "shop", shopLabel)
	c.MustKubectl("label", "namespace", "bank", bankLabel)
	c.Apply(guardedByIstio)
	const hooks = "lifecycle: {preStop: {sleep: {seconds: 5}}}, readinessProbe: {httpGet: {port: http}, periodSeconds: 1, timeoutSeconds: 9}"
	till := nodetest.App{Name: "till", Container: hooks, Annotations: `traffic.sidecar.istio.io/excludeInboundPorts: "8080"`}
	m.outside.Apply(nodetest.App{Name: "visitor"}.Manifests())
	m.bank.Apply(nodetest.App{Name: "vault"}.Manifests() + nodetest.App{Name: "thief"}.Manifests())
	chain, key, err := cert.GenerateSelfSignedCertKey("door.shop", nil, []string{"hall-istio.shop"})
	testbed.Must(t, err)
	m.certificate = string(chain)
	m.shop.Apply(fmt.Sprintf(shopDoor, chain, key))
	m.guide.run(t, c, "helm install door istio/gateway -n shop --set autoscaling.enabled=false,imagePullPolicy=IfNotPresent")
	m.shop.Deploy(nodetest.App{Name: "web", Container: hooks}, till)
	m.bank.WaitReady()
	m.outside.WaitReady()
	m.expectShop("proxy", "at-first")
}

func (m migration) forStep(t *testing.T) *migration {
	m.t, m.Cluster = t, m.For(t)
	return &m
}

// startLoads sends calls that must pass and calls that must not, each way. A load counts any other status as a failure.
func (m *migration) startLoads() (loads []*nodetest.Load) {
	for _, call := range []struct {
		in        *nodetest.Namespace
		from, url string
		status    int
		workers   int // the second keeps its connection, which a caller with no proxy would lose at the till's end
	}{
		{m.outside, "visitor", byTheTill, http.StatusOK, 1},
		{m.outside, "visitor", "http://till.shop/forward?to=http://vault.bank", http.StatusOK, 1},
		{m.bank, "vault", "http://web.shop", http.StatusOK, 2},
		{m.outside, "visitor", "http://till.shop/forward?to=http://thief.bank", http.StatusForbidden, 1},
		{m.bank, "thief", "http://web.shop", http.StatusForbidden, 1},
		{m.outside, "visitor", "http://127.0.0.1:8080/forward?to=http://web.shop", http.StatusBadGateway, 1}, // it has no certificate
	} {
		call.in.Await(call.status, call.from, call.url)
		loads = append(loads,
			call.in.StartLoad(call.from, call.url, fmt.Sprint("-status=", call.status), fmt.Sprint("-workers=", call.workers), "-pause=100ms"))
	}
	for _, host := range m.gateways {
		for url, status := range map[string]int{"https://" + host: http.StatusOK, "https://" + host + "/admin": http.StatusForbidden} {
			m.Eventually(m.visit(url, fmt.Sprint(`"Status":`, status)))
			loads = append(loads, m.outside.StartLoad("visitor", url, "-ca", m.certificate, fmt.Sprint("-status=", status), "-pause=100ms"))
		}
	}
	return loads
}

// visit returns a check that a call by a gateway gets a reply with that text.
func (m *migration) visit(url, want string) func() error {
	return func() error {
		reply, err := m.outside.Exec("visitor", "testapp", "call", "-ca", m.certificate, url)
		return errors.Join(err, holds(reply, want))
	}
}

func (m *migration) step(name, commands string) (output string) {
	m.t.Helper()
	m.t.Logf("%s %s", time.Now().Format(time.TimeOnly), name) // a load gives the times of its failures
	return m.guide.run(m.t, m.Cluster, m.names, commands)
}

// expectShop checks whose proxies the namespaces have, and that an edit reaches those of both. Its route has no retries.
func (m *migration) expectShop(command, mark string) {
	m.t.Helper()
	m.shop.WaitReady()
	m.expectProxy(m.shop, "web", command)
	m.expectProxy(m.shop, "till", command)
	m.expectProxy(m.shop, "door", command)
	m.expectProxy(m.bank, "vault", "proxy")
	m.Eventually(func() error { // a webhook that has just been installed or replaced may not answer yet
		_, err := m.Kubectl(nodetest.WebRoute(mark), "apply", "--server-side", "--validate=false", "--namespace", m.shop.Name, "-f", "-")
		return err
	})
	m.Eventually(m.shop.Marked("till", mark))
	m.Eventually(func() error {
		reply, err := m.bank.Call("vault", "http://web.shop")
		if err != nil {
			return err
		}
		return holds(reply.Echo.Header.Get("X-Mark"), mark)
	})
	if m.revisioned {
		m.expectHall("proxy")
	}
}

// expectHall checks whose proxy the Gateway has, and that an edit reaches it.
func (m *migration) expectHall(command string) {
	m.t.Helper()
	m.shop.WaitReady()
	m.expectProxy(m.shop, "hall-istio", command)
	mark := nodetest.Unique("mark")
	m.MustKubectl("--namespace", m.shop.Name, "patch", "httproute", "hall", "--type", "json", "--patch", fmt.Sprintf(`[{op: add,
		path: /spec/rules/0/filters, value: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-hall, value: %s}]}}]}]`, mark))
	m.Eventually(m.visit("https://hall-istio.shop", mark))
}

// expectProxy goes by the proxy's first argument, which is "agent" for telltale's and "proxy" for Istio's.
func (m *migration) expectProxy(in *nodetest.Namespace, workload, command string) {
	m.t.Helper()
	spec := in.Pod(workload).Spec
	matches := func(c corev1.Container) bool { return c.Name == "istio-proxy" && c.Args[0] == command }
	if !slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), matches) {
		m.t.Fatalf("%s/%s has no proxy that runs %q", in.Name, workload, command)
	}
}
