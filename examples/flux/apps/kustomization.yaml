namespace: shop
resources:
- ../../kustomize/overlays/prod
- payments.yaml
- reviews.yaml
