package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"telltale/internal/control/ca"
	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/spiffe"
	"telltale/test/testbed"
)

// Renewal begins with nearly half of this left, which must cover a restart on a busy machine.
const briefLifetime = "30s"

// Each path is denied by another way to name the till. None of them is edited when the trust domain is.
const namedCallers = `
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: allowed, namespace: default}
spec:
  rules: [{from: [{source: {principals: ["old.example/ns/default/*"]}}]}]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: denied, namespace: default}
spec:
  action: DENY
  rules:
  - {to: [{operation: {paths: [/exact]}}], from: [{source: {principals: [old.example/ns/default/sa/till]}}]}
  - {to: [{operation: {paths: [/local]}}], from: [{source: {principals: [cluster.local/ns/default/sa/till]}}]}
  - {to: [{operation: {paths: [/prefix]}}], from: [{source: {principals: ["old.*"]}}]}
  - {to: [{operation: {paths: [/domain]}}], from: [{source: {trustDomains: [old.example]}}]}
  - {to: [{operation: {paths: [/]}}], from: [{source: {notPrincipals: [old.example/ns/default/sa/till]}}]}
`

func trustDomainConfig(domain string) string {
	return `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: "trustDomain: ` + domain + `"}}`
}

func TestAChangeOfTrustDomainLosesNoRequest(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*testbed.Mesh){
		"with restarts in the middle": func(m *testbed.Mesh) {
			m.Write("mesh.yaml", trustDomainConfig("new.example"))
			m.Serve.WaitForLog("the trust domain has changed")
			m.Restart()
			m.Serve.WaitForLog("signing with the new trust domain")
			m.Restart()
		},
		"made while serve is down": func(m *testbed.Mesh) {
			m.Serve.Kill()
			m.Write("mesh.yaml", trustDomainConfig("new.example"))
			m.StartServe()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testTrustDomainChange(t, change)
		})
	}
}

func testTrustDomainChange(t *testing.T, change func(*testbed.Mesh)) {
	pinned := strings.Replace(freshConnections, "trafficPolicy: {",
		"trafficPolicy: {tls: {mode: ISTIO_MUTUAL, subjectAltNames: [\"spiffe://old.example/ns/default/sa/ledger\"]}, ", 1)
	m := testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Args: []string{"--cert-lifetime", briefLifetime}, Files: map[string]string{
		"ledger.yaml": ledgerService, "connections.yaml": pinned, "policy.yaml": namedCallers, "mesh.yaml": trustDomainConfig("old.example"),
	}})
	workloads := m.JoinAll(testbed.WorkloadOptions{Name: "till"}, testbed.WorkloadOptions{Name: "ledger"})
	till, ledger := workloads[0], workloads[1]
	ledger.EchoHTTP(8080)
	asAsked := func() error {
		err := till.Expect(http.StatusOK, ledgerURL)()
		for _, path := range []string{"exact", "local", "prefix", "domain"} {
			err = errors.Join(err, till.Expect(http.StatusForbidden, ledgerURL+path)())
		}
		return err
	}
	testbed.Eventually(t, asAsked)
	testbed.Must(t, callWithCertificate(t, m, ledger, "old.example"))

	load := testbed.StartLoad(t, 1, 100*time.Millisecond, asAsked)
	defer load.StopClean(t)
	change(m)
	for _, w := range workloads {
		w.Agent.WaitForLog("spiffe://new.example/")
	}
	m.Serve.WaitForLog("the old trust domain is no longer accepted")
	testbed.Eventually(t, func() error { return wantError(callWithCertificate(t, m, ledger, "old.example"), "tls:") })
	testbed.Must(t, errors.Join(callWithCertificate(t, m, ledger, "new.example"), asAsked()))

	// A join token from before the change gives an identity in the new domain.
	late := m.Add(testbed.WorkloadOptions{Name: "late", ServiceAccount: "till", Unlisted: true})
	late.TokenFile = till.TokenFile
	late.StartAgent()
	late.Agent.WaitForLog("spiffe://new.example/ns/default/sa/till")
}

// callWithCertificate calls a workload as the till of a trust domain, with a certificate from the mesh's own CA.
func callWithCertificate(t *testing.T, m *testbed.Mesh, to *testbed.Workload, trustDomain string) error {
	root, err := ca.Load(t.Context(), ca.StateFolder(m.StateDir))
	testbed.Must(t, err)
	key, keyPEM, err := pki.NewKey()
	testbed.Must(t, err)
	chain, err := root.Issue(spiffe.Identity{Namespace: "default", ServiceAccount: "till"}, trustDomain, key.Public(), time.Hour)
	testbed.Must(t, err)
	pair, err := tls.X509KeyPair([]byte(strings.Join(chain, "\n")), keyPEM)
	testbed.Must(t, err)
	// Under TLS 1.2 a refused certificate fails the handshake itself.
	config := &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{pair}, MaxVersion: tls.VersionTLS12}
	client := &http.Client{Transport: &http.Transport{DialContext: m.DialContext, DisableKeepAlives: true, TLSClientConfig: config}}
	reply, err := testbed.Send(client, http.MethodGet, "https://"+to.Addr(8080))
	if err == nil && reply.Status != http.StatusOK {
		err = fmt.Errorf("as %s, the status is %d", trustDomain, reply.Status)
	}
	return err
}
