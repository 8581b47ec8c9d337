apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /run/node/volumes
# Only the node's own network reaches it.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# There are no cgroups, and so no resource limits.
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
# The host's disk is not the kubelet's to manage, and an image that it collected could not be pulled again.
localStorageCapacityIsolation: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
# There is no DNS.
resolvConf: ""
# A node reports that it is ready at this interval.
nodeStatusUpdateFrequency: 2s
