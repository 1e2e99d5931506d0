package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"telltale/test/testbed"
)

func (g guardedMesh) testWasmPhases(t *testing.T) {
	path, sum := testbed.BuildStamp(t)
	stop := g.ops.ServeHTTP(8080, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) }))
	defer stop()
	remote := fmt.Sprintf(`url: "http://%s/stamp.wasm", sha256: `, g.ops.Addr(8080))
	plugin := func(name, spec string) string {
		return serverPolicy("WasmPlugin", name, spec+`, pluginConfig: {at: `+name+`}, match: [{ports: [{number: 8001}]}]`)
	}
	issuer := g.newIssuer(t)
	issuer.up.Store(true)
	token := "Authorization: Bearer " + issuer.token(issuer.key, "shop", time.Hour)
	g.enforce(
		serverPolicy("RequestAuthentication", "user",
			fmt.Sprintf(`jwtRules: [{issuer: %q, outputClaimToHeaders: [{header: x-user, claim: sub}]}]`, issuer.url)),
		authorization("no-admin", `action: DENY, rules: [{to: [{operation: {paths: [/admin], ports: ["8001"]}}]}]`),
		plugin("authn", `phase: AUTHN, `+remote+sum),
		plugin("authz", `phase: AUTHZ, url: "file://`+path+`"`),
		plugin("stats", `phase: STATS, `+remote+sum),
	)
	// Only plugins after the JWT filter see the user, and a refusal keeps a request from those after the refuser.
	allHold(t,
		g.stamped("authn authz:ana stats:ana", "8001", token),
		g.stamped("authn authz:ana", "8001/admin", token),
		g.stamped("authn", "8001", "Authorization: Bearer bad"),
		g.stamped("", "8002", token))

	// A module with the wrong checksum never runs: the old one stays, unless the plugin fails open.
	tampered := `phase: AUTHN, ` + remote + strings.Repeat("a", len(sum))
	g.Write("policies.yaml", plugin("authn", tampered))
	allHold(t, g.reportsRejection("sha256"), g.stamped("authn authz stats", "8001")) // so do the others in its file
	g.Write("policies.yaml", plugin("authn", tampered+", failStrategy: FAIL_OPEN"))
	allHold(t, g.answers(200, "8001"), g.stamped("", "8001"))
}

func (g guardedMesh) reportsRejection(reason string) func() error {
	return func() error {
		// The command exits 1 when a proxy has rejected something.
		if status, err := g.Ask("proxy-status"); !strings.Contains(status, reason) {
			return fmt.Errorf("proxy-status does not mention %q: %s (%v)", reason, status, err)
		}
		return nil
	}
}

// stamped checks which plugins saw a request, in order, each with the user that it saw.
func (g guardedMesh) stamped(want, portAndPath string, headers ...string) func() error {
	return func() error {
		reply, err := g.client.Call("http://"+guardedIP+":"+portAndPath, headers...)
		var stamps []string
		for _, stamp := range slices.Backward(reply.Header.Values("x-stamp")) {
			stamps = append(stamps, strings.TrimSuffix(strings.NewReplacer(`{"at":"`, "", `"}`, ":").Replace(stamp), ":"))
		}
		if got := strings.Join(stamps, " "); got != want || err != nil {
			return fmt.Errorf("%s has the stamps %q (status %d, %v), want %q", portAndPath, got, reply.Status, err, want)
		}
		return nil
	}
}
