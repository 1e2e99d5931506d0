// Package roothint lets an agent tell the control plane which roots it trusts, before it is shown a certificate.
//
// While the mesh changes its root, some agents know only the old one and some only the new. A hint travels
// as an ALPN protocol that no server selects. It proves nothing: it only picks the certificate to show.
package roothint

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
)

// Of returns the hint for a root. It stays the same when the root is renewed with the same key.
func Of(root *x509.Certificate) string {
	sum := sha256.Sum256(root.RawSubjectPublicKeyInfo)
	return fmt.Sprintf("telltale-root-%x", sum[:8])
}
