# The mesh config, Telemetry, and what proxies say of themselves.

meshConfig:
  defaultProviders 70%: !some {metrics: [prometheus], accessLogging: [!rule logProvider], tracing: [!rule traceProvider]}
  outboundTrafficPolicy 25%: {mode: REGISTRY_ONLY}
  enableAutoMtls 10%: false
  trustDomainAliases 20%: [old.example]
  discoverySelectors 15%: !one
    - [{matchLabels: {discovered: "true"}}]
    - [{matchExpressions: [{key: discovered, operator: NotIn, values: ["false"]}]}]
  + 40%: !some
    accessLogFile: /dev/stdout
    +: !one [{accessLogEncoding: JSON}, {accessLogFormat: "%START_TIME% %RESPONSE_CODE%"}]
    enableEnvoyAccessLogService: true
    disableEnvoyListenerLog: true
  + 25%: !some
    defaultServiceExportTo: [!one [".", "*"]]
    defaultVirtualServiceExportTo: [!one [".", "*"]]
    defaultDestinationRuleExportTo: [!one [".", "*"]]
    trustDomain: mesh.example
    caCertificates: [{trustDomains: [partner.example]}]
    defaultConfig: !rule proxyConfig
    proxyHttpPort: 15080
    proxyListenPort: 15002
    proxyInboundListenPort: 15007
  + 70%: !some
    connectTimeout: !rule duration
    protocolDetectionTimeout: !one [0s, 2s]
    tcpKeepalive: !rule tcpKeepalive
    enableTracing: !rule boolean
    inboundTrafficPolicy: {mode: LOCALHOST}
    localityLbSetting: !rule localityLbSetting
    dnsRefreshRate: 20s
    h2UpgradePolicy: UPGRADE
    inboundClusterStatName: "in_%SERVICE%_%SERVICE_PORT%"
    outboundClusterStatName: "%SERVICE_FQDN%_%SUBSET_NAME%_%SERVICE_PORT_NAME%"
    pathNormalization: {normalization: !one [NONE, BASE, MERGE_SLASHES, DECODE_AND_MERGE_SLASHES]}
    defaultHttpRetryPolicy: !one [{attempts: 0}, !rule retries]
    meshMTLS: !some {minProtocolVersion: TLSV1_3, cipherSuites: [ECDHE-RSA-AES256-GCM-SHA384]}
    tlsDefaults: !some {minProtocolVersion: TLSV1_2, ecdhCurves: [P-256, X25519], cipherSuites: [ECDHE-RSA-AES128-GCM-SHA256]}
  extensionProviders:
    - name: authz-grpc
      envoyExtAuthzGrpc: {+: !rule providerService, + 60%: !rule authorizerSettings}
    - name: authz-http
      envoyExtAuthzHttp:
        +: !rule providerService
        + 60%: !rule authorizerSettings
        + 70%: !some
          pathPrefix: /check
          includeHeadersInCheck: [cookie]
          includeRequestHeadersInCheck: [authorization, "x-user-*"]
          includeAdditionalHeadersInCheck: {x-mesh: shop}
          headersToUpstreamOnAllow: [x-subject, "*-id"]
          headersToDownstreamOnDeny: [set-cookie]
          headersToDownstreamOnAllow: [set-cookie]
    - name: file
      envoyFileAccessLog:
        path 70%: /var/log/access.log
        omitEmptyValues 20%: true
        logFormat 70%: !rule logFormat
    - name: otel-logs
      envoyOtelAls: {+: !rule providerService, logName 40%: mesh, logFormat 50%: !rule logFormat}
    - name: http-logs
      envoyHttpAls:
        +: !rule providerService
        + 60%: !some
          logName: mesh
          filterStateObjectsToLog: [peer]
          additionalRequestHeadersToLog: [x-user]
          additionalResponseHeadersToLog: [x-total]
          additionalResponseTrailersToLog: [grpc-status]
    - name: tcp-logs
      envoyTcpAls: {+: !rule providerService, logName 40%: mesh, filterStateObjectsToLog 30%: [peer]}
    - name: zipkin
      zipkin:
        +: !rule providerService
        + 70%: !some
          maxTagLength: 128
          enable64bitTraceId: true
          path: /spans
          traceContextOption: USE_B3_WITH_W3C_PROPAGATION
          timeout: 3s
          headers: [{name: x-tenant, value: shop}]
    - name: datadog
      datadog: {+: !rule providerService, maxTagLength 30%: 64}
    - name: skywalking
      skywalking: !rule providerService
    - name: otel
      opentelemetry:
        +: !rule providerService
        maxTagLength 30%: 64
        resourceDetectors 30%: !some {environment: {}, dynatrace: {}}
        + 60%: !one
          - http: {path: /v1/traces, timeout: 5s, headers 50%: [{name: x-tenant, value: shop}]}
          - grpc: !some {timeout: 5s, initialMetadata: [{name: x-tenant, value: shop}]}

