package finding

// Codes for what clients send against what servers accept.
const (
	AllowsEverything    Code = "allows-everything"
	CallerDenied        Code = "caller-denied"
	DeniesEverything    Code = "denies-everything"
	DenyBypassed        Code = "deny-bypassed"
	HTTPRuleOnTCPPort   Code = "http-rule-on-tcp-port"
	IdentityWithoutMTLS Code = "identity-without-mtls"
	JWTNotRequired      Code = "jwt-not-required"
	JWTNotValidated     Code = "jwt-not-validated"
	KeysUnreachable     Code = "keys-unreachable"
	MTLSMismatch        Code = "mtls-mismatch"
	PolicyNotEnforced   Code = "policy-not-enforced"
	PolicyPort          Code = "policy-port"
	RuleNeverMatches    Code = "rule-never-matches"
	SourceAddressHidden Code = "source-address-hidden"
	UndefinedProvider   Code = "undefined-provider"
)

var securityCodes = []Entry{
	{
		Code: AllowsEverything, Severity: Warning, Class: Risky,
		Summary: "A rule lets in more than it seems to",
		Detail: "Rules are alternatives, and so are the items of from and to. A stray dash splits one condition into two that each " +
			"let a request in, an empty rule matches everything, and a wide ALLOW policy makes a narrow one pointless.",
	},
	{
		Code: CallerDenied, Severity: Error, Class: Risky,
		Summary: "A policy refuses a caller that the manifests send to the workload",
		Detail: "A workload's first ALLOW policy denies all that it does not list. Known callers are gateways that route to it, and " +
			"workloads whose environment or arguments hold its address. DENY is decided before ALLOW.",
	},
	{
		Code: DeniesEverything, Severity: Error, Class: Risky,
		Summary: "A DENY rule matches every request",
		Detail:  "An empty rule, or one split by a stray dash, has no condition left to limit it.",
	},
	{
		Code: DenyBypassed, Severity: Warning, Class: Risky,
		Summary: "A DENY rule misses requests that it seems meant for",
		Detail:  "Plain-text callers have no identity to match, and a Host header may carry a port.",
	},
	{
		Code: HTTPRuleOnTCPPort, IstioCode: "IST0133", Severity: Error, Class: Risky,
		Summary: "A rule tests HTTP attributes on a port that is not HTTP",
		Detail:  "There an ALLOW rule never matches, and in a DENY rule the test counts as met, so every connection is closed.",
	},
	{
		Code: IdentityWithoutMTLS, Severity: Error, Class: Risky,
		Summary: "A rule tests the caller's identity where callers have none",
		Detail:  "Principals, namespaces and service accounts come from the client's certificate, so they need mutual TLS.",
	},
	{
		Code: JWTNotRequired, Severity: Warning, Class: Risky,
		Summary: "Tokens are checked, but nothing demands one",
		Detail: "A RequestAuthentication refuses a bad token and lets a request with none through. Only an AuthorizationPolicy can " +
			"require one.",
	},
	{
		Code: JWTNotValidated, Severity: Error, Class: Risky,
		Summary: "A rule or route needs a token that the proxy never accepts",
		Detail: "Claims exist only after a RequestAuthentication on the same workload has checked a token of that issuer. A gateway " +
			"removes the token unless forwardOriginalToken is set.",
	},
	{
		Code: KeysUnreachable, Severity: Error, Class: Risky,
		Summary: "An issuer's keys cannot be fetched from its jwksUri",
		Detail: "The control plane fetches them, from its own namespace and without mutual TLS. With no keys, every token of the " +
			"issuer gets 401.",
	},
	{
		Code: MTLSMismatch, Severity: Error, Class: Risky,
		Summary: "A client sends what the server does not accept",
		Detail: "A DestinationRule's tls overrides automatic mutual TLS and is not inherited from a wider rule. A STRICT server " +
			"resets plain text, and one without a proxy or with DISABLE cannot answer Istio's TLS.",
	},
	{
		Code: PolicyNotEnforced, Severity: Warning, Class: Inert,
		Summary: "Nothing acts on a policy where it seems to apply",
		Detail: "Its port bypasses the proxy, a patch removes its filter, it is outside the root namespace, an AUDIT mark has no " +
			"reader, or a guard fails open.",
	},
	{
		Code: PolicyPort, Severity: Error, Class: Inert,
		Summary: "A policy names a port that the workload does not listen on",
		Detail:  "Policies go by the workload's own port, which is the Service's targetPort.",
	},
	{
		Code: RuleNeverMatches, Severity: Error, Class: Inert,
		Summary: "No request can have a value that a rule tests for",
		Detail: "A principal is TRUST-DOMAIN/ns/NAMESPACE/sa/ACCOUNT with no scheme. A * is special only at the start or the end, a " +
			"path has no query, and methods are upper case.",
	},
	{
		Code: SourceAddressHidden, Severity: Error, Class: Risky,
		Summary: "A rule tests an address that the proxy does not see",
		Detail: "ipBlocks is the address of the connection, which behind a gateway or a load balancer is theirs. remoteIpBlocks uses " +
			"X-Forwarded-For, once numTrustedProxies is set.",
	},
	{
		Code: UndefinedProvider, Severity: Error, Class: Risky,
		Summary: "An extension provider is missing or unusable",
		Detail: "A CUSTOM policy with no usable provider denies what it matches, and a workload can have only one provider. Telemetry " +
			"with none produces nothing.",
	},
}
