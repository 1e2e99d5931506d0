package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// versions returns several competing versions of every kind of object, for four apps in two namespaces.
func versions(t failer) []*resource.Object {
	var all []*resource.Object
	for i := range 4 {
		a, other := app{i, 2}, fmt.Sprintf("app%d.team%d.svc.cluster.local", (i+1)%4, (i+1)%2)
		for _, text := range []string{
			a.whole(), a.service("tcp"), a.service("web"), a.endpoints(false), a.route(50),
			a.manifest("v1", "Service", "spec: {clusterIP: None, selector: {app: $name}, ports: [{name: tcp, port: 80}]}"),
			a.manifest("v1", "Service", "spec: {type: ExternalName, externalName: "+other+"}"),
			a.rule("tls: {mode: DISABLE}"), a.rule("loadBalancer: {consistentHash: {httpHeaderName: user}}"),
			a.istio("networking", "DestinationRule", `{host: "*.local", exportTo: ["."], trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}}`),
			a.istio("networking", "VirtualService", "{hosts: ["+other+"], tcp: [{route: [{destination: {host: $host}}]}]}"),
			a.istio("networking", "VirtualService",
				"{hosts: ["+other+"], http: [{match: [{sourceLabels: {app: app0}}], route: [{destination: {host: $host}}]}]}"),
			a.istio("networking", "VirtualService",
				"{hosts: [shop.example], gateways: [team1/app3], http: [{route: [{destination: {host: $host}}]}]}"),
			a.istio("networking", "Gateway", `{selector: {app: app3}, servers: [{port: {number: 80, name: http, protocol: HTTP}, hosts: ["*"]}]}`),
			a.istio("networking", "Sidecar", `{egress: [{hosts: ["./*"]}]}`),
			a.istio("networking", "Sidecar", `{workloadSelector: {labels: {app: $name}}, egress: [{hosts: ["*/`+other+`"]}]}`),
			a.istio("networking", "ServiceEntry", "{hosts: [api.example], resolution: DNS, ports: [{number: 80, name: http, protocol: HTTP}]}"),
			a.istio("networking", "ServiceEntry",
				"{hosts: [api.example], resolution: STATIC, ports: [{number: 443, name: tls, protocol: TLS}], "+
					"workloadSelector: {labels: {app: $name}}}"),
			a.istio("networking", "WorkloadEntry", "{address: 10.9.9.9, labels: {app: $name}}"),
			a.istio("security", "PeerAuthentication", "{mtls: {mode: STRICT}}"),
			a.istio("security", "PeerAuthentication", "{selector: {matchLabels: {app: $name}}, portLevelMtls: {8080: {mode: DISABLE}}}"),
			a.istio("security", "AuthorizationPolicy", "{rules: [{to: [{operation: {paths: [/$name]}}]}]}"),
			a.istio("security", "RequestAuthentication", `{jwtRules: [{issuer: $name, jwksUri: "https://keys.example/$name"}]}`),
			a.istio("telemetry", "Telemetry", "{accessLogging: [{providers: [{name: envoy}]}]}"),
			a.manifest("networking.istio.io/v1alpha3", "EnvoyFilter", `spec:
  configPatches:
  - {applyTo: CLUSTER, patch: {operation: MERGE, value: {alt_stat_name: $name}}}
  - {applyTo: HTTP_ROUTE, patch: {operation: MERGE, value: {request_headers_to_remove: [$name]}}}`),
			a.manifest("networking.istio.io/v1alpha3", "EnvoyFilter", `spec:
  configPatches:
  - applyTo: HTTP_FILTER
    patch: {operation: ADD, value: {name: late, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors}}}`),
		} {
			all = append(all, parse(t, text)...)
		}
	}
	return append(all, parse(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system},
  data: {mesh: "outboundTrafficPolicy: {mode: REGISTRY_ONLY}"}}`)...)
}

var nodes = []*corev3.Node{app{0, 2}.node("sidecar"), app{1, 2}.node("sidecar"), app{3, 2}.node("router")}

// fingerprint has everything that a proxy or a user could tell two configs apart by.
func fingerprint(config *Config) []string {
	var lines []string
	for t := range compiled.NumTypes {
		for r := range config.Snapshot[t].All() {
			lines = append(lines, fmt.Sprintln(t, r.Name, r.Hash, r.Marks()))
		}
	}
	for _, r := range config.Refused {
		lines = append(lines, fmt.Sprintln("refused", r.Resource.Name, r.Code, r.Blame))
	}
	return lines
}

func fresh(t failer, objects []*resource.Object) (prints [][]string) {
	e := New(mesh.Options{})
	e.Apply(resource.Batch{Upserts: objects})
	for _, node := range nodes {
		prints = append(prints, fingerprint(configOf(t, connect(t, e, node, func() {}))))
	}
	return prints
}

func TestAnyOrderOfObjectsGivesTheSameBytes(t *testing.T) {
	pool := versions(t)
	rapid.Check(t, func(t *rapid.T) {
		picks := rapid.SliceOfNDistinct(rapid.IntRange(0, len(pool)-1), 15, 35, func(i int) finding.Ref { return pool[i].Ref }).Draw(t, "objects")
		pick := func(picks []int) (objects []*resource.Object) {
			for _, i := range picks {
				objects = append(objects, pool[i])
			}
			return objects
		}
		if diff := cmp.Diff(fresh(t, pick(picks)), fresh(t, pick(rapid.Permutation(picks).Draw(t, "order")))); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestAnySequenceOfEditsGivesWhatAFreshCompileGives(t *testing.T) {
	pool, base := versions(t), generated(t, 4, 2)
	rapid.Check(t, func(t *rapid.T) {
		e := New(mesh.Options{})
		e.Apply(resource.Batch{Upserts: base})
		// Like a stream, each proxy looks again only when it is notified.
		sessions, held, due := make([]*Session, len(nodes)), make([][]string, len(nodes)), make([]bool, len(nodes))
		for i, node := range nodes {
			sessions[i] = connect(t, e, node, func() { due[i] = true })
			held[i] = fingerprint(configOf(t, sessions[i]))
		}
		for range 12 {
			o := pool[rapid.IntRange(0, len(pool)-1).Draw(t, "object")]
			if rapid.IntRange(0, 3).Draw(t, "delete") == 3 {
				e.Apply(resource.Batch{Deletes: []finding.Ref{o.Ref}})
			} else {
				e.Apply(resource.Batch{Upserts: []*resource.Object{o}})
			}
			t.Logf("edited %s: %s", o.Ref, o.JSON)
			for i, s := range sessions {
				if due[i] {
					held[i], due[i] = fingerprint(configOf(t, s)), false
				}
			}
		}
		if diff := cmp.Diff(fresh(t, e.Objects()), held); diff != "" {
			t.Fatal(diff)
		}
	})
}

// recompiled counts what one edit makes the engine compute again, by piece.
func recompiled(t *testing.T, services int, edit string) map[string]int {
	e := New(mesh.Options{})
	e.Apply(resource.Batch{Upserts: generated(t, services, 2)})
	s := connect(t, e, nodes[0], func() {})
	before := fingerprint(configOf(t, s))
	start := e.graph.Computed()
	e.Apply(resource.Batch{Upserts: parse(t, edit)})
	if slices.Equal(before, fingerprint(configOf(t, s))) {
		t.Fatal("the edit changed nothing")
	}
	counts := e.graph.Computed()
	for name := range counts {
		counts[name] -= start[name]
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n == 0 })
	return counts
}

func TestAnEditRecompilesAsFewPiecesInALargeMeshAsInASmallOne(t *testing.T) {
	a := app{3, 2}
	for name, edit := range map[string]string{
		"route":    a.route(50),
		"rule":     a.rule("connectionPool: {tcp: {maxConnections: 5}}"),
		"endpoint": a.endpoints(false),
	} {
		t.Run(name, func(t *testing.T) {
			small, large := recompiled(t, 10, edit), recompiled(t, 1000, edit)
			if diff := cmp.Diff(small, large); diff != "" {
				t.Errorf("pieces recompiled among 10 services (-) and 1,000 (+):\n%s", diff)
			}
			t.Log(large)
		})
	}
}

func TestMovingALineChangesNoResource(t *testing.T) {
	e, text := New(mesh.Options{}), app{0, 2}.whole()
	e.Apply(resource.Batch{Upserts: parse(t, text)})
	s := connect(t, e, nodes[0], func() {})
	before := configOf(t, s)
	e.Apply(resource.Batch{Upserts: parse(t, strings.ReplaceAll(text, "---\n", "---\n# moved\n"))})
	if diff := cmp.Diff(fingerprint(before), fingerprint(configOf(t, s))); diff != "" {
		t.Error(diff)
	}
}

func TestWhatNoProxyUsesIsEvicted(t *testing.T) {
	e := New(mesh.Options{})
	e.Apply(resource.Batch{Upserts: generated(t, 10, 2)})
	s := connect(t, e, nodes[0], func() {})
	sizeAfter := func(edits int) int {
		for i := range edits {
			e.Apply(resource.Batch{
				Upserts: parse(t, app{3, 2}.route(1+i)+app{3, 2}.rule(fmt.Sprintf("connectionPool: {tcp: {maxConnections: %d}}", 1+i))),
			})
			configOf(t, s)
		}
		return e.graph.Size()
	}
	if few, many := sizeAfter(3), sizeAfter(50); many != few {
		t.Errorf("the memo holds %d values after 50 more edits, and held %d before", many, few)
	}
}

func TestAProxyWhoseCompilePanickedGetsTheEditThatCuresIt(t *testing.T) {
	e, notices, broken := New(mesh.Options{}), 0, true
	s := connect(t, e, nodes[0], func() { notices++ })
	s.watcher = memo.Watch(e.graph, func(c *memo.Ctx) *Config {
		if broken {
			panic("a bug in the compiler")
		}
		return Compile(c, s.proxy, s.asked)
	}, func() { e.stale[s] = true })
	if _, err := s.Config(); err == nil {
		t.Fatal("the panic was not reported")
	}

	broken = false
	e.Edit(func(tx *Tx) {
		tx.Apply(resource.Batch{Upserts: parse(t, app{0, 2}.whole())})
		tx.Connected() // a trial compile, as when an edit is judged
	})
	if _, err := s.Config(); err != nil || notices != 1 {
		t.Errorf("after %d notices, the config's error is: %v", notices, err)
	}
}
