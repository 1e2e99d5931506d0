package check

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// rule is one question, asked of each object of some kinds.
type rule struct {
	kinds []string
	ask   func(*pass)
}

func on(kinds ...string) []string { return kinds }

var (
	serviceKinds   = on(resource.Service, resource.ServiceEntry)
	exclusiveKinds = on(resource.Sidecar, resource.Telemetry, resource.PeerAuthentication, resource.ProxyConfig)
	selectingKinds = slices.Concat(exclusiveKinds, on(resource.AuthorizationPolicy, resource.RequestAuthentication,
		resource.EnvoyFilter, resource.WasmPlugin, resource.DestinationRule, resource.ServiceEntry))
)

var rules = []rule{
	// The traffic chain.
	{on(resource.Gateway), gatewayServers},
	{on(resource.VirtualService), gatewayBindings},
	{on(resource.VirtualService), serverRoutes},
	{on(resource.VirtualService), meshHosts},
	{on(resource.VirtualService), takeover},
	{on(resource.VirtualService), conflictingHosts},
	{on(resource.VirtualService), delegates},
	{on(resource.VirtualService), matchSources},
	{on(resource.VirtualService), shadowedRoutes},
	{on(resource.VirtualService), mergedRoutes},
	{on(resource.VirtualService), wildcardRoutes},
	{on(resource.VirtualService), routeSettings},
	{on(resource.VirtualService), destinations},
	{on(resource.DestinationRule), ruleReach},
	{on(resource.DestinationRule), ruleConflicts},
	{on(resource.DestinationRule), widerRules},
	{on(resource.DestinationRule), ownersRule},
	{on(resource.DestinationRule), subsetUse},
	{on(resource.DestinationRule), trafficPolicies},
	{on(resource.Service), serviceBackends},
	{on(resource.Service), portProtocols},
	{on(resource.ServiceEntry), entryAddresses},
	{on(resource.ServiceEntry), entryHosts},
	{on(resource.WorkloadEntry, resource.WorkloadGroup), machines},
	{podKinds, workloadCalls},

	// The security pairs.
	{serviceKinds, transports},
	{on(resource.Service), outsideClients},
	{podKinds, scrapes},
	{on(resource.PeerAuthentication), peerPorts},
	{on(resource.RequestAuthentication), tokenKeys},
	{on(resource.RequestAuthentication), tokensRequired},
	{on(resource.RequestAuthentication), tokenPlaces},
	{on(resource.AuthorizationPolicy), ruleValues},
	{on(resource.AuthorizationPolicy), contradictions},
	{on(resource.AuthorizationPolicy), overruled},
	{on(resource.AuthorizationPolicy), enforcement},
	{on(resource.AuthorizationPolicy), rewrittenPaths},
	{on(resource.AuthorizationPolicy), edgeRulesMeshWide},
	{on(resource.AuthorizationPolicy), rulePorts},
	{on(resource.AuthorizationPolicy), ruleBreadth},
	{on(resource.AuthorizationPolicy), tokensValidated},
	{on(resource.AuthorizationPolicy), customProviders},
	{on(resource.AuthorizationPolicy), knownCallers}, // last, since it defers to the others

	// Scope.
	{selectingKinds, selectors},
	{exclusiveKinds, competitors},
	{slices.Concat(exclusiveKinds, on(resource.AuthorizationPolicy)), formerRoot},
	{on(resource.VirtualService, resource.DestinationRule, resource.ServiceEntry), exports},
	{on(resource.Sidecar), sidecarImports},
	{on(resource.Sidecar), sidecarIngress},
	{on(resource.Sidecar), sidecarProviders},
	{on(resource.Sidecar), sidecarOverrides},
	{on(resource.Telemetry), telemetryProviders},
	{on(resource.Telemetry), telemetryOverrides},
	{on(resource.Telemetry), expressions},
	{on(resource.ConfigMap), providerBackends},
	{on(resource.ConfigMap), meshSettings},
	{on(resource.Namespace), namespaceLabels},
	{podKinds, injection},
	{podKinds, annotations},
	{podKinds, probes},
	{podKinds, proxySettings},

	// Extensions. What depends on the proxy is in patchRules.
	{on(resource.EnvoyFilter), ignoredPatches},
	{on(resource.EnvoyFilter), relativePatches},
	{on(resource.EnvoyFilter), idleFilters},
	{on(resource.WasmPlugin), pluginOrder},
	{on(resource.WasmPlugin), pluginReach},
	{on(resource.WasmPlugin), pluginModule},
}

// examine applies the rules to one object. The findings have no positions yet.
func examine(c *memo.Ctx, ref finding.Ref) []finding.Finding {
	p := &pass{c: c, o: mesh.Object(c, ref)}
	if p.o == nil || p.o.Spec == nil || p.o.Invalid {
		return nil
	}
	if ref.Namespace != "" && !mesh.Discovered(c, ref.Namespace) {
		if slices.Contains(resource.IstioKinds(), ref.Kind) {
			undiscovered(p)
		}
		return p.findings()
	}
	for _, r := range rules {
		if slices.Contains(r.kinds, ref.Kind) {
			r.ask(p)
		}
	}
	return p.findings()
}
