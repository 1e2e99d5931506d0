package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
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
	doorCertificate     string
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
    cluster.local/ns/late/sa/default]}}]}]}}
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

// TestNoRequestFailsFromIstioAndBack needs a cluster to itself, with one IP family: Istio captures only IPv4 by default.
func TestNoRequestFailsFromIstioAndBack(t *testing.T) {
	if *istioBin == "" || *istioSource == "" {
		t.Skip("it needs Istio's programs: see make migrate")
	}
	m := newMigration(t)
	for _, load := range m.startLoads() {
		defer load.StopClean()
	}
	install, move := m.guide.blocks(t, "2. Install beside istiod", 2), m.guide.blocks(t, "3. Move a namespace", 2)
	detach, remove := m.guide.blocks(t, "4. Stop depending on istiod", 2), m.guide.blocks(t, "5. Remove istiod", 2)
	const there, back = 0, 1

	testbed.Must(t, holds(m.step("check", m.guide.blocks(t, "1. Check", 1)[0]), "shop", "bank"))
	m.step("install", install[there])
	m.step("move", move[there])
	m.expectShop("agent", "moved")

	m.step("stop depending on istiod", detach[there])
	pod := m.injectedByIstiod()
	m.step("remove istiod", remove[there])
	m.expectShop("agent", "without-istiod")
	t.Run("Istio's agent starts under telltale", func(t *testing.T) { m.forStep(t).startIstiosAgent(pod) })
	m.shop.Restart("deployment/web") // Istio's proxies must hear of the new endpoint from telltale

	m.step("bring istiod back", remove[back])
	m.expectShop("agent", "istiod-is-back")
	m.step("depend on istiod again", detach[back])
	m.step("move back", move[back])
	m.step("uninstall", install[back])
	m.expectShop("proxy", "as-at-first")
}

func newMigration(t *testing.T) *migration {
	c := nodetest.Connect(t)
	c.Node() // it leaves Istio installed
	m := &migration{Cluster: c, t: t, guide: newGuide(t, "migrate.md")}
	c.DeleteAtEnd("istio-system")
	c.DeleteAtEnd("telltale-system")
	installIstio(t, c, m.guide)
	controlPlane, proxy := c.Images()
	testbed.WriteFile(t, filepath.Join(m.guide.dir, "my-values.yaml"), fmt.Sprintf("{image: %s, proxyImage: %s}", controlPlane, proxy))

	const injected = "istio-injection=enabled"
	m.shop, m.bank, m.outside = c.NamedNamespace("shop", injected), c.NamedNamespace("bank", injected), c.Namespace("outside")
	c.Apply(guardedByIstio)
	const hooks = "lifecycle: {preStop: {sleep: {seconds: 5}}}, readinessProbe: {httpGet: {port: http}, periodSeconds: 1, timeoutSeconds: 9}"
	till := nodetest.App{Name: "till", Container: hooks, Annotations: `traffic.sidecar.istio.io/excludeInboundPorts: "8080"`}
	m.outside.Apply(nodetest.App{Name: "visitor"}.Manifests())
	m.bank.Apply(nodetest.App{Name: "vault"}.Manifests() + nodetest.App{Name: "thief"}.Manifests())
	chain, key, err := cert.GenerateSelfSignedCertKey("door.shop", nil, nil)
	testbed.Must(t, err)
	m.doorCertificate = string(chain)
	m.shop.Apply(fmt.Sprintf(shopDoor, chain, key))
	m.guide.run(t, c, "helm install door istio/gateway -n shop --set autoscaling.enabled=false,imagePullPolicy=IfNotPresent")
	m.shop.Deploy(nodetest.App{Name: "web", Container: hooks}, till)
	m.bank.WaitReady()
	m.outside.WaitReady()
	m.expectShop("proxy", "at-first")
	return m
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
	for url, status := range map[string]int{"https://door.shop": http.StatusOK, "https://door.shop/admin": http.StatusForbidden} {
		m.Eventually(func() error {
			reply, err := m.outside.Exec("visitor", "testapp", "call", "-ca", m.doorCertificate, url)
			return errors.Join(err, holds(reply, fmt.Sprint(`"Status":`, status)))
		})
		loads = append(loads, m.outside.StartLoad("visitor", url, "-ca", m.doorCertificate, fmt.Sprint("-status=", status), "-pause=100ms"))
	}
	return loads
}

func (m *migration) step(name, commands string) (output string) {
	m.t.Helper()
	m.t.Logf("%s %s", time.Now().Format(time.TimeOnly), name) // a load gives the times of its failures
	return m.guide.run(m.t, m.Cluster, commands)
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
