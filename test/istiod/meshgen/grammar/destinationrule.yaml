# DestinationRules.

DestinationRule:
  apiVersion: networking.istio.io/v1
  kind: DestinationRule
  metadata: !rule nearService
  spec:
    host: !one [$host, $host, $host, $shortHost, "*.$namespace.svc.cluster.local", "*.local", "*.example.com"]
    + 30%: !one [{exportTo: !rule exportTo}, {workloadSelector: {matchLabels: !rule appLabels}}]
    trafficPolicy 80%: !rule trafficPolicy
    subsets 60%: !some
      - {name: v1, labels: {version: v1}, trafficPolicy 35%: !rule trafficPolicy}
      - {name: v2, labels: {version: v2}, trafficPolicy 35%: !rule trafficPolicy}
      - {name: all, trafficPolicy 35%: !rule trafficPolicy}

trafficPolicy:
  +: !rule portPolicy
  portLevelSettings 25%: [{port: {number: $port}, +: !rule portPolicy}]
  + 12%: !one
    - tunnel: {protocol 60%: !one [CONNECT, POST], targetHost: tunnel.example.com, targetPort: 443}
    - proxyProtocol: {version 70%: !one [V1, V2]}
  retryBudget 10%: !some {percent: !one [10, 33.5], minRetryConcurrency: !rule count}

portPolicy: !some
  loadBalancer: !rule loadBalancer
  connectionPool: !rule connectionPool
  outlierDetection: !rule outlierDetection
  tls: !rule clientTLS

loadBalancer:
  + 85%: !one
    - simple: !one [ROUND_ROBIN, LEAST_REQUEST, RANDOM, PASSTHROUGH, LEAST_CONN]
    - consistentHash:
        +: !one
          - {httpHeaderName: x-user}
          - {useSourceIp: true}
          - {httpQueryParameterName: user}
          - httpCookie: {name: user, ttl 70%: !one [0s, 60s], path 40%: /cart, attributes 30%: [{name: SameSite, value: Strict}]}
        + 50%: !one [{ringHash: {minimumRingSize 70%: 2048}}, {maglev: {tableSize: 257}}, {minimumRingSize: 512}]
  localityLbSetting 35%: !rule localityLbSetting
  + 20%: !one
    - warmupDurationSecs: !rule duration
    - warmup: {duration: !rule duration, minimumPercent 50%: 25, aggression 50%: 2}

localityLbSetting:
  enabled 50%: !one [true, true, false]
  + 80%: !one
    - distribute: !some
        - {from: east/*, to: {east/east-a/*: 70, west/*: 30}}
        - {from: west/west-a/*, to: {west/*: 100}}
    - failover: !some [{from: east, to: west}, {from: west, to: north}]
    - failoverPriority: !some [version, topology.kubernetes.io/region, topology.kubernetes.io/zone, version=v2]

connectionPool: !some
  tcp: !some
    maxConnections: !rule count
    connectTimeout: !rule duration
    tcpKeepalive: !rule tcpKeepalive
    maxConnectionDuration: !rule duration
    idleTimeout: !one [0s, 90s]
  http: !one
    - !rule httpPool
    - {+: !rule httpPool, h2UpgradePolicy: !one [UPGRADE, DO_NOT_UPGRADE]}
    - {+: !rule httpPool, useClientProtocol: true}

httpPool: !some
  http1MaxPendingRequests: !rule count
  http2MaxRequests: !rule count
  maxRequestsPerConnection: !rule count
  maxRetries: !rule count
  idleTimeout: !rule duration
  maxConcurrentStreams: !rule count

tcpKeepalive: !some {probes: 3, time: 300s, interval: 20s}

outlierDetection:
  + 25%: {splitExternalLocalOriginErrors: true, consecutiveLocalOriginFailures 70%: !one [0, 4]}
  +: !some
    consecutiveGatewayErrors: !one [0, 3]
    consecutive5xxErrors: !one [0, 7]
    interval: !rule duration
    baseEjectionTime: !one [30s, 10m]
    maxEjectionPercent: !one [10, 100]
    minHealthPercent: !one [0, 40]

clientTLS: !one
  - {mode: DISABLE}
  - {mode: ISTIO_MUTUAL, sni 20%: mesh.example.com, subjectAltNames 25%: [spiffe://cluster.local/ns/shop/sa/other]}
  - mode: SIMPLE
    +: !rule serverIdentity
    + 50%: !one [{caCertificates: /etc/certs/ca.pem, caCrl 30%: /etc/certs/crl.pem}, {credentialName: client}]
  - {mode: SIMPLE, sni 50%: origin.example.com, insecureSkipVerify: true}
  - mode: MUTUAL
    +: !rule serverIdentity
    +: !one
      - {credentialName: client}
      - {clientCertificate: /etc/certs/client.pem, privateKey: /etc/certs/key.pem, caCertificates 70%: /etc/certs/ca.pem}

serverIdentity: {sni 50%: origin.example.com, subjectAltNames 35%: !some [origin.example.com, "*.example.net"]}
