package facts

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

// Provider is an extension provider of the mesh config.
type Provider = meshconfig.MeshConfig_ExtensionProvider

// ProviderType is the name of the field that says what a provider is, such as zipkin.
func ProviderType(declared *Provider) protoreflect.FieldDescriptor {
	if declared == nil {
		return nil
	}
	m := declared.ProtoReflect()
	return m.WhichOneof(m.Descriptor().Oneofs().ByName("provider"))
}

// ProviderAddress is nil for a provider that calls no server.
func ProviderAddress(declared *Provider) mesh.Addressed {
	field := ProviderType(declared)
	if field == nil {
		return nil
	}
	address, _ := declared.ProtoReflect().Get(field).Message().Interface().(mesh.Addressed)
	return address
}

// ProviderHost is the host of a provider's service, without the namespace that may come before it.
func ProviderHost(address mesh.Addressed) string {
	return address.GetService()[strings.Index(address.GetService(), "/")+1:]
}

// ProviderServices returns the services that have a provider's host.
func ProviderServices(c *memo.Ctx, address mesh.Addressed) []*mesh.Service {
	return mesh.ServicesNamed(c, ProviderHost(address))
}

// ProviderNames lists the providers of the mesh config.
func ProviderNames(c *memo.Ctx) []string {
	return lists.Map(mesh.Config(c).GetExtensionProviders(), (*Provider).GetName)
}
