{{- $name := include "tls-terminator.name" . }}
{{- $asRoot := and .Values.qat.enabled .Values.qat.runAsRoot }}
{{- $resources := deepCopy .Values.resources }}
{{- $functions := 0 }}
{{- if .Values.qat.enabled }}
{{- $devices := .Values.qat.resources | default (dict .Values.qat.resourceName .Values.qat.devices) }}
{{- $resources = merge $resources (dict "limits" $devices) }}
{{- range $devices }}
{{- $functions = add $functions . }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tls-terminator.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # An old pod stops only once a new one has been ready for long enough to be in the load balancer.
  minReadySeconds: 10
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 25%
  selector:
    matchLabels:
      {{- include "tls-terminator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tls-terminator.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service's variables, such as TLS_TERMINATOR_PORT, would look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 5 }}
      securityContext:
        runAsNonRoot: {{ not $asRoot }}
        runAsUser: {{ ternary 0 65532 $asRoot }}
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - ingress
            - --listen=:8443
            - --listen-http=:8080
            - --admin=:9090
            - --https-port={{ .Values.service.httpsPort }}
            - --workers={{ .Values.workers }}
            - --controller-name={{ .Values.ingressClass.controller }}
            - --ingress-class={{ .Values.ingressClass.name }}
            - --own-namespace={{ .Release.Namespace }}
            - --lease={{ $name }}
            - --ticket-secret={{ $name }}-ticket-keys
            - --drain-delay={{ .Values.drain.delaySeconds }}s
            - --drain-timeout={{ .Values.drain.timeoutSeconds }}s
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.publishAddresses }}
            - {{ printf "--publish-address=%s" . | quote }}
            {{- else }}
            - --publish-service={{ .Release.Namespace }}/{{ $name }}
            {{- end }}
            {{- with .Values.watchNamespace }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- with .Values.defaultCertificate }}
            - --default-certificate={{ . }}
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
          {{- if or .Values.qat.enabled .Values.extraEnv }}
          env:
            {{- if .Values.qat.enabled }}
            - name: QAT_POLICY
              value: {{ $functions | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - name: https
              containerPort: 8443
            - name: http
              containerPort: 8080
            - name: admin
              containerPort: 9090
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
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- if .Values.qat.enabled }}
              add: [IPC_LOCK]
              {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tls-terminator.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with $value }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
