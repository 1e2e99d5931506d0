{{- define "reviews.selector" -}}
app: {{ .Release.Name }}
{{- end }}
