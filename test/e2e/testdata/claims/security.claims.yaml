- code: denies-everything
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, action: DENY, rules: [{<<}, {|>>to: [{operation: {paths: [/admin], ports: ["8080"]}}]}]'
  ask: &web http://10.96.0.10
  gets: <<403|200>>
- code: allows-everything
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, rules: [{<<}, {|>>from: [{source: {namespaces: [edge]}}]}]'
  ask: *web
  gets: <<200|403>>
- code: http-rule-on-tcp-port
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, action: DENY, rules: [{to: [{operation: {paths: [/admin]<<|, ports: ["8080"]>>}}]}]'
  ask: tcp://10.96.0.10:7000
  gets: <<nothing|through>>
- code: http-rule-on-tcp-port
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, rules: [{to: [{operation: {<<methods: [GET], |>>ports: ["7000"]}}]}]'
  ask: tcp://10.96.0.10:7000
  gets: <<nothing|through>>
- code: identity-without-mtls
  objects:
  - 'PeerAuthentication web selector: {matchLabels: {app: web}}, mtls: {mode: <<DISABLE|STRICT>>}'
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, rules: [{from: [{source: {principals: [cluster.local/ns/shop/sa/client]}}]}]'
  ask: *web
  gets: <<403|200>>
- code: rule-never-matches
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, rules: [{from: [{source: {principals: ["<<spiffe://|>>cluster.local/ns/shop/sa/client"]}}]}]'
  ask: *web
  gets: <<403|200>>
- code: rule-never-matches
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, action: DENY, rules: [{to: [{operation: {paths: ["/api/<<*|{*}>>/admin"], ports: ["8080"]}}]}]'
  ask: http://10.96.0.10/api/v1/admin
  gets: <<200|403>>
- code: policy-port
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, action: DENY, rules: [{to: [{operation: {ports: ["<<80|8080>>"]}}]}]'
  ask: *web
  gets: <<200|403>>
- code: policy-port
  objects:
  - 'PeerAuthentication web selector: {matchLabels: {app: web}}, mtls: {mode: STRICT}, portLevelMtls: {<<80|8080>>: {mode: PERMISSIVE}}'
  from: plain
  ask: http://$WEB:8080
  gets: <<nothing|200>>
- code: deny-bypassed
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, action: DENY, rules: [{to: [{operation: {hosts: [admin.test<<|, "admin.test:*">>], ports: ["8080"]}}]}]'
  from: plain
  ask: http://$WEB:8080
  headers: ["Host: admin.test:8080"]
  gets: <<200|403>>
- code: mtls-mismatch
  objects:
  - 'PeerAuthentication default mtls: {mode: STRICT}'
  - 'DestinationRule web host: web, trafficPolicy: {tls: {mode: <<DISABLE|ISTIO_MUTUAL>>}}'
  ask: *web
  gets: <<503|200>>
- code: mtls-mismatch
  objects:
  - 'DestinationRule plain host: plain, trafficPolicy: {tls: {mode: <<ISTIO_MUTUAL|DISABLE>>}}'
  ask: http://10.96.0.11:8000
  gets: <<503|200>>
- code: undefined-provider
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, action: <<CUSTOM, provider: {name: nobody}|ALLOW>>, rules: [{to: [{operation: {ports: ["8080"]}}]}]'
  ask: *web
  gets: <<403|200>>
- code: jwt-not-validated
  objects:
  - 'RequestAuthentication login selector: {matchLabels: {app: <<client|web>>}},
    jwtRules: [{issuer: login, jwks: ''{"keys": [{"kty": "oct", "alg": "HS256", "k": "YSBrZXkgZm9yIHRlc3RzIGFuZCBub3RoaW5nIGVsc2U"}]}''}]'
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, rules: [{from: [{source: {requestPrincipals: [login/*]}}], to: [{operation: {ports: ["8080"]}}]}]'
  ask: *web
  headers: ["Authorization: Bearer eyJhbGciOiJIUzI1NiJ9.eyJpc3MiOiJsb2dpbiIsInN1YiI6ImFubiJ9.ohwjQvy9MaQ2mCrvV2MAKqTgROvH9E7LxJGPts6W13w"]
  gets: <<403|200>>
- code: jwt-not-required
  objects:
  - 'RequestAuthentication login selector: {matchLabels: {app: web}},
    jwtRules: [{issuer: login, jwks: ''{"keys": [{"kty": "oct", "alg": "HS256", "k": "YSBrZXkgZm9yIHRlc3RzIGFuZCBub3RoaW5nIGVsc2U"}]}''}]'
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, rules: [{<<|from: [{source: {requestPrincipals: [login/*]}}], >>to: [{operation: {ports: ["8080"]}}]}]'
  ask: *web
  gets: <<200|403>>
- code: keys-unreachable
  objects:
  - 'RequestAuthentication login selector: {matchLabels: {app: web}},
    jwtRules: [{issuer: login, jwksUri: "http://$ISSUER/<<openid-configuration|keys>>"}]'
  refusal: have never been fetched
  ask: *web
  headers: &reader ["Authorization: Bearer eyJhbGciOiJIUzI1NiJ9.eyJpc3MiOiJsb2dpbiIsInN1YiI6ImFubiIsInNjb3BlIjoicmVhZCB3cml0ZSJ9.gkV5I1qgehes_loLmFscp5nI3A59Eo7_MYzNuadMskE"]
  gets: <<401|200>>
- code: rule-never-matches
  objects:
  - 'RequestAuthentication login selector: {matchLabels: {app: web}}, jwtRules: [{issuer: login, jwksUri: "http://$ISSUER/keys"}]'
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}},
    rules: [{to: [{operation: {ports: ["8080"]}}], when: [{key: "request.auth.claims[scope]", values: [read<<|,>> write]}]}]'
  ask: *web
  headers: *reader
  gets: <<403|200>>
- code: policy-not-enforced
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, action: DENY, rules: [{to: [{operation: {ports: ["8080"]}}]}]'
  - 'EnvoyFilter trim workloadSelector: {labels: {app: web}}, configPatches: [{applyTo: HTTP_FILTER, patch: {operation: REMOVE}, match: {context: SIDECAR_INBOUND,
    listener: {filterChain: {filter: {name: envoy.filters.network.http_connection_manager, subFilter: {name: envoy.filters.http.<<rbac|cors>>}}}}}}]'
  ask: *web
  gets: <<200|403>>
- code: policy-port
  objects:
  - 'AuthorizationPolicy web selector: {matchLabels: {app: web}}, rules: [{to: [{operation: {ports: ["<<8008|8080>>"]}}]}]'
  ask: *web
  gets: <<403|200>>
