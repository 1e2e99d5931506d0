namespace: shop-dev
resources:
- ../../base
images:
- {name: registry.example/cart, newTag: latest}
