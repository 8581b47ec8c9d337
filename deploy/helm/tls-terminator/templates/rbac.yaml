{{- define "tls-terminator.rules.classes" }}
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses]
  verbs: [list, watch]
{{- end }}

{{- define "tls-terminator.rules.served" }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [list, watch]
{{- if ne (include "tls-terminator.published" .) "nobody" }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
{{- end }}
- apiGroups: [""]
  resources: [services, secrets{{ if include "tls-terminator.watchConfigMaps" . }}, configmaps{{ end }}]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "tls-terminator.rules.own" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ . }}-ticket-keys]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [services]
  resourceNames: [{{ . }}]
  verbs: [list, watch]
{{- end }}

{{- define "tls-terminator.rules.certificate" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ . | quote }}]
  verbs: [list, watch]
{{- end }}

{{- define "tls-terminator.rules.read" }}
- apiGroups: [""]
  resources: [{{ .resource }}]
  verbs: [{{ .verbs }}]
{{- end }}

{{- $name := include "tls-terminator.name" . }}
{{- $clusterName := include "tls-terminator.clusterName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tls-terminator.metadata" . | nindent 2 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- include "tls-terminator.grant" (dict "root" . "name" $name "namespace" .Release.Namespace
  "rules" (include "tls-terminator.rules.own" $name)) }}
{{- include "tls-terminator.grant" (dict "root" . "name" (printf "%s.classes" $clusterName) "namespace" ""
  "rules" (include "tls-terminator.rules.classes" .)) }}
{{- include "tls-terminator.grant" (dict "root" . "name" $clusterName "namespace" .Values.watchNamespace
  "rules" (include "tls-terminator.rules.served" .)) }}
{{- if and .Values.watchNamespace .Values.defaultCertificate }}
{{- include "tls-terminator.grant" (dict "root" . "name" (printf "%s.certificate" $clusterName)
  "namespace" (dir .Values.defaultCertificate)
  "rules" (include "tls-terminator.rules.certificate" (base .Values.defaultCertificate))) }}
{{- end }}
{{- if eq (include "tls-terminator.published" .) "nodes" }}
{{- include "tls-terminator.grant" (dict "root" . "name" (printf "%s.pods" $clusterName) "namespace" .Release.Namespace
  "rules" (include "tls-terminator.rules.read" (dict "resource" "pods" "verbs" "list"))) }}
{{- include "tls-terminator.grant" (dict "root" . "name" (printf "%s.nodes" $clusterName) "namespace" ""
  "rules" (include "tls-terminator.rules.read" (dict "resource" "nodes" "verbs" "get"))) }}
{{- end }}
{{- /* Not by name: a ConfigMap may name its neighbours, which hold headers. */}}
{{- $homes := list }}
{{- range list .Values.configMap (.Values.tcpServices).configMap | compact }}
{{- $homes = append $homes (dir .) }}
{{- end }}
{{- range uniq $homes }}
{{- include "tls-terminator.grant" (dict "root" $ "name" (printf "%s.configuration" $clusterName) "namespace" .
  "rules" (include "tls-terminator.rules.read" (dict "resource" "configmaps" "verbs" "list, watch"))) }}
{{- end }}
