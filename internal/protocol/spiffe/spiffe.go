// Package spiffe says who a workload is, and how a certificate names it.
package spiffe

import (
	"crypto/x509"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// DefaultTrustDomain is Istio's.
const DefaultTrustDomain = "cluster.local"

// Identity is who a workload is.
type Identity struct {
	Namespace      string `json:"namespace"`
	ServiceAccount string `json:"serviceAccount"`
}

func (id Identity) String() string { return id.Namespace + "/" + id.ServiceAccount }

var (
	namespaceName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	accountName   = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$`)
)

// Validate refuses names that Kubernetes would, which keeps them from reshaping a SPIFFE id.
func (id Identity) Validate() error {
	if !namespaceName.MatchString(id.Namespace) {
		return fmt.Errorf("%q is not a namespace: use up to 63 lower-case letters, digits and '-'", id.Namespace)
	}
	if !accountName.MatchString(id.ServiceAccount) {
		return fmt.Errorf("%q is not a service account: use lower-case letters, digits, '-' and '.'", id.ServiceAccount)
	}
	return nil
}

// URI returns the identity's SPIFFE id.
func (id Identity) URI(trustDomain string) *url.URL {
	return &url.URL{Scheme: "spiffe", Host: trustDomain, Path: "/ns/" + id.Namespace + "/sa/" + id.ServiceAccount}
}

// Check returns a PermissionDenied error unless a node's claim agrees with id. A node need not name its service account.
func (id Identity) Check(namespace, serviceAccount string) error {
	if namespace != id.Namespace {
		return status.Errorf(codes.PermissionDenied, "the node claims the namespace %q but proved the identity %s", namespace, id)
	}
	if serviceAccount != "" && serviceAccount != id.ServiceAccount {
		return status.Errorf(codes.PermissionDenied, "the node claims the service account %q but proved the identity %s", serviceAccount, id)
	}
	return nil
}

// Parse reads the identity in a SPIFFE id.
func Parse(uri *url.URL) (Identity, error) {
	parts := strings.Split(uri.Path, "/")
	if uri.Scheme != "spiffe" || len(parts) != 5 || parts[1] != "ns" || parts[3] != "sa" {
		return Identity{}, fmt.Errorf("%q is not of the form spiffe://DOMAIN/ns/NAMESPACE/sa/ACCOUNT", uri)
	}
	id := Identity{parts[2], parts[4]}
	return id, id.Validate()
}

// IdentityOf reads the identity and trust domain in a certificate. It verifies nothing.
func IdentityOf(certificate *x509.Certificate) (id Identity, trustDomain string, err error) {
	if len(certificate.URIs) != 1 {
		return Identity{}, "", fmt.Errorf("the certificate has %d URI names, not one", len(certificate.URIs))
	}
	id, err = Parse(certificate.URIs[0])
	return id, certificate.URIs[0].Host, err
}
