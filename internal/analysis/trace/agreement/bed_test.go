package agreement

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/big"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"telltale/test/testbed"
)

// bed is one set of Envoys, in network namespaces, that every generated mesh is served to in turn.
type bed struct {
	*testbed.Mesh
	t                testing.TB
	callers, servers []*testbed.Workload // the last of each has no proxy
	gate             *testbed.Workload
	key, otherKey    *ecdsa.PrivateKey
}

func newBed(t testing.TB) *bed {
	b := &bed{t: t, key: newKey(t), otherKey: newKey(t)}
	certificate, secret := selfSigned(t, b.otherKey)
	// Some routes lead to an undefined subset on purpose, and must not be held for it.
	b.Mesh = testbed.NewMesh(t, testbed.MeshOptions{
		Capture: true, Args: []string{"--grace", "0s"}, Files: map[string]string{"fixed.yaml": secret + fixedMesh},
	})
	web := func(version string) testbed.WorkloadOptions {
		return testbed.WorkloadOptions{
			Name: "web-" + version, Namespace: "shop", NoProxy: version == "bare", Labels: map[string]string{"app": "web", "version": version},
		}
	}
	all := b.JoinAll(
		testbed.WorkloadOptions{Name: "ann", Namespace: "red"}, testbed.WorkloadOptions{Name: "bob", Namespace: "blue"},
		testbed.WorkloadOptions{Name: "plain", Namespace: "red", NoProxy: true},
		web("v1"), web("v2"), web("bare"),
		testbed.WorkloadOptions{Name: "gate", Namespace: "edge", Router: true, Labels: map[string]string{"istio": "ingressgateway"}},
	)
	b.callers, b.servers, b.gate = all[:3], all[3:6], all[6]
	for _, w := range b.servers {
		for port := 8080; port <= 8082; port++ {
			w.EchoHTTP(port)
		}
		w.EchoTCP(9000)
		server := &http.Server{Handler: testbed.EchoHandler(w.Name), ReadHeaderTimeout: testbed.Patience, ErrorLog: log.New(io.Discard, "", 0)}
		listener := tls.NewListener(w.Listen(t, w.Addr(9443)), &tls.Config{Certificates: []tls.Certificate{certificate}})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { _ = server.Close() })
	}
	// A caller whose Sidecar hides far.example is passed through to its address.
	b.Configure(t, "address add "+farIP+"/32 dev hub")
	far := &http.Server{Handler: testbed.EchoHandler(farIP + ":80"), ReadHeaderTimeout: testbed.Patience, Protocols: &http.Protocols{}}
	far.Protocols.SetHTTP1(true)
	far.Protocols.SetUnencryptedHTTP2(true)
	listener := b.Listen(t, farIP+":80")
	go func() { _ = far.Serve(listener) }()
	t.Cleanup(func() { _ = far.Close() })
	return b
}

func (b *bed) addresses() []string {
	return []string{b.callers[0].IP, b.callers[1].IP, b.callers[2].IP, b.gate.IP}
}

// serve returns once every Envoy acts on the manifests, so that no request needs a second try.
func (b *bed) serve(manifests string) {
	b.Apply("generated.yaml", manifests)
	for _, w := range []*testbed.Workload{b.callers[0], b.callers[1], b.servers[0], b.servers[1], b.gate} {
		testbed.Eventually(b.t, func() error {
			stats, err := testbed.Fetch(w.Admin.Client, "http://"+w.Admin.Addr+"/stats?filter=total_listeners_warming|warming_clusters")
			if err == nil && strings.Count(stats, ": 0\n") != 2 {
				err = fmt.Errorf("%s is warming: %s", w.Name, stats)
			}
			return err
		})
	}
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testbed.Must(t, err)
	return key
}

func (b *bed) jwks() string {
	text, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: b.key.Public(), Algorithm: "ES256"}}})
	testbed.Must(b.t, err)
	return string(text)
}

func sign(t testing.TB, key *ecdsa.PrivateKey, claims string) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	testbed.Must(t, err)
	signed, err := signer.Sign([]byte(claims))
	testbed.Must(t, err)
	token, err := signed.CompactSerialize()
	testbed.Must(t, err)
	return token
}

// selfSigned returns a certificate, and a Secret with it for the gateway.
func selfSigned(t testing.TB, key *ecdsa.PrivateKey) (tls.Certificate, string) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{"shop.example"}, NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testbed.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	testbed.Must(t, err)
	return tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}, fmt.Sprintf(
		"apiVersion: v1\nkind: Secret\nmetadata: {name: public, namespace: edge}\nstringData: {tls.crt: %q, tls.key: %q}\n",
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
}
