apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: warehouse, namespace: shop}
spec:
  selector: {istio: ingressgateway}
  servers:
  - port: {number: 18081, name: http, protocol: HTTP}
    bind: 127.0.7.1
    hosts: [stock.example]
  - port: {number: 18090, name: tcp, protocol: TCP}
    bind: 127.0.7.1
    hosts: [stock.example]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: stock, namespace: warehouse}
spec:
  hosts: [stock.example]
  gateways: [shop/warehouse]
  http:
  - route:
    - destination: {host: stock.warehouse.internal, port: {number: 19080}}
  tcp:
  - route:
    - destination: {host: stock.warehouse.internal, port: {number: 19090}}
---
# So that the graphs have some errors.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: supplier, namespace: warehouse}
spec:
  hosts: [supplier.example]
  exportTo: [.]
  http:
  - fault:
      abort: {httpStatus: 503, percentage: {value: 20}}
    route:
    - destination: {host: supplier.example, port: {number: 19180}}
