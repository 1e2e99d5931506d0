// Package telemetry holds the rules on Telemetry resources and the providers that they send to.
package telemetry

import (
	"telltale/internal/analysis/check/rule"
	"telltale/internal/model/resource"
)

// Rules are applied in this order.
var Rules = []rule.Rule{
	{Name: "hidden-collectors", Kinds: []string{resource.Sidecar}, Check: hiddenCollectors,
		Doc: "A Sidecar does not hide the collectors that the mesh config sends every proxy's output to."},
	{Name: "log-filters", Kinds: []string{resource.Telemetry}, Check: logFilters,
		Doc: "An access log's filter is in the entry that names its provider."},
	{Name: "telemetry-providers", Kinds: []string{resource.Telemetry}, Check: telemetryProviders,
		Doc: "Each entry of a Telemetry has somewhere to send its output."},
	{Name: "telemetry-overrides", Kinds: []string{resource.Telemetry}, Check: telemetryOverrides,
		Doc: "A Telemetry does not lose the settings of a wider one."},
	{Name: "expressions", Kinds: []string{resource.Telemetry}, Check: expressions,
		Doc: "Each CEL expression reads something that Envoy has."},
	{Name: "provider-backends", Kinds: []string{resource.ConfigMap}, Check: providerBackends,
		Doc: "Each provider of the mesh config names a port of a service."},
}
