package finding

// Codes for what becomes of an EnvoyFilter's patches.
const (
	FilterConfigInert     Code = "filter-config-inert"
	PatchBreaksTraffic    Code = "patch-breaks-traffic"
	PatchChangesNothing   Code = "patch-changes-nothing"
	PatchDiffersByBuild   Code = "patch-differs-by-build"
	PatchIgnored          Code = "patch-ignored"
	PatchMatchesNothing   Code = "patch-matches-nothing"
	PatchOrder            Code = "patch-order"
	PatchOverwritten      Code = "patch-overwritten"
	PatchRepeated         Code = "patch-repeated"
	PatchUnknownCluster   Code = "patch-unknown-cluster"
	PatchUnknownExtension Code = "patch-unknown-extension"
	PatchUnknownField     Code = "patch-unknown-field"
	PatchVersionPinned    Code = "patch-version-pinned"
	PatchWithoutPriority  Code = "patch-without-priority"
)

var patchCodes = []Entry{
	{
		Code: FilterConfigInert, Severity: Warning, Class: Inert,
		Summary: "A filter's config is loaded and does nothing",
		Detail: "A local rate limit is off until filter_enabled and filter_enforced are set, a global one until a route has " +
			"rate_limits, and a fault until it has a percentage. Per-route settings need a filter of that name, and a Lua script " +
			"one of Envoy's two entry points.",
	},
	{
		Code: PatchBreaksTraffic, Severity: Error, Class: Risky,
		Summary: "Envoy accepts a patch, and then fails connections",
		Detail: "A PROXY header must be read once, first, and only where clients send one. An added cluster has no TLS unless it says " +
			"so, and a removed one leaves its routes with 503.",
	},
	{
		Code: PatchChangesNothing, Severity: Warning, Class: Inert,
		Summary: "A patch matches but leaves the config as it was",
		Detail:  "It sets what is set already, or its whole value is dropped.",
	},
	{
		Code: PatchDiffersByBuild, Severity: Info, Class: Risky,
		Summary: "A patch fares differently on Istio's Envoy and on stock Envoy",
		Detail: "Stock Envoy lacks Istio's own filters, so a patch that names one is skipped or rejected there. It matters only where " +
			"both builds run.",
	},
	{
		Code: PatchIgnored, Severity: Warning, Class: Inert,
		Summary: "Istio ignores a patch, or a part of one",
		Detail:  "Not every operation works on every applyTo, REPLACE needs the name of what to replace, and filterClass has no effect.",
	},
	{
		Code: PatchMatchesNothing, Severity: Warning, Class: Inert,
		Summary: "A patch matches nothing on any proxy in its scope",
		Detail: "Names are compared letter for letter, with no patterns. Inbound and gateway listeners go by the workload's port, not " +
			"the Service's. Some filters, such as jwt_authn, exist only under a policy.",
	},
	{
		Code: PatchOrder, Severity: Warning, Class: Risky,
		Summary: "A patch depends on running after another, or lands in the wrong place",
		Detail: "Patches run by priority, then the root namespace's first, then by creation time. One that runs before its anchor " +
			"exists is skipped.",
	},
	{
		Code: PatchOverwritten, Severity: Warning, Class: Inert,
		Summary: "A value in a patch never reaches the proxy",
		Detail: "A later patch sets the same field, or a merge cannot do what is asked: it appends to lists and cannot set a field " +
			"back to zero. With equal priorities, creation time picks the winner.",
	},
	{
		Code: PatchRepeated, Severity: Warning, Class: Risky,
		Summary: "A filter is inserted more often than it seems",
		Detail: "Patches add up: one in a workload's namespace does not replace one in the root namespace. One with no context " +
			"reaches a sidecar's outbound listeners too.",
	},
	{
		Code: PatchUnknownCluster, Severity: Error, Class: Risky,
		Summary: "A patch names a cluster that the proxy does not have",
		Detail: "Envoy accepts the config and fails each call. Istio's clusters are named outbound|PORT|SUBSET|HOST, with the " +
			"Service's port and full host, and exist only where the service is visible.",
	},
	{
		Code: PatchUnknownExtension, Severity: Error, Class: Risky,
		Summary: "A filter waits for an extension config that nothing supplies",
		Detail:  "A filter with config_discovery gets its config from the EXTENSION_CONFIG patch of the same name.",
	},
	{
		Code: PatchUnknownField, IstioCode: "IST0133", Severity: Warning, Class: Inert,
		Summary: "A patch's value has a field that Envoy's API lacks",
		Detail:  "The field is dropped and the rest of the patch is applied.",
	},
	{
		Code: PatchVersionPinned, Severity: Warning, Class: Inert,
		Summary: "A patch is pinned to a version that the proxies do not, or will not, run",
		Detail: "A proxy whose version does not match starts without the patch. Pass --istio-version before an upgrade to see which " +
			"patches would drop off.",
	},
	{
		Code: PatchWithoutPriority, IstioCode: "IST0151", Severity: Info, Class: Risky,
		Summary: "An EnvoyFilter with a relative operation has no priority",
		Detail:  "It is harmless until another EnvoyFilter touches the same thing; patch-order and patch-overwritten report that.",
	},
}
