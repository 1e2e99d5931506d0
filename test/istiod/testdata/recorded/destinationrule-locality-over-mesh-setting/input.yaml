{apiVersion: v1, kind: Namespace, metadata: {name: istio-system, labels: {mesh: enabled}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {mesh: enabled}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: istio, namespace: istio-system}
data:
  mesh: |
    discoverySelectors: [{matchLabels: {mesh: enabled}}]
    localityLbSetting: {enabled: false}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: api, namespace: shop}
spec:
  hosts: [api.example.com]
  resolution: STATIC
  ports: [{number: 80, name: http, protocol: HTTP}]
  endpoints: [{address: 198.51.100.1, locality: east/a}, {address: 198.51.100.2, locality: west/a}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: api, namespace: shop}
spec:
  host: api.example.com
  trafficPolicy: {outlierDetection: {interval: 5s}}
  subsets:
  - name: distribute
    trafficPolicy: {loadBalancer: {localityLbSetting: {distribute: [{from: east/*, to: {east/*: 70, west/*: 30}}]}}}
  - name: failover
    trafficPolicy: {loadBalancer: {localityLbSetting: {failover: [{from: east, to: west}]}}}
  - name: empty
    trafficPolicy: {loadBalancer: {localityLbSetting: {}}}
  - name: disabled
    trafficPolicy: {loadBalancer: {localityLbSetting: {enabled: false}}}
