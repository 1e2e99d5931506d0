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
spec: {type: ExternalName, externalName: cart.shop.svc.cluster.local, ports: [{name: http, port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: search, namespace: shop}
spec: {clusterIP: 10.96.1.11, ports: [{name: http, port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: find, namespace: shop}
spec: {type: ExternalName, externalName: search.shop.svc.cluster.local, ports: [{name: http, port: 80}]}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: cart, namespace: shop}
spec: {host: cart, trafficPolicy: {loadBalancer: {consistentHash: {httpHeaderName: x-cart}}}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: find, namespace: shop}
spec: {host: find, trafficPolicy: {loadBalancer: {consistentHash: {httpHeaderName: x-find}}}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: public, namespace: shop}
spec:
  selector: {app: ingress}
  servers: [{port: {number: 8080, name: http, protocol: HTTP}, hosts: ["*"]}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: store, namespace: shop}
spec:
  hosts: [store.example.com]
  gateways: [mesh, public]
  http:
  - {name: rule-on-target, match: [{uri: {prefix: /basket}}], route: [{destination: {host: basket, port: {number: 80}}}]}
  - {name: rule-on-alias, match: [{uri: {prefix: /find}}], route: [{destination: {host: find, port: {number: 80}}}]}
