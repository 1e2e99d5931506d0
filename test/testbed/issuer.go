package testbed

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// PrivateIssuer serves JWT keys over HTTPS, under a certificate that no system trusts.
type PrivateIssuer struct {
	*httptest.Server
	// Certificate is the server's, as PEM.
	Certificate string
	// Keys are what it serves, in the form {"ID": "CERTIFICATE"}.
	Keys string
	// Authorization is a header with a good token of the issuer "private".
	Authorization string
}

// StartPrivateIssuer serves on the listener until the test ends.
func StartPrivateIssuer(t testing.TB, listener net.Listener) *PrivateIssuer {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{listener.Addr().(*net.TCPAddr).IP}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(t, err)
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	keys, err := json.Marshal(map[string]string{"one": certificate})
	Must(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: jose.JSONWebKey{Key: key, KeyID: "one"}}, nil)
	Must(t, err)
	token, err := jwt.Signed(signer).Claims(jwt.Claims{Issuer: "private", Subject: "me"}).Serialize()
	Must(t, err)

	server := &httptest.Server{
		Listener: listener, TLS: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}},
		Config: &http.Server{
			Handler:           http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(keys) }),
			ReadHeaderTimeout: Patience, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo),
		},
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	return &PrivateIssuer{server, certificate, string(keys), "Authorization: Bearer " + token}
}
