package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"telltale/test/testbed"
)

func (g guardedMesh) testMutualTLS(t *testing.T) {
	g.enforce(serverPolicy("PeerAuthentication", "modes", `mtls: {mode: STRICT}, portLevelMtls: {
    "8002": {mode: PERMISSIVE}, "9002": {mode: PERMISSIVE}, "8003": {mode: DISABLE}, "9003": {mode: DISABLE}}`))
	// Each row is what a STRICT, a PERMISSIVE and a DISABLE port make of one kind of client.
	mutual, plain := [3]string{"mutual", "mutual", "503"}, [3]string{"503", "plain", "plain"}
	for _, round := range []struct {
		setting    string
		withNoRule [3]string
	}{
		{"enableAutoMtls: false", plain},
		{"enableAutoMtls: true", [3]string{"mutual", "mutual", "plain"}},
	} {
		g.Apply("mesh.yaml", providersConfig(round.setting))
		var checks []func() error
		for ip, row := range map[string][3]string{guardedIP: round.withNoRule, mutualIP: mutual, plainIP: plain} {
			for i, want := range row {
				checks = append(checks, g.arrivesAs(want, ip, 8001+i), g.connects(want != "503", ip, 9001+i))
			}
		}
		allHold(t, checks...)
	}
	allHold(t, g.ops.Expect(200, "http://"+g.server.Addr(8002)))
	if reply, err := g.ops.Call("http://" + g.server.Addr(8001)); err == nil {
		t.Errorf("a caller outside the mesh got %d from a STRICT port", reply.Status)
	}
}

func (g guardedMesh) arrivesAs(want, ip string, port int) func() error {
	return func() error {
		reply, err := g.client.Call(fmt.Sprintf("http://%s:%d", ip, port))
		got := fmt.Sprint(reply.Status)
		if reply.Status == http.StatusOK {
			got = map[bool]string{true: "mutual", false: "plain"}[reply.Echo.MutualTLS()]
		}
		if got != want {
			return fmt.Errorf("%s:%d gave %s (%v), want %s", ip, port, got, err, want)
		}
		return nil
	}
}

// tokenIssuer signs tokens and, while it is up, serves its keys by OpenID discovery.
type tokenIssuer struct {
	t   *testing.T
	url string
	key *ecdsa.PrivateKey
	up  atomic.Bool
}

func newSigningKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testbed.Must(t, err)
	return key
}

func (g guardedMesh) newIssuer(t *testing.T) *tokenIssuer {
	i := &tokenIssuer{t: t, key: newSigningKey(t)}
	server := &httptest.Server{Listener: g.Listen(t, "127.0.0.1:0"), Config: &http.Server{Handler: i, ReadHeaderTimeout: testbed.Patience}}
	i.url = "http://" + server.Listener.Addr().String()
	server.Start()
	t.Cleanup(server.Close)
	return i
}

func (i *tokenIssuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case !i.up.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/keys":
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: i.key.Public(), Algorithm: "ES256"}}})
	default:
		_ = json.NewEncoder(w).Encode(map[string]string{"jwks_uri": i.url + "/keys"})
	}
}

func (i *tokenIssuer) token(key *ecdsa.PrivateKey, audience string, validFor time.Duration) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	testbed.Must(i.t, err)
	claims := jwt.Claims{Issuer: i.url, Subject: "ana", Audience: jwt.Audience{audience}, Expiry: jwt.NewNumericDate(time.Now().Add(validFor))}
	token, err := jwt.Signed(signer).Claims(claims).Claims(map[string]any{"scope": "read write"}).Serialize()
	testbed.Must(i.t, err)
	return token
}

func (g guardedMesh) testTokens(t *testing.T) {
	const bearer = "Authorization: Bearer "
	issuer := g.newIssuer(t)
	good := issuer.token(issuer.key, "shop", time.Hour)
	authentication := func(rule string) string {
		return serverPolicy("RequestAuthentication", "tokens", fmt.Sprintf(`jwtRules: [{issuer: %q, audiences: [shop], %s}]`, issuer.url, rule))
	}
	// Port 8001 has no policy to speak of, 8002 asks for a token and 8003 for a claim.
	g.Write("policies.yaml", authentication("")+authorization("tokens", `rules: [
    {to: [{operation: {ports: ["8001"]}}]},
    {to: [{operation: {ports: ["8002"]}}], from: [{source: {requestPrincipals: ["*"]}}]},
    {to: [{operation: {paths: [/read]}}], when: [{key: "request.auth.claims[scope]", values: [read]}]},
    {to: [{operation: {paths: [/admin]}}], when: [{key: "request.auth.claims[scope]", values: [admin]}]}]`))
	allHold(t, g.answers(401, "8001", bearer+good), g.answers(200, "8001"), g.answers(403, "8002")) // no keys yet

	issuer.up.Store(true)
	checks := []func() error{
		g.answers(200, "8001"), g.answers(403, "8002"),
		g.answers(200, "8003/read", bearer+good), g.answers(403, "8003/admin", bearer+good),
	}
	for token, status := range map[string]int{
		good:          200,
		"not-a-token": 401,
		issuer.token(issuer.key, "shop", -time.Hour):      401,
		issuer.token(newSigningKey(t), "shop", time.Hour): 401,
		issuer.token(issuer.key, "bank", time.Hour):       403,
	} {
		checks = append(checks, g.answers(status, "8001", bearer+token), g.answers(status, "8002", bearer+token))
	}
	allHold(t, checks...)
	g.Wait()

	// The keys outlive both the issuer and the control plane.
	issuer.up.Store(false)
	g.Restart()
	g.enforce(authentication(`presence: REQUIRED, fromHeaders: [{name: x-token, prefix: "Key "}], fromParams: [jwt], fromCookies: [login],
    outputClaimToHeaders: [{header: x-user, claim: sub}]`))
	allHold(t, g.answers(401, "8001"), g.answers(401, "8001", bearer+good),
		g.answers(200, "8001/?jwt="+good), g.answers(200, "8001", "Cookie: login="+good),
		g.forwards("x-user", "ana", "8001", "x-token: Key "+good, "x-user: someone-else"))
}

// forwards checks that the application gets exactly one such header.
func (g guardedMesh) forwards(name, value, portAndPath string, headers ...string) func() error {
	return func() error {
		reply, err := g.client.Call("http://"+guardedIP+":"+portAndPath, headers...)
		if got := reply.Echo.Header.Values(name); len(got) != 1 || got[0] != value {
			return fmt.Errorf("%s is %q (status %d, %v), want %q", name, got, reply.Status, err, value)
		}
		return nil
	}
}
