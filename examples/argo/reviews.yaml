apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: reviews, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example/telltale.git
    path: examples/chart
    helm:
      valueFiles: [values-prod.yaml]
      parameters:
      - {name: timeout, value: 4s}
  destination: {name: prod, namespace: shop}
