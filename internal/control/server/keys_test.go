package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
	"telltale/test/testbed"
)

func TestKeysAreFetchedForTheObjectsInEffectAndDroppedWithThem(t *testing.T) {
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, `{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}]}`)
	}))
	defer issuer.Close()
	dir := t.TempDir()
	policy := filepath.Join(dir, "policy.yaml")
	testbed.WriteFile(t, policy, `apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: jwt}
spec: {jwtRules: [{issuer: me, jwksUri: "`+issuer.URL+`"}]}`)

	s, err := New(t.Context(), Options{Source: files.NewFolder(dir, resource.Options{})})
	testbed.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()
	wantKeys := func(want bool) {
		testbed.Eventually(t, func() error {
			if got := s.engine.Object(finding.Ref{Kind: resource.KeySet, Name: issuer.URL}) != nil; got != want || !s.isReady() {
				return fmt.Errorf("keys in effect: %v; ready: %v", got, s.isReady())
			}
			return nil
		})
	}
	wantKeys(true)
	testbed.WriteFile(t, policy, "# Nothing.\n")
	wantKeys(false)
	stop()
	testbed.Must(t, <-ended)
}
