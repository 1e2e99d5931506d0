package helm

import (
	"cmp"
	"encoding/json"
	"strings"

	"telltale/internal/model/resource"
	"telltale/internal/source/manifest"
)

// A chart that is not in the repository cannot be rendered. A made-up object stands in the place of its output. That
// object passes through overlays and variables as the real output would, and so ends up with the right namespace and values.
const (
	remoteVersion = "telltale/v1"
	// RemoteKind is the kind of that object.
	RemoteKind  = "RemoteChart"
	valuesField = "spec.values"
)

// RemoteChart names a chart that is not in the repository.
type RemoteChart struct {
	Chart      string `json:"chart"`
	Version    string `json:"version,omitempty"`
	Repository string `json:"repository,omitempty"`
}

type remoteObject struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace,omitempty"`
	} `json:"metadata"`
	Spec struct {
		RemoteChart
		Release string          `json:"release"`
		Values  json.RawMessage `json:"values"`
	} `json:"spec"`
}

// Remote returns the object that stands for a release of a remote chart. The spot is where the chart is named.
func Remote(chart RemoteChart, release Release, at resource.Spot) (out manifest.Output) {
	values := merge(release.Values, &out)
	out.Docs = []*manifest.Doc{remoteDoc(chart, release, values, "", at)}
	return out
}

// remoteDoc takes the values as they are given to the chart. In the release they are below the key prefix, if that is set.
func remoteDoc(chart RemoteChart, release Release, values map[string]any, prefix string, at resource.Spot) *manifest.Doc {
	o := remoteObject{APIVersion: remoteVersion, Kind: RemoteKind}
	o.Metadata.Name, o.Metadata.Namespace = release.Name+"."+cmp.Or(prefix, chart.Chart), release.Namespace
	o.Spec.RemoteChart, o.Spec.Release, o.Spec.Values = chart, release.Name, []byte("{}")
	if encoded, err := json.Marshal(values); err == nil && values != nil {
		o.Spec.Values = encoded
	}
	text, _ := json.Marshal(o) // it has only strings, and JSON that was just encoded
	blame := func(field string, ofKey bool) resource.Spot {
		inner, isValue := strings.CutPrefix(field, valuesField)
		if spot, found := lastWith(release.Values, manifest.Join(prefix, inner), ofKey); isValue && found {
			return spot
		}
		return at
	}
	return &manifest.Doc{Text: string(text), Blame: blame}
}

// ReleaseOf returns the release that an object stands for, if it is one that Remote has made.
func ReleaseOf(o *resource.Object) (release resource.Release, isRemote bool) {
	var decoded remoteObject
	if o.APIVersion != remoteVersion || o.Kind != RemoteKind || json.Unmarshal(o.JSON, &decoded) != nil {
		return release, false
	}
	spec := decoded.Spec
	return resource.Release{
		Chart: spec.Chart, Version: spec.Version, Repository: spec.Repository,
		Name: spec.Release, Namespace: o.Namespace, Values: spec.Values, Field: valuesField,
	}, true
}
