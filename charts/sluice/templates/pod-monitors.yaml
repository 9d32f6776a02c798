{{- if .Values.podMonitor.enabled }}
{{- range list "roles" "sidecars" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "sluice.metadata" (list $ .) | nindent 2 }}
    {{- with $.Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- if eq . "roles" }}
  selector:
    matchLabels: {{- include "sluice.selector" (list $ "") | nindent 6 }}
  {{- else }}
  namespaceSelector: {any: true}
  selector: {matchExpressions: [{key: sluice.dev/inject, operator: Exists}]}
  {{- end }}
  podMetricsEndpoints: [{port: sluice-admin}]
{{- end }}
{{- end }}
