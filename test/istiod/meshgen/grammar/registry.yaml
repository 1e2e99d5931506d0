# Services, ServiceEntries, WorkloadEntries and Sidecars.

duration: !one [1s, 2500ms, 30s, 5m]
count: !one [1, 3, 10, 100]
boolean: !one [true, false]
anyNamespace: !one [shop, web, edge, istio-system]
appNamespace: !one [shop, shop, web]
exportTo: !one [["."], ["*"], [shop], [web, edge], [shop, istio-system]]
appLabels: !one [{app: $app}, {app: $app}, {app: cart}, {version: v1}, {app: $app, version: v2}]

# Where an object about a service, or a policy for its workloads, is put.
nearService: {namespace: !one [$namespace, $namespace, $namespace, shop, web, istio-system]}

# One entry for each port number, so that no Service has a number twice.
servicePorts: !some
  - !one
    - {name: http, port: 80, targetPort: 8080}
    - {name: http-main, port: 80, targetPort: main}
    - {name: web, port: 80, targetPort: 8080, appProtocol 50%: http}
    - {name: tcp-raw, port: 80, targetPort: 8082}
  - {name: !one [http-alt, auto, http2-alt], port: 8000}
  - {name: !one [grpc, grpc-web, http2], port: 9090, targetPort 30%: 9091}
  - {name: !one [tcp, other], port: 7000, appProtocol 20%: !one [tcp, kubernetes.io/h2c, grpc]}
  - {name: !one [https, tls], port: 443, targetPort: 8443}
  - !one [{name: mongo, port: 27017}, {name: mysql, port: 3306}, {name: redis, port: 6379}, {name: dns, port: 53, protocol: UDP}]

plainService:
  spec: {ports: !rule servicePorts}

Service:
  metadata:
    annotations 20%: {networking.istio.io/exportTo: !one [".", "*", shop, "web,edge", "~"]}
    labels 5%: {istio.io/persistent-session: session}
  spec:
    ports: !rule servicePorts
    + 45%: !one
      - {clusterIP: None}
      - {clusterIP: None}
      - {type: ExternalName, externalName: !one [cart.shop.svc.cluster.local, api.example.com]}
      - {trafficDistribution: !one [PreferClose, PreferSameZone, PreferSameNode]}
      - {internalTrafficPolicy: Local}

gatewayService:
  spec:
    ports: !one
      - [{name: http, port: 80, targetPort: 8080}, {name: https, port: 443, targetPort: 8443}]
      - [{name: http, port: 80}, {name: https, port: 443}, {name: tcp, port: 7000, targetPort: 17000}]

# Entries share a host only across namespaces, and no two select the same pod: docs/differences.md lists what would differ.
ServiceEntry:
  apiVersion: networking.istio.io/v1
  kind: ServiceEntry
  metadata: {namespace: !rule anyNamespace}
  spec:
    +: !rule entryFields
    +: !one
      - {resolution: DNS, hosts: [api$n.example.com], addresses 30%: [192.0.2.$n]}
      - resolution: DNS
        hosts: !many [api$n.example.com]
        ports: !some [{number: 80, name: web, protocol: HTTP}, {number: 443, name: secure, protocol: TLS}]
      - resolution: DNS
        hosts: [api$n.example.com]
        endpoints: !many [{address: origin$n.example.net, +: !rule endpointFields}]
      - resolution: DNS_ROUND_ROBIN
        hosts: [api$n.example.com]
        endpoints 40%: [{address: origin$n.example.net}]
      - resolution: STATIC
        hosts: [db$n.corp.example]
        addresses 60%: !many [192.0.2.$n, 192.0.2.$n, 10.$n.0.0/16]
        endpoints: !many [{address: 198.51.100.$n, +: !rule endpointFields}]
      - resolution: STATIC
        hosts: [vm$n.corp.example]
        addresses 50%: [192.0.2.$n]
        workloadSelector: {labels: {app: vm}}
      - resolution: NONE
        hosts: [!one ["*.w$n.example.org", plain$n.example.org]]
        addresses 40%: [!one [192.0.2.$n, 10.$n.0.0/16]]

