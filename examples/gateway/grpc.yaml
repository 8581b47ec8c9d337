# One gRPC service at rpc.example.com.
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata:
  name: rpc
spec:
  parentRefs:
    - name: example
      sectionName: https
  hostnames: [rpc.example.com]
  rules:
    - matches:
        - method:
            service: gateway_api_conformance.echo_basic.grpcecho.GrpcEcho
      backendRefs:
        - {name: rpc, port: 50051}
---
apiVersion: v1
kind: Service
metadata:
  name: rpc
spec:
  selector:
    app.kubernetes.io/name: rpc
  ports:
    - port: 50051
      targetPort: 3000
      appProtocol: kubernetes.io/h2c
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rpc
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rpc
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rpc
    spec:
      containers:
        - name: echo
          image: registry.k8s.io/gateway-api/echo-basic:v1.5.1
          env:
            - {name: GRPC_ECHO_SERVER, value: "1"}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          readinessProbe:
            tcpSocket: {port: 3000}
            periodSeconds: 2
