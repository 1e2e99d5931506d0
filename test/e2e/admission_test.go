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

const gatePolicy = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: front-page}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [security.istio.io], apiVersions: [v1], operations: [CREATE, UPDATE], ` +
	`resources: [authorizationpolicies]}]}
  validations: [{expression: "object.spec.rules.all(r, r.to.all(t, !('/' in t.operation.paths)))", message: leave the front page open}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: front-page}
spec: {policyName: front-page, validationActions: [Deny]}
`

// The folder's admission policies, through serve and down to what a real Envoy does with requests.
func TestTheFolderGateGuardsTraffic(t *testing.T) {
	y := openYard(t, shortGrace)
	pack, err := os.ReadFile(filepath.Join(testbed.Repo(t), "policies", "virtualservice-gateways.yaml"))
	testbed.Must(t, err)
	y.Apply("rules.yaml", gatePolicy+"---\n"+string(pack))
	route := func(gateways string, status int) string {
		return document("networking", "VirtualService",
			fmt.Sprintf("hosts: [target], gateways: [%s], http: [{directResponse: {status: %d}}]", gateways, status))
	}
	held := func(pattern string) {
		t.Helper()
		testbed.Eventually(t, func() error {
			if out, err := y.Ask("wait", "--drain=false", "--timeout", "1m"); err == nil || !regexp.MustCompile(pattern).MatchString(out+err.Error()) {
				return fmt.Errorf("telltale wait does not say %q: %s %w", pattern, out, err)
			}
			return nil
		})
	}

	t.Log("under Warn and Audit an edit is applied, and logged")
	y.Apply("route.yaml", route("", 201))
	testbed.Eventually(t, y.peer.Expect(201, yardURL))
	y.Serve.WaitForLog("admission warning")
	y.Serve.WaitForLog("admission audit")

	t.Log("under Deny the last admitted version stays, after a restart too")
	y.Apply("route.yaml", route("mesh", 202))
	y.Apply("rules.yaml", gatePolicy+"---\n"+strings.Replace(string(pack), "[Warn, Audit]", "[Deny]", 1))
	y.Write("route.yaml", route("", 203))
	held("name the gateways")
	y.Restart()
	y.restartProxies()
	held("last-good")
	testbed.Eventually(t, y.peer.Expect(202, yardURL))
	y.Apply("route.yaml", route("mesh", 204))
	testbed.Eventually(t, y.peer.Expect(204, yardURL))

	t.Log("a security policy that was never admitted denies what it selects")
	y.Write("deny.yaml", document("security", "AuthorizationPolicy",
		"selector: {matchLabels: {app: target}}, action: DENY, rules: [{to: [{operation: {paths: [/]}}]}]"))
	held("leave the front page open")
	testbed.Eventually(t, y.plain(403, y.target, "/other"))
	testbed.Eventually(t, y.plain(200, y.peer, "/other"))
}
