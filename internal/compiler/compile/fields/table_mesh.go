package fields

const entryFields = "address ports labels locality weight serviceAccount"

// DestinationRule, ServiceEntry, WorkloadEntry and WorkloadGroup.
var meshTables = []table{
	{
		kind: "DestinationRule",
		compiled: map[string]string{
			"DestinationRule":  "host trafficPolicy subsets exportTo workloadSelector",
			"Subset":           "name labels trafficPolicy",
			"WorkloadSelector": "matchLabels",
			"TrafficPolicy": "loadBalancer connectionPool outlierDetection tls portLevelSettings tunnel " +
				"proxyProtocol retryBudget",
			"TrafficPolicy.PortTrafficPolicy": "port loadBalancer connectionPool outlierDetection tls",
			"PortSelector":                    "number",
			"TrafficPolicy.TunnelSettings":    "protocol targetHost targetPort",
			"TrafficPolicy.ProxyProtocol":     "version",
			"TrafficPolicy.RetryBudget":       "percent minRetryConcurrency budgetInterval",

			"LoadBalancerSettings": "simple consistentHash backendUtilization localityLbSetting warmupDurationSecs warmup",
			"LoadBalancerSettings.ConsistentHashLB": "httpHeaderName httpCookie useSourceIp httpQueryParameterName ringHash maglev " +
				"minimumRingSize",
			"LoadBalancerSettings.ConsistentHashLB.HTTPCookie":           "name path ttl attributes",
			"LoadBalancerSettings.ConsistentHashLB.HTTPCookie.Attribute": "name value",
			"LoadBalancerSettings.ConsistentHashLB.RingHash":             "minimumRingSize",
			"LoadBalancerSettings.ConsistentHashLB.MagLev":               "tableSize",
			"LoadBalancerSettings.BackendUtilizationLB": "weightStabilizationPeriod weightExpirationPeriod weightUpdatePeriod " +
				"errorUtilizationPenaltyPercent metricNamesForComputingUtilization",
			"LocalityLoadBalancerSetting":            "distribute failover failoverPriority enabled",
			"LocalityLoadBalancerSetting.Distribute": "from to",
			"LocalityLoadBalancerSetting.Failover":   "from to",
			"WarmupConfiguration":                    "duration minimumPercent aggression",

			"ConnectionPoolSettings": "tcp http",
			"ConnectionPoolSettings.TCPSettings": "maxConnections connectTimeout tcpKeepalive " +
				"maxConnectionDuration idleTimeout",
			"ConnectionPoolSettings.TCPSettings.TcpKeepalive": "probes time interval",
			"ConnectionPoolSettings.HTTPSettings": "http1MaxPendingRequests http2MaxRequests maxRequestsPerConnection maxRetries " +
				"idleTimeout h2UpgradePolicy useClientProtocol maxConcurrentStreams http2KeepAlive",
			"ConnectionPoolSettings.HTTPSettings.ConnectionKeepalive": "interval timeout",

			"OutlierDetection": "splitExternalLocalOriginErrors consecutiveLocalOriginFailures consecutiveGatewayErrors " +
				"consecutive5xxErrors interval baseEjectionTime maxEjectionPercent minHealthPercent outlierDetectionHttpErrorCodes " +
				"failurePercentageThreshold",
			"ClientTLSSettings": "mode clientCertificate privateKey caCertificates credentialName caCertCredentialName subjectAltNames " +
				"sni insecureSkipVerify caCrl",
		},
		unsupported: map[string]string{
			"LoadBalancerSettings.zoneAwareLbSetting": "localityLbSetting, or else the mesh's, decides between localities",
		},
		moot: map[string]string{"OutlierDetection": "consecutiveErrors"},
	},
	{
		kind: "ServiceEntry",
		compiled: map[string]string{
			"ServiceEntry":     "hosts addresses ports location resolution endpoints workloadSelector exportTo subjectAltNames",
			"ServicePort":      "number protocol name targetPort",
			"WorkloadSelector": "labels",
			"WorkloadEntry":    entryFields,
		},
		unsupported: map[string]string{
			"ServiceEntry.resolution=DYNAMIC_DNS": "it is for ambient waypoints, so sidecars and gateways get no cluster for the host",
			"WorkloadEntry.network":               oneNetwork,
		},
	},
	{
		kind:        "WorkloadEntry",
		compiled:    map[string]string{"WorkloadEntry": entryFields},
		unsupported: map[string]string{"WorkloadEntry.network": oneNetwork},
	},
	{
		kind: "WorkloadGroup",
		compiled: map[string]string{
			"WorkloadGroup":            "metadata template probe",
			"WorkloadGroup.ObjectMeta": "labels annotations",
			"WorkloadEntry":            entryFields,
			"ReadinessProbe": "initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold httpGet tcpSocket " +
				"exec grpc",
			"HTTPHealthCheckConfig": "path port host scheme httpHeaders",
			"HTTPHeader":            "name value",
			"TCPHealthCheckConfig":  "host port",
			"ExecHealthCheckConfig": "command",
			"GrpcHealthCheckConfig": "port service",
		},
		unsupported: map[string]string{"WorkloadEntry.network": oneNetwork},
	},
}
