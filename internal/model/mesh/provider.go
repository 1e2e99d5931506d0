package mesh

import (
	"fmt"
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/clustername"
)

// Provider returns the mesh config's extension provider of that name, or nil.
func Provider(c *memo.Ctx, name string) *meshconfig.MeshConfig_ExtensionProvider {
	for _, p := range Config(c).GetExtensionProviders() {
		if strings.EqualFold(p.GetName(), name) {
			return p
		}
	}
	return nil
}

// ProviderServer is the server behind an extension provider.
type ProviderServer struct{ Host, Cluster string }

// Addressed is the part of a provider that says where its server is.
type Addressed interface {
	GetService() string
	GetPort() uint32
}

// ProviderServerOf resolves a provider's service, which is written HOST or NAMESPACE/HOST.
func ProviderServerOf(c *memo.Ctx, provider Addressed) (ProviderServer, error) {
	namespace, host, qualified := strings.Cut(provider.GetService(), "/")
	if !qualified {
		namespace, host = "", namespace
	}
	var homes []string
	for _, service := range ServicesNamed(c, host) {
		if !qualified || service.Namespace == namespace {
			homes = append(homes, service.Namespace)
		}
	}
	slices.Sort(homes)
	homes = slices.Compact(homes)
	switch len(homes) {
	case 0:
		return ProviderServer{}, fmt.Errorf("no Service or ServiceEntry has the host %q", provider.GetService())
	case 1:
		return ProviderServer{host, clustername.Outbound(provider.GetPort(), "", host)}, nil
	}
	return ProviderServer{}, fmt.Errorf("host %q is in the namespaces %s; write it as NAMESPACE/HOST", host, strings.Join(homes, ", "))
}
