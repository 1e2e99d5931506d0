package mesh_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/meshtest"
)

// A scope with a Sidecar never shares the answers of another, so it shows what one without should get.
func TestANamespaceWithNoSidecarSeesWhatOneThatImportsAllDoes(t *testing.T) {
	namespaces := []string{"a", "b", "c", "d"}
	rapid.Check(t, func(r *rapid.T) {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(r, "choice") }
		m := meshtest.New(t, mesh.Options{})
		for i := range rapid.IntRange(1, 6).Draw(r, "objects") {
			home, to := pick(namespaces...), pick("*", "*", ".", "b", "c")
			host := pick("x.example.com", "web.a.svc.cluster.local")
			m.Put(pick(
				fmt.Sprintf(`Service %s/web | spec: {ports: [{name: http, port: 80}]}`, home),
				fmt.Sprintf(`Service %s/alias | spec: {type: ExternalName, externalName: %s}`, home, host),
				fmt.Sprintf(`ServiceEntry %s/e%d | spec: {hosts: [%s], exportTo: [%q], resolution: DNS,
					ports: [{name: http, number: 8%[2]d, protocol: HTTP}]}`, home, i, host, to),
				fmt.Sprintf(`VirtualService %s/v%d | spec: {hosts: [%s], exportTo: [%q], %s: [{route: [{destination: {host: %[3]s}}]}]}`,
					home, i, host, to, pick("http", "tcp")),
				fmt.Sprintf(`HTTPRoute %s/r%d | spec: {parentRefs: [{group: "", kind: Service, namespace: a, name: web}]}`, home, i),
			))
		}
		for _, namespace := range namespaces {
			m.Put("Sidecar " + namespace + `/all | spec: {workloadSelector: {labels: {app: all}}, egress: [{hosts: ["*/*"]}]}`)
			c, plain := m.Ctx, mesh.Scope{Namespace: namespace}
			all := mesh.Scope{Namespace: namespace, Sidecar: finding.Ref{Kind: resource.Sidecar, Namespace: namespace, Name: "all"}}
			for what, same := range map[string]bool{
				"services":   slices.Equal(mesh.Egresses(c, plain)[0].Services, mesh.Egresses(c, all)[0].Services),
				"aliases":    slices.Equal(mesh.EgressAliases(c, plain, 0), mesh.EgressAliases(c, all, 0)),
				"routes":     slices.Equal(mesh.EgressBindings(c, plain, 0), mesh.EgressBindings(c, all, 0)),
				"TCP routes": slices.Equal(mesh.EgressL4(c, plain, 0), mesh.EgressL4(c, all, 0)),
			} {
				if !same {
					r.Errorf("the %s differ in %s", what, namespace)
				}
			}
		}
	})
}
