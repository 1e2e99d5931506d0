package server

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	securityapi "istio.io/api/security/v1alpha1"

	"telltale/internal/control/ca"
	"telltale/internal/control/health"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/spiffe"
	"telltale/internal/source/files"
	"telltale/test/testbed"
)

// run serves until the test ends. The function returned reads the log.
func run(t *testing.T, options Options) (*Server, func() string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testbed.Must(t, err)
	options.Logger = slog.New(slog.NewTextHandler(log, nil))
	s, err := New(t.Context(), options)
	testbed.Must(t, err)
	ended := make(chan error)
	go func() { ended <- s.Run(t.Context()) }()
	t.Cleanup(func() { testbed.Must(t, errors.Join(<-ended, log.Close())) })
	return s, func() string {
		text, err := os.ReadFile(log.Name())
		testbed.Must(t, err)
		return string(text)
	}
}

func (s *Server) askForCertificate(t *testing.T) (*x509.Certificate, error) {
	t.Helper()
	token, err := s.authority.Latest().NewToken(spiffe.Identity{Namespace: "shop", ServiceAccount: "cart"}, time.Now().Add(time.Hour))
	testbed.Must(t, err)
	key, _, err := pki.NewKey()
	testbed.Must(t, err)
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	testbed.Must(t, err)
	config := &tls.Config{ServerName: pki.ServerName, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(s.authority.RootsPEM())
	conn, err := grpc.NewClient("passthrough:///"+s.Addresses().TLS,
		grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(config)))
	testbed.Must(t, err)
	defer conn.Close()
	answer, err := securityapi.NewIstioCertificateServiceClient(conn).CreateCertificate(
		metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token),
		&securityapi.IstioCertificateRequest{Csr: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr}))})
	if err != nil {
		return nil, err
	}
	chain, err := pki.ParseCertificates([]byte(answer.GetCertChain()[0]))
	testbed.Must(t, err)
	return chain[0], nil
}

// A certificate of the default trust domain would slip past every DENY that names its workload.
func TestNothingIsSignedUntilTheTrustDomainIsKnown(t *testing.T) {
	const meshConfig = `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, ` +
		`data: {mesh: "trustDomain: corp.example"}`
	dir := t.TempDir()
	testbed.WriteFile(t, filepath.Join(dir, "mesh.yaml"), meshConfig)
	testbed.WriteFile(t, filepath.Join(dir, "other.yaml"), "kind: [")
	s, _ := run(t, Options{Source: files.NewFolder(dir, resource.Options{}), TLSAddr: "127.0.0.1:0"})
	if _, err := s.askForCertificate(t); status.Code(err) != codes.Unavailable {
		t.Errorf("with the mesh config unread, the answer is %v", err)
	}

	// Another broken file keeps proxies from their config, but need not cost them their certificates.
	testbed.WriteFile(t, filepath.Join(dir, "mesh.yaml"), meshConfig+"}")
	testbed.Eventually(t, func() error {
		certificate, err := s.askForCertificate(t)
		if err == nil && certificate.URIs[0].Host != "corp.example" {
			t.Fatalf("signed %s", certificate.URIs[0])
		}
		return err
	})
}

// quiet is a source with no objects.
type quiet struct{}

func (quiet) Run(_ context.Context, emit func(resource.Update)) error {
	emit(resource.Update{})
	return nil
}

func (quiet) CatchUp(context.Context) error { return nil }

func TestTheEndOfTheCAIsAnnouncedAndThenFailsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, keyPEM, err := pki.NewKey()
		testbed.Must(t, err)
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "brief"}, NotBefore: time.Now(), NotAfter: time.Now().Add(10 * time.Hour),
			IsCA: true, BasicConstraintsValid: true,
		}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		testbed.Must(t, err)
		root, store := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), ca.Memory()
		testbed.Must(t, store.Create(t.Context(), ca.Material{Cert: root, Key: keyPEM, Roots: root}))

		log, err := os.Create(filepath.Join(t.TempDir(), "log"))
		testbed.Must(t, err)
		defer log.Close() //nolint:errcheck // it is read by name
		// The server gets its CA without the TLS port, since a socket would stop the test's clock.
		s, err := New(t.Context(), Options{Source: quiet{}, CA: ca.Options{Store: store}, Logger: slog.New(slog.NewTextHandler(log, nil))})
		testbed.Must(t, errors.Join(err, s.openCA(t.Context())))
		s.attachExpiry()
		go s.Run(t.Context()) //nolint:errcheck // it ends with the test

		for _, step := range []struct {
			after time.Duration
			want  string
		}{
			{7 * time.Hour, "ok true, told false, WARN 0, ERROR 0, /ready 200"},
			{2 * time.Hour, "ok true, told true, WARN 1, ERROR 0, /ready 200"},
			{time.Hour, "ok false, told true, WARN 1, ERROR 1, /ready 503"},
		} {
			time.Sleep(step.after)
			outcome := s.health.Wait(t.Context(), health.WaitOptions{})
			synctest.Wait()
			logged, err := os.ReadFile(log.Name())
			testbed.Must(t, err)
			count := func(level string) int { return strings.Count(string(logged), level+` msg="the CA certificate`) }
			ready := httptest.NewRecorder()
			s.routes.ServeHTTP(ready, httptest.NewRequest(http.MethodGet, "/ready", nil))
			got := fmt.Sprintf("ok %v, told %v, WARN %d, ERROR %d, /ready %d",
				outcome.OK, outcome.CAExpiry != nil, count("WARN"), count("ERROR"), ready.Code)
			if got != step.want {
				t.Errorf("got %s, want %s", got, step.want)
			}
		}
	})
}
