{{/* The roles that run, as {"keeper": settings, ...}. */}}
{{- define "sluice.roles" -}}
{{- $roles := dict "keeper" .Values.keeper -}}
{{- range .Values.config.models -}}
  {{- if not (has (lower (toString .provider)) (list "external" "agent" "envelope" "server")) }}{{ $_ := set $roles "model" $.Values.model }}{{ end -}}
{{- end -}}
{{- range $role, $settings := pick .Values "screen" "console" "injector" -}}
  {{- if $settings.enabled }}{{ $_ := set $roles $role $settings }}{{ end -}}
{{- end -}}
{{- toJson $roles -}}
{{- end -}}

{{/* The user's own workers, as {"approver-NAME": settings, "model-NAME": settings}. */}}
{{- define "sluice.extras" -}}
{{- $extras := dict -}}
{{- range $name, $settings := .Values.extraApprovers }}{{ $_ := set $extras (print "approver-" $name) $settings }}{{ end -}}
{{- range $name, $settings := .Values.extraModels }}{{ $_ := set $extras (print "model-" $name) $settings }}{{ end -}}
{{- toJson $extras -}}
{{- end -}}

{{/* Every NATS user that has a password, as a list. */}}
{{- define "sluice.users" -}}
{{- concat (list "keeper" "callout" "operator" "model" "screen" "console") (include "sluice.extras" . | fromJson | keys | sortAlpha) | toJson -}}
{{- end -}}

{{- define "sluice.passwordVariable" -}}
{{ upper . | replace "-" "_" }}_PASSWORD
{{- end -}}

{{- define "sluice.hasGeneratedLogin" -}}
{{- if and .Values.console.enabled (not (.Values.config.console).users) (not (.Values.config.console).identity) }}true{{ end -}}
{{- end -}}

{{/* The Sluice file of every role. */}}
{{- define "sluice.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- include "sluice.checkModels" $config -}}
{{- include "sluice.checkSupplies" .Values -}}
{{- $wiring := include "sluice.wiring" . | fromYaml -}}
{{- toYaml (mergeOverwrite $config $wiring) -}}
{{- end -}}

{{- define "sluice.wiring" -}}
nats:
  url: {{ include "sluice.natsUrl" . | quote }}
  user: ${NATS_USER}
  password: ${NATS_PASSWORD}
  {{- if .Values.nats.ca }}
  caFile: nats-ca.pem
  {{- end }}
callout:
  user: callout
  password: ${CALLOUT_PASSWORD}
  account: SLUICE
  seedFile: /etc/sluice-callout/seed
  audience: {{ quote .Values.identity.audience }}
  lease: {{ quote .Values.identity.lease }}
  apiServer: https://${KUBERNETES_SERVICE_HOST}:${KUBERNETES_SERVICE_PORT}
  tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
  caFile: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
{{- if .Values.injector.enabled }}
injector:
  listen: 0.0.0.0:8443
  certFile: /etc/sluice-tls/tls.crt
  keyFile: /etc/sluice-tls/tls.key
  audience: {{ quote .Values.identity.audience }}
  image: {{ include "sluice.image" . | quote }}
  imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
  resources: {{ .Values.sidecar.resources | default dict | toJson }}
  env: {{ .Values.sidecar.env | default dict | toJson }}
{{- end }}
{{- if .Values.console.enabled }}
console:
  listen: 0.0.0.0:8643
  {{- if include "sluice.hasGeneratedLogin" . }}
  users: {admin: {token: "${CONSOLE_TOKEN}", role: admin}}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "sluice.checkModels" -}}
{{- range $name, $model := .models -}}
  {{- if and $model.apiKey (not (regexMatch `^\$\{\w+\}$` (toString $model.apiKey))) -}}
    {{- fail (printf "config.models.%s.apiKey would be in a ConfigMap that every role reads: write ${VAR}, and name a Secret that has VAR in model.secrets" $name) -}}
  {{- end -}}
{{- end -}}
{{- if and (gt (len (.models | default dict)) 1) (not (.defaults).models) -}}
  {{- fail "set config.defaults.models: Helm sorts keys, so the first model that you wrote is not known" -}}
{{- end -}}
{{- end -}}

{{/* Without these a role would not start, and `helm install --wait` would only time out. */}}
{{- define "sluice.checkSupplies" -}}
{{- $policy := .config.policyFile | default "" | toString | trimPrefix "./" -}}
{{- if and $policy (not (contains "/" $policy)) (not (hasKey .files $policy)) -}}
  {{- fail (printf "config.policyFile is %s: put its text under that name in files" $policy) -}}
{{- end -}}
{{- /* An annotation may have another webhook bring the key. */ -}}
{{- $hasKeys := or .model.secrets .model.env .model.podAnnotations -}}
{{- range $name, $model := .config.models -}}
  {{- $isHosted := and (not $model.baseUrl) (has (lower (toString $model.provider)) (list "openai" "anthropic" "gemini")) -}}
  {{- if and (or $model.apiKey $isHosted) (not $hasKeys) -}}
    {{- fail (printf "config.models.%s needs a key: name a Secret that has it in model.secrets" $name) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
