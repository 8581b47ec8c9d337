# The chart's values under scripts/conformance.sh. No load balancer needs time to add or drop a pod.
minReadySeconds: 0
drain:
  delaySeconds: 0
  timeoutSeconds: 1
# The suite looks for a Gateway's infrastructure labels in the Gateway's own namespace.
gateway:
  aliases: true
