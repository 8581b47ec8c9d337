apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: nginx
  annotations: {{ toJson .Values.controller.ingressClassResource.annotations }}
spec:
  controller: k8s.io/ingress-nginx
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ingress-nginx-controller
  annotations: {{ toJson .Values.controller.configAnnotations }}
data:
  block-user-agents: scraper
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ingress-nginx
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ingress-nginx
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: ingress-nginx, namespace: ingress-nginx}
---
apiVersion: v1
kind: Service
metadata:
  name: ingress-nginx-controller
spec:
  type: LoadBalancer
  selector: {app.kubernetes.io/name: ingress-nginx}
  ports:
    - {port: 443, targetPort: 8443}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ingress-nginx-controller
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ingress-nginx}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ingress-nginx}
    spec:
      serviceAccountName: ingress-nginx
      containers:
        - name: controller
          image: tls-terminator:0.1.0
          args:
            - ingress
            - --admin=:9090
            - --workers=1
            - --drain-delay=15s
            - --no-gateway-api
            - --controller-name=k8s.io/ingress-nginx
            - --ingress-class=nginx
            - --config-map=ingress-nginx/ingress-nginx-controller
            {{- if eq (get .Values.controller.extraArgs "update-status") "false" }}
            - --no-status
            {{- else }}
            - --publish-service=ingress-nginx/ingress-nginx-controller
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 1
            timeoutSeconds: 10
