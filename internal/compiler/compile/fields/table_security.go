package fields

// AuthorizationPolicy, PeerAuthentication, RequestAuthentication, Telemetry and WasmPlugin.
var securityTables = []table{
	{
		kind: "AuthorizationPolicy",
		compiled: map[string]string{
			"AuthorizationPolicy":                   "selector rules action provider",
			"AuthorizationPolicy.ExtensionProvider": "name",
			"WorkloadSelector":                      "matchLabels",
			"Rule":                                  "from to when",
			"Rule.From":                             "source",
			"Rule.To":                               "operation",
			"Source": "principals notPrincipals requestPrincipals notRequestPrincipals namespaces notNamespaces serviceAccounts " +
				"notServiceAccounts ipBlocks notIpBlocks remoteIpBlocks notRemoteIpBlocks trustDomains notTrustDomains",
			"Operation": "hosts notHosts ports notPorts methods notMethods paths notPaths",
			"Condition": "key values notValues",
		},
	},
	{
		kind: "PeerAuthentication",
		compiled: map[string]string{
			"PeerAuthentication":           "selector mtls portLevelMtls",
			"PeerAuthentication.MutualTLS": "mode",
			"WorkloadSelector":             "matchLabels",
		},
	},
	{
		kind: "RequestAuthentication",
		compiled: map[string]string{
			"RequestAuthentication": "selector jwtRules",
			"WorkloadSelector":      "matchLabels",
			"JWTRule": "issuer audiences jwksUri jwks fromHeaders fromParams outputPayloadToHeader fromCookies forwardOriginalToken " +
				"outputClaimToHeaders timeout spaceDelimitedClaims presence",
			"JWTHeader":     "name prefix",
			"ClaimToHeader": "header claim",
		},
	},
	{
		kind: "Telemetry",
		compiled: map[string]string{
			"Telemetry":        "selector tracing metrics accessLogging",
			"WorkloadSelector": "matchLabels",
			"ProviderRef":      "name",
			"Tracing": "match providers randomSamplingPercentage disableSpanReporting customTags useRequestIdForTraceSampling " +
				"enableIstioTags disableContextPropagation",
			"Tracing.TracingSelector":      "mode",
			"Tracing.CustomTag":            "literal environment header formatter",
			"Tracing.Literal":              "value",
			"Tracing.Environment":          "name defaultValue",
			"Tracing.RequestHeader":        "name defaultValue",
			"Tracing.Formatter":            "value",
			"Metrics":                      "providers overrides reportingInterval",
			"MetricsOverrides":             "match disabled tagOverrides",
			"MetricsOverrides.TagOverride": "operation value",
			"MetricSelector":               "metric customMetric mode",
			"AccessLogging":                "match providers disabled filter",
			"AccessLogging.LogSelector":    "mode",
			"AccessLogging.Filter":         "expression",
		},
	},
	{
		kind: "WasmPlugin",
		compiled: map[string]string{
			"WasmPlugin": "selector url sha256 imagePullPolicy imagePullSecret pluginConfig pluginName phase priority failStrategy " +
				"vmConfig match type",
			"WasmPlugin.TrafficSelector": "mode ports",
			"WorkloadSelector":           "matchLabels",
			"PortSelector":               "number",
			"VmConfig":                   "env",
			"EnvVar":                     "name valueFrom value",
		},
		unsupported: map[string]string{
			"WasmPlugin.verificationKey": "the module's signature is not checked, by Istio either; pin the module with sha256",
		},
	},
}
