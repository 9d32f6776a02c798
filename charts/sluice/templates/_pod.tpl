{{/* What all pods share. Takes (list $ component settings). */}}
{{- define "sluice.pod" -}}
{{- $ := first . -}}
# A Service's name could otherwise set one of Sluice's own variables.
enableServiceLinks: false
automountServiceAccountToken: {{ eq (index . 1) "keeper" }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "sluice.selector" (initial .) | nindent 8 }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with pick (last .) "serviceAccountName" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* What all containers share. Takes the component's settings. */}}
{{- define "sluice.container" -}}
resources: {{ .resources | default dict | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- with .secrets }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "sluice.env" -}}
{{- range $name, $value := .env }}
- {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- end -}}

{{/*
A Deployment as far as its pod's containers, after its disruption budget and autoscaler.
Takes (list $ component settings).
*/}}
{{- define "sluice.deployment" -}}
{{- $ := first . -}}
{{- $own := initial . -}}
{{- $settings := last . -}}
{{ include "sluice.disruptionBudget" $own }}
{{- with $settings.autoscaling }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "sluice.metadata" $own | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "sluice.name" $ }}-{{ last $own }}}
  minReplicas: {{ .minReplicas | default 2 }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ .cpuPercent | default 70 }}}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sluice.metadata" $own | nindent 2 }}
spec:
  {{- if not $settings.autoscaling }}
  replicas: {{ dig "replicas" 1 $settings }}
  {{- end }}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "sluice.selector" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "sluice.selector" $own | fromYaml) ($settings.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- /* A reload would keep quiet about a faulty file, and could come after the first agent's restart. */}}
        checksum/config: {{ list (include "sluice.config" $) $.Values.files $.Values.nats.ca | toJson | sha256sum | quote }}
        {{- with $settings.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "sluice.pod" . | nindent 6 }}
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "sluice.disruptionBudget" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sluice.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sluice.selector" . | nindent 6 }}
{{- end -}}
