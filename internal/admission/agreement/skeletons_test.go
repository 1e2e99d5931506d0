package agreement

import (
	"encoding/json"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"telltale/internal/admission/apis"
	"telltale/internal/admission/stored"
	"telltale/internal/model/resource"
	"telltale/test/testbed"
)

// definition is a type in the server's OpenAPI document.
type definition struct {
	Ref        string                    `json:"$ref"`
	Items      *definition               `json:"items"`
	Properties map[string]*definition    `json:"properties"`
	Kinds      []schema.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
}

type definitions map[string]*definition

// skeleton has every struct down to a depth, alone or as the one item of its list, and no value. It is nil for a scalar.
func (all definitions) skeleton(d *definition, depth int) any {
	switch {
	// They hold no default, and the first has no end.
	case strings.HasSuffix(d.Ref, ".JSONSchemaProps"), strings.HasSuffix(d.Ref, ".ObjectMeta"):
		return nil
	case d.Ref != "":
		return all.skeleton(all[path.Base(d.Ref)], depth)
	case d.Items != nil:
		if item := all.skeleton(d.Items, depth); item != nil {
			return []any{item}
		}
		return nil
	case d.Properties == nil || depth < 0:
		return nil
	}
	object := map[string]any{}
	for name, property := range d.Properties {
		if value := all.skeleton(property, depth-1); value != nil && name != "status" {
			object[name] = value
		}
	}
	return object
}

// unmodelled are the built-in kinds that are known to differ. docs/admission.md lists them.
var unmodelled = []string{"APIService", "CSINode", "ResourceSlice"}

// skeletons finds every default of every built-in kind, whether or not a sample thought of it.
// No skeleton is valid, so it is read by a mutating webhook, which is called between defaulting and validation.
func (s *server) skeletons(t *testing.T) {
	s.must(t, http.MethodPost, parse(t,
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, automountServiceAccountToken: false}")[0], "")
	e := s.startEcho(t, "MutatingWebhookConfiguration", map[string]string{"same": everything})
	all := get[struct{ Definitions definitions }](t, s.Kube, "/openapi/v2").Definitions
	kinds, sent := 0, 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if len(all[name].Kinds) != 1 {
			continue
		}
		r := s.model.Catalog.Find(all[name].Kinds[0])
		if r == nil || r.Schema() != nil || !reachesWebhooks(r) || slices.Contains(unmodelled, r.Kind) {
			continue
		}
		kinds++
		for depth, last := 0, ""; ; depth++ {
			object := all.skeleton(all[name], depth).(map[string]any)
			object["apiVersion"], object["kind"], object["metadata"] = r.GroupVersion().String(), r.Kind, map[string]any{"name": "skeleton"}
			document := encode(t, object)
			if document == last {
				break
			}
			last, sent = document, sent+1
			s.compareSkeleton(t, e, r, document)
		}
	}
	if t.Logf("%d skeletons of %d kinds", sent, kinds); kinds == 0 {
		t.Error("the OpenAPI document has no kind that is served")
	}
}

func reachesWebhooks(r *apis.Resource) bool {
	exempt := []string{"admissionregistration.k8s.io", "authentication.k8s.io", "authorization.k8s.io"}
	return !slices.Contains(exempt, r.Group) && r.Kind != "ComponentStatus"
}

// byPlugins is what the plugins that run before a mutating webhook add. The samples cover it.
var byPlugins = map[string][]string{
	"Node": {"taints"},
	"Pod":  {"priority", "preemptionPolicy", "tolerations", "serviceAccount", "serviceAccountName"},
}

func (s *server) compareSkeleton(t *testing.T, e *echo, r *apis.Resource, document string) {
	t.Helper()
	o := &resource.Object{APIVersion: r.GroupVersion().String(), JSON: []byte(document)}
	o.Kind, o.Namespace = r.Kind, "default"
	e.take()
	response := s.send(t, http.MethodPost, o, dryRun)
	seen := e.take()["/same"]
	if seen == nil {
		t.Errorf("%s did not reach the webhook: %s", document, response.Message)
		return
	}
	typed := r.New()
	testbed.Must(t, json.Unmarshal(o.JSON, typed))
	stored.Default(typed)
	var ours, theirs unstructured.Unstructured
	var err error
	ours.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	testbed.Must(t, err)
	testbed.Must(t, theirs.UnmarshalJSON(seen.Object.Raw))
	for _, side := range []*unstructured.Unstructured{&ours, &theirs} {
		side.SetNamespace("")
		side.SetFinalizers(nil)
		side.SetAnnotations(nil) // a DaemonSet counts its templates there, from 0 until it is created
		for _, field := range byPlugins[r.Kind] {
			unstructured.RemoveNestedField(side.Object, "spec", field)
		}
	}
	if diff := difference(t, []byte(encode(t, &theirs)), &ours); diff != "" {
		t.Errorf("%s %s (-server +telltale):\n%s", o.APIVersion, r.Kind, diff)
	}
}
