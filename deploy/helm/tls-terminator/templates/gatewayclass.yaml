{{- if .Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/GatewayClass" }}
{{- with include "tls-terminator.gateway" . | fromYaml }}
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ .className | quote }}
  labels:
    {{- include "tls-terminator.labels" $ | nindent 4 }}
spec:
  controllerName: {{ .controllerName | quote }}
{{- end }}
{{- end }}
