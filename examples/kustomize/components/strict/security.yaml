apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata:
  name: default
spec:
  mtls: {mode: STRICT}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: cart
spec:
  selector:
    matchLabels: {app: cart}
  rules:
  - from:
    - source:
        principals: [cluster.local/ns/shop/sa/storefront]
