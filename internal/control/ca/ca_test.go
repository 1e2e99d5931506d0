package ca

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
	securityapi "istio.io/api/security/v1alpha1"

	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/spiffe"
)

var cart = spiffe.Identity{Namespace: "shop", ServiceAccount: "cart"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(store Store, authenticators ...Authenticator) (*Authority, error) {
	return Open(context.Background(), Options{Store: store, Authenticators: authenticators, Log: slog.New(slog.DiscardHandler)})
}

func write(t *testing.T, dir, name string, content []byte) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
		t.Fatal(err)
	}
}

func newKey() crypto.Signer {
	key, _, err := pki.NewKey()
	return must(key, err)
}

func TestReplicasThatStartTogetherShareOneRoot(t *testing.T) {
	dir, roots := t.TempDir(), make([][]byte, 8)
	var starts sync.WaitGroup
	for i := range roots {
		starts.Go(func() { roots[i] = must(open(StateFolder(dir))).RootsPEM() })
	}
	starts.Wait()
	roots = append(roots, must(open(StateFolder(dir))).RootsPEM(), must(os.ReadFile(filepath.Join(dir, "ca", pki.RootFile))))
	if distinct := slices.CompactFunc(roots, bytes.Equal); len(distinct) != 1 {
		t.Errorf("there are %d roots", len(distinct))
	}
	if mode := must(os.Stat(filepath.Join(dir, "ca", stateFile))).Mode().Perm(); mode != 0o600 {
		t.Errorf("the key's file has mode %o", mode)
	}
}

func TestADamagedStateFolderIsAnErrorAndIsLeftAlone(t *testing.T) {
	other := must(NewMaterial())
	edit := func(change func(*storedRoot)) func([]byte) []byte {
		return func(text []byte) []byte {
			var stored storedRoot
			must(0, json.Unmarshal(text, &stored))
			change(&stored)
			return must(json.Marshal(stored))
		}
	}
	for want, damage := range map[string]func([]byte) []byte{
		"is missing":               nil,
		"is not as it was written": func(text []byte) []byte { return text[:len(text)/2] },
		"format version 2":         edit(func(s *storedRoot) { s.Version = 2 }),
		"does not match":           edit(func(s *storedRoot) { s.Key = string(other.Key) }),
	} {
		dir := t.TempDir()
		must(open(StateFolder(dir)))
		file := filepath.Join(dir, "ca", stateFile)
		var damaged []byte
		if damage == nil {
			must(0, os.Remove(file))
		} else {
			damaged = damage(must(os.ReadFile(file)))
			write(t, filepath.Dir(file), stateFile, damaged)
		}
		if _, err := open(StateFolder(dir)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "PRIVATE") {
			t.Errorf("got %v, want an error about %q", err, want)
		}
		if after, _ := os.ReadFile(file); !bytes.Equal(after, damaged) {
			t.Errorf("%s: the file was rewritten", want)
		}
	}
}

func TestAnOperatorsIntermediateSigns(t *testing.T) {
	top, dir := must(must(NewMaterial()).Parse()), t.TempDir()
	key, keyPEM, err := pki.NewKey()
	must(0, err)
	ends := time.Now().Add(time.Hour).Truncate(time.Second)
	middle := pki.EncodeCertificate(must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: "middle"}, NotAfter: ends, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, top.path[0], key.Public(), top.key)))
	write(t, dir, pki.CertFile, middle)
	write(t, dir, pki.ChainFile, slices.Concat(middle, top.material.Roots))
	write(t, dir, pki.RootFile, must(NewMaterial()).Roots)
	if _, err := open(CACerts(dir)); err == nil || !strings.Contains(err.Error(), "ca-key.pem is missing") {
		t.Errorf("with no key: %v", err)
	}
	write(t, dir, pki.KeyFile, keyPEM)
	if _, err := open(CACerts(dir)); err == nil || !strings.Contains(err.Error(), "does not lead") {
		t.Errorf("under another root: %v", err)
	}
	write(t, dir, pki.RootFile, top.material.Roots)

	a := must(open(CACerts(dir)))
	answer := must(serve(t, a)(nil, must(a.Latest().NewToken(cart, ends)), request(&x509.CertificateRequest{}, newKey())))
	chain := must(pki.ParseCertificates([]byte(strings.Join(answer, ""))))
	if len(chain) != 3 || !chain[2].Equal(top.path[0]) || !chain[0].NotAfter.Equal(ends) {
		t.Errorf("the chain has %d certificates, and the leaf ends at %s, not with its signer at %s", len(chain), chain[0].NotAfter, ends)
	}
	if id, err := a.VerifyCertificate(chain[:2]); id != cart {
		t.Errorf("the certificate proves %s, %v", id, err)
	}
}

