package ca

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"telltale/internal/protocol/jointoken"
	"telltale/internal/protocol/spiffe"
)

// Authenticator turns a bearer token that is not a join token into an identity, as Kubernetes' TokenReview does.
// Its error is shown to the caller, and so must not quote the token.
type Authenticator interface {
	Authenticate(ctx context.Context, token string) (spiffe.Identity, error)
}

// Authenticate returns the identity that the caller of a gRPC method proves, by a client certificate or else
// by a bearer token. The error is an Unauthenticated status that says what was wrong with each.
func (a *Authority) Authenticate(ctx context.Context) (spiffe.Identity, error) {
	var info credentials.TLSInfo
	if caller, ok := peer.FromContext(ctx); ok {
		info, _ = caller.AuthInfo.(credentials.TLSInfo)
	}
	if !info.State.HandshakeComplete {
		return spiffe.Identity{}, status.Error(codes.Unauthenticated, "an identity can be proved only on the TLS port")
	}
	var reasons []string
	if chain := info.State.PeerCertificates; len(chain) > 0 {
		id, err := a.VerifyCertificate(chain)
		if err == nil {
			return id, nil
		}
		reasons = append(reasons, "the client certificate is refused: "+err.Error())
	}
	if token := bearerToken(ctx); token != "" {
		id, err := a.VerifyToken(ctx, token)
		if err == nil {
			return id, nil
		}
		reasons = append(reasons, err.Error())
	}
	if len(reasons) == 0 {
		reasons = []string{"the caller showed neither a certificate nor a token"}
	}
	return spiffe.Identity{}, status.Error(codes.Unauthenticated, strings.Join(reasons, "; "))
}

func bearerToken(ctx context.Context) string {
	for _, value := range metadata.ValueFromIncomingContext(ctx, "authorization") {
		if scheme, token, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Bearer") {
			return token
		}
	}
	return ""
}

// VerifyCertificate checks a client's chain, leaf first, as of now: a connection may outlive its certificate.
func (a *Authority) VerifyCertificate(chain []*x509.Certificate) (spiffe.Identity, error) {
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: poolOf(a.keys.Load().roots()), Intermediates: poolOf(chain[1:]),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return spiffe.Identity{}, err
	}
	id, trustDomain, err := spiffe.IdentityOf(chain[0])
	if err != nil {
		return spiffe.Identity{}, err
	}
	// An operator's root may serve other meshes too.
	if !slices.Contains(a.trustDomains(), trustDomain) {
		return spiffe.Identity{}, fmt.Errorf("its trust domain %q is not this mesh's, nor among trustDomainAliases", trustDomain)
	}
	return id, nil
}

// VerifyToken checks a join token, or any other token that an Authenticator knows.
func (a *Authority) VerifyToken(ctx context.Context, token string) (spiffe.Identity, error) {
	id, err := a.verifyJoinToken(ctx, token)
	if !errors.Is(err, jointoken.ErrNotJoinToken) {
		return id, err
	}
	for _, authenticator := range a.options.Authenticators {
		if id, err = authenticator.Authenticate(ctx, token); err == nil {
			return id, id.Validate()
		}
	}
	return spiffe.Identity{}, err
}

// verifyJoinToken accepts the tokens of a CA that has been replaced, and of one so new that it has yet to be taken up.
func (a *Authority) verifyJoinToken(ctx context.Context, token string) (spiffe.Identity, error) {
	for _, root := range a.keys.Load().all() {
		if id, err := root.verifyToken(token); !errors.Is(err, errForeignToken) {
			return id, err
		}
	}
	if newest, err := Load(ctx, a.options.Store); err == nil {
		return newest.verifyToken(token)
	}
	return spiffe.Identity{}, errForeignToken
}
