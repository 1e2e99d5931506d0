apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    {{- include "reviews.selector" . | nindent 4 }}
  ports:
  - {name: http, port: 80, targetPort: 8080}
{{- range .Values.versions }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ .name }}
spec:
  selector:
    matchLabels:
      {{- include "reviews.selector" $ | nindent 6 }}
      version: {{ .name }}
  template:
    metadata:
      labels:
        {{- include "reviews.selector" $ | nindent 8 }}
        version: {{ .name }}
    spec:
      containers:
      - name: reviews
        image: {{ $.Values.image }}:{{ .name }}
        ports:
        - containerPort: 8080
{{- end }}
