{{/*
Who may do what. docs/security.md gives the reasons, and a test holds deploy/nats.conf equal to this.
Sidecars are not here: the keeper grants each its own subjects when it connects.
*/}}
{{- define "sluice.accounts" -}}
accounts {
  SLUICE {
    {{- if .Values.nats.url }}
    jetstream: enabled
    {{- else }}
    # The keeper is told this limit, and not the server's. It counts every copy.
    jetstream: {max_file: {{ mul (include "sluice.storeBytes" .) .Values.nats.replicas }}}
    {{- end }}
    users: [
      {user: keeper, password: $KEEPER_PASSWORD, permissions: {
        publish: ["sluice.reply.*.*.keeper.>", "sluice.inbox.operator.>", "sluice.controls", "sluice.keepers", "sluice.store.>",
          "sluice.model.>", "sluice.review.>", "_INBOX.>", "$JS.API.INFO",
          "$JS.API.STREAM.*.SLUICE_LOG", "$JS.API.STREAM.MSG.GET.SLUICE_LOG", "$JS.API.DIRECT.GET.SLUICE_LOG",
          "$JS.API.STREAM.*.SLUICE_DOCUMENTS", "$JS.API.STREAM.MSG.GET.SLUICE_DOCUMENTS"]
        subscribe: ["sluice.keeper.*.*", "sluice.run.>", "sluice.admin", "sluice.keepers", "sluice.inbox.keeper.>",
          "sluice.reply.*.*.model.*", "sluice.reply.*.*.review.>", "sluice.controls", "sluice.consoles"]
      }}
      {user: operator, password: $OPERATOR_PASSWORD, permissions: {
        publish: ["sluice.admin", "sluice.review.*._operator.status.*", "sluice.model.*._operator.status.*"]
        subscribe: ["sluice.inbox.operator.>", "sluice.reply._operator.status.>"]
      }}
      {user: console, password: $CONSOLE_PASSWORD, permissions: {
        publish: ["sluice.reply.*.*.review.console.*", "sluice.consoles", "sluice.admin"]
        subscribe: ["sluice.review.console.>", "_INBOX.>", "sluice.inbox.operator.>"]
      }}
      {{- include "sluice.worker" (list "model" "sluice.model.>" "sluice.reply.*.*.model.*") | nindent 6 }}
      {{- include "sluice.approver" (list "screen" "screen") | nindent 6 }}
      {{- range $name, $_ := .Values.extraApprovers }}
      {{- include "sluice.approver" (list (print "approver-" $name) $name) | nindent 6 }}
      {{- end }}
      {{- range $name, $_ := .Values.extraModels }}
      {{- include "sluice.worker" (list (print "model-" $name) (printf "sluice.model.%s.>" $name) "sluice.reply.*.*.model.*") | nindent 6 }}
      {{- end }}
    ]
  }
  # Tokens pass through this account, which no reply subject in the other can reach.
  SLUICE_CALLOUT {
    users: [
      {user: callout, password: $CALLOUT_PASSWORD, permissions: {
        publish: ["$SYS._INBOX.>"]
        subscribe: ["$SYS.REQ.USER.AUTH"]
      }}
    ]
  }
}
authorization {
  timeout: 5
  auth_callout {
    # As `sluice issuer` writes it.
    include "../issuer/issuer.conf"
    account: SLUICE_CALLOUT
    auth_users: {{ include "sluice.users" . }}
  }
}
{{- end -}}

{{/* Three quarters of the volume, as NATS takes by default. The rest is for its own files. */}}
{{- define "sluice.storeBytes" -}}
{{- $size := .Values.nats.storage.size -}}
{{- $number := regexFind "^[0-9.]+" $size -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mulf $number (get $units (trimPrefix $number $size)) 0.75 | int64 -}}
{{- end -}}

{{/* Takes (list user approver). */}}
{{- define "sluice.approver" -}}
{{- include "sluice.worker" (list (first .) (printf "sluice.review.%s.>" (last .)) (printf "sluice.reply.*.*.review.%s.*" (last .))) -}}
{{- end -}}

{{/* Takes (list user jobs replies). */}}
{{- define "sluice.worker" -}}
{user: {{ first . }}, password: ${{ include "sluice.passwordVariable" (first .) }}, permissions: {
  publish: [{{ last . | quote }}]
  subscribe: [{{ index . 1 | quote }}, "_INBOX.>"]
}}
{{- end -}}

{{- define "sluice.natsServer" -}}
server_name: $SERVER_NAME
listen: "0.0.0.0:4222"
http: "0.0.0.0:8222"
max_payload: 8MB
jetstream {
  store_dir: "/var/lib/nats"
  # By default a write is acknowledged first, and synced up to two minutes later.
  sync_interval: always
  max_file_store: {{ include "sluice.storeBytes" . }}
}
{{- if gt (int .Values.nats.replicas) 1 }}
cluster {
  name: sluice
  listen: "0.0.0.0:6222"
  no_advertise: true
  authorization {user: route, password: $ROUTE_PASSWORD}
  routes: [{{ range until (int .Values.nats.replicas) }}{{ if . }}, {{ end }}$ROUTE_{{ . }}{{ end }}]
}
{{- end }}
include "accounts.conf"
{{- end -}}
