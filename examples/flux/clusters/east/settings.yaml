apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: flux-system}
data:
  PAYMENTS_HOST: east.payments.example
