// Package ca gives workloads their identity: it keeps a root, checks who a caller is, and signs short-lived SPIFFE certificates.
//
// A certificate always names the identity that its caller proved, and a root is
// made only where there has never been one. The package knows nothing of the
// mesh beyond its trust domain.
package ca

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"telltale/internal/base/records"
	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/roothint"
	"telltale/internal/protocol/spiffe"
)

const (
	// DefaultLifetime is that of a workload's certificate.
	DefaultLifetime = 24 * time.Hour
	// MinLifetime leaves an agent time to rotate, given that certificates count in whole seconds.
	MinLifetime = 3 * time.Second

	servingLifetime = 30 * 24 * time.Hour
)

// Options configure an Authority. Only Store is required.
type Options struct {
	Store Store
	// State keeps a change of root that is under way. It is in memory if nil.
	State records.Store
	// TrustDomains returns the trust domain to sign with, and then the others whose certificates are accepted.
	TrustDomains func() []string
	// Ready reports whether TrustDomains can be believed yet. Until then nothing is signed.
	Ready func() bool
	// Lifetime is that of a workload's certificate, unless it asks for less.
	Lifetime time.Duration
	// Hosts are names and addresses for the serving certificate, beside pki.ServerName and loopback.
	Hosts          []string
	Authenticators []Authenticator
	Log            *slog.Logger
}

// Authority is a running CA. It is safe for concurrent use.
type Authority struct {
	options Options
	keys    atomic.Pointer[keyring]
	resumed []byte // the handover record that was found at start

	mu    sync.Mutex // guards the one below, and the serving certificate of each Root
	fault error
}

// servingCertificate is what the TLS port shows.
type servingCertificate struct {
	*tls.Certificate
	renewAt time.Time
}

// Open loads the store's root, first making one if the store has never held any.
func Open(ctx context.Context, options Options) (*Authority, error) {
	options.Lifetime = cmp.Or(options.Lifetime, DefaultLifetime)
	options.Log = cmp.Or(options.Log, slog.Default())
	options.State = cmp.Or(options.State, records.Memory())
	if options.Lifetime < MinLifetime {
		return nil, fmt.Errorf("a certificate lifetime of %s is too short to rotate in; the least is %s", options.Lifetime, MinLifetime)
	}
	root, err := Load(ctx, options.Store)
	if errors.Is(err, ErrNoRoot) {
		if root, err = create(ctx, options.Store); err == nil {
			options.Log.Info("made a new root certificate", "in", options.Store.String())
		}
	}
	if err != nil {
		return nil, err
	}
	a := &Authority{options: options}
	if a.resumed, err = records.Read(ctx, options.State, handoverRecord); err != nil {
		return nil, err
	}
	keys, err := resumeHandover(a.resumed, root)
	if err != nil {
		return nil, fmt.Errorf("%s in %s: %w; remove it to trust the new root alone", handoverRecord, options.State, err)
	}
	a.keys.Store(keys.advance(root, options.Lifetime, time.Now()))
	return a, nil
}

// Latest returns the last usable CA that the store has held. It signs, or soon will.
func (a *Authority) Latest() *Root { return a.keys.Load().latest }

// RootsPEM returns the certificates that workloads are to trust just now.
func (a *Authority) RootsPEM() []byte { return a.keys.Load().rootsPEM() }

// Lifetime is the longest that a workload's certificate lasts.
func (a *Authority) Lifetime() time.Duration { return a.options.Lifetime }

func create(ctx context.Context, store Store) (*Root, error) {
	material, err := NewMaterial()
	if err != nil {
		return nil, err
	}
	createErr := store.Create(ctx, material)
	root, err := Load(ctx, store)
	if err != nil && createErr != nil {
		return nil, fmt.Errorf("cannot keep a new root in %s: %w", store, createErr)
	}
	return root, err
}

func (a *Authority) trustDomains() []string {
	if a.options.TrustDomains != nil {
		if domains := a.options.TrustDomains(); len(domains) > 0 && domains[0] != "" {
			return domains
		}
	}
	return []string{spiffe.DefaultTrustDomain}
}

// ServerTLS is the config of the TLS port. Its certificate renews itself. It asks for a client
// certificate but leaves the check to Authenticate, since a caller may prove itself by a token.
func (a *Authority) ServerTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, ClientAuth: tls.RequestClientCert, GetCertificate: a.certificateFor}
}

// certificateFor signs under a root that the caller says it trusts, or else with the current signer.
func (a *Authority) certificateFor(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	signers, now := a.keys.Load().all(), time.Now()
	suits := func(r *Root) bool {
		return slices.Contains(hello.SupportedProtos, roothint.Of(r.anchor())) && now.Before(r.FirstToExpire().NotAfter)
	}
	signer := signers[max(0, slices.IndexFunc(signers, suits))]
	a.mu.Lock()
	defer a.mu.Unlock()
	if now.Before(signer.serving.renewAt) {
		return signer.serving.Certificate, nil
	}
	template := &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range append([]string{pki.ServerName, "localhost", "127.0.0.1", "::1"}, a.options.Hosts...) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	key, _, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	chain, err := signer.sign(template, key.Public(), servingLifetime)
	if err != nil {
		return nil, err
	}
	signer.serving = servingCertificate{&tls.Certificate{Certificate: chain, PrivateKey: key}, now.Add(template.NotAfter.Sub(now) / 2)}
	return signer.serving.Certificate, nil
}
