// Package meshgen draws random meshes that are valid for Istio 1.29. One seed always gives the same mesh.
//
// Services and their pods are made in Go. Istio's resources are drawn from the rules in grammar/, which are YAML with
// these additions:
//
//	!rule NAME        what that rule draws
//	!one [a, b]       one of the entries
//	!some [a, b]      from one to three different entries, of a list or of a mapping
//	!many [a, b]      a list of one to three entries, each drawn afresh
//	key 30%: value    a field that is present in 30% of draws
//	+: mapping        the fields of that mapping
//	$host, $port      one port of one of the mesh's services; see service.variables for the rest
//	!service {...}    a mapping in which the variables stand for a service drawn afresh
//	$n                a number that is new at each use
package meshgen

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// Mesh is a cluster's objects, and the proxies worth asking about.
type Mesh struct {
	Objects []*unstructured.Unstructured
	Proxies []Proxy
}

// Each object is of one of two ages, so that both age and name decide precedence somewhere.
var (
	older = metav1.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	newer = metav1.Date(2026, time.January, 2, 0, 0, 0, 0, time.UTC)
)

// objectRules are the rules that draw a whole object. A mesh uses each with that chance, and then up to most times.
var objectRules = []struct {
	name          string
	percent, most int
}{
	{"ServiceEntry", 70, 4}, {"sharedServiceEntry", 20, 3}, {"podServiceEntry", 15, 1}, {"WorkloadEntry", 35, 3},
	{"DestinationRule", 85, 5}, {"VirtualService", 85, 4}, {"Sidecar", 40, 2},
	{"Gateway", 95, 4}, {"gatewayVirtualService", 85, 4}, {"delegateVirtualService", 40, 1},
	{"PeerAuthentication", 55, 3}, {"RequestAuthentication", 35, 2}, {"AuthorizationPolicy", 55, 4},
	{"Telemetry", 45, 3}, {"WasmPlugin", 25, 3}, {"EnvoyFilter", 40, 3},
}

// Generate draws the mesh of a seed.
func Generate(seed uint64) Mesh {
	g := &generator{drawer: &drawer{Rand: rand.New(rand.NewPCG(seed, 0))}}
	g.addCluster()
	meshConfig := must(yaml.Marshal(g.rule("meshConfig", g.anyService())))
	g.add(object{
		"apiVersion": "v1", "kind": "ConfigMap", "metadata": object{"name": "istio", "namespace": "istio-system"},
		"data": object{"mesh": string(meshConfig)},
	})
	for _, rule := range objectRules {
		if !g.chance(rule.percent) {
			continue
		}
		for range 1 + g.IntN(rule.most) {
			g.addDrawn(rule.name)
		}
	}
	return Mesh{g.objects, g.proxies()}
}

type generator struct {
	*drawer
	objects []*unstructured.Unstructured
	pods    []*pod
}

// add puts one of Kubernetes' own objects into the mesh.
func (g *generator) add(value any) {
	o := decode[*unstructured.Unstructured](value)
	if o.GetKind() != "Pod" {
		delete(o.Object, "status") // A typed object has an empty one.
	}
	o.SetCreationTimestamp(older)
	g.objects = append(g.objects, o)
}

// addDrawn puts the object that a rule draws into the mesh, unless the rule gave it a name that is taken.
func (g *generator) addDrawn(rule string) {
	o := decode[*unstructured.Unstructured](g.rule(rule, g.anyService()))
	if o.GetName() == "" {
		// The letter keeps the order of names apart from the order of drawing.
		o.SetName(fmt.Sprintf("%c%d", 'a'+g.IntN(26), len(g.objects)))
	}
	if slices.ContainsFunc(g.objects, func(other *unstructured.Unstructured) bool {
		return other.GetKind() == o.GetKind() && other.GetNamespace() == o.GetNamespace() && other.GetName() == o.GetName()
	}) {
		return
	}
	o.SetCreationTimestamp(pick(g.drawer, older, newer))
	g.objects = append(g.objects, o)
	if o.GetKind() == "ServiceEntry" {
		g.learnServiceEntry(o)
	}
}

// Manifests returns objects as one YAML text.
func Manifests(objects []*unstructured.Unstructured) string {
	var documents []string
	for _, o := range objects {
		documents = append(documents, string(must(yaml.Marshal(o))))
	}
	return strings.Join(documents, "---\n")
}
