{apiVersion: v1, kind: Namespace, metadata: {name: istio-system, labels: {mesh: enabled}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {mesh: enabled}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: istio, namespace: istio-system}
data: {mesh: "discoverySelectors: [{matchLabels: {mesh: enabled}}]"}
---
apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop}
spec: {clusterIP: 10.96.1.10, ports: [{name: http, port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: basket, namespace: shop}
spec: {type: ExternalName, externalName: cart.shop.svc.cluster.local, ports: [{name: https, port: 443}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: cart, namespace: shop}
spec:
  hosts: [cart]
  http:
  - {match: [{uri: {prefix: /basket}}], route: [{destination: {host: basket, port: {number: 80}}}]}
  - {route: [{destination: {host: cart}}]}
