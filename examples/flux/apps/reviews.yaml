apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: reviews
spec:
  interval: 10m
  chart:
    spec:
      chart: ./examples/chart
      valuesFiles: [./examples/chart/values.yaml, ./examples/chart/values-prod.yaml]
      sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}
  values:
    timeout: ${REVIEWS_TIMEOUT:=3s}
