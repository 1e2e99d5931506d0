// Package policytest builds small meshes of policies for the tests of the packages that compile them.
//
// Objects go through the real parser and store. Only tests import it.
package policytest

import (
	"fmt"
	"strconv"
	"testing"

	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Mesh is a store and the context that reads it.
type Mesh struct {
	*memo.Ctx
	t     testing.TB
	store *mesh.Store
}

// New returns an empty mesh.
func New(t testing.TB) *Mesh {
	g := memo.NewGraph()
	return &Mesh{g.Read(), t, mesh.NewStore(g, mesh.Options{})}
}

var apiVersions = map[string]string{
	resource.AuthorizationPolicy:   "security.istio.io/v1",
	resource.PeerAuthentication:    "security.istio.io/v1",
	resource.RequestAuthentication: "security.istio.io/v1",
	resource.Telemetry:             "telemetry.istio.io/v1",
	resource.WasmPlugin:            "extensions.istio.io/v1alpha1",
	resource.ConfigMap:             "v1",
	resource.Secret:                "v1",
	resource.Service:               "v1",
}

// Put adds or replaces a valid object. Body is the YAML that follows its metadata.
func (m *Mesh) Put(kind, namespace, name, body string) {
	m.t.Helper()
	m.put(kind, namespace, name, body, false)
}

// PutInvalid is Put for an object that Istio would refuse.
func (m *Mesh) PutInvalid(kind, namespace, name, body string) {
	m.t.Helper()
	m.put(kind, namespace, name, body, true)
}

// Configure sets the mesh config.
func (m *Mesh) Configure(config string) {
	m.t.Helper()
	m.Put(resource.ConfigMap, "istio-system", "istio", "data: {mesh: "+strconv.Quote(config)+"}")
}

func (m *Mesh) put(kind, namespace, name, body string, invalid bool) {
	m.t.Helper()
	text := fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s, namespace: %s}\n%s", apiVersions[kind], kind, name, namespace, body)
	objects, unreadable := resource.Parse("test.yaml", []byte(text), resource.Options{})
	if len(objects) != 1 {
		m.t.Fatalf("%s %s does not parse: %v", kind, name, unreadable)
	}
	if objects[0].Invalid != invalid {
		m.t.Fatalf("%s %s: Invalid is %v, with the findings %v", kind, name, !invalid, objects[0].Findings)
	}
	m.store.Apply(resource.Batch{Upserts: objects})
}

// Workload is a sidecar with the label app.
func Workload(namespace, app string) mesh.Class {
	return mesh.Class{Type: mesh.Sidecar, Namespace: namespace, Labels: mesh.LabelsOf(map[string]string{"app": app})}
}
