# ingress, till and legacy call catalog, and catalog calls ledger. Only legacy's calls and those to archive are in plain text.
apiVersion: telemetry.istio.io/v1
kind: Telemetry
metadata: {name: metrics, namespace: istio-system}
spec: {metrics: [{providers: [{name: prometheus}], reportingInterval: 100ms}]}
---
apiVersion: v1
kind: Service
metadata: {name: catalog, namespace: shop}
spec:
  clusterIP: 10.96.0.1
  selector: {app: catalog}
  ports: [{name: http, port: 8080}, {name: grpc, port: 8081}, {name: tcp, port: 7000}]
---
apiVersion: v1
kind: Service
metadata: {name: ledger, namespace: shop}
spec: {clusterIP: 10.96.0.2, selector: {app: ledger}, ports: [{name: http, port: 8080}, {name: tcp, port: 7000}]}
---
# What a headless Service is to pods.
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: ledger-pods, namespace: shop}
spec:
  hosts: [ledger.example]
  location: MESH_INTERNAL
  resolution: NONE
  workloadSelector: {labels: {app: ledger}}
  ports: [{name: http, number: 8082, protocol: HTTP}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: ledger-pods, namespace: shop}
spec: {host: ledger.example, trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}}
---
apiVersion: v1
kind: Service
metadata: {name: archive, namespace: shop}
spec: {clusterIP: 10.96.0.3, selector: {app: archive}, ports: [{name: http, port: 8080}, {name: tcp, port: 7000}]}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: plain-text, namespace: shop}
spec: {workloadSelector: {matchLabels: {app: legacy}}, host: catalog, trafficPolicy: {tls: {mode: DISABLE}}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: public, namespace: shop}
spec: {selector: {istio: ingressgateway}, servers: [{port: {name: http, number: 8080, protocol: HTTP}, hosts: [shop.example]}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: public, namespace: shop}
spec: {hosts: [shop.example], gateways: [public], http: [{route: [{destination: {host: catalog, port: {number: 8080}}}]}]}
---
# The same gateway leads out of the mesh, to archive.
apiVersion: v1
kind: Service
metadata: {name: egress, namespace: shop}
spec: {clusterIP: 10.96.0.4, selector: {istio: ingressgateway}, ports: [{name: http, port: 8443}, {name: http-public, port: 8080}]}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: egress, namespace: shop}
spec:
  selector: {istio: ingressgateway}
  servers: [{port: {name: https, number: 8443, protocol: HTTPS}, tls: {mode: ISTIO_MUTUAL}, hosts: ["*"]}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: egress, namespace: shop}
spec: {host: egress, trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: egress, namespace: shop}
spec: {hosts: ["*"], gateways: [egress], http: [{route: [{destination: {host: archive, port: {number: 8080}}}]}]}
