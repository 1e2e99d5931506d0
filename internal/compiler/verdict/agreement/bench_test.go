package agreement

import (
	"fmt"
	"testing"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Each sidecar has labels, and so tracing tags, and a policy of its own.
const sidecar = `
apiVersion: v1
kind: Pod
metadata: {name: app%[1]d, namespace: team%[2]d, labels: {app: app%[1]d, tier: web}}
spec: {containers: [{name: app, image: app}, {name: istio-proxy, image: "proxyv2:1.29.6"}]}
status: {phase: Running, podIP: 127.1.%[2]d.%[3]d}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: app%[1]d, namespace: team%[2]d}
spec: {selector: {matchLabels: {app: app%[1]d}}, rules: [{to: [{operation: {paths: [/app%[1]d]}}]}]}
---
`

const sharedService = `
apiVersion: v1
kind: Service
metadata: {name: web, namespace: team%[1]d}
spec: {clusterIP: 127.2.0.%[1]d, selector: {tier: web}, ports: [{name: http, port: 80}, {name: grpc, port: 81}]}
---
`

func BenchmarkTwoThousandDistinctSidecars(b *testing.B) {
	const teams, each = 50, 40
	var manifests []byte
	for team := 1; team <= teams; team++ {
		manifests = fmt.Appendf(manifests, sharedService, team)
		for i := 1; i <= each; i++ {
			manifests = fmt.Appendf(manifests, sidecar, team*each+i, team, i)
		}
	}
	objects, _ := resource.Parse("mesh.yaml", manifests, resource.Options{})
	var snapshots []compiled.Snapshot
	engine.Load(objects, mesh.Options{Domain: "cluster.local", Build: mesh.Istio, Offline: true}).Read(func(c *memo.Ctx) {
		for _, p := range mesh.Proxies(c) {
			snapshots = append(snapshots, engine.Compile(c, p, engine.Asked{}).Snapshot)
		}
	})
	proxy := verdict.ProxyOf(&mesh.Proxy{Class: mesh.Class{Build: mesh.Istio}})
	for b.Loop() {
		c := memo.NewGraph().Read()
		for _, s := range snapshots {
			if problems := judgeSnapshot(c, proxy, s); len(problems) > 0 {
				b.Fatal(problems[0])
			}
		}
	}
	b.ReportMetric(float64(len(snapshots)), "sidecars")
}
