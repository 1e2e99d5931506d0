package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"path/filepath"
	"testing"
	"time"
)

// CA is an operator's own, as PEM.
type CA struct {
	Cert, Key, Root string

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewCA makes an intermediate under parent, or a root if parent is nil.
func NewCA(t testing.TB, parent *CA, name string, lifetime time.Duration) *CA {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	return certify(t, parent, name, lifetime, key)
}

// Extended returns a root with the same name and key, and another end.
func (c *CA) Extended(t testing.TB, lifetime time.Duration) *CA {
	t.Helper()
	return certify(t, nil, c.certificate.Subject.CommonName, lifetime, c.key)
}

func certify(t testing.TB, parent *CA, name string, lifetime time.Duration, key *ecdsa.PrivateKey) *CA {
	t.Helper()
	c := &CA{key: key, certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(lifetime),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	if parent == nil {
		parent = c
	}
	der, err := x509.CreateCertificate(rand.Reader, c.certificate, parent.certificate, key.Public(), parent.key)
	Must(t, err)
	c.certificate, err = x509.ParseCertificate(der)
	Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)
	c.Cert = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	c.Key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	c.Root = parent.Cert
	return c
}

// Write puts the CA into a folder in Istio's cacerts layout, one file after another.
func (c *CA) Write(t testing.TB, dir string) {
	t.Helper()
	for name, content := range map[string]string{"ca-cert.pem": c.Cert, "ca-key.pem": c.Key, "root-cert.pem": c.Root} {
		WriteFile(t, filepath.Join(dir, name), content)
	}
}
