package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"telltale/internal/base/memo"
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

// BenchmarkDuringARecompile asks what cannot wait, again and again, while an edit changes every cluster of 10,000 services
// for 200 proxies. It reports the longest wait for a change of endpoints, for the Peek that precedes signing and injecting,
// and for the first config of a new proxy that sees 200 services.
func BenchmarkDuringARecompile(b *testing.B) {
	const services, namespaces, proxies = 10000, 50, 200
	e := New(mesh.Options{})
	e.Apply(resource.Batch{Upserts: generated(b, services, namespaces)})
	var session *Session
	for i := range proxies {
		session = connect(b, e, app{i, namespaces}.node("sidecar"), func() {})
		configOf(b, session)
	}
	a := app{1, namespaces}
	moves := [][]*resource.Object{parse(b, strings.ReplaceAll(a.pod()+a.endpoints(true), a.ip(), "10.245.0.1")), nil}
	e.Apply(resource.Batch{Upserts: parse(b, a.istio("networking", "Sidecar", `{egress: [{hosts: ["./*"]}]}`))})
	var endpoints, peeks, streams []time.Duration
	for edit := 1; b.Loop(); edit++ {
		done := make(chan struct{})
		go func() {
			defer close(done)
			e.Apply(resource.Batch{Upserts: parse(b, fmt.Sprintf(meshConfig, edit))})
		}()
		for running := true; running; {
			select {
			case <-done:
				running = false
			case asked := <-time.After(50 * time.Millisecond):
				before := addressesOf(b, session)
				if e.Preview(resource.Batch{Upserts: moves[len(endpoints)%2]}); slices.Equal(addressesOf(b, session), before) {
					b.Fatal("the endpoints did not change")
				}
				endpoints, asked = append(endpoints, time.Since(asked)), time.Now()
				e.Peek(func(c *memo.Ctx) { mesh.Config(c) })
				if peeks, asked = append(peeks, time.Since(asked)), time.Now(); len(streams) < edit {
					if connect(b, e, a.node("sidecar"), func() {}).Early() == nil {
						b.Fatal("the new stream had to wait")
					}
					streams = append(streams, time.Since(asked))
				}
			}
		}
	}
	slices.Sort(endpoints)
	b.ReportMetric(endpoints[len(endpoints)/2].Seconds()*1000, "ms-endpoints-median")
	b.ReportMetric(slices.Max(endpoints).Seconds()*1000, "ms-endpoints-max")
	b.ReportMetric(slices.Max(peeks).Seconds()*1000, "ms-peek-max")
	b.ReportMetric(slices.Max(streams).Seconds()*1000, "ms-new-stream-max")
}

const meshConfig = "{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: 'connectTimeout: %ds'}}"
