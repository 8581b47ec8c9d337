{{- if and (.Values.tcpServices).ports (not (.Values.tcpServices).configMap) }}
{{- fail "tcpServices.ports needs tcpServices.configMap, which says where each port leads" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "tls-terminator.metadata" . | nindent 2 }}
    {{- with .Values.service.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  externalTrafficPolicy: {{ .Values.service.externalTrafficPolicy }}
  {{- end }}
  {{- if and (eq .Values.service.type "LoadBalancer") (eq (toString .Values.service.allocateLoadBalancerNodePorts) "false") }}
  allocateLoadBalancerNodePorts: false
  {{- end }}
  {{- range $field, $value := pick .Values.service "clusterIP" "externalIPs" "healthCheckNodePort" "ipFamilies" "ipFamilyPolicy"
    "loadBalancerClass" "loadBalancerIP" "loadBalancerSourceRanges" }}
  {{- with $value }}
  {{- toYaml (dict $field .) | nindent 2 }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "tls-terminator.selector" . | nindent 4 }}
  ports:
    - name: https
      port: {{ .Values.service.httpsPort }}
      targetPort: https
      {{- with (.Values.service.nodePorts).https }}
      nodePort: {{ . }}
      {{- end }}
    - name: http
      port: {{ .Values.service.httpPort }}
      targetPort: http
      {{- with (.Values.service.nodePorts).http }}
      nodePort: {{ . }}
      {{- end }}
    {{- range $name, $port := include "tls-terminator.tcpPorts" . | fromYaml }}
    - name: {{ $name }}
      port: {{ $port }}
      targetPort: {{ $name }}
      {{- with get (($.Values.service.nodePorts).tcp | default dict) (toString $port) }}
      nodePort: {{ . }}
      {{- end }}
    {{- end }}
