# WasmPlugins and EnvoyFilters.

WasmPlugin:
  apiVersion: extensions.istio.io/v1alpha1
  kind: WasmPlugin
  metadata: !rule policyNamespace
  spec:
    selector 40%: !rule selector
    url: !one ["file:///etc/plugins/quota.wasm", "oci://registry.example/quota:1.2", "https://files.example.com/quota.wasm"]
    phase 70%: !one [AUTHN, AUTHZ, STATS]
    priority 50%: !one [-1, 0, 10]
    type 25%: !one [HTTP, NETWORK]
    match 35%: !many [!some {mode: !one [CLIENT, SERVER], ports: [{number: !one [$port, $targetPort]}]}]
    + 70%: !some
      sha256: df6ff72fe9116521268f6f2dd4966f51df479883fe7037b39f75916ac3049d1a
      imagePullPolicy: !one [Always, IfNotPresent]
      pluginConfig: {perMinute: 100}
      pluginName: quota
      failStrategy: !one [FAIL_OPEN, FAIL_CLOSE, FAIL_RELOAD]
      vmConfig: {env: !some [{name: TIER, value: gold}, {name: POD_NAME, valueFrom: HOST}]}

EnvoyFilter:
  apiVersion: networking.istio.io/v1alpha3
  kind: EnvoyFilter
  metadata: !rule policyNamespace
  spec:
    workloadSelector 25%: {labels: !rule appLabels}
    priority 30%: !one [-5, 5]
    configPatches: !many [!rule httpFilterPatch, !rule listenerPatch, !rule routePatch, !rule clusterPatch]

patchScope:
  context 80%: !one [ANY, SIDECAR_INBOUND, SIDECAR_OUTBOUND, GATEWAY]
  proxy 10%: !some {proxyVersion: !one ['^1\.29.*', '^1\.20.*'], metadata: {NAMESPACE: shop}}

patchPort: !one [$port, $targetPort, 80, 8080]
insertion: !one [INSERT_BEFORE, INSERT_AFTER, INSERT_FIRST, ADD]

chainMatch: !one
  - {}
  - {}
  - !some {sni: shop.example.com, transportProtocol: !one [tls, raw_buffer], destinationPort: !rule patchPort}
  - !one [{name: virtualInbound-catchall-http}, {applicationProtocols: h2c}]

lua:
  name: lua$n
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
    default_source_code: {inline_string: "function envoy_on_request(h) end"}

httpFilterPatch:
  applyTo: HTTP_FILTER
  +: !one
    - match: {+: !rule patchScope, listener: !rule httpFilterMatch}
      patch: {operation: !rule insertion, value: !rule lua}
    - match: {+: !rule patchScope, listener: !rule httpFilterMatch}
      patch: !one [{operation: REMOVE}, {operation: REPLACE, value: !rule lua}]
    - match:
        +: !rule patchScope
        listener:
          filterChain: {filter: {name: envoy.filters.network.http_connection_manager, subFilter: {name: envoy.filters.http.router}}}
      patch:
        operation: MERGE
        value:
          name: envoy.filters.http.router
          typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router, start_child_span: true}

httpFilterMatch:
  portNumber 30%: !rule patchPort
  filterChain:
    +: !rule chainMatch
    filter:
      name: envoy.filters.network.http_connection_manager
      subFilter: {name: !one [envoy.filters.http.cors, envoy.filters.http.fault, envoy.filters.http.rbac, istio.stats]}

listenerPatch: !one
  - applyTo: LISTENER
    match: {+: !rule patchScope, listener 70%: !one [{portNumber: !rule patchPort}, {name: !one [virtualInbound, 0.0.0.0_80]}]}
    patch: {operation: MERGE, value: {per_connection_buffer_limit_bytes: 32768}}
  - applyTo: !one [LISTENER, FILTER_CHAIN]
    match: {+: !rule patchScope, listener: {portNumber: !rule patchPort}}
    patch: {operation: REMOVE}
  - applyTo: FILTER_CHAIN
    match: {+: !rule patchScope, listener: {portNumber 40%: !rule patchPort, filterChain: !rule chainMatch}}
    patch: {operation: MERGE, value: {transport_socket_connect_timeout: 4s}}
  - applyTo: LISTENER_FILTER
    match:
      +: !rule patchScope
      listener: {portNumber 40%: !rule patchPort, listenerFilter 60%: envoy.filters.listener.tls_inspector}
    patch:
      operation: !rule insertion
      value:
        name: envoy.filters.listener.proxy_protocol
        typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol}
  - applyTo: NETWORK_FILTER
    match:
      +: !rule patchScope
      listener:
        portNumber 30%: !rule patchPort
        filterChain: {+: !rule chainMatch, filter: {name: !one [envoy.filters.network.tcp_proxy, istio.stats]}}
    patch:
      operation: !one [INSERT_BEFORE, INSERT_FIRST, REPLACE]
      value:
        name: limit$n
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.connection_limit.v3.ConnectionLimit
          stat_prefix: limit
          max_connections: 10
  - applyTo: NETWORK_FILTER
    match:
      +: !rule patchScope
      listener: {portNumber 30%: !rule patchPort, filterChain: {filter: {name: envoy.filters.network.http_connection_manager}}}
    patch:
      operation: MERGE
      value:
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          +: !some {xff_num_trusted_hops: 3, common_http_protocol_options: {idle_timeout: 30s}, upgrade_configs: [{upgrade_type: CONNECT}]}

routeTableMatch: !one
  - {}
  - {portNumber: !rule patchPort}
  - !one [{name: !one ["80", http.8080]}, {gateway: edge/public}, {portName: http}]

virtualHostMatch: !one [{}, {name: !one ["$host:$port", allow_any, "shop.example.com:80"]}, {domainName: $host}]

routePatch: !one
  - applyTo: ROUTE_CONFIGURATION
    match: {+: !rule patchScope, routeConfiguration: !rule routeTableMatch}
    patch: {operation: MERGE, value: {request_headers_to_remove: [x-internal$n]}}
  - applyTo: VIRTUAL_HOST
    match: {+: !rule patchScope, routeConfiguration: {+: !rule routeTableMatch, vhost: !rule virtualHostMatch}}
    patch: !one
      - {operation: MERGE, value: {response_headers_to_remove: [x-internal$n]}}
      - {operation: REMOVE}
      - {operation: ADD, value: {name: added$n, domains: [added$n.test]}}
  - applyTo: HTTP_ROUTE
    match:
      +: !rule patchScope
      routeConfiguration:
        +: !rule routeTableMatch
        vhost: {+: !rule virtualHostMatch, route 60%: !some {name: default, action: !one [ROUTE, REDIRECT, DIRECT_RESPONSE]}}
    patch: !one
      - {operation: MERGE, value: {request_headers_to_remove: [x-internal$n]}}
      - {operation: REMOVE}
      - {operation: !rule insertion, value: {name: added$n, match: {path: /teapot}, direct_response: {status: 418}}}

clusterPatch:
  applyTo: CLUSTER
  +: !one
    - match:
        +: !rule patchScope
        cluster 80%: !one [!some {service: $host, portNumber: !rule patchPort, subset: v1}, {name: PassthroughCluster}]
      patch: {operation: MERGE, value: !some {connect_timeout: 7s, per_connection_buffer_limit_bytes: 32768, lb_policy: RANDOM}}
    - match: {+: !rule patchScope, cluster: {service: $host}}
      patch: {operation: REMOVE}
    - match: !rule patchScope
      patch: {operation: ADD, value: {name: added$n, type: STATIC, connect_timeout: 1s}}
