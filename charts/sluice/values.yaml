image:
  # Required. No image is published: build one with scripts/image, and push it to your registry.
  repository: ""
  # Default: the chart's appVersion. A digest (sha256:...) wins over a tag.
  tag: ""
  digest: ""
  # Names of Secrets. Each agent's namespace needs them too.
  pullSecrets: []

# The Sluice file, as it is. The chart adds `callout`, `injector`, the login under `nats`, and the
# console's address. Helm sorts keys, so with several models say which is meant in `defaults.models`.
config: {}
# Files to put beside it, by name, such as the one that `policyFile` names.
files: {}

# A Secret of your own, in place of the generated one, for tools that render without a cluster.
# docs/kubernetes.md lists its keys.
existingSecret: ""

identity:
  # What sidecars' tokens are issued for. Give each release in a cluster its own.
  audience: sluice
  # How long a sidecar's connection lasts before its token is reviewed again.
  lease: 1h

# Each role also takes:
#   secrets: [name]     Secrets whose keys become variables of this role alone
#   env: {NAME: value}
#   autoscaling: {minReplicas: 2, maxReplicas: 10, cpuPercent: 70}     in place of `replicas`
#   podAnnotations, nodeSelector, tolerations, affinity, priorityClassName
keeper:
  # One leads, and the others stand by. All of them admit sidecars to NATS.
  replicas: 2
  resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 1Gi}}

# Runs when `config.models` has a model for it to call. Provider keys go in `secrets`, whose keys are also files
# under /etc/sluice-secrets/<name>/. For a cloud's workload identity it takes `serviceAccountName` and `podLabels`.
model:
  replicas: 2
  resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 1Gi}}

screen:
  enabled: true
  replicas: 2
  resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}

# With no `config.console.users`, it has one user, `admin`, with a generated token.
console:
  enabled: true
  replicas: 1
  resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}

injector:
  enabled: true
  # Labelled pods cannot be created while none is ready.
  replicas: 2
  resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 256Mi}}
  # Labelled pods in other namespaces get no sidecar.
  namespaceSelector: {}
  tls:
    # A kubernetes.io/tls Secret for <release>-injector.<namespace>.svc. Default: one is generated.
    existingSecret: ""
    # Its CA, as PEM; or have an annotation on the webhook bring it, as cert-manager's does.
    ca: ""
    webhookAnnotations: {}

# What the injector adds to each labelled pod. In it and in each role, Sluice's limits.memory is half of the
# container's memory limit, unless `config` sets it.
sidecar:
  resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 1Gi}}
  env: {}

# Your own workers, by name. Each takes `image`, `command`, `args`, `replicas`, `resources` and the
# keys of `model`, and gets NATS_URL with a login that is good for its own name alone.
extraApprovers: {}
# The same, for models with `provider: external`.
extraModels: {}

nats:
  # Your own NATS, in place of the bundled one. It must include accounts.conf from the ConfigMap
  # <release>-nats, and the name must resolve from every agent's namespace.
  url: ""
  # PEM certificates to trust for it. Setting this requires TLS.
  ca: ""
  image: nats:2.15.1-alpine
  # 1 or 3. Choose before installing: a lone server's streams do not move into a cluster.
  replicas: 1
  storage:
    # The store may fill three quarters of it.
    size: 10Gi
    # Default: the cluster's.
    className: ""
  resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}

networkPolicy:
  enabled: true
  # Who may reach the console, as NetworkPolicy peers. `kubectl port-forward` needs none.
  consoleFrom: []
  # Who may scrape metrics. Default: every pod.
  metricsFrom: [{namespaceSelector: {}}]
  # Who may call the webhook. Default: anyone, since the API server's address differs between clusters.
  injectorFrom: []

# Scrapes every role, and the sidecars in all namespaces. Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}

# The alerts of docs/metrics.md. Needs the Prometheus Operator.
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap with the dashboard, and the label by which Grafana's sidecar finds it.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

clusterDomain: cluster.local
