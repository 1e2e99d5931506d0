package finding

// Codes for Envoy's verdict on what is compiled and patched.
const (
	FilterAfterTerminal   Code = "filter-after-terminal"
	MissingTerminalFilter Code = "missing-terminal-filter"
	EnvoyAmbiguousChain   Code = "envoy-ambiguous-chain"
	EnvoyDuplicate        Code = "envoy-duplicate"
	EnvoyInvalidCluster   Code = "envoy-invalid-cluster"
	EnvoyInvalidField     Code = "envoy-invalid-field"
	EnvoyInvalidFilter    Code = "envoy-invalid-filter"
	EnvoyInvalidFormat    Code = "envoy-invalid-format"
	EnvoyInvalidHeader    Code = "envoy-invalid-header"
	EnvoyInvalidListener  Code = "envoy-invalid-listener"
	EnvoyInvalidRegex     Code = "envoy-invalid-regex"
	EnvoyInvalidRoute     Code = "envoy-invalid-route"
	EnvoyInvalidScript    Code = "envoy-invalid-script"
	EnvoyInvalidTLS       Code = "envoy-invalid-tls"
	EnvoyUnknownCluster   Code = "envoy-unknown-cluster"
	EnvoyUnknownExtension Code = "envoy-unknown-extension"
	EnvoyMayReject        Code = "envoy-may-reject"
	EnvoyRejected         Code = "envoy-rejected"
)

var extensionCodes = []Entry{
	refusal(FilterAfterTerminal, "A filter comes after one that must be last",
		"The router ends an HTTP filter list, and a proxy filter such as tcp_proxy or http_connection_manager ends a network one. "+
			"ADD appends and INSERT_AFTER may land behind it; use INSERT_BEFORE or INSERT_FIRST."),
	refusal(MissingTerminalFilter, "A filter list does not end in a filter that handles the traffic",
		"The last HTTP filter must be an enabled router, and the last network filter a proxy such as tcp_proxy. A patch has "+
			"usually removed or replaced it."),
	refusal(EnvoyAmbiguousChain, "Two filter chains of a listener match the same connection",
		"Envoy picks exactly one chain, so no two may share a combination of port, address, server name, protocol and source."),
	refusal(EnvoyDuplicate, "Two Envoy resources have the same name, address or domain",
		"Listeners and clusters need names of their own, listeners addresses of their own, and each domain may appear once in a "+
			"route table. To change what exists, use MERGE and not ADD."),
	refusal(EnvoyInvalidCluster, "A cluster's settings contradict each other",
		"The discovery type, endpoints, load balancer, protocol options and health checks of a cluster must fit together."),
	refusal(EnvoyInvalidField, "A value breaks a constraint of Envoy's API",
		"A required field is missing, or a value is out of range, of the wrong type or no longer allowed. Filter configs and "+
			"TypedStructs are checked too."),
	refusal(EnvoyInvalidFilter, "A filter would refuse its config",
		"The config is well formed, but the filter that reads it has further rules."),
	refusal(EnvoyInvalidFormat, "A header value or log format has a bad % command",
		"Envoy reads % as the start of a command such as %REQ(x-id)%, in header values as well as log formats. Write %% for a "+
			"percent sign."),
	refusal(EnvoyInvalidHeader, "A header change is not allowed",
		"Host and the pseudo-headers that start with a colon cannot be added or removed. Use a rewrite."),
	refusal(EnvoyInvalidListener, "A listener's settings contradict each other",
		"The address, protocol, filter chains and chain matches of a listener must fit together."),
	refusal(EnvoyInvalidRegex, "A regular expression is not valid RE2, or is too large",
		"Envoy uses RE2, which has no lookahead, lookbehind or backreferences, and limits the size of the compiled program."),
	refusal(EnvoyInvalidRoute, "A route's settings contradict each other",
		"Rewrites, redirects, weights, retries, upgrades and direct responses have rules beyond the API's constraints."),
	refusal(EnvoyInvalidScript, "A Lua script or CEL expression does not load",
		"Envoy parses both when it receives the config, and runs the top level of a Lua script."),
	refusal(EnvoyInvalidTLS, "A TLS context is incomplete or contradicts itself",
		"A server needs a certificate and its key, and checking a peer's name needs a trusted CA."),
	refusal(EnvoyUnknownCluster, "Envoy config names a cluster that must exist and does not",
		"Routes written inline in a listener are checked against the proxy's clusters, and a config server must be a cluster of "+
			"the bootstrap."),
	refusal(EnvoyUnknownExtension, "The proxy has no extension for a config type",
		"Envoy finds an extension by the @type of its typed_config, never by its name. The type is missing, belongs in another "+
			"place, is of the removed v2 API, or is not in this build."),
	refusal(EnvoyRejected, "A real Envoy refused the config",
		"The message is Envoy's own, from a proxy or from envoy --mode validate."),
	{
		Code: EnvoyMayReject, Severity: Info, Class: Risky,
		Summary: "Whether Envoy accepts this depends on the proxy",
		Detail: "The outcome turns on something that is not in the config: the extensions in the proxy's build, its files, a Wasm " +
			"module, or what a script does when run. Such config is sent as it is.",
	},
}

func refusal(code Code, summary, detail string) Entry {
	return Entry{Code: code, Severity: Error, Class: Rejected, Summary: summary, Detail: detail}
}
