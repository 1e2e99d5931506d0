apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "telltale.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "telltale.clusterMetadata" . | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [configmaps, namespaces, nodes, pods, secrets, services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [extensions.istio.io, networking.istio.io, security.istio.io, telemetry.istio.io]
  resources: ["*"]
  verbs: [list, watch]
- apiGroups: [extensions.istio.io, networking.istio.io, security.istio.io, telemetry.istio.io]
  resources: ["*/status"]
  verbs: [patch]
- apiGroups: [gateway.networking.k8s.io]
  resources: ["*"]
  verbs: [get, list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: ["*/status"]
  verbs: [patch]
{{- if (.Values.gatewayAPI).deploy }}
# What runs a Gateway.
{{- range $group, $resources := dict "" "serviceaccounts, services" "apps" "deployments" "autoscaling" "horizontalpodautoscalers" "policy" "poddisruptionbudgets" }}
- apiGroups: [{{ quote $group }}]
  resources: [{{ $resources }}]
  verbs: [get, list, watch, create, patch, delete]
{{- end }}
{{- end }}
# Workloads that register in a WorkloadGroup.
- apiGroups: [networking.istio.io]
  resources: [workloadentries]
  verbs: [create, update, delete]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# The root certificate in each namespace. A server-side apply, unlike a POST, can be held to one name.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ .Values.revision }}-ca-root-cert{{ if .Values.replaceIstiod }}, istio-ca-root-cert{{ end }}]
  verbs: [create, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ .Values.revision | quote }}]
  verbs: [get, list, watch, update]
{{- with .Values.existingCASecret }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ base . | quote }}]
  verbs: [get]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "telltale.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Values.revision | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ .Values.revision | quote }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "telltale.metadata" . | nindent 2 }}
rules:
# A POST cannot be held to a name, and changes no Secret that exists.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
# Every name that a Secret of last good versions can have. The namespace may also hold Istio's CA.
{{- $shards := list }}
{{- range $i := until 16 }}{{ $shards = append $shards (printf "%s-last-good-%x" $.Values.revision $i) }}{{ end }}
{{- range $i := until 256 }}{{ $shards = append $shards (printf "%s-last-good-%02x" $.Values.revision $i) }}{{ end }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: {{ toJson $shards }}
  verbs: [patch, delete]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ .Values.revision }}-ca, {{ .Values.revision }}-install]
  verbs: [get]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ .Values.revision }}-identity, {{ .Values.revision }}-jwks]
  verbs: [get, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "telltale.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Values.revision | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ .Values.revision | quote }}, namespace: {{ .Release.Namespace | quote }}}
