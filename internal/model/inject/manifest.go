package inject

import (
	"encoding/json"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Manifest returns the JSON of a Pod, or of a Deployment or the like, with its proxy. Any other object comes back as it is.
func Manifest(c *memo.Ctx, o *resource.Object, options Options) (json.RawMessage, Result, error) {
	pod, root := mesh.PodOf(o), ""
	if pod == nil {
		return o.JSON, Result{}, nil
	}
	if template := resource.Spec[*resource.PodTemplate](o); template != nil {
		root = "/" + strings.ReplaceAll(template.Field, ".", "/")
	}
	if mesh.InjectionOf(c, pod) == mesh.NamespaceOptedOut {
		return o.JSON, Result{Skipped: string(mesh.NamespaceOptedOut)}, nil
	}
	result, err := Pod(c, pod, options)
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
