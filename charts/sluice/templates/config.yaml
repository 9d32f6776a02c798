{{- $config := include "sluice.config" . -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sluice.metadata" (list $ "config") | nindent 2 }}
data:
  sluice.yaml: | {{- $config | nindent 4 }}
  {{- /* `sluice status` offers jobs to find the workers, as an agent that no service account can be. */}}
  {{- $operator := dict "namespace" "_operator" "agent" "status" "nats" (dict "user" "operator" "password" "${OPERATOR_PASSWORD}") }}
  operator.yaml: | {{- mergeOverwrite (fromYaml $config) $operator | toYaml | nindent 4 }}
  {{- with .Values.nats.ca }}
  nats-ca.pem: {{ quote . }}
  {{- end }}
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ quote $text }}
  {{- end }}
