package e2e

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"telltale/internal/agent/sds"
	"telltale/internal/control/ca"
	"telltale/internal/envoy/compiled"
	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/spiffe"
	"telltale/test/testbed"
)

// With a connection a request, every request checks both certificates.
const freshConnections = `
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: ledger, namespace: default}
spec:
  host: ledger
  trafficPolicy: {connectionPool: {http: {maxRequestsPerConnection: 1}}}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: ledger, namespace: default}
spec:
  hosts: [ledger]
  http: [{route: [{destination: {host: ledger}}], retries: {attempts: 0}}]
`

func TestCertificatesRotateUnderLoadAcrossARestart(t *testing.T) {
	t.Parallel()
	// Renewal begins with nearly half of this left, which must cover a restart on a busy machine.
	const lifetime = 24 * time.Second
	m := ledgerMesh(t, "--cert-lifetime", lifetime.String())
	m.Write("connections.yaml", freshConnections)
	workloads := m.JoinAll(testbed.WorkloadOptions{Name: "till"}, testbed.WorkloadOptions{Name: "ledger"})
	till, ledger := workloads[0], workloads[1]
	ledger.EchoHTTP(8080)
	testbed.Eventually(t, till.Expect(http.StatusOK, ledgerURL))
	for _, w := range workloads {
		testbed.Must(t, os.Remove(w.TokenFile)) // from here on, the certificate is the proof
	}

	load := testbed.StartLoad(t, 2, 25*time.Millisecond, till.Expect(http.StatusOK, ledgerURL))
	m.Restart()
	// Past this, a request can succeed only on certificates from after the restart.
	expired := time.Now().Add(lifetime)
	for _, w := range workloads {
		w.Agent.Eventually(func() error {
			if got := strings.Count(w.Agent.Log(), "got a certificate"); got < 3 || time.Now().Before(expired) {
				return fmt.Errorf("%s has had %d certificates", w.Name, got)
			}
			return nil
		})
	}
	testbed.Must(t, till.Expect(http.StatusOK, ledgerURL)())
	load.StopClean(t)
	m.Wait()
}

// This is the rotation test's control: an expired certificate does fail requests.
func TestAnExpiredCertificateIsReplacedByTheToken(t *testing.T) {
	t.Parallel()
	m := ledgerMesh(t, "--cert-lifetime", "3s")
	m.Write("connections.yaml", freshConnections)
	ledger := m.Join(testbed.WorkloadOptions{Name: "ledger"})
	ledger.EchoHTTP(8080)
	testbed.Eventually(t, ledger.Expect(http.StatusOK, ledgerURL))
	m.Serve.Kill()
	testbed.Eventually(t, ledger.Expect(http.StatusServiceUnavailable, ledgerURL))
	testbed.Eventually(t, func() error { return wantError(ledger.Ready(), "the certificate expired") })
	m.StartServe()
	ledger.WaitReady()
	testbed.Eventually(t, ledger.Expect(http.StatusOK, ledgerURL))
}

func TestAnAgentThatCannotProveItsIdentityStops(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{})
	material, err := ca.NewMaterial()
	testbed.Must(t, err)
	stranger, err := material.Parse()
	testbed.Must(t, err)
	foreign, err := stranger.NewToken(spiffe.Identity{Namespace: "default", ServiceAccount: "till"}, time.Now().Add(time.Hour))
	testbed.Must(t, err)
	forged := filepath.Join(t.TempDir(), "token")
	testbed.WriteFile(t, forged, foreign)

	for token, want := range map[string]string{
		m.Token("default", "till", "--ttl", "1ns"): "the join token expired",
		forged:                      "the join token was not signed by this CA",
		m.Token("other", "till"):    `proved the identity other/till but asked for "spiffe://cluster.local/ns/default/sa/till"`,
		m.Token("default", "guest"): "proved the identity default/guest but asked for",
	} {
		w := m.Add(testbed.WorkloadOptions{
			Name: "till", Unlisted: true, Args: []string{"--root-cert", filepath.Join(m.StateDir, "ca", "root-cert.pem")},
		})
		w.TokenFile = token
		w.StartAgent()
		if code, log := w.Agent.Wait(), w.Agent.Log(); code != 2 || !strings.Contains(log, want) {
			t.Errorf("the agent ended with %d and said %q, want 2 and %q", code, log, want)
		}
	}
}