type call func(client *tls.Certificate, token string, request *securityapi.IstioCertificateRequest) ([]string, error)

func serve(t *testing.T, a *Authority) call {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(a.ServerTLS())))
	a.Register(server)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return func(client *tls.Certificate, token string, request *securityapi.IstioCertificateRequest) ([]string, error) {
		config, ctx := &tls.Config{RootCAs: poolOf(a.Latest().roots), ServerName: pki.ServerName}, t.Context()
		if client != nil {
			config.Certificates = []tls.Certificate{*client}
		}
		if token != "" {
			ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
		}
		conn := must(grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithNoProxy(),
			grpc.WithTransportCredentials(credentials.NewTLS(config))))
		defer func() { _ = conn.Close() }()
		response, err := securityapi.NewIstioCertificateServiceClient(conn).CreateCertificate(ctx, request)
		return response.GetCertChain(), err
	}
}

func request(template *x509.CertificateRequest, key crypto.Signer) *securityapi.IstioCertificateRequest {
	der := must(x509.CreateCertificateRequest(rand.Reader, template, key))
	return &securityapi.IstioCertificateRequest{Csr: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))}
}

func certificate(root *Root, trustDomain string, lifetime time.Duration) *tls.Certificate {
	key, keyPEM, err := pki.NewKey()
	chain := must(root.Issue(cart, trustDomain, must(key, err).Public(), lifetime))
	return new(must(tls.X509KeyPair([]byte(strings.Join(chain, "")), keyPEM)))
}

type knownToken string

func (k knownToken) Authenticate(_ context.Context, token string) (spiffe.Identity, error) {
	if token != string(k) {
		return spiffe.Identity{}, errors.New("the API server does not know the token")
	}
	return cart, nil
}

