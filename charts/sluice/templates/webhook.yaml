{{- if .Values.injector.enabled }}
{{- $service := printf "%s-injector" (include "sluice.name" .) -}}
{{- $tls := .Values.injector.tls -}}
{{- $ca := b64enc $tls.ca -}}
{{- if not $tls.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $service).data -}}
{{- if not $data }}
  {{- $host := printf "%s.%s.svc" $service .Release.Namespace -}}
  {{- $authority := genCA "Sluice injector" 3650 -}}
  {{- $own := genSignedCert $service nil (list $host) 3650 $authority -}}
  {{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) -}}
{{- end }}
{{- $ca = get $data "ca.crt" -}}
apiVersion: v1
kind: Secret
metadata: {{- include "sluice.metadata" (list $ "injector") | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- else if not (or $ca $tls.webhookAnnotations) }}
{{- fail "with injector.tls.existingSecret, set injector.tls.ca or injector.tls.webhookAnnotations" }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "sluice.clusterName" . }}
  labels: {{- include "sluice.selector" (list $ "injector") | nindent 4 }}
  annotations: {{ toJson $tls.webhookAnnotations }}
webhooks:
  - name: inject.sluice.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # A labelled pod never starts without its sidecar. No other pod is sent here, so none can be held up.
    failurePolicy: Fail
    objectSelector: {matchLabels: {sluice.dev/inject: "true"}}
    namespaceSelector: {{ toJson .Values.injector.namespaceSelector }}
    # A second call would undo what other webhooks had done to the sidecar.
    reinvocationPolicy: Never
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    clientConfig:
      service: {name: {{ $service }}, namespace: {{ quote .Release.Namespace }}, port: 8443, path: /inject}
      {{- with $ca }}
      caBundle: {{ . }}
      {{- end }}
{{- end }}
