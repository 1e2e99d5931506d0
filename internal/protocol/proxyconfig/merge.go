// Package proxyconfig merges the layers of a proxy's settings, and remembers which layer gave each value.
//
// A field that a layer sets replaces the one below it whole, except that
// proxyMetadata merges key by key. The package does not choose the layers: mesh does.
package proxyconfig

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1beta1"
	"sigs.k8s.io/yaml"

	"telltale/internal/base/finding"
	"telltale/internal/protocol/pod"
)

// Annotation is the pod annotation that holds a layer as YAML.
const Annotation = "proxy.istio.io/config"

// IstioVersion is the release of Istio whose behaviour is followed, and which a proxy reports unless it is told another.
const IstioVersion = "1.29.6"

const metadataField = "proxyMetadata"

// Layer is one source of settings.
type Layer struct {
	// Name says what kind of source it is, such as "annotation".
	Name string
	// Origin is the field that holds the whole layer; zero for the built-in defaults.
	Origin finding.Origin
	// Ignored are the keys that were written but name no field.
	Ignored []string

	config *meshconfig.ProxyConfig
	// written holds the fields that are set, even to a zero value such as "controlPlaneAuthPolicy: NONE".
	written []protoreflect.FieldDescriptor
	// structured is set if the layer's fields are those of a ProxyConfig resource, and not text inside one field.
	structured bool
}

// Defaults is DefaultConfig as the bottom layer.
func Defaults() Layer { return Of("default", DefaultConfig()) }

// DefaultServiceCluster is the service name of a proxy that has not been given one.
const DefaultServiceCluster = "istio-proxy"

// DefaultConfig returns a new copy of what Istio gives a proxy when nothing is set.
func DefaultConfig() *meshconfig.ProxyConfig {
	return &meshconfig.ProxyConfig{
		ClusterName:              &meshconfig.ProxyConfig_ServiceCluster{ServiceCluster: DefaultServiceCluster},
		ControlPlaneAuthPolicy:   meshconfig.AuthenticationPolicy_MUTUAL_TLS,
		DiscoveryAddress:         "istiod.istio-system.svc:15012",
		DrainDuration:            durationpb.New(45 * time.Second),
		TerminationDrainDuration: durationpb.New(5 * time.Second),
		ProxyAdminPort:           15000,
		StatusPort:               pod.StatusPort,
		StatNameLength:           189,
	}
}

// Of makes a layer of the fields that are set in config.
func Of(name string, config *meshconfig.ProxyConfig) Layer {
	layer := Layer{Name: name, config: config}
	config.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		layer.written = append(layer.written, field)
		return true
	})
	return layer
}

// OfResource makes a layer of a ProxyConfig resource.
func OfResource(name string, ref finding.Ref, spec *networking.ProxyConfig) Layer {
	layer := Of(name, &meshconfig.ProxyConfig{
		Concurrency: spec.GetConcurrency(), Image: spec.GetImage(), ProxyMetadata: spec.GetEnvironmentVariables(),
	})
	layer.Origin, layer.structured = ref.At("spec"), true
	return layer
}

// Parse makes a layer of YAML or JSON, as in the annotation and in $PROXY_CONFIG.
func Parse(name, text string) (Layer, error) {
	layer := Layer{Name: name, config: &meshconfig.ProxyConfig{}}
	document := []byte(text)
	if !json.Valid(document) { // JSON may hold characters that a YAML parser refuses, such as U+0092
		var err error
		if document, err = yaml.YAMLToJSON(document); err != nil {
			return layer, err
		}
	}
	var keys map[string]json.RawMessage
	if json.Unmarshal(document, &keys) != nil {
		return layer, fmt.Errorf("it must be a mapping of settings, such as %q", "concurrency: 2")
	}
	if len(keys) == 0 {
		return layer, nil
	}
	// The API's own decoder, which also reads a duration such as 1m30s.
	if err := layer.config.UnmarshalJSON(document); err != nil {
		return Layer{Name: name, config: &meshconfig.ProxyConfig{}}, err
	}
	fields := layer.config.ProtoReflect().Descriptor().Fields()
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if field := fields.ByJSONName(key); field != nil {
			layer.written = append(layer.written, field)
		} else if field := fields.ByTextName(key); field != nil {
			layer.written = append(layer.written, field)
		} else {
			layer.Ignored = append(layer.Ignored, key)
		}
	}
	return layer, nil
}

// Merge returns the settings in effect. Later layers win.
func Merge(layers ...Layer) *meshconfig.ProxyConfig {
	merged := &meshconfig.ProxyConfig{}
	for _, layer := range layers {
		config := proto.CloneOf(layer.config)
		for _, field := range layer.written {
			switch {
			case field.JSONName() == metadataField:
				proto.Merge(merged, &meshconfig.ProxyConfig{ProxyMetadata: config.GetProxyMetadata()})
			case config.ProtoReflect().Has(field):
				merged.ProtoReflect().Set(field, config.ProtoReflect().Get(field))
			default:
				merged.ProtoReflect().Clear(field)
			}
		}
	}
	return merged
}

// Source is a value and the layer that gave it.
type Source struct {
	Value json.RawMessage `json:"value"`
	Layer string          `json:"layer"`
	finding.Origin
}

// Setting is one value in effect.
type Setting struct {
	Name string // a field, or proxyMetadata.KEY
	Source
	Overrides []Source // the values that it hides, nearest first
}

// Explain returns every setting of Merge's result, sorted by name.
func Explain(layers ...Layer) ([]Setting, error) {
	settings := map[string]Setting{} // by name, or by oneof, whose members replace each other
	put := func(slot, name string, source Source) {
		setting := Setting{Name: name, Source: source}
		if below, ok := settings[slot]; ok {
			setting.Overrides = append([]Source{below.Source}, below.Overrides...)
		}
		settings[slot] = setting
	}
	for _, layer := range layers {
		values, err := layer.values()
		if err != nil {
			return nil, err
		}
		for _, field := range layer.written {
			name, slot := field.JSONName(), field.JSONName()
			if oneof := field.ContainingOneof(); oneof != nil {
				slot = string(oneof.Name())
			}
			if name != metadataField {
				put(slot, name, Source{values[name], layer.Name, layer.at(".%s", name)})
			}
		}
		for key, value := range layer.config.GetProxyMetadata() {
			quoted, err := json.Marshal(value)
			if err != nil {
				return nil, err
			}
			name := metadataField + "." + key
			put(name, name, Source{quoted, layer.Name, layer.at(variableField(key), key)})
		}
	}
	return slices.SortedFunc(maps.Values(settings), func(a, b Setting) int { return strings.Compare(a.Name, b.Name) }), nil
}

func variableField(key string) string {
	if strings.ContainsAny(key, `./[]" `) {
		return ".environmentVariables[%q]"
	}
	return ".environmentVariables.%s"
}

func (l Layer) at(format, name string) finding.Origin {
	if l.structured {
		return l.Origin.At(format, name)
	}
	return l.Origin
}

// values returns each field as JSON: as written, or else its zero value.
func (l Layer) values() (map[string]json.RawMessage, error) {
	values := map[string]json.RawMessage{}
	for _, options := range []protojson.MarshalOptions{{EmitUnpopulated: true}, {}} {
		text, err := options.Marshal(l.config)
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(text, &values); err != nil {
			return nil, err
		}
	}
	return values, nil
}