sharedServiceEntry:
  apiVersion: networking.istio.io/v1
  kind: ServiceEntry
  metadata: {name: shared, namespace: !rule anyNamespace}
  spec: {+: !rule entryFields, hosts: [shared.example.com], resolution: DNS, endpoints: [{address: origin$n.example.net}]}

podServiceEntry:
  apiVersion: networking.istio.io/v1
  kind: ServiceEntry
  metadata: {name: pods, namespace: shop}
  spec:
    +: !rule entryFields
    hosts: [pods.corp.example]
    resolution: STATIC
    location: MESH_INTERNAL
    workloadSelector: {labels: {app: cart}}

entryFields:
  exportTo 25%: !rule exportTo
  location 50%: !one [MESH_INTERNAL, MESH_EXTERNAL]
  subjectAltNames 15%: [spiffe://cluster.local/ns/shop/sa/spare]
  ports: !some
    - {number: 80, name: web, protocol: !one [HTTP, HTTP, HTTP2, TCP], targetPort 30%: 8080}
    - {number: 443, name: secure, protocol: !one [TLS, HTTPS]}
    - {number: 9090, name: rpc, protocol: GRPC}
    - {number: 7000, name: raw, protocol: !one [TCP, TLS, MONGO]}

endpointFields:
  labels 60%: {version: !one [v1, v2], security.istio.io/tlsMode 50%: istio}
  locality 40%: !one [east/east-c, west/west-b/rack1, north]
  weight 30%: !rule count
  serviceAccount 30%: legacy

WorkloadEntry:
  apiVersion: networking.istio.io/v1
  kind: WorkloadEntry
  metadata: {namespace: !one [$namespace, shop]}
  spec:
    +: !rule endpointFields
    address: 203.0.113.$n
    labels: {app: !one [$app, vm], version: !one [v1, v2], security.istio.io/tlsMode 60%: istio}
    ports 30%: !some {http: 8081, web: 8083, tcp: 7001}
    # No Pod has these localities. istiod would list one that a Pod shares twice.
    locality: !one [east/east-c, west/west-b/rack1, north]

Sidecar:
  apiVersion: networking.istio.io/v1
  kind: Sidecar
  +: !one
    - metadata: {namespace: !one [shop, web, istio-system]}
      spec: {+: !rule sidecarEgress}
    - metadata: {namespace: !rule appNamespace}
      spec:
        +: !rule sidecarEgress
        workloadSelector: {labels: !rule appLabels}
        inboundConnectionPool 20%: !rule connectionPool
        ingress 40%: !some
          - {port: {number: 8080, name: http, protocol: HTTP}, +: !rule ingressFields}
          - {port: {number: 9090, name: grpc, protocol: GRPC}, +: !rule ingressFields}
          - {port: {number: 7000, name: tcp, protocol: !one [TCP, TLS]}, +: !rule ingressFields}

ingressFields:
  defaultEndpoint 80%: !one ["127.0.0.1:8001", "0.0.0.0:8002", "unix:///var/run/app.sock"]
  captureMode 25%: !one [NONE, IPTABLES]
  bind 10%: 127.0.0.2
  connectionPool 20%: !rule connectionPool

sidecarEgress:
  outboundTrafficPolicy 35%: !one
    - {mode: REGISTRY_ONLY}
    - {mode: ALLOW_ANY}
    - {mode: ALLOW_ANY, egressProxy: !service {host: $host, port: {number: $port}, subset 20%: v1}}
  egress: !one
    - [{hosts: !rule egressHosts}]
    - [{hosts: !rule egressHosts}]
    - [!rule egressOnPort, {hosts: !rule egressHosts}]
    - [!rule egressOnPort]

egressHosts: !some ["./*", "*/*", "shop/*", "web/*", "istio-system/*", "*/*.example.com", "*/$host", "$namespace/$host"]

egressOnPort:
  hosts: !rule egressHosts
  port: !one
    - {number: 80, name: http, protocol: HTTP}
    - {number: 7000, name: tcp, protocol: TCP}
    - {number: 443, name: tls, protocol: TLS}
    - {number: 3128, name: proxy, protocol: HTTP_PROXY}
  bind 25%: 127.0.0.3
  captureMode 25%: !one [NONE, IPTABLES]
