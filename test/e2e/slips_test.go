package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"telltale/test/testbed"
)

const (
	denyAdmin = `apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: no-admin
  namespace: istio-system
spec:
  selector: {matchLabels: {app: target}}
  action: DENY
  rules: [{to: [{operation: {paths: [/admin]}}]}]
`
	allowMost = `{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: most}, ` +
		`spec: {rules: [{to: [{operation: {notPaths: [/other]}}]}]}}`
	allowOther = `{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: other}, ` +
		`spec: {rules: [{to: [{operation: {paths: [/other]}}]}]}}`
	strictPeer = `{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: peer}, ` +
		`spec: {selector: {matchLabels: {app: peer}}, mtls: {mode: STRICT}}}`
	mergeSlashes = `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, ` +
		`data: {mesh: "pathNormalization: {normalization: MERGE_SLASHES}"}}`
)

// awaitStatus waits until proxy-status says something.
func awaitStatus(t *testing.T, m *testbed.Mesh, pattern string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		output, err := m.Ask("proxy-status")
		if said := fmt.Sprint(output, err); !regexp.MustCompile(pattern).MatchString(said) {
			return fmt.Errorf("proxy-status does not say %q: %s", pattern, said)
		}
		return nil
	})
}

// With a grace period of an hour, whatever happens here happens without waiting for it.
func TestNoSlipInTheFolderOpensTheMesh(t *testing.T) {
	t.Parallel()
	y := openYard(t, "1h")
	patch := withoutSelector(inboundFilter("name: auth", "", abortFilter(401)))
	files := map[string]string{
		"deny.yaml": denyAdmin, "allow.yaml": allowMost, "strict.yaml": strictPeer,
		"patch.yaml": patch, "mesh.yaml": mergeSlashes, "new.yaml": "",
	}
	restore := func() {
		for name, text := range files {
			y.Write(name, text)
		}
		y.syncBoth(t)
	}
	restore()
	checks := []func() error{
		y.plain(200, y.target, "/"), y.plain(403, y.target, "/admin"), y.plain(403, y.target, "//admin"),
		y.plain(403, y.target, "/other"), y.plain(401, y.target, "/teapot"), y.plain(0, y.peer, "/"),
	}
	allHold(t, checks...)

	const gone = "\x00"
	edit := func(text, old, replacement string) string { return strings.Replace(text, old, replacement, 1) }
	for _, slip := range []struct {
		name, file, text, says string
		pending                bool // the grace period will end it, so it is no fault yet
	}{
		{"a DENY's file is removed", "deny.yaml", gone, "no-admin is held", true},
		{"the only ALLOW's file is removed", "allow.yaml", gone, "most is held", true},
		{"STRICT's file is removed", "strict.yaml", gone, "peer is held", true},
		{"a file is cut short", "deny.yaml", denyAdmin[:strings.Index(denyAdmin, "  action")], "no-admin is held", true},
		{"a file is cut short in a name", "deny.yaml", denyAdmin[:strings.Index(denyAdmin, "admin")], "ends before its spec", false},
		{"a label is misspelt", "deny.yaml", edit(denyAdmin, "app: target", "app: tagret"), "picks no workload", true},
		{"a file is empty", "deny.yaml", "", "now empty", false},
		{"a file is an error page", "deny.yaml", "404: Not Found", "no manifest", false},
		{"a group does not exist", "deny.yaml", edit(denyAdmin, "istio.io", "k8s.io"), "not served as security.k8s.io", false},
		{"namespace is misspelt", "deny.yaml", edit(denyAdmin, "namespace", "namepsace"), "namepsace", false},
		{"namespace is not indented", "deny.yaml", edit(denyAdmin, "  namespace", "namespace"), `unknown field "namespace"`, false},
		{"a name is missing", "deny.yaml", edit(denyAdmin, "name: no", "title: no"), "no metadata.name", false},
		{"a new file half parses", "new.yaml", allowOther + "\n---\n" + edit(denyAdmin, "}]}]", ""), `new.yaml:\d`, false},
		{"an ALLOW comes with a broken DENY", "deny.yaml", allowOther + "\n---\n" + edit(denyAdmin, "DENY", "DENI"), "other is held", false},
		{"a patch has an unknown field", "patch.yaml", edit(patch, "configPatches", "confgPatches"), "confgPatches", false},
		{"a patch's value has one", "patch.yaml", edit(patch, "abort:", "abrot:"), "abrot", false},
		{"the mesh config is deleted", "mesh.yaml", gone, "mesh config is gone", false},
		{"its key is misspelt", "mesh.yaml", edit(mergeSlashes, "mesh:", "mseh:"), "mseh", false},
		{
			"a policy moves to targetRefs", "deny.yaml",
			edit(denyAdmin, "selector: {matchLabels: {app: target}}", `targetRefs: [{kind: Service, group: "", name: target}]`),
			"guard nothing", false,
		},
	} {
		t.Run(slip.name, func(t *testing.T) {
			defer restore()
			if path := filepath.Join(y.ConfigDir, slip.file); slip.text == gone {
				testbed.Must(t, os.Remove(path))
			} else {
				testbed.Must(t, os.WriteFile(path, []byte(slip.text), 0o644))
			}
			awaitStatus(t, y.Mesh, slip.says)
			holdNow(t, checks...)
			if slip.file != "new.yaml" { // a file that has never parsed keeps a new server unready
				y.Restart()
				y.awaitProxies(t)
				awaitStatus(t, y.Mesh, slip.says)
				holdNow(t, checks...)
			}
			if !slip.pending {
				wantTrouble(t, y.Mesh, "wait --drain=false --timeout 1m", slip.says)
			}
		})
	}

	t.Run("what lets in less does not wait", func(t *testing.T) {
		y.Apply("new.yaml", allowOther)
		allHold(t, y.plain(200, y.target, "/other"))
		y.Remove("new.yaml")
		allHold(t, y.plain(403, y.target, "/other"))
	})
	t.Run("a start on an empty folder", func(t *testing.T) { y.testEmptyStart(t, checks) })
	t.Run("a removal that is meant", func(t *testing.T) {
		y.SetArgs("--grace", shortGrace)
		y.Restart()
		y.Remove("deny.yaml")
		y.Serve.WaitForLog(`"guard removed" object="AuthorizationPolicy istio-system/no-admin" opens=`)
		y.syncBoth(t)
		allHold(t, y.plain(200, y.target, "/admin"))
	})
}

