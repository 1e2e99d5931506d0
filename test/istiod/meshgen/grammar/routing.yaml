# VirtualServices and Gateways.

VirtualService:
  apiVersion: networking.istio.io/v1
  kind: VirtualService
  metadata: !rule nearService
  spec:
    hosts: !one
      - [$host]
      - [$host]
      - [$shortHost]
      - [$host, extra.test]
      - [!one ["*.$namespace.svc.cluster.local", "*.example.com"]]
    exportTo 20%: !rule exportTo
    gateways 15%: [mesh, edge/public]
    +: !one
      - {http: !rule httpRoutes}
      - {http: !rule httpRoutes}
      - {http: !rule httpRoutes, tcp: !rule tcpRoutes}
      - {tcp: !rule tcpRoutes}
      - {hosts: [$host], tls: !many [{match: [{sniHosts: [$host], +: !rule l4Match}], route: !rule l4Destinations}]}

gatewayVirtualService:
  apiVersion: networking.istio.io/v1
  kind: VirtualService
  metadata: {namespace: !one [shop, shop, web, edge]}
  spec:
    gateways: !one [[edge/public], [edge/public], [edge/public, shop/public], [public]]
    exportTo 10%: !rule exportTo
    +: !one
      - {hosts: !rule gatewayHosts, http: !rule httpRoutes}
      - {hosts: !rule gatewayHosts, http: !rule httpRoutes}
      - hosts: !rule gatewayHosts
        http:
          - name 50%: root
            match 80%: [{uri: {prefix: !one [/, /api]}, + 40%: !some {headers: {x-team: {exact: a}}, method: {exact: GET}, port: 80}}]
            delegate: {name: delegate, namespace: !one [shop, shop, web]}
            + 60%: !rule routeSettings
          - !rule httpRoute
      - hosts: !rule gatewayHosts
        gateways: [edge/public]
        http:
          - match: [{+: !one [{headers: !rule claimMatch}, {withoutHeaders: !rule claimMatch}]}]
            route: !rule httpDestinations
      - {hosts: !rule gatewayHosts, tcp: !rule tcpRoutes}
      - hosts: [pass.example.com]
        tls: [{match: [{sniHosts: [pass.example.com], port 50%: 443}], route: !rule l4Destinations}]

claimMatch: !one [{"@request.auth.claims.groups": !rule stringMatch}, {"@request.auth.claims[org][tier]": {exact: gold}}]
gatewayHosts: !one [["*"], [shop.example.com], [shop.example.com, blog.example.org], ["*.example.com"], [api.example.com]]

delegateVirtualService:
  apiVersion: networking.istio.io/v1
  kind: VirtualService
  metadata: {name: delegate, namespace: shop}
  spec:
    exportTo 15%: !rule exportTo
    http: !many
      - name 50%: part$n
        match 80%: !many
          - !some
            uri: !one [{prefix: /api/v1}, {exact: /api/cart}, {prefix: /other}]
            headers: !one [{x-team: {exact: a}}, {x-team: {exact: b}}, {x-user: {prefix: u}}]
            method: {exact: !one [GET, POST]}
            queryParams: {page: {exact: "1"}}
        route: !rule httpDestinations
        + 60%: !rule routeSettings

httpRoutes: !many [!rule httpRoute]

httpRoute:
  name 50%: route$n
  # A match on sourceNamespace stands alone: docs/differences.md says what differs beside one for any namespace.
  match 70%: !one
    - !many [!rule httpMatch]
    - !many [!rule httpMatch]
    - !many [!rule httpMatch]
    - [{+: !rule httpMatch, sourceNamespace: !rule appNamespace}]
  +: !one
    - {route: !rule httpDestinations, headers 10%: {request: {set: {host: inner.example.com}}}}
    - {route: !rule httpDestinations, +: !rule routeSettings}
    - {route: !rule httpDestinations, +: !rule routeSettings}
    - {route: !rule httpDestinations, +: !rule routeSettings}
    - !one
      - redirect:
          +: !some {uri: /moved, authority: new.example.com, scheme: https}
          + 40%: !one [{port: 8443}, {derivePort: !one [FROM_PROTOCOL_DEFAULT, FROM_REQUEST_PORT]}]
          redirectCode 40%: !one [302, 303, 307, 308]
        headers 30%: !rule headers
      - directResponse: {status: !one [200, 503], body 70%: !one [{string: closed}, {bytes: Y2xvc2Vk}]}
        headers 30%: !rule headers

