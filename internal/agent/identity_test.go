package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"telltale/internal/control/ca"
	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/pod"
	"telltale/internal/protocol/spiffe"
	"telltale/test/testbed"
)

// Version 1 of identity.json as released. Every later telltale must read it.
const keptVersion1 = `{"version": 1, "chain": %q, "key": %q, "roots": %q}`

var cart = spiffe.Identity{Namespace: "shop", ServiceAccount: "cart"}

// withKept configures an agent that has a kept certificate, no token and no control plane. It never gets as far as to run its Envoy.
func withKept(t *testing.T, lifetime time.Duration) Config {
	material, materialErr := ca.NewMaterial()
	root, rootErr := material.Parse()
	key, keyPEM, keyErr := pki.NewKey()
	program, programErr := os.Executable()
	testbed.Must(t, errors.Join(materialErr, rootErr, keyErr, programErr))
	chain, err := root.Issue(cart, spiffe.DefaultTrustDomain, key.Public(), lifetime)
	testbed.Must(t, err)
	config := Config{Name: "cart", IPs: []string{"127.0.0.1"}, TLSAddr: testbed.FreeAddr(t), CertDir: t.TempDir(), Envoy: program}
	config.TokenFile = filepath.Join(config.CertDir, "no-token")
	testbed.WriteFile(t, filepath.Join(config.CertDir, "identity.json"), fmt.Sprintf(keptVersion1, chain[0], keyPEM, material.Roots))
	return config
}

func TestAKeptCertificateOfVersion1IsReadAndALaterOneIsNot(t *testing.T) {
	config := withKept(t, time.Hour)
	config.Identity = cart
	a := &agent{config: &config}
	if kept, err := a.keptIdentity(); err != nil || !kept.valid() || len(kept.Roots) == 0 {
		t.Errorf("version 1 gives %v", err)
	}
	testbed.WriteFile(t, filepath.Join(config.CertDir, "identity.json"), `{"version": 2, "chain": []}`)
	if _, err := a.keptIdentity(); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("version 2 gives %v", err)
	}
}

func TestAnAgentSaysThatItsCertificateExpiredWhileItWasDown(t *testing.T) {
	err := Run(t.Context(), withKept(t, -time.Minute), slog.New(slog.DiscardHandler))
	if err == nil || !strings.Contains(err.Error(), "the certificate expired at") || !strings.Contains(err.Error(), "no-token") {
		t.Errorf("got %v", err)
	}
}

func TestTheHealthPortSaysWhyEnvoyHasYetToStart(t *testing.T) {
	config := withKept(t, time.Hour)
	config.HealthPort = testbed.FreePort(t)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, config, slog.New(slog.DiscardHandler)) }()
	testbed.Eventually(t, func() error {
		_, err := fetch(ctx, http.MethodGet, "http://"+testbed.Loopback(config.HealthPort)+pod.ReadyPath)
		if err == nil || !strings.Contains(err.Error(), "cannot reach the control plane yet") {
			return errors.Join(errors.New("no reason is given"), err)
		}
		return nil
	})
	stop()
	testbed.Must(t, <-ended)
}