func (y yard) testEmptyStart(t *testing.T, checks []func() error) {
	y.Serve.Kill()
	mounted := y.ConfigDir
	y.ConfigDir = t.TempDir()
	y.StartServe()
	y.Serve.WaitForLog("--allow-empty")
	if _, err := y.Get("/ready"); err == nil {
		t.Error("serve is ready")
	}
	holdNow(t, checks...)
	y.Serve.Stop()

	y.ConfigDir = mounted
	journal := filepath.Join(y.StateDir, "last-good.jsonl")
	saved, err := os.ReadFile(journal)
	testbed.Must(t, err)
	testbed.Must(t, os.Truncate(journal, 0))
	y.StartServe()
	y.Serve.WaitForLog("last-good.jsonl: it is empty")
	if code := y.Serve.Wait(); code != 2 {
		t.Errorf("serve exited with %d", code)
	}

	// The empty start has forgotten nothing, so a policy that is broken now has its last good version.
	testbed.Must(t, os.WriteFile(journal, saved, 0o600))
	y.Write("deny.yaml", "[")
	y.StartServe()
	y.WaitReady()
	y.awaitProxies(t)
	holdNow(t, checks...)
	y.Write("deny.yaml", denyAdmin)
}

func TestAWithheldFilterDelaysNoSecurityPolicy(t *testing.T) {
	t.Parallel()
	y := openYard(t, shortGrace)
	patch := withoutSelector(inboundFilter("name: auth", "", abortFilter(401)))
	for i, broken := range []string{afterTheRouter(patch), strings.Replace(patch, "HTTP_FILTER", "HTTP_FITLER", 1)} {
		y.Write("patch.yaml", broken)
		awaitStatus(t, y.Mesh, "auth is held")
		for _, restart := range []bool{false, true} {
			if restart {
				y.Restart()
			}
			path := fmt.Sprintf("/admin-%d-%t", i, restart)
			y.Write("deny.yaml", document("security", "AuthorizationPolicy", "action: DENY, rules: [{to: [{operation: {paths: ["+path+"]}}]}]"))
			allHold(t, y.plain(403, y.target, path), y.plain(403, y.peer, path), y.plain(200, y.target, "/"), y.plain(200, y.peer, "/"))
		}
		wantTrouble(t, y.Mesh, "wait --drain=false --timeout 1m", "auth is held")
	}
}

