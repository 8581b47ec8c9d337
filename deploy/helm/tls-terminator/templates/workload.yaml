{{- $kind := include "tls-terminator.kind" . }}
{{- $isDaemonSet := eq $kind "DaemonSet" }}
{{- if and $isDaemonSet .Values.autoscaling.enabled }}
{{- fail "autoscaling.enabled needs kind Deployment: a DaemonSet has one pod on each node" }}
{{- end }}
{{- /* A new pod starts before an old one stops, unless the old one holds the node's ports. */}}
{{- $rolling := dict "maxUnavailable" 0 "maxSurge" "25%" }}
{{- if include "tls-terminator.hostPorts" . }}
{{- $rolling = dict "maxUnavailable" 1 "maxSurge" (ternary 0 "25%" $isDaemonSet) }}
{{- end }}
apiVersion: apps/v1
kind: {{ $kind }}
metadata:
  {{- include "tls-terminator.metadata" . | nindent 2 }}
spec:
  {{- if not (or $isDaemonSet .Values.autoscaling.enabled) }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  minReadySeconds: {{ ternary .Values.minReadySeconds 10 (hasKey .Values "minReadySeconds") }}
  {{ ternary "updateStrategy" "strategy" $isDaemonSet }}:
    {{- .Values.updateStrategy | default (dict "type" "RollingUpdate" "rollingUpdate" $rolling) | toYaml | nindent 4 }}
  selector:
    matchLabels:
      {{- include "tls-terminator.selector" . | nindent 6 }}
  template:
    {{- include "tls-terminator.pod" . | nindent 4 }}
