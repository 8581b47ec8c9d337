{{/* The pod template. */}}
{{- define "tls-terminator.pod" }}
{{- $ports := include "tls-terminator.ports" . | fromYaml }}
{{- $host := include "tls-terminator.hostPorts" . | fromYaml }}
{{- $name := include "tls-terminator.name" . }}
{{- $resources := deepCopy .Values.resources }}
{{- $functions := 0 }}
{{- $capabilities := list }}
{{- $asRoot := false }}
{{- if .Values.qat.enabled }}
{{- $capabilities = list "IPC_LOCK" }}
{{- $asRoot = .Values.qat.runAsRoot }}
{{- $devices := .Values.qat.resources | default (dict .Values.qat.resourceName .Values.qat.devices) }}
{{- $resources = merge $resources (dict "limits" $devices) }}
{{- range $devices }}
{{- $functions = add $functions . }}
{{- end }}
{{- end }}
{{- $hasLowPort := false }}
{{- $taken := dict }}
{{- range $use, $port := $ports }}
{{- $hasLowPort = or $hasLowPort (lt (int $port) 1024) }}
{{- with get $taken (toString $port) }}
{{- fail (printf "the pod's port %v is wanted for both %s and %s" $port . $use) }}
{{- end }}
{{- $_ := set $taken (toString $port) $use }}
{{- end }}
{{- if and $hasLowPort .Values.hostNetwork }}
{{- $capabilities = append $capabilities "NET_BIND_SERVICE" }}
{{- $asRoot = true }}
{{- end }}
{{- $podSecurity := dict "runAsNonRoot" (not $asRoot) "runAsUser" (ternary 0 65532 $asRoot) "runAsGroup" 65532
  "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- if and $hasLowPort (not .Values.hostNetwork) }}
{{- $_ := set $podSecurity "sysctls" (list (dict "name" "net.ipv4.ip_unprivileged_port_start" "value" "0")) }}
{{- end }}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- with $capabilities }}
{{- $_ := set $security.capabilities "add" . }}
{{- end -}}
metadata:
  labels:
    {{- include "tls-terminator.labels" . | nindent 4 }}
    {{- with .Values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with .Values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ $name }}
  # A Service's variables, such as TLS_TERMINATOR_PORT, would look like settings.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 5 }}
  {{- if .Values.hostNetwork }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  securityContext:
    {{- include "tls-terminator.override" (list $podSecurity .Values.podSecurityContext) | nindent 4 }}
  containers:
    - name: controller
      {{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
      image: {{ list $image .Values.image.digest | compact | join "@" | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        {{- include "tls-terminator.arguments" . | nindent 8 }}
      {{- if or .Values.qat.enabled .Values.extraEnv }}
      env:
        {{- if .Values.qat.enabled }}
        - name: QAT_POLICY
          value: {{ $functions | quote }}
        {{- end }}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      ports:
        {{- range concat (list "https" "http" "admin") (include "tls-terminator.tcpPorts" . | fromYaml | keys | sortAlpha) }}
        - name: {{ . }}
          containerPort: {{ get $ports . }}
          {{- with get $host . }}
          hostPort: {{ . }}
          {{- end }}
        {{- end }}
      readinessProbe:
        httpGet: {path: /readyz, port: admin}
        periodSeconds: 2
        timeoutSeconds: 2
      # This does not depend on the API server: a restart during its outage would lose every route.
      livenessProbe:
        httpGet: {path: /healthz, port: admin}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        {{- toYaml $resources | nindent 8 }}
      securityContext:
        {{- include "tls-terminator.override" (list $security .Values.containerSecurityContext) | nindent 8 }}
      {{- with .Values.extraVolumeMounts }}
      volumeMounts:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- with .Values.extraVolumes }}
  volumes:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if ne (include "tls-terminator.kind" .) "DaemonSet" }}
  {{- $ours := dict "matchLabels" (include "tls-terminator.selector" . | fromYaml) }}
  {{- $overNodes := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
  topologySpreadConstraints:
    {{- range .Values.topologySpreadConstraints | default (list $overNodes) }}
    - {{ include "tls-terminator.override" (list (dict "labelSelector" $ours) .) | indent 6 | trim }}
    {{- end }}
  {{- end }}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ . | quote }}
    {{- end }}
  {{- end }}
  {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with $value }}
  {{- toYaml (dict $field .) | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* Takes a list of two maps. Each field of the second replaces that of the first, and null removes it. */}}
{{- define "tls-terminator.override" -}}
{{- $fields := first . }}
{{- range $field, $value := last . }}
{{- $_ := set $fields $field $value }}
{{- if kindIs "invalid" $value }}
{{- $_ := unset $fields $field }}
{{- end }}
{{- end }}
{{- toYaml $fields }}
{{- end }}
