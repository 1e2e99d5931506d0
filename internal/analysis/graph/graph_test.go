package graph

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
)

func document(kind, name, namespace, spec string) string {
	version := "networking.istio.io/v1"
	if kind == "Service" {
		version = "v1"
	}
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s, namespace: %s}\nspec: %s\n", version, kind, name, namespace, spec)
}

func service(name, namespace string) string {
	return document("Service", name, namespace, "{selector: {app: "+name+"}, ports: [{name: http, port: 80}]}")
}

func parse(t testing.TB, manifests string) []*resource.Object {
	t.Helper()
	input, err := files.Load([]string{"-"}, strings.NewReader(manifests), resource.Options{})
	if err != nil || len(input.Unreadable) > 0 || slices.ContainsFunc(input.Upserts, func(o *resource.Object) bool { return o.Invalid }) {
		t.Fatal("the input is not valid", err)
	}
	return input.Upserts
}

func draw(objects []*resource.Object) (g *Graph) {
	engine.Load(objects, mesh.Options{Offline: true}).Read(func(c *memo.Ctx) { g = Build(c, nil, nil) })
	return g
}

func TestEachCallerGetsItsOwnDestinationRule(t *testing.T) {
	g := draw(parse(t, service("web", "shop")+
		document("DestinationRule", "web", "shop", "{host: web, exportTo: [.], subsets: [{name: v1, labels: {version: v1}}]}")+
		document("VirtualService", "near", "shop", "{hosts: [a.example], http: [{route: [{destination: {host: web, subset: v1}}]}]}")+
		document("VirtualService", "far", "edge",
			"{hosts: [b.example], http: [{route: [{destination: {host: web.shop.svc.cluster.local, subset: v1}}]}]}")))
	l := g.links()
	near, far := l.out["virtual-service:shop/near"][0], l.out["virtual-service:edge/far"][0]
	if near.State != Sound || far.State != Unresolved {
		t.Errorf("the private rule's own namespace has %s, and the other %s", near.State, far.State)
	}
}

// sharedBackend has routes that each lead to a service of their own and to one that they share.
func sharedBackend(routes int) string {
	var manifests strings.Builder
	manifests.WriteString(service("shared", "shop"))
	for i := range routes {
		name := fmt.Sprint("svc-", i)
		manifests.WriteString(service(name, "shop") + document("VirtualService", name, "shop",
			"{hosts: ["+name+"], http: [{route: [{destination: {host: "+name+"}}], mirror: {host: shared}}]}"))
	}
	return manifests.String()
}

func TestATangleIsCutIntoAChainForEachRoute(t *testing.T) {
	for routes, want := range map[int]int{3: 1, 200: 201} {
		g := draw(parse(t, sharedBackend(routes)))
		if len(g.Chains) != want {
			t.Errorf("%d routes make %d chains, want %d", routes, len(g.Chains), want)
		}
		for _, n := range g.Nodes {
			if !slices.ContainsFunc(g.Chains, func(chain Chain) bool { return slices.Contains(chain.Nodes, n.ID) }) {
				t.Errorf("%s is in no chain", n.ID)
			}
		}
		if fits, _ := g.WriteMermaid(io.Discard); fits != (routes == 3) {
			t.Errorf("%d routes fit in Mermaid: %t", routes, fits)
		}
	}
}

func BenchmarkThousandServices(b *testing.B) {
	objects := parse(b, sharedBackend(1000))
	for b.Loop() {
		draw(objects)
	}
}
