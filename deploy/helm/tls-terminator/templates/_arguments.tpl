{{/* The controller's command line. */}}
{{- define "tls-terminator.arguments" -}}
{{- $name := include "tls-terminator.name" . -}}
{{- $ports := include "tls-terminator.ports" . | fromYaml -}}
{{- $host := include "tls-terminator.hostPorts" . | fromYaml -}}
- ingress
- --listen=:{{ $ports.https }}
- --listen-http=:{{ $ports.http }}
- --admin=:{{ $ports.admin }}
- --https-port={{ $host.https | default .Values.service.httpsPort }}
- --workers={{ .Values.workers }}
- --controller-name={{ .Values.ingressClass.controller }}
- --ingress-class={{ .Values.ingressClass.name }}
- --own-namespace={{ .Release.Namespace }}
- --lease={{ $name }}
- --ticket-secret={{ $name }}-ticket-keys
- --drain-delay={{ .Values.drain.delaySeconds }}s
- --drain-timeout={{ .Values.drain.timeoutSeconds }}s
- --log-format={{ .Values.logFormat }}
{{- with .Values.ingressClass.adopt }}
- --adopt-class={{ . }}
{{- end }}
{{- with .Values.configMap }}
- --config-map={{ . }}
{{- end }}
{{- with (.Values.tcpServices).configMap }}
- --tcp-services={{ . }}
{{- end }}
{{- if include "tls-terminator.watchConfigMaps" . }}
- --watch-config-maps
{{- end }}
{{- $published := include "tls-terminator.published" . }}
{{- if eq $published "nobody" }}
- --no-status
{{- else if eq $published "nodes" }}
- --publish-nodes={{ include "tls-terminator.selectorText" . }}
{{- else if eq $published "service" }}
- --publish-service={{ .Release.Namespace }}/{{ $name }}
{{- else }}
{{- range .Values.publishAddresses }}
- {{ printf "--publish-address=%s" . | quote }}
{{- end }}
{{- end }}
{{- with include "tls-terminator.gateway" . | fromYaml }}
- {{ printf "--gateway-controller-name=%s" .controllerName | quote }}
- --gateway-service-type={{ .serviceType }}
- --gateway-pods={{ include "tls-terminator.selectorText" $ }}
{{- if ($.Values.gateway).aliases }}
- --gateway-aliases
{{- end }}
{{- else }}
- --no-gateway-api
{{- end }}
{{- with .Values.watchNamespace }}
- --watch-namespace={{ . }}
{{- end }}
{{- with .Values.defaultCertificate }}
- --default-certificate={{ . }}
{{- end }}
{{- with .Values.defaultBackend }}
{{- if and $.Values.watchNamespace (ne (dir .) $.Values.watchNamespace) }}
{{- fail "defaultBackend must be in watchNamespace, since the controller sees no other's pods" }}
{{- end }}
- --default-backend={{ . }}
{{- end }}
{{- if eq (toString .Values.sslPassthrough) "false" }}
- --ignore-ssl-passthrough
{{- end }}
{{- if .Values.allowExternalNames }}
- --allow-external-names
{{- end }}
{{- range .Values.acceptProxy }}
- {{ printf "--accept-proxy=%s" . | quote }}
{{- end }}
{{- range .Values.trustedProxies }}
- {{ printf "--trusted-proxies=%s" . | quote }}
{{- end }}
{{- with .Values.hsts }}
- {{ printf "--hsts=%s" . | quote }}
{{- end }}
{{- if .Values.accessLog }}
- --access-log
{{- end }}
{{- range .Values.extraArgs }}
- {{ . | quote }}
{{- end }}
{{- end }}
