apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: {{ .Release.Name }}
spec:
  hosts: [{{ .Release.Name }}]
  http:
  - timeout: {{ .Values.timeout }}
    route:
    {{- range .Values.versions }}
    - weight: {{ .weight }}
      destination:
        host: {{ $.Release.Name }}
        subset: {{ .name }}
    {{- end }}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: {{ .Release.Name }}
spec:
  host: {{ .Release.Name }}
  subsets:
  {{- range .Values.versions }}
  - name: {{ .name }}
    labels: {version: {{ .name }}}
  {{- end }}
{{- with .Values.callers }}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: {{ $.Release.Name }}
spec:
  selector:
    matchLabels:
      {{- include "reviews.selector" $ | nindent 6 }}
  rules:
  - from:
    - source:
        principals:
        {{- range . }}
        - cluster.local/ns/{{ $.Release.Namespace }}/sa/{{ . }}
        {{- end }}
{{- end }}
