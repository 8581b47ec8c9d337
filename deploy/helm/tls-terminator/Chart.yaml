apiVersion: v2
name: tls-terminator
description: An Ingress and Gateway API controller that batches or offloads the public-key math of TLS handshakes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
