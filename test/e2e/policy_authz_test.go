package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"telltale/internal/base/lists"
)

func (g guardedMesh) testFirstAllow(t *testing.T) {
	fromOutside := "http://" + g.server.Addr(8001)
	denyAdmin := authorization("no-admin", `action: DENY, rules: [{to: [{operation: {paths: ["/admin/{**}"], ports: ["8001"]}}]}]`)
	allowClient := authorization("client", `rules: [{from: [{source: {principals: [cluster.local/ns/default/sa/client]}}],
    to: [{operation: {ports: ["8001"]}}]}]`)
	dryRun := strings.Replace(allowClient, "{name: client}", `{name: client, annotations: {istio.io/dry-run: "true"}}`, 1)

	g.enforce(denyAdmin, dryRun)
	allHold(t, g.answers(403, "8001/admin/a"), g.answers(403, "8001/public/../admin/a"),
		g.answers(200, "8001"), g.answers(200, "8002"), g.ops.Expect(200, fromOutside), g.connects(true, guardedIP, 9001))
	allHold(t, g.counts(`authz_enforce_result="denied"`), g.counts(`authz_dry_run_action="allow"`, `authz_dry_run_result="denied"`))
	g.enforce(denyAdmin, allowClient)
	allHold(t, g.answers(403, "8001/admin/a"),
		g.answers(200, "8001"), g.answers(403, "8002"), g.ops.Expect(403, fromOutside), g.connects(false, guardedIP, 9001))
}

// counts checks that the server's proxy has a series of envoy_http_rbac with the labels.
func (g guardedMesh) counts(labels ...string) func() error {
	return func() error {
		page, err := g.server.Admin.Get("/stats/prometheus?filter=rbac")
		for line := range strings.Lines(page) {
			if strings.HasPrefix(line, "envoy_http_rbac{") && lists.All(labels, func(l string) bool { return strings.Contains(line, l) }) {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("no series has %s:\n%s", labels, page))
	}
}

func (g guardedMesh) testHTTPFieldsOnTCP(t *testing.T) {
	g.enforce(authorization("allow", `rules: [
    {to: [{operation: {methods: [GET], ports: ["8001", "9001"]}}]},
    {to: [{operation: {ports: ["9002"]}}], from: [{source: {namespaces: [default]}}]}]`))
	allHold(t, g.answers(200, "8001"), g.connects(false, guardedIP, 9001), g.connects(true, guardedIP, 9002))

	g.enforce(authorization("deny", `action: DENY, rules: [{to: [{operation: {methods: [POST], ports: ["8002", "9002"]}}]}]`))
	allHold(t, g.answers(200, "8002"), g.connects(true, guardedIP, 9001), g.connects(false, guardedIP, 9002))
}

func (g guardedMesh) testEvaluationOrder(t *testing.T) {
	enforce := func(provider string) {
		g.enforce(
			authorization("custom", `action: CUSTOM, provider: {name: `+provider+`}, rules: [{to: [{operation: {paths: ["/ask/*"]}}]}]`),
			authorization("audit", `action: AUDIT, rules: [{}]`),
			authorization("deny", `action: DENY, rules: [{to: [{operation: {paths: ["*/denied"], ports: ["8001"]}}]}]`),
			authorization("allow", `rules: [{to: [{operation: {notPorts: ["8002"]}}]}]`),
		)
	}
	inOrder := func(refusal int) []func() error {
		return []func() error{
			g.answers(refusal, "8001/ask/forbidden/denied"), // CUSTOM before DENY
			g.answers(refusal, "8002/ask/forbidden"),        // and before ALLOW
			g.answers(403, "8001/ask/denied"),               // its yes is not final, and DENY beats ALLOW
			g.answers(403, "8002/ask/fine"),
			g.answers(200, "8001/ask/fine"),
			g.answers(200, "8001/forbidden"), // no rule matches, so nobody is asked
		}
	}
	enforce("authz-http")
	allHold(t, append(inOrder(418), g.forwards("x-checked", "yes", "8001/ask/fine"), g.connects(true, guardedIP, 9002))...)
	enforce("authz-grpc")
	allHold(t, append(inOrder(402), g.connects(true, guardedIP, 9001), g.connects(false, guardedIP, 9002))...)
	g.enforce() // as an edit of the provider alone, this would wait for the mesh config
	enforce("undeclared")
	allHold(t, g.answers(403, "8001/ask/fine"), g.answers(200, "8001/other"))
}

func (g guardedMesh) testFailClosed(t *testing.T) {
	const denyAdmin = `action: DENY, rules: [{to: [{operation: {paths: [/admin], ports: ["8001"]}}]}]`
	g.enforce(authorization("guard", denyAdmin))
	allHold(t, g.answers(403, "8001/admin"), g.answers(200, "8001"))

	// The marker shows when the restarted control plane has reached the proxy.
	g.Write("policies.yaml", authorization("guard", strings.Replace(denyAdmin, "DENY", "DENI", 1)))
	g.Restart()
	g.Write("marker.yaml", authorization("marker", `action: DENY, rules: [{to: [{operation: {ports: ["8003"]}}]}]`))
	allHold(t, g.answers(403, "8003"), g.answers(403, "8001/admin"), g.answers(200, "8001"), g.connects(true, guardedIP, 9001))

	g.Write("new.yaml", authorization("never-valid", `rules: [{too: []}]`))
	allHold(t, g.answers(403, "8001"), g.connects(false, guardedIP, 9001))
}
