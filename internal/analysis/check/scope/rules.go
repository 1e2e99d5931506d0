// Package scope holds the rules on which proxies an object reaches, and on which services a proxy sees.
package scope

import (
	"slices"

	"telltale/internal/analysis/check/rule"
	"telltale/internal/model/resource"
)

var (
	exclusiveKinds = []string{resource.Sidecar, resource.Telemetry, resource.PeerAuthentication, resource.ProxyConfig}
	selectingKinds = slices.Concat(exclusiveKinds, []string{resource.AuthorizationPolicy, resource.RequestAuthentication,
		resource.EnvoyFilter, resource.WasmPlugin, resource.DestinationRule, resource.ServiceEntry})
)

// Rules are applied in this order.
var Rules = []rule.Rule{
	{Name: "selectors", Kinds: selectingKinds, Check: selectors,
		Doc: "The object reaches some proxy."},
	{Name: "competitors", Kinds: exclusiveKinds, Check: competitors,
		Doc: "No other object takes the one place that there is at this one's level."},
	{Name: "former-root", Kinds: append([]string{resource.AuthorizationPolicy}, exclusiveKinds...), Check: formerRoot,
		Doc: "An object that reads as mesh-wide is in the root namespace."},
	{Name: "exports", Kinds: []string{resource.VirtualService, resource.DestinationRule, resource.ServiceEntry}, Check: exports,
		Doc: "No namespace in exportTo is misspelt."},
	{Name: "sidecar-imports", Kinds: []string{resource.Sidecar}, Check: sidecarImports,
		Doc: "Each egress host imports some service."},
	{Name: "sidecar-ingress", Kinds: []string{resource.Sidecar}, Check: sidecarIngress,
		Doc: "The ingress listeners are on the ports that Services lead to."},
	{Name: "sidecar-overrides", Kinds: []string{resource.Sidecar}, Check: sidecarOverrides,
		Doc: "A Sidecar does not lose the settings of the wider one that it replaces."},
	{Name: "mesh-settings", Kinds: []string{resource.ConfigMap}, Check: meshSettings,
		Doc: "Each setting of the mesh config has the others that it needs."},
}
