controller:
  extraArgs: {}
  configAnnotations: {}
  ingressClassResource:
    annotations: {}
