apiVersion: v1
kind: ConfigMap
metadata: {name: istio, namespace: istio-system}
data:
  mesh: |
    trustDomainAliases: [old.example]
    defaultConfig:
      proxyMetadata: {ISTIO_META_DNS_CAPTURE: "true"}
      proxyHeaders: {preserveHttp1HeaderCase: true, setCurrentClientCertDetails: {cert: true}}
    extensionProviders:
    - {name: steps, lightstep: {service: steps.example, port: 80}} # A `lightstep`
---
apiVersion: v1
kind: Pod
metadata: {name: ingress, namespace: a, labels: {istio: ingress}} # `proxyHeaders
spec: {containers: [{name: istio-proxy, image: auto, args: [proxy, router]}]}
---
apiVersion: v1
kind: Pod
metadata: {name: rpc, namespace: a, labels: {app: web}, annotations: {inject.istio.io/templates: grpc-agent}} # Proxyless gRPC: a name
spec: {containers: [{name: app, image: app}]}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: a}
spec:
  selector: {app: web}
  clusterIP: None
  ipFamilies: [IPv4, IPv6]
  internalTrafficPolicy: Local # `internalTrafficPolicy
  ports:
  - {name: http, port: 80}
  - {name: tcp, port: 15021} # A TCP service
  - {name: tcp-db, port: 5432}
---
apiVersion: v1
kind: Service
metadata: {name: first, namespace: a}
spec: {type: ExternalName, externalName: second.a.svc.cluster.local} # A route to an ExternalName
---
apiVersion: v1
kind: Service
metadata: {name: second, namespace: a}
spec: {type: ExternalName, externalName: web.a.svc.cluster.local}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: beside, namespace: a} # A WorkloadEntry and a Pod
spec: {address: 192.0.2.1, labels: {app: web}}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: far, namespace: a}
spec: {address: 192.0.2.2, labels: {app: web}, locality: far/away} # A VM's proxy
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  name: e1
  namespace: a
  annotations: {networking.istio.io/traffic-distribution: PreferClose} # A traffic distribution
spec:
  hosts: [api.example] # A ServiceEntry with no address
  resolution: DNS_ROUND_ROBIN
  ports: [{number: 443, name: tls, protocol: TLS}]
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: e2, namespace: a}
spec:
  hosts: [api.example] # Two `DNS_ROUND_ROBIN`; A port that only a later
  addresses: [192.0.2.3]
  exportTo: [.]
  resolution: DNS_ROUND_ROBIN
  ports: [{number: 443, name: tls, protocol: TLS}]
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: e3, namespace: a}
spec:
  hosts: [Db.example] # A ServiceEntry host with capitals
  addresses: [192.0.2.4]
  resolution: STATIC
  workloadSelector: {labels: {app: web}}
  ports: [{number: 80, name: proxy, protocol: HTTP_PROXY}] # A ServiceEntry port of protocol
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: e4, namespace: a}
spec:
  hosts: [web.a.svc.cluster.local] # A ServiceEntry with a Service's host
  addresses: [192.0.2.5]
  resolution: STATIC
  workloadSelector: {labels: {app: web}} # A pod selected by several
  ports: [{number: 81, name: http, protocol: HTTP}] # The same where
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: e5, namespace: a}
spec: {hosts: [mail.example], addresses: [192.0.2.6], resolution: DNS, ports: [{number: 25, name: tcp, protocol: TCP}]}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: e6, namespace: a}
spec:
  hosts: [mail.example] # ServiceEntries for one host; Such entries
  addresses: [192.0.2.6]
  subjectAltNames: [mail.example]
  ports: [{number: 25, name: tcp, protocol: TCP}]
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: web, namespace: a}
spec:
  workloadSelector: {labels: {app: web}}
  ingress:
  - port: {number: 8443, name: https, protocol: HTTPS}
    defaultEndpoint: 127.0.0.1:8080
    tls: {mode: SIMPLE, privateKey: /key.pem, serverCertificate: /cert.pem} # Sidecar `ingress
  egress:
  - {port: {number: 3128, name: proxy, protocol: HTTP_PROXY}, hosts: ['*/*']} # Through an HTTP proxy port
  - {port: {number: 5432, name: tcp, protocol: TCP}, hosts: ['*/*']} # On a dual-stack
  - {bind: 127.0.0.1, hosts: ['*/*']} # Without capture
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: public, namespace: a}
spec:
  selector: {istio: ingress}
  servers:
  - {port: {number: 8080, name: a, protocol: HTTP}, hosts: [a.example]}
  - {port: {number: 8080, name: b, protocol: HTTP}, hosts: [b.example], bind: 0.0.0.0} # Routes or servers
  - port: {number: 8443, name: c, protocol: HTTPS}
    hosts: [c.example]
    tls: {mode: ISTIO_MUTUAL, minProtocolVersion: TLSV1_3} # Gateway `verify; `x-forwarded
  - port: {number: 8444, name: d, protocol: HTTPS}
    hosts: [d.example]
    tls: {mode: SIMPLE, credentialName: 'sds://d', minProtocolVersion: TLSV1_3} # `credentialName: sds
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: public, namespace: a}
spec:
  hosts: [a.example]
  gateways: [public]
  http:
  - match: [{headers: {'@request.auth.claims.sub': {exact: a}, '@request.auth.claims.iss': {exact: b}}}] # Several JWT claims
    redirect: {prefixRewrite: /new} # Fields of later
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: api, namespace: a}
spec:
  hosts: [api.example]
  http:
  - match: [{sourceNamespace: b}, {uri: {prefix: /}}] # Under a Sidecar
    route: [{destination: {host: api.example}}]
  tls:
  - {match: [{sniHosts: [api.example]}], route: [{destination: {host: api.example}}]}
  - {match: [{sniHosts: [api.example]}], route: [{destination: {host: mail.example}}]} # Routes or servers
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: web, namespace: a}
spec:
  host: web
  trafficPolicy:
    connectionPool: {http: {useClientProtocol: true}} # `preserveHttp1HeaderCase`
    loadBalancer: {consistentHash: {httpHeaderName: user, maglev: {tableSize: 65537}}} # Proxyless gRPC: Maglev
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: web, namespace: a}
spec:
  rules:
  - when: [{key: source.principal, values: [cluster.local/ns/a/sa/a]}, {key: source.principal, notValues: [x]}] # Several `source
  - when: [{key: source.principal, values: [cluster.local/ns/a/sa/a]}]
---
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: {name: plugin, namespace: a}
spec: {url: 'oci://registry.example/plugin:1', imagePullPolicy: Always} # A WasmPlugin's version
---
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: inspector, namespace: a}
spec:
  configPatches:
  - applyTo: LISTENER_FILTER # A LISTENER_FILTER MERGE
    match: {listener: {listenerFilter: envoy.filters.listener.tls_inspector}}
    patch: {operation: MERGE, value: {filter_disabled: {destination_port_range: {start: 1, end: 2}}}}
