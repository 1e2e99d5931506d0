package agreement

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"telltale/internal/admission"
	"telltale/internal/admission/stored"
	"telltale/internal/model/resource"
	"telltale/test/testbed"
)

// drawn is what the server picks at random or by the clock, in JSON with sorted keys.
var drawn = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|` +
	`\d{4}-\d\d-\d\dT[\d:]+Z|10\.96\.\d+\.\d+|(made|kube-api-access)-\w{5}`)
var drawnNumber = regexp.MustCompile(`("(?:nodePort|healthCheckNodePort|resourceVersion)":)"?\d+"?`)

func undrawn(t *testing.T, document []byte) (object map[string]any) {
	t.Helper()
	testbed.Must(t, json.Unmarshal(drawnNumber.ReplaceAll(drawn.ReplaceAll(document, []byte("drawn")), []byte(`$1"drawn"`)), &object))
	unstructured.RemoveNestedField(object, "metadata", "managedFields")
	return object
}

// defaults creates each sample, patches an annotation onto it and deletes it. Then it replaces one manifest by another.
func (s *server) defaults(t *testing.T) {
	e := s.startEcho(t, "ValidatingWebhookConfiguration", map[string]string{
		"same": everything,
		"v1":   `[autoscaling, example.com, networking.istio.io], apiVersions: [v1]`,
		"v2":   `[autoscaling], apiVersions: [v2]`,
	})
	try := func(t *testing.T, method string, sent *resource.Object, request admission.Request) {
		t.Helper()
		e.take()
		response := s.must(t, method, sent, dryRun)
		s.compareSeen(t, request, e.take(), response)
	}
	for _, o := range load(t, "testdata/samples/*.yaml") {
		t.Run(o.Kind+"/"+o.Name, func(t *testing.T) {
			try(t, http.MethodPost, o, admission.Request{Operation: admission.Create, Object: o})
			if !storable(o) {
				return
			}
			s.must(t, http.MethodPost, o, "")
			edited, patch := *o, *o
			edited.JSON, patch.JSON = annotated(t, o.JSON), annotated(t, []byte(`{}`))
			try(t, http.MethodPatch, &patch, admission.Request{Operation: admission.Update, Object: &edited, Old: o})
			try(t, http.MethodDelete, o, admission.Request{Operation: admission.Delete, Object: o})
		})
	}
	replacements := load(t, "testdata/after.yaml")
	for i, old := range load(t, "testdata/before.yaml") {
		t.Run(old.Kind+"/"+old.Name, func(t *testing.T) {
			s.must(t, http.MethodPost, old, "")
			try(t, http.MethodPut, replacements[i], admission.Request{Operation: admission.Update, Object: replacements[i], Old: old})
		})
	}
}

// storable leaves out the samples that would, once stored, change what happens to others, or be changed by the server's controllers.
func storable(o *resource.Object) bool {
	return o.Name != "made-" && !strings.HasPrefix(o.APIVersion, "admissionregistration") &&
		!slices.Contains([]string{"CustomResourceDefinition", "FlowSchema", "LimitRange", "PriorityLevelConfiguration", "ResourceQuota"}, o.Kind)
}

func annotated(t *testing.T, document []byte) []byte {
	var object map[string]any
	testbed.Must(t, json.Unmarshal(document, &object))
	testbed.Must(t, unstructured.SetNestedField(object, "yes", "metadata", "annotations", "edited"))
	return []byte(encode(t, object))
}

func (s *server) compareSeen(t *testing.T, request admission.Request, seen map[string]*admissionv1.AdmissionRequest, response []byte) {
	t.Helper()
	object, old, err := s.model.Seen(request)
	testbed.Must(t, err)
	if len(seen) == 0 { // no webhook is told of its own configuration
		seen["/response"] = &admissionv1.AdmissionRequest{}
		seen["/response"].Object.Raw = response
	}
	for hook, sent := range seen {
		if diff := difference(t, sent.Object.Raw, object); diff != "" {
			t.Errorf("%s: object, as %s sees it (-server +telltale):\n%s", request.Operation, hook, diff)
		}
		if diff := difference(t, sent.OldObject.Raw, old); diff != "" {
			t.Errorf("%s: oldObject, as %s sees it (-server +telltale):\n%s", request.Operation, hook, diff)
		}
	}
}

// difference compares in the version that the server sent. Either side may be absent.
func difference(t *testing.T, sent []byte, ours *unstructured.Unstructured) string {
	t.Helper()
	if sent == nil || ours == nil {
		return cmp.Diff(sent == nil, ours == nil)
	}
	var want unstructured.Unstructured
	testbed.Must(t, want.UnmarshalJSON(sent))
	converted, err := stored.Convert(ours, want.GroupVersionKind())
	testbed.Must(t, err)
	return cmp.Diff(undrawn(t, sent), undrawn(t, []byte(encode(t, converted))))
}
