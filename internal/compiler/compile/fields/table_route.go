package fields

// Gateway and VirtualService.
var routeTables = []table{
	{
		kind: "Gateway",
		compiled: map[string]string{
			"Gateway": "servers selector",
			"Server":  "port bind hosts tls",
			"Port":    "number protocol name",
			"ServerTLSSettings": "httpsRedirect mode serverCertificate privateKey caCertificates caCrl credentialName credentialNames " +
				"caCertCredentialName tlsCertificates subjectAltNames verifyCertificateSpki verifyCertificateHash minProtocolVersion " +
				"maxProtocolVersion cipherSuites insecureSkipVerify ecdhCurves alpnProtocols",
			"ServerTLSSettings.TLSCertificate": "serverCertificate privateKey",
		},
		moot: map[string]string{
			"Server":                           "defaultEndpoint name",
			"Port":                             "targetPort",
			"ServerTLSSettings.TLSCertificate": "caCertificates",
		},
	},
	{
		kind: "VirtualService",
		compiled: map[string]string{
			"VirtualService": "hosts gateways http tls tcp exportTo",
			"HTTPRoute": "name match route redirect directResponse delegate rewrite timeout retries fault mirror mirrors mirrorPercent " +
				"mirrorPercentage corsPolicy headers",
			"HTTPMatchRequest": "name uri scheme method authority headers port sourceLabels gateways queryParams ignoreUriCase " +
				"withoutHeaders sourceNamespace statPrefix",
			"StringMatch":              "exact prefix regex",
			"HTTPRouteDestination":     "destination weight headers",
			"Destination":              "host subset port",
			"PortSelector":             "number",
			"Headers":                  "request response",
			"Headers.HeaderOperations": "set add remove",
			"HTTPRedirect":             "uri authority port derivePort scheme redirectCode prefixRewrite",
			"HTTPDirectResponse":       "status body",
			"HTTPBody":                 "string bytes",
			"Delegate":                 "name namespace",
			"HTTPRewrite":              "uri authority uriRegexRewrite",
			"RegexRewrite":             "match rewrite",
			"HTTPRetry":                "attempts perTryTimeout retryOn retryRemoteLocalities retryIgnorePreviousHosts backoff",
			"HTTPFaultInjection":       "delay abort",
			"HTTPFaultInjection.Delay": "percent fixedDelay percentage",
			"HTTPFaultInjection.Abort": "httpStatus grpcStatus percentage",
			"Percent":                  "value",
			"HTTPMirrorPolicy":         "destination percentage",
			"CorsPolicy": "allowOrigin allowOrigins allowMethods allowHeaders exposeHeaders maxAge " +
				"allowCredentials unmatchedPreflights",
			"TLSRoute":           "match route",
			"TLSMatchAttributes": "sniHosts destinationSubnets port sourceLabels gateways sourceNamespace",
			"RouteDestination":   "destination weight",
			"TCPRoute":           "match route",
			"L4MatchAttributes":  "destinationSubnets port sourceLabels gateways sourceNamespace",
		},
		unsupported: map[string]string{
			"HTTPFaultInjection.Delay.exponentialDelay": "Envoy has only fixed delays, so no request is delayed",
			"HTTPFaultInjection.Abort.http2Error":       "Envoy cannot inject an HTTP/2 error, so no request is aborted",
			"L4MatchAttributes.sourceSubnet":            "as in Istio, the route takes connections from any address",
		},
	},
}
