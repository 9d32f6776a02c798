# The identity and the settings that the other manifests here share. They are for clusters without the
# injector, and expect the chart as the release `sluice` in the namespace `sluice`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: triage}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: triage-sluice}
data:
  sluice.yaml: |
    # These only name the subjects to use. NATS refuses any but those of the pod's service account.
    namespace: ${POD_NAMESPACE}
    agent: triage
    listen: 127.0.0.1:8642
    # The kubelet probes the pod's address.
    admin: 0.0.0.0:9642
    nats: {url: "nats://sluice-nats.sluice.svc.cluster.local:4222", tokenFile: nats-token}
    servers:
      docs: {url: "http://docs:3000/mcp", sampling: auto}
    # By the name that it has in the chart's `config.models`.
    models:
      small: {provider: external}
