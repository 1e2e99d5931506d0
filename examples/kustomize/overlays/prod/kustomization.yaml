namespace: shop
resources:
- ../../base
components:
- ../../components/strict
labels:
- pairs: {tier: production}
patches:
- path: replicas.yaml
- target: {kind: VirtualService, name: cart}
  patch: |
    - op: replace
      path: /spec/http/0/timeout
      value: 2s
