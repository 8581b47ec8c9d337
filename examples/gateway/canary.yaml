# Replaces shop.yaml's route: a second version gets a tenth of the requests, and all that ask for it.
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
    - matches:
        - headers:
            - {name: X-Canary, value: always}
      backendRefs:
        - {name: shop-v2, port: 80}
    - backendRefs:
        - {name: shop-v1, port: 80, weight: 90}
        - {name: shop-v2, port: 80, weight: 10}
