package cluster_test

import (
	"fmt"
	"testing"

	"telltale/internal/model/mesh"
	"telltale/test/meshtest"
)

// BenchmarkEdit times one edit's way to the clusters and assignments of 50 namespaces that all see 1,000 services.
func BenchmarkEdit(b *testing.B) {
	service := func(i, port int) string {
		return fmt.Sprintf("Service team%d/api%d | spec: {selector: {app: api%[2]d}, ports: [{name: http, port: %d}]}", i%50, i, port)
	}
	pod := func(i, n int) string {
		return fmt.Sprintf("Pod team%d/api%d labels: {app: api%[2]d, version: v1} | status: {podIP: 10.0.0.%d}", i%50, i, n)
	}
	rule := func(i, n int) string {
		return fmt.Sprintf("DestinationRule team%d/api%d | spec: {host: api%[2]d, subsets: [{name: v1, "+
			"labels: {version: v1}}, {name: v2, labels: {version: v2}}], "+
			"trafficPolicy: {connectionPool: {tcp: {maxConnections: %d}}}}", i%50, i, n)
	}
	m := meshtest.New(b, mesh.Options{})
	for i := range 1000 {
		m.Put(service(i, 1), pod(i, 1), rule(i, 1))
	}
	compileAll := func() {
		for i := range 50 {
			compileBoth(m, meshtest.Sidecar(fmt.Sprint("team", i)))
		}
	}
	compileAll()
	for name, object := range map[string]func(i, n int) string{"Service": service, "Pod": pod, "DestinationRule": rule} {
		b.Run(name, func(b *testing.B) {
			for n := 0; b.Loop(); n++ {
				m.Put(object(0, 2+n%200))
				compileAll()
			}
		})
	}
}