stringMatch: !one [{exact: one}, {prefix: t}, {regex: "[a-z]+"}]

httpMatch:
  name 20%: match$n
  statPrefix 5%: counted
  ignoreUriCase 10%: true
  uri 60%: !one [{prefix: /}, {prefix: /api}, {prefix: /api/}, {exact: /health}, {regex: "/items/[0-9]+"}, {regex: ".*"}]
  +: !one
    - {uri: {prefix: !one [/cart, /]}}
    - !some
      headers: !some {x-user: !rule stringMatch, x-team: !rule stringMatch, x-present: {}}
      withoutHeaders: !some {x-bot: !rule stringMatch, x-absent: {}}
      queryParams: !some {page: !rule stringMatch, sort: !rule stringMatch}
      method: !one [{exact: GET}, {regex: "PUT|POST"}]
      scheme: {exact: https}
      authority: !rule stringMatch
    - !some
      port: !one [$port, 80]
      sourceLabels: !rule appLabels
      gateways: [!one [mesh, edge/public]]

destination:
  host: !one [$host, $host, $host, $shortHost]
  port 60%: {number: $port}
  subset 35%: !one [v1, v2, all]

httpDestinations: !one
  - [{destination: !rule destination, headers 15%: !rule headers}]
  - [!service {destination: !rule destination, weight 30%: 100}]
  - - {destination: !rule destination, weight: !one [75, 1], headers 20%: !rule headers}
    - !service {destination: !rule destination, weight: !one [25, 25, 0]}

routeSettings: !some
  timeout: !rule duration
  retries: !one [{attempts: 0}, !rule retries, !rule retries]
  rewrite: !one
    - !some {uri: /new, authority: inner.example.com}
    - {uriRegexRewrite: {match: "^/api/(.*)", rewrite: '/\1'}, authority 30%: inner.example.com}
  fault: !some
    delay: {fixedDelay: !rule duration, + 70%: !one [{percentage: !rule percentage}, {percent: 10}]}
    abort: {+: !one [{httpStatus: 503}, {grpcStatus: UNAVAILABLE}], percentage 70%: !rule percentage}
  +: !one
    - !service {mirror: !rule destination, + 60%: !one [{mirrorPercentage: !rule percentage}, {mirrorPercent: 20}]}
    - mirrors: !many [!service {destination: !rule destination, percentage 60%: !rule percentage}]
  corsPolicy:
    + 80%: !one [{allowOrigins: !many [!rule stringMatch]}, {allowOrigin: ["https://shop.example.com"]}]
    +: !some
      allowMethods: [GET, POST]
      allowHeaders: [x-user]
      exposeHeaders: [x-total, x-page]
      maxAge: 24h
      allowCredentials: !rule boolean
      unmatchedPreflights: !one [FORWARD, IGNORE]
  headers: !rule headers

percentage: {value: !one [0, 0.1, 50, 100]}

retries:
  attempts: !one [1, 5]
  perTryTimeout 40%: !rule duration
  retryOn 60%: !one [5xx, "gateway-error,connect-failure", "503,reset", "retriable-status-codes,409,429", "cancelled,retriable-4xx"]
  retryRemoteLocalities 20%: !rule boolean
  retryIgnorePreviousHosts 20%: !rule boolean
  backoff 20%: 50ms

headers: !some
  request: !some {set: !some {x-set: a, x-also: b}, add: {x-add: c}, remove: [x-remove]}
  response: !some {set: {x-set: d}, add: !some {x-add: e, x-more: f}, remove: [server, x-remove]}

