{{- $meshConfigMap := .Values.existingMeshConfigMap | default (printf "%s/%s" .Release.Namespace .Values.revision) }}
{{- $pods := dict "values" .Values "prefix" "" "selector" (include "telltale.selector" . | fromYaml) }}
{{- $_ := set $pods "metadata" (include "telltale.metadata" . | fromYaml) }}
{{- $_ = set $pods "annotations" (dict "prometheus.io/scrape" "true" "prometheus.io/port" "15014") }}
{{- $memoryLimit := ((.Values.resources).limits).memory }}
{{- if hasPrefix "proxyv2" (base .Values.proxyImage) }}
{{- fail "proxyImage is Istio's, which lacks telltale's agent: use the image telltale-proxy. replaceIstiod serves pods that have Istio's" }}
{{- end }}
{{- if and .Values.replaceIstiod (not .Values.existingCASecret) }}
{{- fail "replaceIstiod needs istiod's CA in existingCASecret: its agents trust no other" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "telltale.metadata" . | nindent 2 }}
spec:
  {{- include "telltale.replicas" $pods | nindent 2 }}
  template:
    metadata:
      {{- include "telltale.podMetadata" $pods | nindent 6 }}
    spec:
      serviceAccountName: {{ .Values.revision | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- include "telltale.placement" $pods | nindent 6 }}
      {{- include "telltale.spread" $pods | nindent 6 }}
      containers:
      - name: telltale
        image: {{ required "set image to the control plane's image" .Values.image | quote }}
        args:
        - serve
        - --in-cluster
        - --revision={{ .Values.revision }}
        - --system-namespace={{ .Release.Namespace }}
        - --domain={{ .Values.clusterDomain }}
        - --mesh-configmap={{ $meshConfigMap }}
        {{- with .Values.existingCASecret }}
        - --ca-secret={{ . }}
        {{- end }}
        {{- with .Values.replaceIstiod }}
        - --replace-istiod={{ . }}
        {{- end }}
        {{- if .Values.jwksCA }}
        - --jwks-ca-file=/etc/telltale/jwks-ca/ca.pem
        {{- end }}
        - --proxy-image={{ required "set proxyImage to the image with the agent and Envoy" .Values.proxyImage }}
        - --native-sidecars={{ .Values.injection.nativeSidecars }}
        {{- if (.Values.cni).enabled }}
        - --cni=true
        {{- end }}
        {{- with .Values.injection.resources }}
        - {{ toJson . | printf "--proxy-resources=%s" | quote }}
        {{- end }}
        {{- if $memoryLimit }}
        - --memory-limit=$(MEMORY_LIMIT)
        {{- end }}
        - --opted-in-status={{ not (or .Values.injection.default .Values.validation.allNamespaces) }}
        - --manual-gateways={{ not (.Values.gatewayAPI).deploy }}
        - --istio-gateway-class={{ or (.Values.gatewayAPI).istioClass (not (empty .Values.replaceIstiod)) }}
        - --xds-addr=
        - --xds-tls-addr=:15012
        - --http-addr=:15014
        - --webhook-addr=:15017
        - --advertise-host=$(POD_IP)
        - --log-level={{ .Values.logLevel }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        {{- if $memoryLimit }}
        - name: MEMORY_LIMIT
          valueFrom: {resourceFieldRef: {resource: limits.memory}}
        {{- end }}
        ports:
        - {name: tls-xds, containerPort: 15012}
        - {name: http-monitoring, containerPort: 15014}
        - {name: https-webhook, containerPort: 15017}
        readinessProbe:
          httpGet: {path: /ready, port: 15014}
          periodSeconds: 2
          timeoutSeconds: 3
          failureThreshold: 2
        # Not /ready: a replica that waits for the API server gains nothing from a restart.
        livenessProbe:
          httpGet: {path: /live, port: 15014}
          initialDelaySeconds: 60
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 6
          terminationGracePeriodSeconds: 10  # a hung server does not drain
        lifecycle:
          # Until the Service has dropped this pod, the API server may still send it reviews.
          preStop: {sleep: {seconds: 5}}
        resources: {{ toJson .Values.resources }}
        securityContext:
          {{- include "telltale.lockedDown" . | nindent 10 }}
      {{- if .Values.jwksCA }}
        volumeMounts:
        - {name: jwks-ca, mountPath: /etc/telltale/jwks-ca, readOnly: true}
      volumes:
      - {name: jwks-ca, configMap: {name: {{ .Values.revision }}-jwks-ca}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.revision }}-jwks-ca
  namespace: {{ .Release.Namespace | quote }}
data:
  ca.pem: {{ quote .Values.jwksCA }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "telltale.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "telltale.selector" . | nindent 4 }}
  ports:
  - {name: tls-xds, port: 15012}
  - {name: http-monitoring, port: 15014}
  - {name: https-webhook, port: 443, targetPort: 15017}
{{- with .Values.replaceIstiod }}
---
# The name that Istio's agents dial. Helm refuses to make it while istiod's own Service is there.
apiVersion: v1
kind: Service
metadata:
  name: {{ base . | quote }}
  namespace: {{ dir . | quote }}
  labels:
    {{- include "telltale.selector" $ | nindent 4 }}
  annotations: {networking.istio.io/exportTo: "~"}
spec:
  type: ExternalName
  externalName: {{ $.Values.revision }}.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "telltale.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "telltale.selector" . | nindent 6 }}
{{- include "telltale.autoscaler" $pods }}
{{- if not .Values.existingMeshConfigMap }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "telltale.metadata" . | nindent 2 }}
data:
  mesh: |
    {{- toYaml .Values.meshConfig | nindent 4 }}
{{- end }}
