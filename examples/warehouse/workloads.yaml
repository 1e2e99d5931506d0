# The demo runs this beside examples/shop. The warehouse is at the edge of the mesh: its stock service still takes plain text,
# and calls a supplier that has no proxy. Each has a port for HTTP and one for plain TCP.
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: stock, namespace: warehouse}
spec:
  hosts: [stock.warehouse.internal]
  addresses: [240.0.7.30]
  location: MESH_INTERNAL
  resolution: STATIC
  ports:
  - {number: 19080, name: http, protocol: HTTP}
  - {number: 19090, name: tcp, protocol: TCP}
  workloadSelector:
    labels: {app: stock}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata:
  name: stock
  namespace: warehouse
  annotations: {sidecar.istio.io/interceptionMode: NONE}
spec:
  address: 127.0.7.30
  serviceAccount: stock
  labels: {app: stock, version: v1}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: supplier, namespace: warehouse}
spec:
  hosts: [supplier.example]
  addresses: [240.0.7.40]
  exportTo: [.]
  resolution: STATIC
  ports:
  - {number: 19180, name: http, protocol: HTTP}
  - {number: 19190, name: tcp, protocol: TCP}
  endpoints: [{address: 127.0.7.40}]
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: stock, namespace: warehouse}
spec:
  workloadSelector:
    labels: {app: stock}
  ingress:
  - {port: {number: 19080, name: http, protocol: HTTP}, defaultEndpoint: 0.0.0.0:19081, captureMode: NONE}
  - {port: {number: 19090, name: tcp, protocol: TCP}, defaultEndpoint: 0.0.0.0:19091, captureMode: NONE}
  egress:
  - {port: {number: 19180, name: http, protocol: HTTP}, bind: 127.0.7.30, captureMode: NONE, hosts: [./supplier.example]}
  - {port: {number: 19190, name: tcp, protocol: TCP}, bind: 127.0.7.30, captureMode: NONE, hosts: [./supplier.example]}