l4Match:
  port 50%: !one [$port, $port, 7000]
  sourceLabels 15%: !rule appLabels
  sourceNamespace 10%: !rule appNamespace
  gateways 10%: [!one [mesh, edge/public]]
  destinationSubnets 15%: [10.96.$n.0/24]

tcpRoutes: !many [{match 70%: !many [!rule l4Match], route: !rule l4Destinations}]

l4Destinations: !one
  - [{destination: !rule destination}]
  - [!service {destination: !rule destination}]
  - [{destination: !rule destination, weight: 60}, !service {destination: !rule destination, weight: !one [40, 0]}]

Gateway:
  apiVersion: networking.istio.io/v1
  kind: Gateway
  metadata: {name: public, namespace: !one [edge, edge, edge, shop]}
  spec:
    selector: !one [{istio: ingress}, {istio: ingress}, {istio: ingress}, {app: ingress, version: v1}]
    servers: !many
      - port: {number: !one [80, 80, 8080, 9000], name: plain$n, protocol: !one [HTTP, HTTP, HTTP2, GRPC]}
        hosts: !rule serverHosts
        tls 20%: {httpsRedirect: true}
        bind 7%: 10.244.9.9
      - port: {number: 80, name: plain$n, protocol: HTTP}
        hosts: ["*"]
      - port: {number: !one [443, 443, 9443], name: https$n, protocol: !one [HTTPS, HTTPS, HTTPS, TLS]}
        hosts: !rule serverHosts
        tls: !rule serverTLS
      - !one
        - port: {number: !one [7000, 7001], name: tcp$n, protocol: !one [TCP, TCP, MONGO]}
          hosts: ["*"]
        - port: {number: 443, name: pass$n, protocol: !one [TLS, HTTPS]}
          hosts: [!one [pass.example.com, "*.example.com"]]
          tls: {mode: PASSTHROUGH}
        - port: {number: 15443, name: auto$n, protocol: TLS}
          hosts: [!one ["*.local", "*.shop.svc.cluster.local"]]
          tls: {mode: AUTO_PASSTHROUGH}

serverHosts: !one
  - ["*"]
  - !some [shop.example.com, "*.example.org", api.example.com]
  - !some [shop/shop.example.com, "./*.example.org", "*/api.example.com", "web/*"]

serverTLS: !one
  - {mode: ISTIO_MUTUAL}
  - {mode: SIMPLE, + 50%: !rule tlsOptions, +: !rule serverCertificate}
  - {mode: SIMPLE, credentialNames: [rsa, ecdsa]}
  - mode: !one [MUTUAL, OPTIONAL_MUTUAL]
    + 50%: !rule tlsOptions
    subjectAltNames 30%: [client.example.com]
    +: !one
      - credentialName: site
        verifyCertificateHash 25%: [df6ff72fe9116521268f6f2dd4966f51df479883fe7037b39f75916ac3049d1a]
        verifyCertificateSpki 25%: [NvqYIYSbgK2vCJpQhObf77vv+bQWtc5ek5RIOwPiC9A=]
      - {credentialName: site, caCertCredentialName: !one [clients, "configmap://edge/clients"]}
      - serverCertificate: /etc/certs/site.pem
        privateKey: /etc/certs/key.pem
        caCertificates: /etc/certs/ca.pem
        caCrl 30%: /etc/certs/crl.pem

serverCertificate: !one
  - {credentialName: site}
  - {serverCertificate: /etc/certs/site.pem, privateKey: /etc/certs/key.pem}
  - tlsCertificates:
      - {serverCertificate: /etc/certs/rsa.pem, privateKey: /etc/certs/rsa-key.pem}
      - {serverCertificate: /etc/certs/ecdsa.pem, privateKey: /etc/certs/ecdsa-key.pem}

tlsOptions: !some
  minProtocolVersion: !one [TLSV1_2, TLSV1_3]
  maxProtocolVersion: TLSV1_3
  cipherSuites: !some [ECDHE-RSA-AES128-GCM-SHA256, ECDHE-ECDSA-AES256-GCM-SHA384]
