{apiVersion: v1, kind: Namespace, metadata: {name: istio-system, labels: {mesh: enabled}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {mesh: enabled}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: web, labels: {mesh: enabled}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: istio, namespace: istio-system}
data: {mesh: "discoverySelectors: [{matchLabels: {mesh: enabled}}]"}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: public, namespace: web, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  hosts: [public.example.com]
  exportTo: ["*"]
  resolution: DNS
  ports:
  - {number: 7001, name: tcp-7001, protocol: TCP}
  - {number: 7002, name: tcp-7002, protocol: TCP}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: named-early, namespace: web, creationTimestamp: "2026-01-02T00:00:00Z"}
spec:
  hosts: [named-early.example.com]
  exportTo: ["shop"]
  resolution: DNS
  ports:
  - {number: 7001, name: tcp-7001, protocol: TCP}
  - {number: 7003, name: tcp-7003, protocol: TCP}
  - {number: 7005, name: tcp-7005, protocol: TCP}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: private, namespace: shop, creationTimestamp: "2026-01-03T00:00:00Z"}
spec:
  hosts: [private.example.com]
  exportTo: ["."]
  resolution: DNS
  ports:
  - {number: 7002, name: tcp-7002, protocol: TCP}
  - {number: 7003, name: tcp-7003, protocol: TCP}
  - {number: 7004, name: tcp-7004, protocol: TCP}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: named-late, namespace: web, creationTimestamp: "2026-01-04T00:00:00Z"}
spec:
  hosts: [named-late.example.com]
  exportTo: ["shop"]
  resolution: DNS
  ports:
  - {number: 7004, name: tcp-7004, protocol: TCP}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: named-own, namespace: shop, creationTimestamp: "2026-01-04T00:00:00Z"}
spec:
  hosts: [named-own.example.com]
  exportTo: ["shop"]
  resolution: DNS
  ports:
  - {number: 7005, name: tcp-7005, protocol: TCP}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: shared, namespace: web, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  hosts: [shared.example.com]
  exportTo: ["*"]
  resolution: DNS
  ports:
  - {number: 7006, name: tcp-7006, protocol: TCP}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: shared, namespace: shop, creationTimestamp: "2026-01-02T00:00:00Z"}
spec:
  hosts: [shared.example.com]
  exportTo: ["."]
  resolution: DNS
  ports:
  - {number: 7007, name: tcp-7007, protocol: TCP}
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: wildcards, namespace: shop}
spec:
  workloadSelector: {labels: {app: wildcards}}
  egress:
  - hosts: ["web/*", "./*"]
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: exact, namespace: shop}
spec:
  workloadSelector: {labels: {app: exact}}
  egress:
  - hosts: [web/public.example.com, web/named-late.example.com, web/named-early.example.com, ./private.example.com]
