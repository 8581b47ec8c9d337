{{/* Leaves room for the longest suffix within a Service's 63 characters. */}}
{{- define "tls-terminator.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | trunc 57 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where releases of one name could collide. */}}
{{- define "tls-terminator.clusterName" -}}
{{ include "tls-terminator.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "tls-terminator.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The same, as a flag takes it. */}}
{{- define "tls-terminator.selectorText" -}}
app.kubernetes.io/name={{ .Chart.Name }},app.kubernetes.io/instance={{ .Release.Name }}
{{- end }}

{{- define "tls-terminator.labels" -}}
{{ include "tls-terminator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tls-terminator.metadata" -}}
name: {{ include "tls-terminator.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tls-terminator.labels" . | nindent 2 }}
{{- end }}

{{/* "helm upgrade --reuse-values" leaves out every value that is newer than the release, so those have defaults here too. */}}
{{- define "tls-terminator.kind" -}}
{{ .Values.kind | default "Deployment" }}
{{- end }}

{{/* Nothing if it is off. */}}
{{- define "tls-terminator.watchConfigMaps" -}}
{{ if ne (toString .Values.watchConfigMaps) "false" }}true{{ end }}
{{- end }}

{{/* Whose addresses go to the status of Ingresses: nobody, given, nodes or service. */}}
{{- define "tls-terminator.published" -}}
{{- $type := .Values.service.type }}
{{- $atNodes := or (eq $type "NodePort") (and (eq $type "ClusterIP") (include "tls-terminator.hostPorts" .)) }}
{{- if eq (toString .Values.publishStatus) "false" }}nobody
{{- else if .Values.publishAddresses }}given
{{- else if and $atNodes (not .Values.service.externalIPs) }}nodes
{{- else }}service
{{- end }}
{{- end }}

{{/* The controller of the IngressClass that has our class's name, if the cluster has one and it is not ours. */}}
{{- define "tls-terminator.classOwner" -}}
{{- $class := lookup "networking.k8s.io/v1" "IngressClass" "" .Values.ingressClass.name }}
{{- if and $class (ne $class.spec.controller .Values.ingressClass.controller) }}{{ $class.spec.controller }}{{ end }}
{{- end }}

{{/* The ports of tcp-services, by name. */}}
{{- define "tls-terminator.tcpPorts" -}}
{{- range (.Values.tcpServices).ports }}
tcp-{{ int . }}: {{ int . }}
{{- end }}
{{- end }}

{{/* The values under `gateway`, with their defaults filled in. Nothing if it is off. */}}
{{- define "tls-terminator.gateway" -}}
{{- $given := .Values.gateway | default dict }}
{{- if dig "enabled" true $given }}
{{- $class := "tls-terminator" }}
{{- $controller := "tls-terminator.io/gateway" }}
{{- if or .Values.watchNamespace (ne .Values.ingressClass.controller "tls-terminator.io/ingress") }}
{{- $class = include "tls-terminator.clusterName" . }}
{{- $controller = printf "%s/%s" $controller $class }}
{{- end -}}
className: {{ $given.className | default $class | quote }}
controllerName: {{ $given.controllerName | default $controller | quote }}
serviceType: {{ $given.serviceType | default "LoadBalancer" }}
{{- end }}
{{- end }}

{{/* The node's ports that a pod takes, by name. Usually there are none. */}}
{{- define "tls-terminator.hostPorts" -}}
{{- if or .Values.hostNetwork (.Values.hostPort).enabled -}}
https: {{ ((.Values.hostPort).ports).https | default 443 }}
http: {{ ((.Values.hostPort).ports).http | default 80 }}
{{- include "tls-terminator.tcpPorts" . }}
{{- end }}
{{- end }}

{{/* The ports that the controller listens on, by name. */}}
{{- define "tls-terminator.ports" -}}
admin: {{ .Values.adminPort | default 9090 }}
{{ if .Values.hostNetwork -}}
{{ include "tls-terminator.hostPorts" . }}
{{- else -}}
https: 8443
http: 8080
{{- include "tls-terminator.tcpPorts" . }}
{{- end }}
{{- end }}

{{/* A role and its binding. Takes root, name, rules and, for a Role, namespace. */}}
{{- define "tls-terminator.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- range list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ $.name }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "tls-terminator.labels" $.root | nindent 4 }}
{{- if eq . $kind }}
rules:
  {{- $.rules | trim | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tls-terminator.name" $.root }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
