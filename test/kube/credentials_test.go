package kube

import (
	"bytes"
	"fmt"
	"log/slog"

	"telltale/internal/base/finding"
	"telltale/internal/control/incluster/identity"
	"telltale/internal/protocol/spiffe"
	"telltale/test/testbed"
)

func testAbsentCredentials(c *cluster) {
	var log bytes.Buffer
	there := finding.Ref{Kind: "Secret", Namespace: "nobody", Name: "there"}
	access := identity.NewAccess(c.client, func(ref finding.Ref) bool { return ref == there }, slog.New(slog.NewTextHandler(&log, nil)))
	for _, name := range []string{"kubernetes://there-cacert", "configmap://nobody/there", "configmap://nobody/there-cacert"} {
		if !access.Allows(c.t.Context(), spiffe.Identity{Namespace: "nobody", ServiceAccount: "gateway"}, name) {
			c.t.Errorf("an account with no Role may not have the CA certificates %s", name)
		}
	}
	for _, name := range []string{
		"kubernetes://made-up", "kubernetes://shop/there", "other://there", "kubernetes://there",
	} {
		if access.Allows(c.t.Context(), spiffe.Identity{Namespace: "nobody", ServiceAccount: "gateway"}, name) {
			c.t.Errorf("an account with no Role may have %s", name)
		}
		// Each review ends in a refusal, which is logged.
		if reviewed := log.Len() > 0; reviewed != (name == "kubernetes://there") {
			c.t.Errorf("after %s the log is %q", name, &log)
		}
	}
}

func testCredentialVerbs(c *cluster) {
	c.apply("{apiVersion: v1, kind: Namespace, metadata: {name: verbs}}")
	access := identity.NewAccess(c.client, func(finding.Ref) bool { return true }, slog.New(slog.DiscardHandler))
	allows := func(account string) bool {
		return access.Allows(c.t.Context(), spiffe.Identity{Namespace: "verbs", ServiceAccount: account}, "kubernetes://key")
	}
	for _, role := range []struct {
		account, rule string
	}{
		{"other", "verbs: [get, list], resourceNames: [other]"},
		{"writer", "verbs: [create, delete]"},
		{"getter", "verbs: [get], resourceNames: [key]"},
		{"lister", "verbs: [list]"},
	} {
		c.apply(fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[1]s, namespace: verbs},
  rules: [{apiGroups: [""], resources: [secrets], %[2]s}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[1]s, namespace: verbs},
  roleRef: {kind: Role, name: %[1]s}, subjects: [{kind: ServiceAccount, name: %[1]s}]}`, role.account, role.rule))
	}
	testbed.Eventually(c.t, func() error {
		if getter, lister := allows("getter"), allows("lister"); !getter || !lister {
			return fmt.Errorf("the Secret goes to an account that may get it: %t; to one that may list: %t", getter, lister)
		}
		return nil
	})
	if other, writer := allows("other"), allows("writer"); other || writer {
		c.t.Errorf("the Secret goes to an account that may read another: %t; to one that may only write: %t", other, writer)
	}
}
