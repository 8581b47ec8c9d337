# The shop's second version, for canary.yaml.
apiVersion: v1
kind: Service
metadata:
  name: shop-v2
spec:
  selector:
    app.kubernetes.io/name: shop-v2
  ports:
    - port: 80
      targetPort: 3000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-v2
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: shop-v2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shop-v2
    spec:
      containers:
        - name: echo
          image: registry.k8s.io/gateway-api/echo-basic:v1.5.1
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          readinessProbe:
            tcpSocket: {port: 3000}
            periodSeconds: 2
