{{- if .Values.ingressClass.create }}
{{- with include "tls-terminator.classOwner" . }}
{{- $name := $.Values.ingressClass.name }}
{{- fail (printf "the IngressClass %s belongs to %s: to serve it, set ingressClass.adopt=%s in place of ingressClass.name" $name . $name) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ .Values.ingressClass.name | quote }}
  labels:
    {{- include "tls-terminator.labels" . | nindent 4 }}
  {{- if .Values.ingressClass.default }}
  annotations:
    ingressclass.kubernetes.io/is-default-class: "true"
  {{- end }}
spec:
  controller: {{ .Values.ingressClass.controller | quote }}
{{- end }}
