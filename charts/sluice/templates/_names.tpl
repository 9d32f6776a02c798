{{/* Short enough to leave room for the longest suffix in a StatefulSet's labels. */}}
{{- define "sluice.name" -}}
{{- ternary .Release.Name (printf "%s-sluice" .Release.Name) (contains "sluice" .Release.Name) | trunc 30 | trimSuffix "-" -}}
{{- end -}}

{{/* These two take (list $ component). */}}
{{- define "sluice.selector" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "sluice.metadata" -}}
{{- $ := first . -}}
name: {{ include "sluice.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "sluice.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
{{- end -}}

{{/* For what belongs to no namespace, and so must not clash with another release's. */}}
{{- define "sluice.clusterName" -}}
{{ include "sluice.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "sluice.image" -}}
{{- with .Values.image -}}
{{- if regexMatch `[:@][^/]*$` .repository }}{{ fail "image.repository has a tag or a digest: put that in image.tag or image.digest" }}{{ end -}}
{{- required "set image.repository: build the image with scripts/image, and push it to your registry" .repository -}}
{{- if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "sluice.secretName" -}}
{{- .Values.existingSecret | default (printf "%s-generated" (include "sluice.name" .)) -}}
{{- end -}}

{{/* Takes (list $ variable key). */}}
{{- define "sluice.secretVariable" -}}
- name: {{ index . 1 }}
  valueFrom: {secretKeyRef: {name: {{ include "sluice.secretName" (first .) | quote }}, key: {{ last . }}}}
{{- end -}}

{{- define "sluice.natsUrl" -}}
{{- .Values.nats.url | default (printf "nats://%s-nats.%s.svc.%s:4222" (include "sluice.name" .) .Release.Namespace .Values.clusterDomain) -}}
{{- end -}}
