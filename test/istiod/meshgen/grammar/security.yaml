# PeerAuthentications, RequestAuthentications and AuthorizationPolicies.

policyNamespace: {namespace: !one [$namespace, shop, web, edge, istio-system]}
selector: {matchLabels: !rule appLabels}
mtls: {mode: !one [STRICT, STRICT, PERMISSIVE, DISABLE, UNSET]}

PeerAuthentication:
  apiVersion: security.istio.io/v1
  kind: PeerAuthentication
  metadata: !rule policyNamespace
  spec:
    mtls 90%: !rule mtls
    + 50%:
      selector: !rule selector
      portLevelMtls 50%: !some {$targetPort: !rule mtls, "8080": !rule mtls, "6000": !rule mtls}

RequestAuthentication:
  apiVersion: security.istio.io/v1
  kind: RequestAuthentication
  metadata: !rule policyNamespace
  spec:
    selector 40%: !rule selector
    jwtRules: !many
      # The keys are always inline, so that istiod has nothing to fetch.
      - jwks: '{"keys":[{"kty":"oct","kid":"k1","alg":"HS256","k":"dGVsbHRhbGUtZ2VuZXJhdGVkLW1lc2gtdGVzdC1rZXk"}]}'
        issuer: !one [https://id.example.com, https://login.example.org, staff]
        + 80%: !some
          audiences: !some [shop, web]
          fromHeaders: !some [{name: x-token}, {name: x-auth, prefix: "Token "}]
          fromParams: [token]
          fromCookies: [session]
          outputPayloadToHeader: x-payload
          forwardOriginalToken: true
          outputClaimToHeaders: !some [{header: x-subject, claim: sub}, {header: x-tier, claim: org.tier}]
          timeout: 3s
          spaceDelimitedClaims: [roles]

AuthorizationPolicy:
  apiVersion: security.istio.io/v1
  kind: AuthorizationPolicy
  +: !one
    - metadata: {+: !rule policyNamespace, annotations 15%: {istio.io/dry-run: "true"}}
      spec: {selector 50%: !rule selector, action 60%: !one [ALLOW, DENY], rules: !many [!rule authorizationRule]}
    - metadata: !rule policyNamespace
      spec: {selector 50%: !rule selector, action: !one [ALLOW, DENY, AUDIT], rules: !many [!rule authorizationRule]}
    - metadata: !rule policyNamespace
      spec: !one
        - {selector 50%: !rule selector, rules 50%: [{}]}
        - selector 50%: !rule selector
          action: CUSTOM
          provider: {name: !one [authz-grpc, authz-http]}
          rules: !many [{to: !rule operations, from 30%: [{source: {ipBlocks: !rule addresses}}]}]

authorizationRule: !some
  from: !many
    - source: !some
        +: !one
          - !some {principals: !rule principals, notPrincipals: !rule principals}
          - !some {namespaces: !rule namespaces, notNamespaces: !rule namespaces}
          - !some {serviceAccounts: !rule serviceAccounts, notServiceAccounts: !rule serviceAccounts}
        requestPrincipals: !rule requestPrincipals
        notRequestPrincipals: !rule requestPrincipals
        ipBlocks: !rule addresses
        notIpBlocks: !rule addresses
        remoteIpBlocks: !rule addresses
        notRemoteIpBlocks: !rule addresses
  to: !rule operations
  when: !many
    - {key: "request.headers[x-user]", +: !rule conditionValues}
    - {key: !one [request.auth.audiences, request.auth.presenter, connection.sni], +: !rule conditionValues}
    - {key: !one ["request.auth.claims[groups]", "request.auth.claims[org][tier]"], +: !rule conditionValues}
    - {key: request.auth.principal, values: !rule requestPrincipals}
    - {key: !one [source.ip, remote.ip, destination.ip], +: !some {values: !rule addresses, notValues: !rule addresses}}
    - {key: destination.port, +: !some {values: !rule ports, notValues: !rule ports}}
    - !one
      - {key: source.namespace, values: !rule namespaces}
      - {key: source.principal, notValues: !rule principals}
      - {key: "experimental.envoy.filters.network.mysql_proxy[db.table]", values: ["[update]"]}

operations: !many
  - operation: !some
      hosts: !rule requestHosts
      notHosts: !rule requestHosts
      ports: !rule ports
      notPorts: !rule ports
      methods: !some [GET, POST, "*"]
      notMethods: [DELETE]
      paths: !rule paths
      notPaths: !rule paths

principals: !some [cluster.local/ns/shop/sa/cart, old.example/ns/web/sa/blog, "*", "cluster.local/ns/web/*", "*/sa/orders"]
namespaces: !some [shop, web, "ed*", "*b", "*"]
serviceAccounts: !some [shop/cart, web/blog, orders]
requestPrincipals: !some ["*", "https://id.example.com/*", staff/admin, "*/admin", "sta*"]
addresses: !some [10.244.0.0/16, 192.0.2.7, "2001:db8::/32"]
requestHosts: !some [shop.example.com, "*.example.org", "cart*"]
ports: !some ["8080", "7000", "$targetPort"]
paths: !some [/admin, "/api/*", "*.css", "/items/{*}/price", "/files/{**}", "*"]
conditionValues: !some {values: !some [one, "pre*", "*fix", "*"], notValues: !some [two, "no*"]}
