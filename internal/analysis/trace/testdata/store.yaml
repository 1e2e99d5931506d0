# A small mesh for the scripts of trace, diff and test: a gateway, three services, and a job with no sidecar.
apiVersion: v1
kind: Namespace
metadata: {name: store, labels: {istio-injection: enabled}}
---
apiVersion: v1
kind: Namespace
metadata: {name: batch}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ingress, namespace: store}
spec:
  selector: {matchLabels: {istio: ingressgateway}}
  template:
    metadata: {labels: {istio: ingressgateway}}
    spec: {serviceAccountName: ingress, containers: [{name: istio-proxy, image: auto}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: store}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {serviceAccountName: web, containers: [{name: app, image: web}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders-v1, namespace: store}
spec:
  selector: {matchLabels: {app: orders, version: v1}}
  template:
    metadata: {labels: {app: orders, version: v1}}
    spec: {serviceAccountName: orders, containers: [{name: app, image: orders}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders-v2, namespace: store}
spec:
  selector: {matchLabels: {app: orders, version: v2}}
  template:
    metadata: {labels: {app: orders, version: v2}}
    spec: {serviceAccountName: orders, containers: [{name: app, image: orders}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db, namespace: store}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {serviceAccountName: db, containers: [{name: app, image: db}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: report, namespace: batch}
spec:
  selector: {matchLabels: {app: report}}
  template:
    metadata: {labels: {app: report}}
    spec: {containers: [{name: app, image: report}]}
---
apiVersion: v1
kind: Service
metadata: {name: ingress, namespace: store}
spec:
  selector: {istio: ingressgateway}
  ports: [{name: http, port: 80, targetPort: 8080}, {name: tls, port: 443, targetPort: 8443}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: store}
spec:
  selector: {app: web}
  ports: [{name: tls, port: 443, targetPort: 8443}]
---
apiVersion: v1
kind: Service
metadata: {name: orders, namespace: store}
spec:
  selector: {app: orders}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {name: db, namespace: store}
spec:
  selector: {app: db}
  ports: [{name: tcp, port: 5432}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: orders, namespace: store}
spec:
  host: orders
  subsets:
  - {name: v1, labels: {version: v1}}
  - {name: v2, labels: {version: v2}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: public, namespace: store}
spec:
  selector: {istio: ingressgateway}
  servers:
  - port: {number: 80, name: http, protocol: HTTP}
    hosts: [store.example]
  - port: {number: 443, name: tls, protocol: TLS}
    hosts: [store.example]
    tls: {mode: PASSTHROUGH}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: public, namespace: store}
spec:
  hosts: [store.example]
  gateways: [public]
  http:
  - match: [{uri: {prefix: /api}}]
    route: [{destination: {host: orders, subset: v1}}]
  tls:
  - match: [{sniHosts: [store.example]}]
    route: [{destination: {host: web}}]