func TestAKeptCertificateReplacesTheToken(t *testing.T) {
	t.Parallel()
	m, dir := testbed.NewMesh(t, testbed.MeshOptions{}), t.TempDir()
	till := m.Join(testbed.WorkloadOptions{Name: "till", Args: []string{"--cert-dir", dir}})
	key, err := os.ReadFile(filepath.Join(dir, "key.pem"))
	testbed.Must(t, err)
	if info, err := os.Stat(filepath.Join(dir, "identity.json")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the kept key: %v, %v", info, err)
	}
	if line := strings.Split(string(key), "\n")[1]; strings.Contains(till.Agent.Log()+m.Serve.Log(), line) {
		t.Error("the private key is in a log")
	}
	till.Agent.Stop()
	testbed.Must(t, os.Remove(till.TokenFile))
	till.StartAgent()
	till.WaitReady()
}

func TestAGatewayCannotAskForAnotherNamespacesSecret(t *testing.T) {
	t.Parallel()
	site, err := ca.NewMaterial()
	testbed.Must(t, err)
	s := testbed.NewServe(t)
	s.Write("secure.yaml", fmt.Sprintf(tlsGateway, site.Cert, site.Key))
	s.Start()
	for namespace, want := range map[string]int{"shop": 1, "other": 0} {
		for _, name := range []string{"kubernetes://site", "kubernetes://shop/site"} {
			proxy := testbed.DialXDS(t, s.TLSAddr, true, gatewayNode("ingress", namespace), provenAs(t, s, namespace))
			proxy.Subscribe(compiled.Secret, name)
			if r, err := proxy.Recv(); err != nil || len(r.Resources) != want {
				t.Errorf("a gateway in %s asked for %s and got %d secrets, %v; want %d", namespace, name, len(r.Resources), err, want)
			}
		}
	}
}

const greeting = `
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: greeting, namespace: shop}
spec:
  hosts: ["*"]
  gateways: [secure]
  http: [{directResponse: {status: 200}}]
`

func TestAGatewayCertificateIsReplacedLive(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Files: map[string]string{"greeting.yaml": greeting}})
	install := func() sds.Bundle {
		site, err := sds.SelfSigned(spiffe.Identity{Namespace: "shop", ServiceAccount: "site"}, "test")
		testbed.Must(t, err)
		m.Write("secure.yaml", fmt.Sprintf(tlsGateway, site.Chain, site.Key))
		return site
	}
	first := install()
	ingress := m.Join(testbed.WorkloadOptions{Name: "ingress", Namespace: "shop", Router: true, Labels: map[string]string{"istio": "ingress"}})
	// The test compares the certificate itself, which is stricter than verifying it.
	client := &http.Client{Transport: &http.Transport{
		DialContext: m.DialContext, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	shows := func(sites ...sds.Bundle) func() error {
		return func() error {
			response, err := client.Get("https://" + ingress.Addr(8443))
			if err != nil {
				return err
			}
			defer func() { _ = response.Body.Close() }()
			for _, site := range sites {
				if want, _ := pki.ParseCertificates(site.Chain); response.StatusCode == http.StatusOK &&
					bytes.Equal(want[0].Raw, response.TLS.PeerCertificates[0].Raw) {
					return nil
				}
			}
			return fmt.Errorf("%s under a certificate from %s", response.Status, response.TLS.PeerCertificates[0].Issuer)
		}
	}
	testbed.Eventually(t, shows(first))
	second := install()
	load := testbed.StartLoad(t, 1, time.Millisecond, shows(first, second))
	testbed.Eventually(t, shows(second))
	m.Wait()
	load.StopClean(t)

	dump, err := m.Ask("proxy-config", "secret", ingress.ProxyName(), "-o", "json")
	wantInPage(t, dump, err, "kubernetes://site")
	if encodedKeyStart := "LS0tLS1CRUdJTiBQUklWQVRF"; strings.Contains(dump, encodedKeyStart) || strings.Contains(dump, "PRIVATE KEY") {
		t.Errorf("proxy-config shows a private key:\n%s", dump)
	}
}