providerService: !service {service: !one [$host, $namespace/$host], port: $port}
logProvider: !one [envoy, file, otel-logs, http-logs, tcp-logs]
traceProvider: !one [zipkin, otel, otel, datadog, skywalking]
logFormat: !one [{text: "%START_TIME% %RESPONSE_CODE%"}, {labels: {code: "%RESPONSE_CODE%", path: "%REQ_WITHOUT_QUERY(:PATH)%"}}]

authorizerSettings: !some
  timeout: 2s
  failOpen: true
  statusOnError: "503"
  includeRequestBodyInCheck: {maxRequestBytes: 4096, allowPartialMessage 50%: true, packAsBytes 50%: true}

side: {mode: !one [CLIENT, SERVER, CLIENT_AND_SERVER]}

Telemetry:
  apiVersion: telemetry.istio.io/v1
  kind: Telemetry
  metadata: !rule policyNamespace
  spec:
    selector 30%: !rule selector
    +: !some
      accessLogging: !many
        - match 30%: !rule side
          providers 80%: [{name: !rule logProvider}]
          disabled 20%: !rule boolean
          filter 35%: {expression: "response.code >= 400"}
      tracing:
        - match 25%: !rule side
          providers 80%: [{name: !rule traceProvider}]
          randomSamplingPercentage 60%: !one [0, 0.5, 100]
          disableSpanReporting 15%: !rule boolean
          useRequestIdForTraceSampling 15%: !rule boolean
          enableIstioTags 15%: !rule boolean
          customTags 40%: !some
            team: {literal: {value: shop}}
            node: {environment: {name: NODE, defaultValue 50%: none}}
            user: {header: {name: x-user, defaultValue 50%: nobody}}
            code: {formatter: {value: "%RESPONSE_CODE%"}}
      metrics:
        - providers 80%: [{name: prometheus}]
          reportingInterval 20%: 10s
          overrides 80%: !many
            - match 85%:
                + 50%: !rule side
                +: !one [{metric: !one [ALL_METRICS, REQUEST_COUNT, REQUEST_DURATION, TCP_SENT_BYTES]}, {customMetric: own}]
              +: !one
                - disabled: !rule boolean
                - tagOverrides: !some
                    response_code: {operation: REMOVE}
                    host: {value: request.host}
                    path: {operation: UPSERT, value: request.path}

sidecarMetadata:
  INTERCEPTION_MODE: !one [REDIRECT, REDIRECT, REDIRECT, REDIRECT, REDIRECT, REDIRECT, TPROXY, NONE]
  PROXY_CONFIG: !rule proxyConfig
  + 25%: !some
    IDLE_TIMEOUT: 45s
    HTTP10: "1"
    HTTP_PROXY_PORT: "15081"
    UNPRIVILEGED_POD: "true"
    INBOUND_LISTENER_EXACT_BALANCE: "true"
    OUTBOUND_LISTENER_EXACT_BALANCE: "true"

gatewayMetadata:
  PROXY_CONFIG: !rule proxyConfig
  + 25%: !some {IDLE_TIMEOUT: 45s, HTTP10: "1", UNPRIVILEGED_POD: "true"}

grpcMetadata: {GENERATOR: grpc}

proxyConfig:
  discoveryAddress: istiod.istio-system.svc:15012
  statusPort: 15020
  proxyAdminPort: 15000
  gatewayTopology 25%: !some {numTrustedProxies: 2, forwardClientCertDetails: !one [SANITIZE, APPEND_FORWARD], proxyProtocol: {}}
  tracing 15%: !some {sampling: 25, maxPathTagLength: 100, customTags: {team: {literal: {value: web}}}}
  proxyHeaders 25%: !some
    forwardedClientCert: !one [SANITIZE_SET, FORWARD_ONLY]
    requestId: {disabled: true}
    server: !one [{disabled: true}, {value: mesh}]
    attemptCount: {disabled: true}
    envoyDebugHeaders: {disabled: true}
    metadataExchangeHeaders: {mode: IN_MESH}
    preserveHttp1HeaderCase: true
    xForwardedHost: {enabled: true}
    xForwardedPort: {enabled: true}
