package mesh

import (
	"slices"

	"google.golang.org/protobuf/proto"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/proxyconfig"
)

// ProxyConfigKey is all that a workload's ProxyConfig depends on.
type ProxyConfigKey struct {
	Namespace  string
	Labels     Labels
	Annotation string // the value of proxyconfig.Annotation
}

// ProxyConfigFor returns the settings that a proxy would be started with. An annotation that does not parse is left out.
func ProxyConfigFor(c *memo.Ctx, key ProxyConfigKey) *meshconfig.ProxyConfig {
	return proxyConfigs.Get(c, key)
}

var proxyConfigs = memo.Define("mesh.proxyConfig", func(c *memo.Ctx, key ProxyConfigKey) *meshconfig.ProxyConfig {
	layers, _ := ProxyConfigLayers(c, key, finding.Origin{})
	return proxyconfig.Merge(layers...)
}, func(a, b *meshconfig.ProxyConfig) bool { return proto.Equal(a, b) })

// ProxyConfigLayers returns the sources of a workload's settings, weakest first; annotated is where its annotation is.
// If that does not parse, the error comes with the other layers.
func ProxyConfigLayers(c *memo.Ctx, key ProxyConfigKey, annotated finding.Origin) ([]proxyconfig.Layer, error) {
	defaults := proxyconfig.Of("meshConfig.defaultConfig", writtenProxyDefaults(c))
	defaults.Origin = ConfigOrigin(c)
	layers := []proxyconfig.Layer{proxyconfig.Defaults(), defaults}
	// Of several at one level, the oldest counts.
	addOldest := func(name, namespace string, selective bool) {
		objects := Selecting(c, resource.ProxyConfig, namespace, key.Labels)
		atLevel := func(o *resource.Object) bool { return !o.Invalid && (len(Selector(o)) > 0) == selective }
		if i := slices.IndexFunc(objects, atLevel); i >= 0 {
			layers = append(layers, proxyconfig.OfResource(name, objects[i].Ref, resource.Spec[*networking.ProxyConfig](objects[i])))
		}
	}
	root := Config(c).GetRootNamespace()
	addOldest("mesh", root, false)
	if key.Namespace != root {
		addOldest("namespace", key.Namespace, false)
	}
	annotation, err := proxyconfig.Parse("annotation", key.Annotation)
	annotation.Origin = annotated
	layers = append(layers, annotation)
	addOldest("workload", key.Namespace, true)
	return layers, err
}

func writtenProxyDefaults(c *memo.Ctx) *meshconfig.ProxyConfig {
	var written *meshconfig.MeshConfig
	if o := Object(c, resource.MeshConfigRef); o != nil {
		written = resource.MeshConfig(o)
	}
	return written.GetDefaultConfig()
}
