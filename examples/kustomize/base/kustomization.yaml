resources:
- namespace.yaml
- cart.yaml
- storefront.yaml
- routing.yaml
configMapGenerator:
- name: cart
  literals: [CURRENCY=EUR]
