package fields

const (
	provider = "MeshConfig.ExtensionProvider"

	ambient         = "it is for ambient mode, and has no effect on sidecars and gateways"
	bootstrapTracer = "Envoy no longer has this tracer; name a provider in a Telemetry resource"
	extraRoot       = "the root is not added to those that proxies trust"
	newer           = "it is newer than the Istio release that telltale follows, and has no effect"
	noIngress       = "Ingress objects are not read; use a Gateway and a VirtualService"
)

// The mesh config, and the ProxyConfig resources that override it. What only installation or injection reads is moot here.
var meshConfigTables = []table{{
	kind: meshConfig,
	compiled: map[string]string{
		"MeshConfig": "proxyListenPort proxyInboundListenPort proxyHttpPort connectTimeout protocolDetectionTimeout tcpKeepalive " +
			"ingressControllerMode enableTracing accessLogFile accessLogFormat accessLogEncoding enableEnvoyAccessLogService " +
			"disableEnvoyListenerLog defaultConfig outboundTrafficPolicy inboundTrafficPolicy enableAutoMtls trustDomain " +
			"trustDomainAliases caCertificates defaultServiceExportTo defaultVirtualServiceExportTo defaultDestinationRuleExportTo " +
			"rootNamespace localityLbSetting dnsRefreshRate h2UpgradePolicy inboundClusterStatName outboundClusterStatName " +
			"extensionProviders defaultProviders discoverySelectors pathNormalization defaultHttpRetryPolicy meshMTLS tlsDefaults",
		"ConnectionPoolSettings.TCPSettings.TcpKeepalive": "probes time interval",
		"ProxyConfig": "serviceCluster tracingServiceName drainDuration discoveryAddress statsdUdpAddress proxyAdminPort " +
			"controlPlaneAuthPolicy customConfigFile concurrency interceptionMode tracing envoyAccessLogService envoyMetricsService " +
			"proxyMetadata runtimeValues statusPort gatewayTopology terminationDrainDuration meshId readinessProbe proxyStatsMatcher " +
			"caCertificatesPem proxyHeaders fileFlushInterval fileFlushMinSizeKb connectionSettings",
		"Tracing":               "customTags maxPathTagLength sampling enableIstioTags zipkin datadog tlsSettings",
		"Tracing.Zipkin":        "address",
		"Tracing.Datadog":       "address",
		"Tracing.CustomTag":     "literal environment header",
		"Tracing.Literal":       "value",
		"Tracing.Environment":   "name defaultValue",
		"Tracing.RequestHeader": "name defaultValue",
		"ClientTLSSettings": "mode clientCertificate privateKey caCertificates credentialName caCertCredentialName subjectAltNames sni " +
			"insecureSkipVerify caCrl",
		"RemoteService": "address tlsSettings tcpKeepalive",
		"Topology":      "numTrustedProxies forwardClientCertDetails proxyProtocol",
		"ReadinessProbe": "initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold httpGet tcpSocket exec " +
			"grpc",
		"HTTPHealthCheckConfig":         "path port host scheme httpHeaders",
		"HTTPHeader":                    "name value",
		"TCPHealthCheckConfig":          "host port",
		"ExecHealthCheckConfig":         "command",
		"GrpcHealthCheckConfig":         "port service",
		"ProxyConfig.ProxyStatsMatcher": "inclusionPrefixes inclusionSuffixes inclusionRegexps",
		"ProxyConfig.ProxyHeaders": "forwardedClientCert setCurrentClientCertDetails requestId server attemptCount envoyDebugHeaders " +
			"metadataExchangeHeaders preserveHttp1HeaderCase xForwardedHost xForwardedPort",
		"ProxyConfig.ProxyHeaders.SetCurrentClientCertDetails": "subject cert chain dns uri",
		"ProxyConfig.ProxyHeaders.RequestId":                   "disabled",
		"ProxyConfig.ProxyHeaders.Server":                      "disabled value",
		"ProxyConfig.ProxyHeaders.AttemptCount":                "disabled",
		"ProxyConfig.ProxyHeaders.EnvoyDebugHeaders":           "disabled",
		"ProxyConfig.ProxyHeaders.MetadataExchangeHeaders":     "mode",
		"ProxyConfig.ProxyHeaders.XForwardedHost":              "enabled",
		"ProxyConfig.ProxyHeaders.XForwardedPort":              "enabled",
		"ProxyConfig.ConnectionSettings":                       "globalDownstreamConnectionLimit",
		"MeshConfig.OutboundTrafficPolicy":                     "mode",
		"MeshConfig.InboundTrafficPolicy":                      "mode",
		"MeshConfig.CertificateData":                           "trustDomains",
		"LocalityLoadBalancerSetting":                          "distribute failover failoverPriority enabled",
		"LocalityLoadBalancerSetting.Distribute":               "from to",
		"LocalityLoadBalancerSetting.Failover":                 "from to",
		"LabelSelector":                                        "matchLabels matchExpressions",
		"LabelSelectorRequirement":                             "key operator values",
		provider: "name envoyExtAuthzHttp envoyExtAuthzGrpc zipkin lightstep datadog skywalking opentelemetry prometheus " +
			"envoyFileAccessLog envoyHttpAls envoyTcpAls envoyOtelAls",
		provider + ".EnvoyExternalAuthorizationHttpProvider": "service port timeout pathPrefix failOpen statusOnError " +
			"includeHeadersInCheck includeRequestHeadersInCheck includeAdditionalHeadersInCheck includeRequestBodyInCheck " +
			"headersToUpstreamOnAllow headersToDownstreamOnDeny headersToDownstreamOnAllow",
		provider + ".EnvoyExternalAuthorizationRequestBody":  "maxRequestBytes allowPartialMessage packAsBytes",
		provider + ".EnvoyExternalAuthorizationGrpcProvider": "service port timeout failOpen statusOnError includeRequestBodyInCheck",
		provider + ".ZipkinTracingProvider": "service port maxTagLength enable64bitTraceId path " +
			"traceContextOption timeout headers",
		provider + ".HttpHeader":                "name value",
		provider + ".LightstepTracingProvider":  "service port accessToken maxTagLength",
		provider + ".DatadogTracingProvider":    "service port maxTagLength",
		provider + ".SkyWalkingTracingProvider": "service port",
		provider + ".OpenTelemetryTracingProvider": "service port maxTagLength http grpc resourceDetectors serviceAttributeEnrichment " +
			"dynatraceSampler",
		provider + ".HttpService":                                                "path timeout headers",
		provider + ".GrpcService":                                                "timeout initialMetadata",
		provider + ".ResourceDetectors":                                          "environment dynatrace",
		provider + ".OpenTelemetryTracingProvider.DynatraceSampler":              "tenant clusterId rootSpansPerMinute httpService",
		provider + ".OpenTelemetryTracingProvider.DynatraceSampler.DynatraceApi": "service port http",
		provider + ".EnvoyFileAccessLogProvider":                                 "path logFormat omitEmptyValues",
		provider + ".EnvoyFileAccessLogProvider.LogFormat":                       "text labels",
		provider + ".EnvoyHttpGrpcV3LogProvider": "service port logName filterStateObjectsToLog additionalRequestHeadersToLog " +
			"additionalResponseHeadersToLog additionalResponseTrailersToLog",
		provider + ".EnvoyTcpGrpcV3LogProvider":               "service port logName filterStateObjectsToLog",
		provider + ".EnvoyOpenTelemetryLogProvider":           "service port logName logFormat",
		provider + ".EnvoyOpenTelemetryLogProvider.LogFormat": "text labels",
		"MeshConfig.DefaultProviders":                         "tracing metrics accessLogging",
		"MeshConfig.ProxyPathNormalization":                   "normalization",
		"HTTPRetry": "attempts perTryTimeout retryOn retryRemoteLocalities " +
			"retryIgnorePreviousHosts backoff",
		"MeshConfig.TLSConfig": "minProtocolVersion ecdhCurves cipherSuites",
	},
	moot: map[string]string{
		"MeshConfig": "certificates verifyCertificateAtClient serviceSettings enablePrometheusMerge",
		"ProxyConfig": "configPath discoveryRefreshDelay zipkinAddress envoyMetricsServiceAddress availabilityZone statNameLength sds " +
			"holdApplicationUntilProxyStarts image",
		provider: "stackdriver opencensus",
		provider + ".EnvoyExternalAuthorizationHttpProvider": "clearRouteCache",
		provider + ".EnvoyExternalAuthorizationGrpcProvider": "clearRouteCache",
		provider + ".SkyWalkingTracingProvider":              "accessToken",
	},
	unsupported: map[string]string{
		"MeshConfig.CertificateData.certSigners":     "certificates are not requested from Kubernetes signers",
		"MeshConfig.CertificateData.pem":             extraRoot,
		"MeshConfig.CertificateData.spiffeBundleUrl": extraRoot,
		provider + ".HttpHeader.envName":             "the header is sent empty",
		provider + ".OpenTelemetryTracingProvider.serviceAttributeEnrichment=OTEL_SEMANTIC_CONVENTIONS": "spans carry Istio's service name",
		provider + ".sds": "certificates come only from Secrets and files",
		"MeshConfig.OutboundTrafficPolicy.mode=ALLOW_ANY_DYNAMIC_DNS": newer,
		"MeshConfig.OutboundTrafficPolicy.tls":                        newer,
		"MeshConfig.ca": "telltale's own authority signs the " +
			"workloads' certificates",
		"MeshConfig.configSources":                                             "objects come only from the folder or the API server",
		"MeshConfig.defaultInboundHttpRetryPolicy":                             newer,
		"MeshConfig.defaultTrafficPolicy":                                      newer,
		"MeshConfig.hboneIdleTimeout":                                          ambient,
		"MeshConfig.ingressClass":                                              noIngress,
		"MeshConfig.ingressControllerMode=DEFAULT":                             noIngress,
		"MeshConfig.ingressControllerMode=STRICT":                              noIngress,
		"MeshConfig.ingressSelector":                                           noIngress,
		"MeshConfig.ingressService":                                            noIngress,
		"MeshConfig.serviceEntryVisibility":                                    "exportTo decides who sees a ServiceEntry",
		"MeshConfig.serviceScopeConfigs":                                       ambient,
		"MeshConfig.zoneAwareLbSetting":                                        "localityLbSetting decides between localities",
		"ProxyConfig.ConnectionSettings.clusterPerConnectionBufferLimitBytes":  newer,
		"ProxyConfig.ConnectionSettings.http2InitialConnectionWindowSize":      newer,
		"ProxyConfig.ConnectionSettings.http2InitialStreamWindowSize":          newer,
		"ProxyConfig.ConnectionSettings.httpDrainTimeout":                      newer,
		"ProxyConfig.ConnectionSettings.httpHeadersWithUnderscoresAction":      newer,
		"ProxyConfig.ConnectionSettings.httpIdleTimeout":                       newer,
		"ProxyConfig.ConnectionSettings.httpMaxConcurrentStreams":              newer,
		"ProxyConfig.ConnectionSettings.httpMaxConnectionDuration":             newer,
		"ProxyConfig.ConnectionSettings.httpMaxStreamDuration":                 newer,
		"ProxyConfig.ConnectionSettings.httpMergeSlashes":                      newer,
		"ProxyConfig.ConnectionSettings.httpPathWithEscapedSlashesAction":      newer,
		"ProxyConfig.ConnectionSettings.httpRequestHeadersTimeout":             newer,
		"ProxyConfig.ConnectionSettings.httpRequestTimeout":                    newer,
		"ProxyConfig.ConnectionSettings.httpStreamIdleTimeout":                 newer,
		"ProxyConfig.ConnectionSettings.listenerConnectionLimit":               newer,
		"ProxyConfig.ConnectionSettings.listenerPerConnectionBufferLimitBytes": newer,
		"ProxyConfig.ConnectionSettings.profile":                               newer,
		"ProxyConfig.binaryPath":                                               "the agent runs the Envoy that its --envoy flag names",
		"ProxyConfig.extraStatTags":                                            "metrics keep the tags that they have",
		"ProxyConfig.privateKeyProvider":                                       "Envoy signs with its built-in TLS library",
		"ProxyConfig.proxyBootstrapTemplatePath": "the agent writes its own bootstrap; " +
			"customConfigFile replaces it",
		"ProxyConfig.statsCompression": newer,
		"Tracing.lightstep":            bootstrapTracer,
		"Tracing.openCensusAgent":      bootstrapTracer,
		"Tracing.stackdriver":          bootstrapTracer,
	},
}, {
	kind:     "ProxyConfig",
	compiled: map[string]string{"ProxyConfig": "selector concurrency environmentVariables", "WorkloadSelector": "matchLabels"},
	moot:     map[string]string{"ProxyConfig": "image"},
}}
