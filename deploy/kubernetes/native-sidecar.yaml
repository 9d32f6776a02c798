# Needs agent.yaml. The sidecar is ready before the agent starts, and stops after it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: native-sidecar}
spec:
  selector: {matchLabels: {app: native-sidecar}}
  template:
    metadata:
      # `manual` lets the pod through the chart's NetworkPolicy, and is nothing to the injector.
      labels: {app: native-sidecar, sluice.dev/inject: manual}
    spec:
      serviceAccountName: triage
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: sluice
          image: localhost/sluice:0.1.0 # yours, from scripts/image
          restartPolicy: Always
          command: [sluice, proxy, -c, /etc/sluice/sluice.yaml]
          env: [{name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
          ports: [{name: sluice-admin, containerPort: 9642}]
          startupProbe: {httpGet: {path: /readyz, port: 9642}, periodSeconds: 1, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: 9642}, timeoutSeconds: 5}
          resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 1Gi}}
          volumeMounts: [{name: sluice, mountPath: /etc/sluice, readOnly: true}]
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      containers:
        - name: agent
          image: localhost/agent # yours
          env: [{name: SLUICE_URL, value: "http://127.0.0.1:8642"}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumes:
        - name: sluice
          projected:
            sources:
              - configMap: {name: triage-sluice}
              - serviceAccountToken: {audience: sluice, expirationSeconds: 600, path: nats-token}
