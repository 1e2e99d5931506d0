package resource

import (
	"fmt"
	"maps"
	"slices"

	meshconfig "istio.io/api/mesh/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource/tree"
)

// MeshConfigRef names the ConfigMap whose key "mesh" is the mesh config.
var MeshConfigRef = finding.Ref{Kind: ConfigMap, Namespace: "istio-system", Name: "istio"}

const meshField = "data.mesh"

// ParseMeshConfig reads a file that holds only a mesh config, as the ConfigMap that would hold it.
func ParseMeshConfig(file string, data []byte) *Object {
	text := tree.Text(data)
	str := func(key, text string) tree.Node { return tree.Node{Kind: tree.String, Key: key, Text: text} }
	root := &tree.Node{Kind: tree.Map, Children: []tree.Node{
		str("apiVersion", "v1"),
		{Kind: tree.Map, Key: "data", Children: []tree.Node{str("mesh", text)}},
		str("kind", ConfigMap),
		{Kind: tree.Map, Key: "metadata", Children: []tree.Node{str("name", MeshConfigRef.Name), str("namespace", MeshConfigRef.Namespace)}},
	}}
	source := &Source{document: newDocument(file, tree.Document{Text: text, Line: 1}), bare: true}
	r := &reader{root: root, info: kinds[ConfigMap], Object: &Object{Ref: MeshConfigRef, APIVersion: "v1", Source: source}}
	return r.read()
}

// MeshConfig decodes what can be read of the mesh config in o, without defaults. It is empty if o is nil.
func MeshConfig(o *Object) *meshconfig.MeshConfig {
	var text string
	if configMap := Spec[*corev1.ConfigMap](o); configMap != nil {
		text = configMap.Data["mesh"]
	}
	return (&reader{Object: &Object{}}).decodeMeshConfig(text)
}

// HoldsMeshConfig reports whether o is a ConfigMap with the key "mesh".
func HoldsMeshConfig(o *Object) bool {
	configMap := Spec[*corev1.ConfigMap](o)
	if configMap == nil {
		return false
	}
	_, found := configMap.Data["mesh"]
	return found
}

// checkMeshKey refuses a misspelt key, which would leave the whole mesh on the defaults.
func (r *reader) checkMeshKey(configMap *corev1.ConfigMap) {
	if HoldsMeshConfig(r.Object) {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
		if key != "meshNetworks" {
			message := fmt.Sprintf(`the mesh config is read from the key "mesh", so %q has no effect`, key)
			r.report(finding.InvalidResource, tree.Member("data", key), true, message, `name the key "mesh"`)
		}
	}
}

func (r *reader) decodeMeshConfig(text string) *meshconfig.MeshConfig {
	config := new(meshconfig.MeshConfig)
	root, _, err := tree.Parse(text)
	if err != nil {
		r.refuseMeshText(err)
	} else if root.Kind != tree.Null {
		embedded := &reader{Object: r.Object, root: root, prefix: meshField}
		(&protoDecoder{reader: embedded, lenient: true}).message(root, config.ProtoReflect())
	}
	return config
}

func (r *reader) refuseMeshText(err *tree.Error) {
	r.Invalid = true
	f := finding.New(finding.InvalidResource, r.At(meshField), "the mesh config cannot be read: "+err.Message, err.Fix)
	if r.Source != nil && r.Source.bare {
		r.Source.document.pin(&f, err.At)
	} else if r.Source != nil {
		// Any field inside text that does not parse is placed at the error.
		r.Source.document.pin(&f, r.Source.place(meshField+".error", false))
	}
	r.Findings = append(r.Findings, f)
}
