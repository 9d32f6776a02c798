{{- range $user, $settings := include "sluice.extras" . | fromJson }}
{{ include "sluice.deployment" (list $ $user $settings) }}
      containers:
        - name: worker
          {{- pick $settings "image" "command" "args" | toYaml | nindent 10 }}
          {{- include "sluice.container" $settings | nindent 10 }}
          env:
            - {name: NATS_USER, value: {{ $user }}}
            {{- include "sluice.secretVariable" (list $ "NATS_PASSWORD" $user) | nindent 12 }}
            - name: NATS_URL
              value: {{ include "sluice.natsUrl" $ | replace "://" "://$(NATS_USER):$(NATS_PASSWORD)@" | quote }}
            {{- with $.Values.nats.ca }}
            - {name: NATS_CA, value: {{ quote . }}}
            {{- end }}
            {{- include "sluice.env" $settings | nindent 12 }}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {}}]
{{- end }}
