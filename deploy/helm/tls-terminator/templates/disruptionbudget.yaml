{{- /* Draining a node does not evict a DaemonSet's pods. */}}
{{- if and .Values.disruptionBudget.enabled (ne (include "tls-terminator.kind" .) "DaemonSet") }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tls-terminator.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tls-terminator.selector" . | nindent 6 }}
{{- end }}
