{{- define "tls-terminator.rules.gateway.classes" }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses]
  verbs: [list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses/status]
  verbs: [patch]
# A listener may choose routes by the labels of their namespaces.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- end }}

{{- define "tls-terminator.rules.gateway.served" }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes, backendtlspolicies, referencegrants]
  verbs: [list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources:
    [gateways/status, listenersets/status, httproutes/status, grpcroutes/status, tlsroutes/status, backendtlspolicies/status]
  verbs: [patch]
# They hold the CAs of clients and backends.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
{{- if (.Values.gateway).aliases }}
- apiGroups: [""]
  resources: [services]
  verbs: [create, patch]
{{- end }}
{{- end }}

{{- define "tls-terminator.rules.gateway.own" }}
# One for each Gateway.
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch, create, patch, delete]
{{- end }}

{{- if include "tls-terminator.gateway" . }}
{{- $name := printf "%s.gateway" (include "tls-terminator.clusterName" .) }}
{{- include "tls-terminator.grant" (dict "root" . "name" (printf "%s-classes" $name) "namespace" ""
  "rules" (include "tls-terminator.rules.gateway.classes" .)) }}
{{- include "tls-terminator.grant" (dict "root" . "name" $name "namespace" .Values.watchNamespace
  "rules" (include "tls-terminator.rules.gateway.served" .)) }}
{{- include "tls-terminator.grant" (dict "root" . "name" (printf "%s-services" $name) "namespace" .Release.Namespace
  "rules" (include "tls-terminator.rules.gateway.own" .)) }}
{{- end }}