func TestAProxyKeepsItsPoliciesWhenItsWorkloadEntryGoes(t *testing.T) {
	t.Parallel()
	y := openYard(t, shortGrace)
	// The label is only in the WorkloadEntry, and not among the agent's flags.
	entry, err := os.ReadFile(filepath.Join(y.ConfigDir, y.target.EntryFile()))
	testbed.Must(t, err)
	y.Write(y.target.EntryFile(), strings.Replace(string(entry), `"app":`, `"tier":"secret","app":`, 1))
	y.Apply("deny.yaml", strings.Replace(denyAdmin, "app: target", "tier: secret", 1))
	allHold(t, y.plain(403, y.target, "/admin"))
	y.Remove(y.target.EntryFile())
	y.Wait()
	allHold(t, y.peer.Expect(503, yardURL))
	holdNow(t, y.plain(403, y.target, "/admin"))
}

func TestARenamedGatewayOrHostLosesNoRequest(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{Args: []string{"--grace", "1h"}})
	all := m.JoinAll(testbed.WorkloadOptions{Name: "edge", Router: true}, testbed.WorkloadOptions{Name: "app", NoProxy: true})
	edge, app, port, appPort := all[0], all[1], testbed.FreePort(t), testbed.FreePort(t)
	app.EchoHTTP(appPort)
	gateway := func(name string) string {
		return fmt.Sprintf(`{apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: %s}, `+
			`spec: {selector: {app: edge}, servers: [{bind: %q, hosts: ["*"], port: {number: %d, name: http, protocol: HTTP}}]}}`,
			name, edge.IP, port)
	}
	host := func(name string) string {
		return document("networking", "ServiceEntry", fmt.Sprintf(
			"hosts: [%s.example], resolution: STATIC, endpoints: [{address: %s}], ports: [{number: %d, name: http, protocol: HTTP}]",
			name, app.IP, appPort))
	}
	route := func(gateway, host string) string {
		return document("networking", "VirtualService", fmt.Sprintf(
			`hosts: ["*"], gateways: [%s], http: [{retries: {attempts: 0}, route: [{destination: {host: %s.example}}]}]`, gateway, host))
	}
	m.Write("gateway.yaml", gateway("a"))
	m.Write("host.yaml", host("a"))
	m.Apply("route.yaml", route("a", "a"))
	reaches := edge.Expect(200, "http://"+edge.Addr(port))
	allHold(t, reaches)

	requests := testbed.StartLoad(t, 1, loadPause, reaches)
	for _, halves := range [][2][2]string{
		{{"gateway.yaml", gateway("b")}, {"route.yaml", route("b", "a")}},
		{{"route.yaml", route("c", "a")}, {"gateway.yaml", gateway("c")}},
		{{"host.yaml", host("b")}, {"route.yaml", route("c", "b")}},
		{{"route.yaml", route("c", "c")}, {"host.yaml", host("c")}},
		{{"route.yaml", strings.Replace(route("c", "c"), "gateways:", "gateway:", 1)}, {"route.yaml", route("c", "c")}},
	} {
		m.Write(halves[0][0], halves[0][1])
		awaitStatus(t, m, "is held")
		holdNow(t, reaches)
		m.Apply(halves[1][0], halves[1][1])
	}
	requests.StopClean(t)
}
