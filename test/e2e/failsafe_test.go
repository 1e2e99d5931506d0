package e2e

import (
	"fmt"
	"strings"
	"testing"

	"telltale/test/testbed"
)

// yard is two servers with sidecars, one of each xDS protocol, and a caller with none.
type yard struct {
	*testbed.Mesh
	target, peer, caller *testbed.Workload
}

const yardService = `apiVersion: v1
kind: Service
metadata: {name: %s}
spec: {clusterIP: %s, selector: {app: %[1]s}, ports: [{name: http, port: 8080}]}
---
`

// shortGrace is for tests that remove guards on purpose, and would otherwise wait out each removal.
const shortGrace = "200ms"

const yardURL = "http://10.96.0.10:8080"

func openYard(t *testing.T, grace string) yard {
	m := testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Args: []string{"--grace", grace}, Files: map[string]string{
		"services.yaml": fmt.Sprintf(yardService, "target", "10.96.0.10") + fmt.Sprintf(yardService, "peer", "10.96.0.11"),
	}})
	all := m.JoinAll(
		testbed.WorkloadOptions{Name: "target", Args: []string{"--xds-protocol", "delta"}},
		testbed.WorkloadOptions{Name: "peer", Args: []string{"--xds-protocol", "sotw"}},
		testbed.WorkloadOptions{Name: "caller", NoProxy: true},
	)
	all[0].EchoHTTP(8080)
	all[1].EchoHTTP(8080)
	return yard{m, all[0], all[1], all[2]}
}

// plain checks the answer to a request in plain text. Status 0 stands for none.
func (y yard) plain(status int, to *testbed.Workload, path string) func() error {
	return func() error {
		if reply, err := y.caller.Call("http://" + to.Addr(8080) + path); reply.Status != status {
			return fmt.Errorf("%s%s gave %d, not %d: %v", to.Name, path, reply.Status, status, err)
		}
		return nil
	}
}

func (y yard) restartProxies() {
	for _, w := range []*testbed.Workload{y.target, y.peer} {
		w.Agent.Kill()
		w.StartAgent()
	}
}

func (y yard) syncBoth(t *testing.T) {
	t.Helper()
	y.target.WaitReady()
	y.peer.WaitReady()
	_, err := y.Ask("wait", "--drain=false", "--timeout", "1m", "--proxies", "2")
	testbed.Must(t, err)
}

func document(group, kind, spec string) string {
	return fmt.Sprintf("apiVersion: %s.istio.io/v1\nkind: %s\nmetadata: {name: subject}\nspec: {%s}\n", group, kind, spec)
}

// breakage is an edit of subject.yaml, and what must then be true of the traffic.
type breakage struct {
	name, good, broken string
	says               string // a pattern for what telltale wait prints
	checks             []func() error
	// withheld is set if a new proxy must stay unready.
	withheld bool
}

func (y yard) breakages() []breakage {
	const selector = "selector: {matchLabels: {app: target}}, "
	var (
		route  = document("networking", "VirtualService", "hosts: [target], http: [{directResponse: {status: 202}}]")
		policy = document("security", "AuthorizationPolicy", selector+"action: DENY, rules: [{to: [{operation: {paths: [/admin]}}]}]")
		patch  = withoutSelector(inboundFilter("name: subject", "", abortFilter(418)))

		badRoute, badPolicy = strings.Replace(route, "202", "999", 1), strings.Replace(policy, "DENY", "DENI", 1)

		all      = func(checks ...func() error) []func() error { return checks }
		open     = all(y.plain(200, y.target, "/teapot"), y.plain(200, y.peer, "/teapot"), y.peer.Expect(200, yardURL))
		guarded  = all(y.plain(403, y.target, "/admin"), y.plain(200, y.target, "/"))
		selected = all(y.plain(403, y.target, "/"), y.plain(200, y.peer, "/"))
	)
	return []breakage{
		{
			name: "an invalid route keeps its last good version",
			good: route, broken: badRoute, says: "last-good", checks: all(y.peer.Expect(202, yardURL)),
		},
		{name: "an invalid policy keeps its last good version", good: policy, broken: badPolicy, says: "last-good", checks: guarded},
		{name: "a file that does not parse keeps its objects", good: policy, broken: policy + "[", says: `subject.yaml:\d`, checks: guarded},
		{
			name: "a refused patch keeps its last good version", good: patch, broken: afterTheRouter(patch), says: "last-good",
			checks: all(y.plain(418, y.target, "/teapot"), y.plain(418, y.peer, "/teapot")),
		},
		{name: "a route that was never good is left out", broken: badRoute, says: "left-out", checks: open},
		{name: "a policy that was never good denies what it selects", broken: badPolicy, says: "denying", checks: selected},
		{
			name:   "a policy with an unreadable selector denies its namespace",
			broken: strings.Replace(policy, "{app: target}", "[target]", 1), says: "denying",
			checks: all(y.plain(403, y.target, "/"), y.plain(403, y.peer, "/")),
		},
		{
			name:   "token rules that were never good deny what they select",
			broken: document("security", "RequestAuthentication", selector+"jwtRules: [{issuer: me, jwksUri: 7}]"),
			says:   "denying", checks: selected,
		},
		{
			name:   "a PeerAuthentication that was never good is STRICT",
			broken: document("security", "PeerAuthentication", selector+"mtls: {mode: LOOSE}"), says: "denying",
			checks: all(y.plain(0, y.target, "/"), y.peer.Expect(200, yardURL), y.plain(200, y.peer, "/")),
		},
		{
			name:   "a refused patch that was never good is not skipped",
			broken: afterTheRouter(patch), says: "withholding", checks: open, withheld: true,
		},
		{
			name:   "an invalid plugin that was never good is not skipped",
			broken: "apiVersion: extensions.istio.io/v1alpha1\nkind: WasmPlugin\nmetadata: {name: subject}\nspec: {phase: AUTHN}\n",
			says:   "withholding", checks: open, withheld: true,
		},
		{
			name:   "an invalid patch that was never good is not skipped",
			broken: strings.Replace(patch, "HTTP_FILTER", "HTTP_FITLER", 1), says: "withholding", checks: open, withheld: true,
		},
	}
}

