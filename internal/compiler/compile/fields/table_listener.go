package fields

const filesOnly = "Secrets go to gateways only, so the listener gets no certificate; name files instead"

// Sidecar.
var listenerTables = []table{{
	kind: "Sidecar",
	compiled: map[string]string{
		"Sidecar":               "workloadSelector ingress egress inboundConnectionPool outboundTrafficPolicy",
		"WorkloadSelector":      "labels",
		"IstioIngressListener":  "port bind captureMode defaultEndpoint tls connectionPool",
		"IstioEgressListener":   "port bind captureMode hosts",
		"SidecarPort":           "number protocol name",
		"OutboundTrafficPolicy": "mode egressProxy",
		"Destination":           "host subset port",
		"PortSelector":          "number",
		"ServerTLSSettings": "mode serverCertificate privateKey caCertificates caCrl tlsCertificates subjectAltNames " +
			"verifyCertificateSpki verifyCertificateHash minProtocolVersion maxProtocolVersion cipherSuites insecureSkipVerify " +
			"ecdhCurves alpnProtocols",
		"ServerTLSSettings.TLSCertificate": "serverCertificate privateKey",

		"ConnectionPoolSettings":                          "tcp http",
		"ConnectionPoolSettings.TCPSettings":              "maxConnections connectTimeout tcpKeepalive maxConnectionDuration idleTimeout",
		"ConnectionPoolSettings.TCPSettings.TcpKeepalive": "probes time interval",
		"ConnectionPoolSettings.HTTPSettings": "http1MaxPendingRequests http2MaxRequests maxRequestsPerConnection maxRetries " +
			"idleTimeout h2UpgradePolicy useClientProtocol maxConcurrentStreams http2KeepAlive",
		"ConnectionPoolSettings.HTTPSettings.ConnectionKeepalive": "interval timeout",
	},
	moot: map[string]string{"SidecarPort": "targetPort", "ServerTLSSettings.TLSCertificate": "caCertificates"},
	unsupported: map[string]string{
		"ServerTLSSettings.httpsRedirect":        "only a Gateway redirects to HTTPS",
		"ServerTLSSettings.credentialName":       filesOnly,
		"ServerTLSSettings.credentialNames":      filesOnly,
		"ServerTLSSettings.caCertCredentialName": filesOnly,
	},
}}
