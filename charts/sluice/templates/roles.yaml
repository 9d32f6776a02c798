{{- $name := include "sluice.name" . -}}
{{- $ports := dict "console" 8643 "injector" 8443 -}}
{{- range $role, $settings := include "sluice.roles" . | fromJson }}
{{ include "sluice.deployment" (list $ $role $settings) }}
      {{- if eq $role "keeper" }}
      serviceAccountName: {{ $name }}-keeper
      {{- end }}
      # Sluice drains for 20 s.
      terminationGracePeriodSeconds: 30
      containers:
        - name: {{ $role }}
          image: {{ include "sluice.image" $ | quote }}
          command: [sluice, serve, {{ $role }}, -c, /etc/sluice/sluice.yaml, --admin, "0.0.0.0:9642"]
          {{- include "sluice.container" $settings | nindent 10 }}
          env:
            {{- if dig "resources" "limits" "memory" "" $settings }}
            # limits.memory is half of it, unless config sets that.
            - {name: SLUICE_CONTAINER_MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
            {{- end }}
            {{- if ne $role "injector" }}
            - {name: NATS_USER, value: {{ $role }}}
            {{- include "sluice.secretVariable" (list $ "NATS_PASSWORD" $role) | nindent 12 }}
            {{- end }}
            {{- if eq $role "keeper" }}
            {{- include "sluice.secretVariable" (list $ "CALLOUT_PASSWORD" "callout") | nindent 12 }}
            # For `kubectl exec ... sluice status` and the like.
            - {name: SLUICE_CONFIG, value: /etc/sluice/operator.yaml}
            {{- include "sluice.secretVariable" (list $ "OPERATOR_PASSWORD" "operator") | nindent 12 }}
            {{- end }}
            {{- if and (eq $role "console") (include "sluice.hasGeneratedLogin" $) }}
            {{- include "sluice.secretVariable" (list $ "CONSOLE_TOKEN" "console-token") | nindent 12 }}
            {{- end }}
            {{- include "sluice.env" $settings | nindent 12 }}
          ports:
            - {name: sluice-admin, containerPort: 9642}
            {{- with get $ports $role }}
            - {name: {{ $role }}, containerPort: {{ . }}}
            {{- end }}
          # A restart does not bring the broker back, so only readiness depends on it.
          startupProbe: {httpGet: {path: /healthz, port: 9642}, periodSeconds: 1, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: 9642}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: 9642}, periodSeconds: 5, timeoutSeconds: 5}
          volumeMounts:
            - {name: config, mountPath: /etc/sluice, readOnly: true}
            {{- if eq $role "keeper" }}
            - {name: seed, mountPath: /etc/sluice-callout, readOnly: true}
            {{- else if eq $role "injector" }}
            - {name: tls, mountPath: /etc/sluice-tls, readOnly: true}
            {{- else if eq $role "model" }}
            {{- /* For apiKeyFile: a file follows its Secret, and a variable does not. */}}
            {{- range $index, $secret := $settings.secrets }}
            - {name: secret-{{ $index }}, mountPath: {{ print "/etc/sluice-secrets/" $secret | quote }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-config}}
        {{- if eq $role "keeper" }}
        - name: seed
          secret: {secretName: {{ include "sluice.secretName" $ | quote }}, items: [{key: callout-seed, path: seed}]}
        {{- else if eq $role "injector" }}
        - name: tls
          secret: {secretName: {{ $settings.tls.existingSecret | default (print $name "-injector") | quote }}}
        {{- else if eq $role "model" }}
        {{- range $index, $secret := $settings.secrets }}
        - {name: secret-{{ $index }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- end }}
{{- with get $ports $role }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sluice.metadata" (list $ $role) | nindent 2 }}
spec:
  selector: {{- include "sluice.selector" (list $ $role) | nindent 4 }}
  ports: [{name: {{ ternary "https" "http" (eq $role "injector") }}, port: {{ . }}}]
{{- end }}
{{- end }}
