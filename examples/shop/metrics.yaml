# Istio's standard metrics, for the whole mesh. On Kubernetes the chart turns them on.
apiVersion: telemetry.istio.io/v1
kind: Telemetry
metadata: {name: metrics, namespace: istio-system}
spec:
  metrics:
  - providers: [{name: prometheus}]
