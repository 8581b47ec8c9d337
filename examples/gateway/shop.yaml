# shop.example.com goes to a server that describes each request that it gets.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: shop
spec:
  parentRefs:
    - name: example
      sectionName: https
  hostnames: [shop.example.com]
  rules:
    - backendRefs:
        - {name: shop-v1, port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: shop-v1
spec:
  selector:
    app.kubernetes.io/name: shop-v1
  ports:
    - port: 80
      targetPort: 3000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-v1
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: shop-v1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shop-v1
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
