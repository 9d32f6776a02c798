{{- $name := printf "%s-nats" (include "sluice.name" .) -}}
{{- $own := list $ "nats" -}}
{{- $nats := .Values.nats -}}
{{- $files := dict "accounts.conf" (include "sluice.accounts" .) "nats.conf" (include "sluice.natsServer" .) -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sluice.metadata" $own | nindent 2 }}
data: {{- toYaml $files | nindent 2 }}
{{- if not $nats.url }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sluice.metadata" $own | nindent 2 }}
spec:
  selector: {{- include "sluice.selector" $own | nindent 4 }}
  ports: [{name: nats, port: 4222, appProtocol: tcp}]
---
apiVersion: v1
kind: Service
metadata: {{- include "sluice.metadata" (list $ "nats-routes") | nindent 2 }}
spec:
  clusterIP: None
  # A server is not ready until it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "sluice.selector" $own | nindent 4 }}
  ports: [{name: routes, port: 6222, appProtocol: tcp}]
{{ include "sluice.disruptionBudget" $own }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "sluice.metadata" $own | nindent 2 }}
spec:
  serviceName: {{ $name }}-routes
  replicas: {{ $nats.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "sluice.selector" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sluice.selector" $own | nindent 8 }}
      annotations:
        checksum/config: {{ toJson $files | sha256sum | quote }}
        {{- with $nats.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "sluice.pod" (append $own $nats) | nindent 6 }}
      initContainers:
        # Helm cannot work out the public half of the keeper's key.
        - name: issuer
          image: {{ include "sluice.image" . | quote }}
          command: [sluice, issuer, /etc/sluice-callout/seed, --out, /etc/nats/issuer/issuer.conf]
          {{- include "sluice.container" $nats | nindent 10 }}
          volumeMounts:
            - {name: seed, mountPath: /etc/sluice-callout, readOnly: true}
            - {name: issuer, mountPath: /etc/nats/issuer}
      containers:
        - name: nats
          image: {{ quote $nats.image }}
          command: [nats-server, --config, /etc/nats/config/nats.conf]
          {{- include "sluice.container" $nats | nindent 10 }}
          env:
            - {name: SERVER_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- range $user := append (include "sluice.users" . | fromJsonArray) "route" }}
            {{- include "sluice.secretVariable" (list $ (include "sluice.passwordVariable" $user) $user) | nindent 12 }}
            {{- end }}
            {{- range until (int $nats.replicas) }}
            - name: ROUTE_{{ . }}
              value: '"nats://route:$(ROUTE_PASSWORD)@{{ $name }}-{{ . }}.{{ $name }}-routes.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}:6222"'
            {{- end }}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: routes, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # Has it caught up; is it alive; can it take clients.
          startupProbe: {httpGet: {path: /healthz, port: 8222}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 300}
          livenessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: 8222}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: "/healthz?js-server-only=true", port: 8222}, periodSeconds: 5, timeoutSeconds: 5}
          volumeMounts:
            - {name: config, mountPath: /etc/nats/config, readOnly: true}
            - {name: issuer, mountPath: /etc/nats/issuer, readOnly: true}
            - {name: store, mountPath: /var/lib/nats}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: issuer, emptyDir: {}}
        - name: seed
          secret: {secretName: {{ include "sluice.secretName" . | quote }}, items: [{key: callout-seed, path: seed}]}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $nats.storage.size }}}}
        {{- with $nats.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- end }}