// Each breakage is met by running proxies, by the same after a restart of serve, and by new ones.
func TestABrokenEditIsNeverLessSafeOrAvailable(t *testing.T) {
	t.Parallel()
	y := openYard(t, shortGrace)
	for _, b := range y.breakages() {
		t.Run(b.name, func(t *testing.T) { y.suffer(t, b) })
	}
	t.Run("a new file that does not parse", func(t *testing.T) { y.testUnready(t, "[") })
	t.Run("mesh config that was never good", func(t *testing.T) {
		y.testUnready(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, `+
			`data: {mesh: "outboundTrafficPolicy: 7"}}`)
	})
}

func (y yard) suffer(t *testing.T, b breakage) {
	defer func() {
		y.Write("subject.yaml", "")
		y.syncBoth(t)
	}()
	y.Apply("subject.yaml", b.good)
	y.Write("subject.yaml", b.broken)
	reported := func() {
		wantTrouble(t, y.Mesh, "wait --drain=false --timeout 1m --proxies 2", b.says, `subject.yaml:\d`)
	}
	reported()
	allHold(t, b.checks...)

	y.Restart()
	y.awaitProxies(t)
	reported()
	holdNow(t, b.checks...)

	y.Serve.Kill()
	y.restartProxies()
	y.StartServe()
	y.awaitProxies(t)
	if b.withheld {
		reported()
		y.wantUnready(t)
		return
	}
	y.target.WaitReady()
	y.peer.WaitReady()
	reported()
	holdNow(t, b.checks...)
}

// awaitProxies waits until both proxies have been given their clusters.
func (y yard) awaitProxies(t *testing.T) {
	t.Helper()
	testbed.Eventually(t, func() error {
		page, err := y.Get("/debug/status")
		if err == nil && strings.Count(strings.Join(strings.Fields(page), ""), `"CDS":{"state":"SYNCED"`) < 2 {
			err = fmt.Errorf("a proxy is missing: %s", page)
		}
		return err
	})
}

func (y yard) wantUnready(t *testing.T) {
	t.Helper()
	for _, w := range []*testbed.Workload{y.target, y.peer} {
		if w.Ready() == nil {
			t.Errorf("%s is ready", w.Name)
		}
		holdNow(t, y.plain(0, w, "/"))
	}
}

// testUnready has input that a running serve goes on without, and that keeps a new one from answering.
func (y yard) testUnready(t *testing.T, broken string) {
	y.Write("subject.yaml", broken)
	wantTrouble(t, y.Mesh, "wait --drain=false --timeout 1m", `subject.yaml:\d`)
	y.WaitReady()
	holdNow(t, y.peer.Expect(200, yardURL))

	y.Serve.Kill()
	y.StartServe()
	y.Serve.WaitForLog("subject.yaml")
	wantTrouble(t, y.Mesh, "wait --drain=false --timeout 1m", "not ready")
	holdNow(t, y.peer.Expect(200, yardURL))
	y.restartProxies()
	// The file may hold the mesh config, and so the trust domain.
	y.target.Agent.WaitForLog("has yet to read the mesh config")
	y.peer.Agent.WaitForLog("has yet to read the mesh config")
	y.wantUnready(t)
	if _, err := y.Get("/ready"); err == nil {
		t.Error("serve is ready")
	}

	y.Write("subject.yaml", "")
	y.syncBoth(t)
	allHold(t, y.peer.Expect(200, yardURL))
}
