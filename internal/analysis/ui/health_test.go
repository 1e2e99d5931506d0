package ui_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"telltale/internal/protocol/pki"
	"telltale/test/testbed"
)

// openServer opens the live page, at the view that fragment names.
func openServer(t *testing.T, s *testbed.Serve, fragment string) *tab {
	t.Helper()
	home := "http://" + s.HTTPAddr + "/"
	return open(t, home+"ui/#"+fragment, home)
}

// serveShop starts a server with the sound shop, and connects the proxy of web.
func serveShop(t *testing.T, args ...string) *testbed.Serve {
	t.Helper()
	s := testbed.NewServe(t, append(args, "--grace", "0")...)
	s.Write("shop.yaml", soundShop(t))
	s.Start()
	connect(t, s, "sidecar", "web", "10.0.0.2", "")
	return s
}

func (b *tab) isLive() {
	b.t.Helper()
	b.shows("#connection .good", "live")
}

func TestNothingIsGreenWhileTheServerHangs(t *testing.T) {
	t.Parallel()
	s := serveShop(t)
	b := openServer(t, s, "")
	b.isLive()
	b.shows(webBox+" .good", "synced")

	s.Signal(syscall.SIGSTOP)
	defer s.Signal(syscall.SIGCONT)
	b.shows("#connection .error", "not answering")
	b.shows("#stale", "may no longer be true")
	b.shows(webBox, "unknown")
	b.counts(".good", 0)
	b.shoot("hung")

	s.Signal(syscall.SIGCONT)
	b.isLive()
	b.counts("#stale[hidden]", 1)
}

func TestThePageSaysThatTheAPIServerIsGone(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartKube(t)
	s := testbed.NewServe(t)
	s.Process = testbed.Start(t, "serve", exec.Command(testbed.Binary(t), "serve", "--kubeconfig", cluster.Kubeconfig, "--read-only",
		"--xds-addr", s.XDSAddr, "--xds-tls-addr", "", "--http-addr", s.HTTPAddr))
	s.Eventually(func() error {
		_, err := s.Get("/ready")
		return err
	})
	b := openServer(t, s, "")
	b.isLive()
	cluster.APIServer.Kill()
	b.shows("#notices .error", "API server")
	b.shows("#connection .error", "problem")
	b.shoot("no-api-server")
}

// writeCA writes a folder in the layout of --ca-dir, with a root that ends at the given time.
func writeCA(t *testing.T, end time.Time) (dir string) {
	t.Helper()
	key, keyPEM, err := pki.NewKey()
	testbed.Must(t, err)
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "brief"}, NotBefore: end.Add(-time.Hour), NotAfter: end, IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, key.Public(), key)
	testbed.Must(t, err)
	dir = t.TempDir()
	testbed.WriteFile(t, filepath.Join(dir, pki.KeyFile), string(keyPEM))
	for _, name := range []string{pki.CertFile, pki.RootFile} {
		testbed.WriteFile(t, filepath.Join(dir, name), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	}
	return dir
}

func TestThePageSaysThatTheCAHasExpired(t *testing.T) {
	t.Parallel()
	testbed.Binary(t) // built first, since serve refuses to start with a CA that has already expired
	s := serveShop(t, "--ca-dir", writeCA(t, time.Now().Add(testbed.Patience/2)))
	b := openServer(t, s, "")
	b.shows("#notices .error", "CA certificate", "expired")
	b.shows("#connection .error", "problem")
	b.shoot("expired")
}

const filterAfterRouter = `apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: late-cors, namespace: shop}
spec:
  workloadSelector: {labels: {app: orders}}
  configPatches:
  - applyTo: HTTP_FILTER
    match:
      context: SIDECAR_INBOUND
      listener: {filterChain: {filter: {subFilter: {name: envoy.filters.http.router},
        name: envoy.filters.network.http_connection_manager}}}
    patch:
      operation: INSERT_AFTER
      value: {name: cors, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors}}
`

func TestARejectedEnvoyFilterShowsWithNoProxyOfItsConnected(t *testing.T) {
	t.Parallel()
	s := serveShop(t)
	b := openServer(t, s, "problems=true")
	b.isLive()
	b.shows("#list", "Nothing passes the filters")

	s.Write("filter.yaml", filterAfterRouter)
	b.shows(ordersBox+" .chip.error", "late-cors")
	b.shows(".chain .finding.error", "must be last", "filter.yaml:13")
	b.shows("#connection .error", "problem")
	b.shoot("rejected-filter")
	if output, code := s.Ask("wait"); code != 1 || !strings.Contains(output, "EnvoyFilter shop/late-cors") {
		t.Errorf("wait does not agree with the page, and exits with %d: %s", code, output)
	}

	s.Write("filter.yaml", strings.Replace(filterAfterRouter, "INSERT_AFTER", "INSERT_BEFORE", 1))
	b.shows("#list", "Nothing passes the filters")
	b.isLive()
}

// "live" promises that the findings have caught up, so they are read once it shows, with no further wait.
func TestAWorkloadEditShowsWithItsFindings(t *testing.T) {
	t.Parallel()
	s := serveShop(t)
	b := openServer(t, s, "")
	b.isLive()
	const brokenLinksOnceLive = `document.querySelector("#connection .good") && document.querySelectorAll(".wire").length > 0
		? document.querySelectorAll(".wire.broken").length : "not live"`
	brokenLinks := func(want string) {
		t.Helper()
		b.until(brokenLinksOnceLive, "a count", func(got string) bool {
			if got != "not live" && got != want {
				t.Fatalf("the live page shows %s broken links, want %s", got, want)
			}
			return got == want
		})
	}
	s.Write("shop.yaml", strings.Replace(soundShop(t), "app: reviews, version: v2", "app: reviews, version: v22", 1))
	b.shows(".node.missing", "no endpoints")
	brokenLinks("2")
	b.shows(".chain .finding", "empty-subset")

	s.Write("shop.yaml", soundShop(t))
	b.counts(".node.missing", 0)
	brokenLinks("0")
}
