package engine

import (
	"fmt"
	"testing"

	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const benchServices, benchNamespaces = 1000, 50

// benchMesh connects a proxy for each service. compile brings them all up to date.
func benchMesh(b *testing.B, objects []*resource.Object) (e *Engine, compile func()) {
	e = New(mesh.Options{})
	e.Apply(resource.Batch{Upserts: objects})
	sessions := make([]*Session, benchServices)
	for i := range sessions {
		sessions[i] = connect(b, e, app{i, benchNamespaces}.node("sidecar"), func() {})
	}
	return e, func() {
		for _, s := range sessions {
			configOf(b, s)
		}
	}
}

// BenchmarkCompile compiles and judges 1,000 proxies that each see 1,000 services.
func BenchmarkCompile(b *testing.B) {
	objects := generated(b, benchServices, benchNamespaces)
	for b.Loop() {
		_, compile := benchMesh(b, objects)
		compile()
	}
}

// BenchmarkEdit brings the same 1,000 proxies up to date after one edit.
func BenchmarkEdit(b *testing.B) {
	e, compile := benchMesh(b, generated(b, benchServices, benchNamespaces))
	compile()
	a, extra := app{3, benchNamespaces}, app{benchServices, benchNamespaces}
	limit := func(n int) string { return a.rule(fmt.Sprintf("connectionPool: {tcp: {maxConnections: %d}}", n)) }
	upsert := func(text string) resource.Batch { return resource.Batch{Upserts: parse(b, text)} }
	added, removed := upsert(extra.service("http")), resource.Batch{}
	removed.Deletes = append(removed.Deletes, added.Upserts[0].Ref)
	for _, edit := range []struct {
		name    string
		batches [2]resource.Batch
	}{
		{"VirtualService", [2]resource.Batch{upsert(a.route(50)), upsert(a.route(60))}},
		{"DestinationRule", [2]resource.Batch{upsert(limit(5)), upsert(limit(6))}},
		{"EndpointSlice", [2]resource.Batch{upsert(a.endpoints(false)), upsert(a.endpoints(true))}},
		{"Service", [2]resource.Batch{added, removed}},
	} {
		b.Run(edit.name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				e.Apply(edit.batches[i%2])
				compile()
			}
		})
	}
}
