// Package extension holds the rules on EnvoyFilters and WasmPlugins. Its Inspector reads a proxy's compiled
// config for what Envoy would reject, and for what each patch did there.
package extension

import (
	"telltale/internal/analysis/check/rule"
	"telltale/internal/compiler/patch"
	"telltale/internal/model/resource"
)

// patchRule is one thing that should hold of each patch that changed something on a proxy.
type patchRule struct {
	name, doc string
	check     func(*proxyPass, patch.Fate)
}

var patchRules = []patchRule{
	{name: "lost-writes", check: lostWrites,
		doc: "No later step overwrites what the patch sets."},
	{name: "pinned-version", check: pinnedVersion,
		doc: "The patch still applies after the planned upgrade."},
	{name: "named-clusters", check: namedClusters,
		doc: "The clusters that the patch names exist. Envoy accepts a missing one, and fails when a request comes."},
	{name: "named-extensions", check: namedExtensions,
		doc: "No filter waits for a config that nothing supplies."},
	{name: "named-filters", check: namedFilters,
		doc: "Per-route settings are for a filter that some chain has."},
	{name: "half-rate-limit", check: halfRateLimit,
		doc: "A rate limit has both its filter and its settings on routes."},
	{name: "shadowed-added-route", check: shadowedAddedRoute,
		doc: "An added route does not follow one that takes every request."},
	{name: "shadowed-threshold", check: shadowedThreshold,
		doc: "Merged circuit breakers do not land behind Istio's own."},
	{name: "guards-both-ways", check: guardsBothWays,
		doc: "A filter that guards a server is not put on a sidecar's outgoing calls too."},
	{name: "proxy-protocol", check: proxyProtocol,
		doc: "A filter that reads a PROXY header gets exactly one, before anything else reads."},
	{name: "plain-cluster", check: plainCluster,
		doc: "An added cluster, which gets no TLS from Istio, does not lead to a server that needs it."},
	{name: "removals", check: removals,
		doc: "Nothing depends on what the patch removes."},
	{name: "overwritten-settings", check: overwrittenSettings,
		doc: "A merge does not replace what one of Istio's own resources says."},
	{name: "second-log", check: secondLog,
		doc: "An access log that reads as a change to the mesh's is not appended to it."},
	{name: "no-http-served", check: noHTTPServed,
		doc: "An inbound HTTP filter lands on some port that a Service leads to."},
	{name: "script-order", check: scriptOrder,
		doc: "A script that reads a header runs after the script that writes it."},
}

// Rules are applied in this order.
var Rules = []rule.Rule{
	{Name: "ignored-patches", Kinds: []string{resource.EnvoyFilter}, Check: ignoredPatches,
		Doc: "Istio drops no part of a patch, whatever the proxy."},
	{Name: "relative-patches", Kinds: []string{resource.EnvoyFilter}, Check: relativePatches,
		Doc: "A patch that depends on others does not leave its place in the order to chance."},
	{Name: "inert-filters", Kinds: []string{resource.EnvoyFilter}, Check: inertFilters,
		Doc: "No filter config loads and then does nothing."},
	{Name: "plugin-order", Kinds: []string{resource.WasmPlugin}, Check: pluginOrder,
		Doc: "A plugin runs on the right side of the filters whose headers it names."},
	{Name: "plugin-reach", Kinds: []string{resource.WasmPlugin}, Check: pluginReach,
		Doc: "A plugin sees the traffic that it is meant for."},
	{Name: "plugin-module", Kinds: []string{resource.WasmPlugin}, Check: pluginModule,
		Doc: "A plugin's module can be fetched, and a guard does not fail open."},
}
