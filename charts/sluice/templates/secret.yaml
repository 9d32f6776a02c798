{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "sluice.secretName" .)).data | default dict -}}
apiVersion: v1
kind: Secret
metadata: {{- include "sluice.metadata" (list $ "generated") | nindent 2 }}
data:
  {{- range concat (include "sluice.users" . | fromJsonArray) (list "route" "callout-seed" "console-token") }}
  {{- /* NATS reads a variable that starts with a digit as a number. */}}
  {{ . }}: {{ get $kept . | default (print "s" (randAlphaNum 43) | b64enc) | quote }}
  {{- end }}
{{- end }}
