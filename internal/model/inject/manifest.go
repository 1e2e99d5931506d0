package inject

import (
	"encoding/json"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Manifest returns the JSON of a Pod, or of a Deployment or the like, with its proxy. Any other object comes back as it is.
func Manifest(c *memo.Ctx, o *resource.Object, options Options) (json.RawMessage, Result, error) {
	var pod corev1.Pod
	var root string
	switch spec := o.Spec.(type) {
	case *corev1.Pod:
		pod = *spec
	case *resource.PodTemplate:
		pod, root = corev1.Pod{ObjectMeta: spec.Template.ObjectMeta, Spec: spec.Template.Spec}, "/"+strings.ReplaceAll(spec.Field, ".", "/")
	default:
		return o.JSON, Result{}, nil
	}
	pod.Name, pod.Namespace = o.Name, o.Namespace
	if namespace := mesh.Object(c, finding.Ref{Kind: resource.Namespace, Name: o.Namespace}); namespace != nil && namespace.Labels["istio-injection"] == "disabled" {
		return o.JSON, Result{Skipped: "its namespace has istio-injection=disabled"}, nil
	}
	result, err := Pod(c, &pod, options)
	if err != nil || result.Skipped != "" {
		return o.JSON, result, err
	}
	document := o.JSON
	if _, missing := apply(document, root, Patch{{Op: "add", Path: "/metadata/labels", Value: json.RawMessage("{}")}}); missing != nil {
		result.Patch = append(Patch{{Op: "add", Path: "/metadata", Value: json.RawMessage("{}")}}, result.Patch...)
	}
	document, err = apply(document, root, result.Patch)
	return document, result, err
}

func apply(document []byte, root string, patch Patch) ([]byte, error) {
	var rooted Patch
	for _, operation := range patch {
		operation.Path = root + operation.Path
		rooted = append(rooted, operation)
	}
	decoded, err := jsonpatch.DecodePatch([]byte(compact(rooted)))
	if err != nil {
		return nil, err
	}
	return decoded.Apply(document)
}