func TestOnlyAProvedIdentityIsSigned(t *testing.T) {
	a, stranger := must(open(Memory(), knownToken("projected"))), must(must(NewMaterial()).Parse())
	sign, later, admin := serve(t, a), time.Now().Add(time.Hour), spiffe.Identity{Namespace: "shop", ServiceAccount: "admin"}
	token := must(a.Latest().NewToken(cart, later))
	asking := func(id spiffe.Identity) *securityapi.IstioCertificateRequest {
		return request(&x509.CertificateRequest{URIs: []*url.URL{id.URI("elsewhere")}, Subject: pkix.Name{CommonName: pki.ServerName}}, newKey())
	}
	adminToken := must(a.Latest().NewToken(admin, later))
	spliced := adminToken[:strings.LastIndex(adminToken, ".")] + token[strings.LastIndex(token, "."):]
	impersonating := asking(cart)
	impersonating.Metadata = must(structpb.NewStruct(map[string]any{"ImpersonatedIdentity": admin.URI(spiffe.DefaultTrustDomain).String()}))
	serving := must(a.certificateFor(&tls.ClientHelloInfo{}))

	for name, c := range map[string]struct {
		client  *tls.Certificate
		token   string
		request *securityapi.IstioCertificateRequest
		want    codes.Code
	}{
		"a join token":               {nil, token, asking(cart), codes.OK},
		"an authenticator's token":   {nil, "projected", asking(cart), codes.OK},
		"a certificate":              {certificate(a.Latest(), spiffe.DefaultTrustDomain, time.Hour), "", asking(cart), codes.OK},
		"a token beside an old cert": {certificate(a.Latest(), spiffe.DefaultTrustDomain, -time.Second), token, asking(cart), codes.OK},
		"nothing":                    {nil, "", asking(cart), codes.Unauthenticated},
		"an expired token":           {nil, must(a.Latest().NewToken(cart, time.Now())), asking(cart), codes.Unauthenticated},
		"another CA's token":         {nil, must(stranger.NewToken(cart, later)), asking(cart), codes.Unauthenticated},
		"edited claims":              {nil, spliced, asking(admin), codes.Unauthenticated},
		"a token cut short":          {nil, token[:40], asking(cart), codes.Unauthenticated},
		"an unknown token":           {nil, "guess", asking(cart), codes.Unauthenticated},
		"an expired certificate": {certificate(a.Latest(), spiffe.DefaultTrustDomain, -time.Second), "", asking(cart),
			codes.Unauthenticated},
		"another CA's certificate":       {certificate(stranger, spiffe.DefaultTrustDomain, time.Hour), "", asking(cart), codes.Unauthenticated},
		"another trust domain":           {certificate(a.Latest(), "other.mesh", time.Hour), "", asking(cart), codes.Unauthenticated},
		"the serving certificate":        {serving, "", asking(cart), codes.Unauthenticated},
		"a request for another identity": {nil, token, asking(admin), codes.PermissionDenied},
		"a request for the CA's name": {nil, token, request(&x509.CertificateRequest{DNSNames: []string{pki.ServerName}}, newKey()),
			codes.PermissionDenied},
		"impersonation":             {nil, token, impersonating, codes.PermissionDenied},
		"a request that is not PEM": {nil, token, &securityapi.IstioCertificateRequest{Csr: "please"}, codes.InvalidArgument},
		"a key that Envoy cannot use": {nil, token, request(&x509.CertificateRequest{}, ed25519.NewKeyFromSeed(make([]byte, 32))),
			codes.InvalidArgument},
	} {
		chain, err := sign(c.client, c.token, c.request)
		if status.Code(err) != c.want {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		} else if err == nil {
			leaf := must(pki.ParseCertificates([]byte(chain[0])))[0]
			if len(leaf.URIs) != 1 || leaf.URIs[0].String() != "spiffe://cluster.local/ns/shop/sa/cart" || leaf.Subject.String() != "" || leaf.IsCA {
				t.Errorf("%s: signed %v for %q", name, leaf.URIs, leaf.Subject)
			}
		}
	}
}

func TestACallerMayAskForLessTimeButNotForMore(t *testing.T) {
	a := must(open(Memory()))
	sign, token := serve(t, a), must(a.Latest().NewToken(cart, time.Now().Add(time.Hour)))
	for seconds, want := range map[int64]time.Duration{3600: time.Hour, 1 << 62: DefaultLifetime, -1: DefaultLifetime} {
		asked := request(&x509.CertificateRequest{}, newKey())
		asked.ValidityDuration = seconds
		leaf := must(pki.ParseCertificates([]byte(must(sign(nil, token, asked))[0])))[0]
		if got := leaf.NotAfter.Sub(leaf.NotBefore) - clockSkew; got != want {
			t.Errorf("asked for %d s and got %s, want %s", seconds, got, want)
		}
	}
}

func TestANodeMustClaimWhatItProved(t *testing.T) {
	for claim, want := range map[spiffe.Identity]codes.Code{
		cart: codes.OK, {Namespace: "shop", ServiceAccount: ""}: codes.OK,
		{Namespace: "bank", ServiceAccount: "cart"}:  codes.PermissionDenied,
		{Namespace: "shop", ServiceAccount: "admin"}: codes.PermissionDenied,
		{}: codes.PermissionDenied,
	} {
		if err := cart.Check(claim.Namespace, claim.ServiceAccount); status.Code(err) != want {
			t.Errorf("%s: got %v, want %s", claim, err, want)
		}
	}
}
