package finding

// Codes for which object applies to which workload.
const (
	CompetingObjects       Code = "competing-objects"
	HiddenByScope          Code = "hidden-by-scope"
	ImportMatchesNothing   Code = "import-matches-nothing"
	InjectionSetting       Code = "injection-setting"
	ModuleUnavailable      Code = "module-unavailable"
	NoProxy                Code = "no-proxy"
	NotDiscovered          Code = "not-discovered"
	PluginOrder            Code = "plugin-order"
	SelectorMatchesNothing Code = "selector-matches-nothing"
	SettingOverridden      Code = "setting-overridden"
	TelemetryInert         Code = "telemetry-inert"
)

var scopeCodes = []Entry{
	{
		Code: CompetingObjects, Severity: Warning, Class: Inert,
		Summary: "Two objects apply where only one can",
		Detail: "Sidecar, Telemetry, PeerAuthentication and ProxyConfig do not merge within one level. The oldest wins, so the result " +
			"depends on the order in which they were applied. Telemetries with a selector are the exception: each overrides the " +
			"older ones.",
	},
	{
		Code: HiddenByScope, Severity: Error, Class: Risky,
		Summary: "A proxy cannot see a service that it needs",
		Detail: "A Sidecar's egress, or the service's exportTo, leaves it out. Its routes and mutual TLS settings are then missing, " +
			"and under REGISTRY_ONLY the call is refused.",
	},
	{
		Code: ImportMatchesNothing, Severity: Warning, Class: Inert,
		Summary: "A Sidecar's host or port matches no service",
		Detail:  "An egress host is NAMESPACE/HOST, with the namespace that defines the service and its full host name.",
	},
	{
		Code: InjectionSetting, Severity: Warning, Class: Inert,
		Summary: "A setting for the injector has no effect, or lets traffic past the proxy",
		Detail: "Annotations count only on the pod template, istio-injection overrides istio.io/rev, and the proxy's own user id and " +
			"ports are not captured.",
	},
	{
		Code: ModuleUnavailable, Severity: Error, Class: Risky,
		Summary: "A WasmPlugin's module cannot be loaded",
		Detail: "Its two digests differ, or its file is not in the proxy's container. Unless the plugin fails open, the requests that " +
			"it applies to are refused.",
	},
	{
		Code: NoProxy, Severity: Warning, Class: Inert,
		Summary: "A policy or a route is for workloads that have no proxy",
		Detail:  "Nothing enforces it there.",
	},
	{
		Code: NotDiscovered, Severity: Warning, Class: Inert,
		Summary: "An object is in a namespace that discoverySelectors leave out",
		Detail:  "The control plane does not read it.",
	},
	{
		Code: PluginOrder, Severity: Warning, Class: Risky,
		Summary: "A WasmPlugin runs on the wrong side of a filter that it works with",
		Detail:  "Phase AUTHN is before the JWT filter, AUTHZ between that and authorization, and no phase is after both.",
	},
	{
		Code: SelectorMatchesNothing, IstioCode: "IST0127", Severity: Warning, Class: Inert,
		Summary: "A selector matches no workload",
		Detail: "Selectors go by the labels of pods, in the object's own namespace. From the root namespace, only AuthorizationPolicy, " +
			"RequestAuthentication, EnvoyFilter and WasmPlugin select in others.",
	},
	{
		Code: SettingOverridden, Severity: Warning, Class: Risky,
		Summary: "A value is replaced by one written elsewhere",
		Detail: "A ProxyConfig that selects a workload beats its annotation. A narrower Telemetry's customTags, and a narrower " +
			"Sidecar as a whole, replace the wider one's and do not add to them.",
	},
	{
		Code: TelemetryInert, IstioCode: "IST0157", Severity: Warning, Class: Inert,
		Summary: "A Telemetry setting produces nothing",
		Detail:  "An entry needs a provider of the right type, from itself, a wider Telemetry or the mesh config's defaultProviders.",
	},
}
