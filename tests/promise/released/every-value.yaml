# Each value of the released chart, set to something other than its default.
image: {repository: registry.test/proxy, tag: pinned, pullPolicy: Always, pullSecrets: [pull-secret]}
replicas: 7
workers: 3
ingressClass: {create: true, name: edge, default: true, controller: tls-terminator.io/edge}
watchNamespace: shop
defaultCertificate: shop/fallback
allowExternalNames: true
publishAddresses: [192.0.2.1]
acceptProxy: [10.1.0.0/16]
trustedProxies: [10.2.0.0/16]
hsts: max-age=600
accessLog: true
logFormat: json
extraArgs: [--log-level=warn]
extraEnv: [{name: EXTRA_VARIABLE, value: set}]
drain: {delaySeconds: 11, timeoutSeconds: 22}
service:
  type: LoadBalancer
  annotations: {service-annotation: set}
  httpPort: 81
  httpsPort: 444
  externalTrafficPolicy: Cluster
  loadBalancerClass: balancer.test/class
  loadBalancerSourceRanges: [10.3.0.0/16]
resources: {requests: {cpu: 321m, memory: 123Mi}}
disruptionBudget: {enabled: true, maxUnavailable: 4}
autoscaling: {enabled: true, minReplicas: 5, maxReplicas: 6, targetCPUUtilizationPercentage: 55}
serviceMonitor: {enabled: true, interval: 17s, labels: {monitor-label: set}}
qat: {enabled: true, resourceName: qat.intel.com/generic, devices: 2, runAsRoot: false}
podAnnotations: {pod-annotation: set}
podLabels: {pod-label: set}
nodeSelector: {node-label: set}
tolerations: [{key: tolerated-taint, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: wanted-label, operator: Exists}]}]
priorityClassName: urgent
