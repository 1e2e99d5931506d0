package envoytype

import (
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

func TestEachFamilyIsRegistered(t *testing.T) {
	for _, name := range []protoreflect.FullName{
		"envoy.extensions.filters.http.cors.v3.Cors",
		"envoy.extensions.filters.http.golang.v3alpha.Config",
		"envoy.config.filter.http.lua.v2.Lua",
		"stats.PluginConfig",
		"udpa.type.v1.TypedStruct",
		"xds.type.v3.TypedStruct",
	} {
		if _, err := protoregistry.GlobalTypes.FindMessageByName(name); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
