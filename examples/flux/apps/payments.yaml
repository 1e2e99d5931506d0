apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  name: payments
spec:
  hosts:
  - ${PAYMENTS_HOST}
  resolution: DNS
  ports:
  - {name: tls, number: 443, protocol: TLS}
