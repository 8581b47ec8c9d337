image:
  # Build deploy/Dockerfile, and push it where the cluster can pull it.
  repository: tls-terminator
  # Empty is the chart's appVersion.
  tag: ""
  # Such as sha256:0123…. It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Or DaemonSet, for one pod on each node.
kind: Deployment
# Ignored for a DaemonSet, and when autoscaling is on.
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
  # Also serve this class of another controller, such as nginx, and go on when its IngressClass is deleted.
  # Separate several with commas.
  adopt: ""

# NAMESPACE/NAME of a ConfigMap of defaults and guards, in ingress-nginx's format. It must exist.
configMap: ""
# Read the ConfigMaps that annotations name. It needs the right to read them wherever Ingresses are served.
watchConfigMaps: true
tcpServices:
  # NAMESPACE/NAME of ingress-nginx's tcp-services ConfigMap.
  configMap: ""
  # Those of its ports that the Service and the pods expose, such as [5432].
  ports: []

gateway:
  # Serve the Gateway API whenever the cluster has its CRDs. Off also drops the rights that it needs.
  enabled: true
  # The GatewayClass, which the chart creates if the CRDs are there, and its controllerName. Empty is tls-terminator and
  # tls-terminator.io/gateway. With watchNamespace or another ingressClass.controller the cluster may hold several
  # installations, and empty is then a name of this release's own.
  className: ""
  controllerName: ""
  # Each Gateway gets a Service of this type, in the release's namespace. The values under `service` do not apply to it.
  serviceType: LoadBalancer
  # Also put an ExternalName Service beside each Gateway. It needs the right to write Services wherever Gateways are served.
  aliases: false

# Serve this namespace only, and get no rights in any other. Empty is all.
watchNamespace: ""
# NAMESPACE/NAME of the TLS Secret for names that have no other. Empty is a self-signed certificate.
defaultCertificate: ""
# NAMESPACE/NAME of the Service for requests that match nothing. Empty answers 404.
defaultBackend: ""
# Honour the annotation ssl-passthrough. ingress-nginx does only with --enable-ssl-passthrough.
sslPassthrough: true
# With these, whoever can write an Ingress can expose any address that the controller can reach.
allowExternalNames: false
# Write the address to the status of Ingresses, which external-dns follows. Turn it off while another controller does.
publishStatus: true
# Empty is the Service's addresses. It is the nodes' for a NodePort Service, and for a ClusterIP one with the node's ports.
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
extraVolumes: []
extraVolumeMounts: []

# A new pod must be ready for this long, and so be in the load balancer, before an old one stops.
minReadySeconds: 10
# Empty starts a new pod before an old one stops; with the node's ports, it replaces one pod at a time.
updateStrategy: {}

drain:
  # A stopping pod goes on accepting for this long, while load balancers learn that it is leaving.
  delaySeconds: 15
  # Then open connections get this long.
  timeoutSeconds: 30

service:
  type: LoadBalancer
  annotations: {}
  labels: {}
  httpPort: 80
  httpsPort: 443
  # Local keeps the client's address, which source ranges depend on.
  externalTrafficPolicy: Local
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  loadBalancerIP: ""
  # Off suits a load balancer that sends straight to pods.
  allocateLoadBalancerNodePorts: true
  # For these ports, 0 lets Kubernetes choose.
  nodePorts:
    http: 0
    https: 0
    # By port of tcpServices, such as {"5432": 30432}.
    tcp: {}
  healthCheckNodePort: 0
  clusterIP: ""
  externalIPs: []
  # PreferDualStack or RequireDualStack for both IPv4 and IPv6. Empty is the cluster's first family.
  ipFamilyPolicy: ""
  ipFamilies: []

# Have the node forward these ports of its own to the pod.
hostPort:
  enabled: false
  ports:
    http: 80
    https: 443
# Listen on hostPort.ports in the node's own network. For a port below 1024 the pod runs as root,
# with NET_BIND_SERVICE as its only capability. Each port of a Gateway also takes one of the node's, from 20000 to 29999.
hostNetwork: false
# Health checks and metrics. With hostNetwork, whoever reaches the node reaches this.
adminPort: 9090

serviceAccount:
  annotations: {}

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
# Empty prefers different nodes. An entry with no labelSelector selects this release's pods.
topologySpreadConstraints: []
# Each field replaces the chart's own, and null removes it: {runAsUser: null, runAsGroup: null} suits OpenShift.
podSecurityContext: {}
containerSecurityContext: {}
