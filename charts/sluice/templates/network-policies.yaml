{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $ours := dict "podSelector" (dict "matchLabels" (include "sluice.selector" (list $ "") | fromYaml)) -}}
{{- $agents := dict "namespaceSelector" $.Values.injector.namespaceSelector "podSelector" (dict "matchExpressions" (list (dict "key" "sluice.dev/inject" "operator" "Exists"))) -}}
{{- $servers := dict "podSelector" (dict "matchLabels" (include "sluice.selector" (list $ "nats") | fromYaml)) -}}
{{- /* The first selects every pod of the release, and so closes each port that no other opens. */ -}}
{{- include "sluice.networkPolicy" (list $ "" (ternary (list (list 9642 .metricsFrom)) list (not (empty .metricsFrom)))) }}
{{- if not $.Values.nats.url }}
{{- include "sluice.networkPolicy" (list $ "nats" (list (list 4222 (list $ours $agents)) (list 6222 (list $servers)))) }}
{{- end }}
{{- if $.Values.injector.enabled }}
{{- include "sluice.networkPolicy" (list $ "injector" (list (list 8443 .injectorFrom))) }}
{{- end }}
{{- if and $.Values.console.enabled .consoleFrom }}
{{- include "sluice.networkPolicy" (list $ "console" (list (list 8643 .consoleFrom))) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Takes (list $ component (list (list port peers) ...)). No peers means anyone. */ -}}
{{- define "sluice.networkPolicy" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "sluice.metadata" (list (first .) (index . 1 | default "all")) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "sluice.selector" (initial .) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range last . }}
    - ports: [{port: {{ first . }}}]
      {{- with last . }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
