package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"telltale/test/testbed"
)

func tokenPolicy(keys string) string {
	return `{apiVersion: security.istio.io/v1, kind: RequestAuthentication, metadata: {name: tokens, namespace: default},
  spec: {jwtRules: [{issuer: private, ` + keys + `}]}}`
}

func TestKeysAreTakenAsEnvoyTakesThem(t *testing.T) {
	t.Parallel()
	roots := filepath.Join(t.TempDir(), "roots.pem")
	testbed.WriteFile(t, roots, testbed.NewCA(t, nil, "another", testbed.Patience).Cert)
	m := ledgerMesh(t, "--jwks-ca-file", roots)
	issuer := testbed.StartPrivateIssuer(t, m.Listen(t, "127.0.0.1:0"))
	ledger := m.Join(testbed.WorkloadOptions{Name: "ledger"})
	ledger.EchoHTTP(8080)
	answers := func(status int) { testbed.Eventually(t, ledger.Expect(status, ledgerURL, issuer.Authorization)) }

	m.Write("tokens.yaml", tokenPolicy(fmt.Sprintf("jwksUri: %q", issuer.URL)))
	m.Serve.WaitForLog("give serve --jwks-ca-file")
	answers(http.StatusUnauthorized)
	testbed.WriteFile(t, roots, issuer.Certificate)
	answers(http.StatusOK)

	const edKeys = `{"keys": [{"kty": "OKP", "crv": "Ed25519", "alg": %q, "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}]}`
	inline := func(keys string) string { return tokenPolicy(fmt.Sprintf("jwks: %q", keys)) }
	m.Apply("tokens.yaml", inline(fmt.Sprintf(edKeys, "EdDSA")))
	answers(http.StatusUnauthorized)
	m.Apply("tokens.yaml", inline(issuer.Keys))
	answers(http.StatusOK)
	m.Write("tokens.yaml", inline(fmt.Sprintf(edKeys, "Ed25519")))
	m.Serve.WaitForLog("for an OKP key Envoy takes only EdDSA")
	answers(http.StatusOK)
}
