# No image is published: build both with make images, and push them to a registry of yours.
image: ""       # the control plane
proxyImage: ""  # the agent and Envoy
# Of the control plane and the gateway, such as [{name: registry}]. An injected pod pulls the proxy with its own.
imagePullSecrets: []

# The installation's name. It is the value of istio.io/rev that opts a namespace in, and the name of every object here.
revision: telltale
clusterDomain: cluster.local

replicas: 2  # without autoscaling
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 5
  targetCPUUtilizationPercentage: 80
  metrics: []   # a HorizontalPodAutoscaler's, in place of the CPU target
  behavior: {}
rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
# Given limits.memory, the server collects garbage harder to stay below it.
resources:
  requests: {cpu: 250m, memory: 256Mi}
nodeSelector: {}
tolerations: []
affinity: {}
# If empty, the pods are spread over the nodes where that can be done. A constraint with no labelSelector gets that of the pods.
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
logLevel: info
# Further flags for telltale serve.
extraArgs: []

# Istio's MeshConfig.
meshConfig:
  defaultProviders:
    metrics: [prometheus]
# NAMESPACE/NAME of a ConfigMap to read in place of the above, such as istiod's istio-system/istio.
existingMeshConfigMap: ""
# NAMESPACE/NAME of a Secret with a CA to sign with, such as istiod's istio-system/istio-ca-secret. It is only read.
existingCASecret: ""
# NAMESPACE/NAME that the Service of a removed istiod had, such as istio-system/istiod. Istio's own agents are then served under
# that name, their tokens accepted, and gatewayAPI.istioClass is on. See docs/guides/migrate.md.
replaceIstiod: ""
# PEM certificates to trust, beside the public ones, when fetching a JWT issuer's keys. Try --set-file jwksCA=ca.pem.
jwksCA: ""

injection:
  nativeSidecars: true
  # Also answer to istio-injection=enabled and sidecar.istio.io/inject=true. Leave it off while istiod runs.
  default: false
  # Of a proxy whose pod sets none. If empty, it asks for 100m and 128Mi, and is limited to 2 and 1Gi.
  resources: {}

# A DaemonSet sets up capture, so that injected pods meet the Pod Security level restricted. See docs/cni.md.
cni:
  enabled: false
  namespace: ""  # the release's if empty; it must exist, and allow the level privileged
  # The container runtime's folders on each node: of CNI config, of plugins, and of the pods' network namespaces.
  confDir: /etc/cni/net.d
  binDir: /opt/cni/bin
  netnsDir: /var/run/netns
  # It must run wherever an injected pod may.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  priorityClassName: system-node-critical
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 10m, memory: 64Mi}

# For the Prometheus Operator. Without it, load files/alerts.yaml, and scrape by the pods' prometheus.io annotations.
monitoring:
  alerts: false       # a PrometheusRule
  podMonitors: false  # of the control plane, and of every proxy
  labels: {}          # what your Prometheus selects those by

validation:
  # Refuse broken Istio objects, and write status, in every namespace. Otherwise those that have not opted in get only warnings.
  allNamespaces: false
  # With Fail, no Istio object can be changed there while every replica is down.
  failurePolicy: Fail

# The Gateway API. Where its CRDs are installed, the chart makes a GatewayClass with the name of the revision.
gatewayAPI:
  # Make a Deployment, a Service and a ServiceAccount for each Gateway. The control plane then has the right to write those everywhere.
  deploy: true
  # Also serve the class istio. Leave it off while istiod runs.
  istioClass: false
  # Strategic merge patches of what is made for every Gateway of our class, such as {deployment: {spec: {replicas: 2}}}.
  # The keys are deployment, service, serviceAccount, horizontalPodAutoscaler and podDisruptionBudget.
  defaults: {}

# A gateway for Istio's own kind Gateway.
gateway:
  enabled: false
  name: telltale-ingress
  namespace: ""  # the release's if empty; it must exist, and match any discoverySelectors
  # From here to podAnnotations, as for the control plane.
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 5, targetCPUUtilizationPercentage: 80, metrics: [], behavior: {}}
  rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # How long a pod that is stopping may go on with the requests that it has. It leaves sooner once it is idle.
  terminationGracePeriodSeconds: 30
  # What a Gateway's selector must match.
  labels: {istio: telltale-ingress}
  serviceType: LoadBalancer
  # How a cloud's load balancer is set up, such as to keep it off the internet.
  serviceAnnotations: {}
  # Local keeps the client's address, which policies by ipBlocks need. If empty, it is Cluster.
  externalTrafficPolicy: ""
  # A port of the Service that leads to /healthz/ready, for a load balancer's health check. Istio's is 15021, and 0 is none.
  statusPort: 0
  ports:
  - {name: http, port: 80, targetPort: 8080}
  - {name: https, port: 443, targetPort: 8443}
  # The Secrets of its namespace that it may be given, by credentialName.
  credentials: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
