image:
  # Build deploy/Dockerfile, and push it where the cluster can pull it.
  repository: tls-terminator
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Ignored when autoscaling is on.
replicas: 2
# Threads in each replica.
workers: 2

ingressClass:
  create: true
  name: tls-terminator
  # Also serve Ingresses that name no class.
  default: false
  # Two installations in one cluster need a name and a controller each.
  controller: tls-terminator.io/ingress

# Serve this namespace only, and get no rights in any other. Empty is all.
watchNamespace: ""
# NAMESPACE/NAME of the TLS Secret for names that have no other. Empty is a self-signed certificate.
defaultCertificate: ""
# With these, whoever can write an Ingress can expose any address that the controller can reach.
allowExternalNames: false
# For the status of Ingresses. Empty is the Service's addresses.
publishAddresses: []
# Networks of load balancers that send a PROXY protocol header.
acceptProxy: []
# Networks of proxies whose X-Forwarded-* headers are believed.
trustedProxies: []
# A Strict-Transport-Security value, such as max-age=31536000.
hsts: ""
accessLog: false
logFormat: text
extraArgs: []
extraEnv: []

drain:
  # A stopping pod goes on accepting for this long, while load balancers learn that it is leaving.
  delaySeconds: 15
  # Then open connections get this long.
  timeoutSeconds: 30

service:
  type: LoadBalancer
  annotations: {}
  httpPort: 80
  httpsPort: 443
  # Local keeps the client's address, which source ranges depend on.
  externalTrafficPolicy: Local
  loadBalancerClass: ""
  loadBalancerSourceRanges: []

resources:
  requests:
    cpu: 200m
    memory: 128Mi

disruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # Of the CPU request.
  targetCPUUtilizationPercentage: 70

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Needs Intel's QAT device plugin, and a namespace at Pod Security level privileged, for IPC_LOCK.
qat:
  enabled: false
  # As `kubectl describe node` lists it: cy, asym, sym, dc, asym-dc, sym-dc or, on a virtual machine, generic.
  resourceName: qat.intel.com/cy
  # Virtual functions for each replica.
  devices: 1
  # Several kinds at once, in place of the two values above: {qat.intel.com/asym: 2, qat.intel.com/dc: 1}.
  resources: {}
  # An added capability takes effect only for root. Turn this off if the container runtime raises the
  # memlock limit itself and hands devices to the pod's user.
  runAsRoot: true

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
