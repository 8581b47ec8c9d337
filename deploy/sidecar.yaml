# TLS in front of an application that speaks plain TCP on the pod's loopback.
# It needs the Secret: kubectl create secret tls app-tls --cert=tls.crt --key=tls.key
apiVersion: v1
kind: Pod
metadata:
  name: app
  labels:
    app.kubernetes.io/name: app
spec:
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    fsGroup: 65532
    seccompProfile:
      type: RuntimeDefault
  # As an init container that keeps running, it starts before the application and stops after it.
  initContainers:
    - name: tls-terminator
      image: tls-terminator:0.1.0
      restartPolicy: Always
      args:
        - --listen=:8443
        - --upstream=127.0.0.1:8080
        - --cert=/etc/tls/tls.crt
        - --key=/etc/tls/tls.key
        - --admin=:9090
        - --workers=1
      ports:
        - name: https
          containerPort: 8443
        - name: admin
          containerPort: 9090
      startupProbe:
        httpGet: {path: /readyz, port: admin}
        periodSeconds: 1
        failureThreshold: 30
      readinessProbe:
        httpGet: {path: /readyz, port: admin}
      livenessProbe:
        httpGet: {path: /healthz, port: admin}
      resources:
        requests: {cpu: 50m, memory: 32Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      # Without subPath, so that a renewed Secret reaches the files and is picked up.
      volumeMounts:
        - name: tls
          mountPath: /etc/tls
          readOnly: true
  containers:
    # Yours. Have it listen on 127.0.0.1 only, so that nothing gets round the sidecar.
    - name: app
      image: your-application
      # Requests go on arriving until every proxy has heard that the pod is leaving. Needs Kubernetes 1.30.
      lifecycle:
        preStop:
          sleep: {seconds: 10}
      # Through the sidecar, which is ready before the application is. If yours does not speak HTTP, use an exec probe.
      readinessProbe:
        httpGet: {scheme: HTTPS, path: /, port: 8443}
        periodSeconds: 2
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
  volumes:
    - name: tls
      secret:
        secretName: app-tls
        defaultMode: 0440
