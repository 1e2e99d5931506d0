// Package wasmconfig finds the Wasm filter in an extension config, whose remote module the agent replaces with a local copy.
package wasmconfig

import (
	udpatype "github.com/cncf/xds/go/udpa/type/v1"
	xdstype "github.com/cncf/xds/go/xds/type/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpwasm "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/wasm/v3"
	networkwasm "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/wasm/v3"
	wasmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/wasm/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
)

// PluginPrefix starts the name of each extension config that a WasmPlugin has made.
const PluginPrefix = "extensions.istio.io/wasmplugin/"

// These VM variables tell the agent how to fetch a module. It removes them before Envoy sees them.
const (
	PullPolicyVariable = "ISTIO_META_WASM_IMAGE_PULL_POLICY"
	PullSecretVariable = "ISTIO_META_WASM_IMAGE_PULL_SECRET"
	VersionVariable    = "ISTIO_META_WASM_PLUGIN_RESOURCE_VERSION"
)

// Filter is the config of the HTTP or the network Wasm filter.
type Filter interface {
	proto.Message
	GetConfig() *wasmv3.PluginConfig
}

// Of returns nil for any other filter, and for one that it cannot read.
func Of(extension *corev3.TypedExtensionConfig) Filter {
	for _, filter := range []Filter{&httpwasm.Wasm{}, &networkwasm.Wasm{}} {
		if decode(extension.GetTypedConfig(), filter) {
			return filter
		}
	}
	return nil
}

// decode also reads the TypedStruct in which an EnvoyFilter may have written the config.
func decode(packed *anypb.Any, into proto.Message) bool {
	for _, typed := range []interface {
		proto.Message
		GetTypeUrl() string
		GetValue() *structpb.Struct
	}{&udpatype.TypedStruct{}, &xdstype.TypedStruct{}} {
		if packed.UnmarshalTo(typed) == nil && (&anypb.Any{TypeUrl: typed.GetTypeUrl()}).MessageIs(into) {
			text, err := protojson.Marshal(typed.GetValue())
			return err == nil && protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text, into) == nil
		}
	}
	return packed.UnmarshalTo(into) == nil
}
