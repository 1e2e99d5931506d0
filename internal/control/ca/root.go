package ca

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"time"

	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/spiffe"
)

const (
	rootLifetime = 10 * 365 * 24 * time.Hour
	// clockSkew is how far a certificate is backdated, for peers whose clocks run behind.
	clockSkew = 2 * time.Minute
)

// Material is what a CA signs with, as PEM.
type Material struct {
	Cert  []byte // the signing certificate
	Key   []byte // its private key
	Chain []byte // from Cert up to a root; may be empty if Cert is one
	Roots []byte // all that workloads are to trust
}

// NewMaterial makes a self-signed root.
func NewMaterial() (Material, error) {
	key, keyPEM, err := pki.NewKey()
	if err != nil {
		return Material{}, err
	}
	now := time.Now()
	template := &x509.Certificate{
		// Roots of two meshes can share a bundle only if their names differ.
		Subject:   pkix.Name{Organization: []string{"telltale"}, CommonName: "telltale root " + rand.Text()[:8]},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(rootLifetime),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Material{}, err
	}
	return Material{Cert: pki.EncodeCertificate(der), Key: keyPEM, Roots: pki.EncodeCertificate(der)}, nil
}

// Root is Material that has been checked and can sign.
type Root struct {
	material Material
	key      crypto.Signer
	path     []*x509.Certificate // the signing certificate first, its root last
	roots    []*x509.Certificate
	serving  servingCertificate // guarded by the Authority that signs with it
}

// Parse checks that the key fits the certificate, that it may sign, and that it leads to one of the roots.
func (m Material) Parse() (*Root, error) {
	pair, err := tls.X509KeyPair(m.Cert, m.Key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", pki.CertFile, pki.KeyFile, err)
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	if usage := pair.Leaf.KeyUsage; !ok || !pair.Leaf.IsCA || usage != 0 && usage&x509.KeyUsageCertSign == 0 {
		return nil, fmt.Errorf("%s is not allowed to sign certificates", pki.CertFile)
	}
	roots, err := pki.ParseCertificates(m.Roots)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pki.RootFile, err)
	}
	// A PEM reader skips a block that is cut short, and workloads would then lose that root.
	if begun := bytes.Count(m.Roots, []byte("-----BEGIN CERTIFICATE-----")); begun > len(roots) {
		return nil, fmt.Errorf("%s: one of its %d certificates is cut short or garbled", pki.RootFile, begun)
	}
	chain, err := pki.ParseCertificates(slices.Concat(m.Cert, []byte("\n"), m.Chain))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pki.ChainFile, err)
	}
	root := &Root{material: m, key: key, roots: roots}
	paths, err := pair.Leaf.Verify(x509.VerifyOptions{
		Roots: poolOf(roots), Intermediates: poolOf(chain), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	if err != nil {
		return nil, fmt.Errorf("%s does not lead through %s to %s: %w", pki.CertFile, pki.ChainFile, pki.RootFile, err)
	}
	root.path = paths[0]
	return root, nil
}

// anchor returns the root that the signing certificate leads to.
func (r *Root) anchor() *x509.Certificate { return r.path[len(r.path)-1] }

// FirstToExpire returns the certificate, from the signing one up to its root, whose end is the end of signing.
func (r *Root) FirstToExpire() *x509.Certificate {
	return slices.MinFunc(r.path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
}

// Issue signs a workload's certificate. It returns the leaf and then any intermediates, as PEM.
func (r *Root) Issue(id spiffe.Identity, trustDomain string, public crypto.PublicKey, lifetime time.Duration) ([]string, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	template := &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
	template.URIs = append(template.URIs, id.URI(trustDomain))
	chain, err := r.sign(template, public, lifetime)
	encoded := make([]string, len(chain))
	for i, der := range chain {
		encoded[i] = string(pki.EncodeCertificate(der))
	}
	return encoded, err
}

// sign fills in what every leaf has. No leaf outlives a certificate above it.
func (r *Root) sign(template *x509.Certificate, public crypto.PublicKey, lifetime time.Duration) ([][]byte, error) {
	now := time.Now()
	template.NotBefore, template.NotAfter = now.Add(-clockSkew), now.Add(lifetime)
	template.KeyUsage = x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment
	template.BasicConstraintsValid = true
	for _, above := range r.path {
		if !above.NotAfter.After(now) {
			return nil, fmt.Errorf("the CA certificate %q expired at %s", above.Subject, above.NotAfter.Format(time.RFC3339))
		}
		if above.NotAfter.Before(template.NotAfter) {
			template.NotAfter = above.NotAfter
		}
	}
	leaf, err := x509.CreateCertificate(rand.Reader, template, r.path[0], public, r.key)
	if err != nil {
		return nil, err
	}
	chain := [][]byte{leaf}
	for _, intermediate := range r.path[:len(r.path)-1] {
		chain = append(chain, intermediate.Raw)
	}
	return chain, nil
}

func encodeCertificates(certificates []*x509.Certificate) (text []byte) {
	for _, certificate := range certificates {
		text = append(text, pki.EncodeCertificate(certificate.Raw)...)
	}
	return text
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
