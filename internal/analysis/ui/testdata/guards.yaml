# Added to shop.yaml: policies that guard less, or more, than their names suggest.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: trial, namespace: shop, annotations: {istio.io/dry-run: "true"}}
spec: {selector: {matchLabels: {app: web}}, action: DENY, rules: [{to: [{operation: {paths: [/admin]}}]}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: record, namespace: shop}
spec: {selector: {matchLabels: {app: web}}, action: AUDIT, rules: [{to: [{operation: {methods: [POST]}}]}]}
---
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: login, namespace: shop}
spec: {selector: {matchLabels: {app: web}}, jwtRules: [{issuer: "https://login.example", jwksUri: "https://login.example/keys"}]}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: legacy-port, namespace: shop}
spec: {selector: {matchLabels: {app: orders}}, portLevelMtls: {80: {mode: PERMISSIVE}}}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: anyone, namespace: shop}
spec: {selector: {matchLabels: {app: orders}}, rules: [{}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: canary-only, namespace: shop}
spec: {selector: {matchLabels: {track: canary}}, rules: [{from: [{source: {namespaces: [shop]}}]}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-canary
  namespace: shop
  labels: {app: web, track: canary, service.istio.io/workload-name: web, security.istio.io/tlsMode: istio}
spec: {serviceAccountName: web, containers: [{name: app, image: app}, {name: istio-proxy, image: "proxyv2:1.29.6"}]}
status: {podIP: 10.0.0.6}
