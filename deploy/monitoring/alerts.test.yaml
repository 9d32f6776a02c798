# promtool test rules deploy/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: "SluiceDown: another program's target does not count"
    input_series:
      - {series: 'up{instance="a"}', values: 1 0x20}
      - {series: 'sluice_build_info{instance="a"}', values: 1 stale}
      - {series: 'up{instance="b"}', values: 1x20}
      - {series: 'sluice_build_info{instance="b"}', values: 1x20}
      - {series: 'up{instance="other"}', values: 0x20}
    alert_rule_test:
      - {alertname: SluiceDown, eval_time: 4m, exp_alerts: []}
      - alertname: SluiceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "Sluice at a cannot be scraped."
              runbook: Read its log; if it is a proxy, its agent has lost its MCP servers.

  - name: "SluiceBrokerUnreachable: a reconnection does not count"
    input_series:
      - {series: 'sluice_broker_connected{instance="a"}', values: 1 0x10}
      - {series: 'sluice_broker_connected{instance="b"}', values: 1 1 1 1 0 0 1}
    alert_rule_test:
      - {alertname: SluiceBrokerUnreachable, eval_time: 2m, exp_alerts: []}
      - alertname: SluiceBrokerUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "Sluice at a is not connected to NATS."
              runbook: Run `sluice check --connect`; sampling is refused meanwhile, and tool calls go on.

  - name: "SluiceKeeperUnreachable: a lost broker has its own alert"
    input_series:
      - {series: 'sluice_keeper_reachable{instance="a"}', values: 1 0x10}
      - {series: 'sluice_broker_connected{instance="a"}', values: 1x10}
      - {series: 'sluice_keeper_reachable{instance="b"}', values: 0x10}
      - {series: 'sluice_broker_connected{instance="b"}', values: 0x10}
      - {series: 'sluice_keeper_reachable{instance="c"}', values: 1x10}
    alert_rule_test:
      - {alertname: SluiceKeeperUnreachable, eval_time: 2m, exp_alerts: []}
      - alertname: SluiceKeeperUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The proxy at a has no working keeper."
              runbook: Run `sluice status`; start `sluice serve keeper`, or repair the store that its log names.

  - name: "SluiceStoreLost: it fires at once, and ends with the restore"
    input_series:
      - {series: 'sluice_store_lost{instance="a"}', values: 0 1 1 0x5}
      - {series: 'sluice_store_lost{instance="b"}', values: 0x8}
    alert_rule_test:
      - {alertname: SluiceStoreLost, eval_time: 4m, exp_alerts: []}
      - alertname: SluiceStoreLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The keeper's store has been lost or replaced, and sampling is refused.
              runbook: Run `sluice status`, and then `sluice store restore` with a backup, or `sluice store accept`.

  - name: "SluiceStoreFilling: only the leading keeper shows the size"
    input_series:
      - {series: 'sluice_store_used_ratio{instance="a"}', values: 0.7x10 0.85x10}
      - {series: 'sluice_store_used_ratio{instance="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: SluiceStoreFilling, eval_time: 10m, exp_alerts: []}
      - alertname: SluiceStoreFilling
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The keeper's store has used over 80% of its room.
              runbook: Give it more room, or lower `retention`; once it is full, sampling is refused.

  - name: "SluiceNoWorkers: one such refusal is enough, and no other counts"
    input_series:
      - {series: 'sluice_sampling_requests_total{server="docs",reason="no_worker"}', values: 0 0 0 1x20}
      - {series: 'sluice_sampling_requests_total{server="docs",reason="denied"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: SluiceNoWorkers, eval_time: 15m, exp_alerts: []}
      - alertname: SluiceNoWorkers
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, server: docs, reason: no_worker}
            exp_annotations:
              summary: "Requests of docs are refused with no_worker."
              runbook: Run `sluice check --connect`, and start the model worker or approver that it finds missing.

  - name: "SluiceProviderFailing: a few failures, and withdrawn jobs, do not count"
    input_series:
      - {series: 'sluice_jobs_total{kind="model",worker="small",outcome="answered"}', values: 0+5x20}
      - {series: 'sluice_jobs_total{kind="model",worker="small",outcome="rate_limit"}', values: 0+5x20}
      - {series: 'sluice_jobs_total{kind="model",worker="local",outcome="answered"}', values: 0+9x20}
      - {series: 'sluice_jobs_total{kind="model",worker="local",outcome="provider"}', values: 0+1x20}
      - {series: 'sluice_jobs_total{kind="model",worker="local",outcome="abandoned"}', values: 0+9x20}
    alert_rule_test:
      - {alertname: SluiceProviderFailing, eval_time: 5m, exp_alerts: []}
      - alertname: SluiceProviderFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, worker: small}
            exp_annotations:
              summary: "Over a quarter of the calls to model small fail."
              runbook: Look for "the provider failed" in the model worker's log, which gives the remedy.

  - name: "SluiceReviewsTimingOut: one review, and a slow model, do not count"
    input_series:
      - {series: 'sluice_sampling_abandoned_total{server="docs",stage="approval"}', values: 0x5 1+1x15}
      - {series: 'sluice_sampling_abandoned_total{server="files",stage="review"}', values: 0 1x20}
      - {series: 'sluice_sampling_abandoned_total{server="files",stage="model"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: SluiceReviewsTimingOut, eval_time: 5m, exp_alerts: []}
      - alertname: SluiceReviewsTimingOut
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, server: docs}
            exp_annotations:
              summary: "Requests of docs end before anyone has reviewed them."
              runbook: Have someone watch the console; many servers wait only 60 s, whatever `timeout` says.

  - name: "SluiceBudgetNearlySpent: a full minute does not count"
    input_series:
      - {series: 'sluice_budget_used_ratio{budget="support"}', values: 0.5 0.95x10}
      - {series: 'sluice_budget_used_ratio{budget="burst"}', values: 1 0 1 0 1 0 1 0 1}
      - {series: 'sluice_budget_used_ratio{budget="roomy"}', values: 0.8x10}
    alert_rule_test:
      - {alertname: SluiceBudgetNearlySpent, eval_time: 4m, exp_alerts: []}
      - alertname: SluiceBudgetNearlySpent
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, budget: support}
            exp_annotations:
              summary: "Budget support is over 90% used."
              runbook: Run `sluice status` and `sluice usage` to see who spends it; raise it, or stop that server.

  - name: "SluiceBudgetWarning: until the window ends"
    input_series:
      - {series: 'sluice_budget_warning{budget="support"}', values: 0 1 1 1 0 0}
    alert_rule_test:
      - {alertname: SluiceBudgetWarning, eval_time: 5m, exp_alerts: []}
      - alertname: SluiceBudgetWarning
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, budget: support}
            exp_annotations:
              summary: "Budget support has reached its warnAt."
              runbook: Run `sluice status` to see whose share it is, and `sluice replay` to try a higher limit.

  - name: "SluiceRefusalSurge: a small share, a trickle and a server that is off do not count"
    input_series:
      - {series: 'sluice_sampling_requests_total{server="docs",outcome="refused",reason="quota"}', values: 0+30x20}
      - {series: 'sluice_sampling_requests_total{server="docs",outcome="answered"}', values: 0+30x20}
      - {series: 'sluice_sampling_requests_total{server="busy",outcome="refused",reason="quota"}', values: 0+30x20}
      - {series: 'sluice_sampling_requests_total{server="busy",outcome="answered"}', values: 0+600x20}
      - {series: 'sluice_sampling_requests_total{server="idle",outcome="refused",reason="denied"}', values: 0+1x20}
      - {series: 'sluice_sampling_requests_total{server="files",outcome="refused",reason="off"}', values: 0+600x20}
    alert_rule_test:
      - {alertname: SluiceRefusalSurge, eval_time: 4m, exp_alerts: []}
      - alertname: SluiceRefusalSurge
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, server: docs}
            exp_annotations:
              summary: "Over a quarter of the requests of docs are refused."
              runbook: Run `sluice audit` for the reasons; if the server misbehaves, `sluice stop --server` it.

  - name: "SluiceAuditBacklog: a burst does not count"
    input_series:
      - {series: 'sluice_audit_backlog{instance="a"}', values: 0 200+50x10}
      - {series: 'sluice_audit_backlog{instance="b"}', values: 0 500 3x7 500}
    alert_rule_test:
      - {alertname: SluiceAuditBacklog, eval_time: 4m, exp_alerts: []}
      - alertname: SluiceAuditBacklog
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Audit rows pile up in the proxy at a."
              runbook: Repair the keeper, and do not restart the proxy, which holds the rows in memory.

  - name: "SluiceAuditRowsDropped: it ends when no more are dropped"
    input_series:
      - {series: 'sluice_audit_dropped_total{instance="a"}', values: 0 0 1x30}
      - {series: 'sluice_audit_dropped_total{instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: SluiceAuditRowsDropped, eval_time: 25m, exp_alerts: []}
      - alertname: SluiceAuditRowsDropped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The proxy at a has dropped audit rows."
              runbook: Repair the keeper, and keep the proxy's log, which has a line for each request.

  - name: "SluiceConfigNotReloaded: a file that is soon mended does not count"
    input_series:
      - {series: 'sluice_config_stale{instance="a"}', values: 0 1x10}
      - {series: 'sluice_config_stale{instance="b"}', values: 0 1 1 0x10}
    alert_rule_test:
      - {alertname: SluiceConfigNotReloaded, eval_time: 4m, exp_alerts: []}
      - alertname: SluiceConfigNotReloaded
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Sluice at a does not run on the settings in its file."
              runbook: Run `sluice check` and mend the file; if it passes, restart for the keys that the log names.

  - name: "SluiceStopLeftOn: only the leading keeper shows a stop"
    input_series:
      - {series: 'sluice_stops{instance="a"}', values: 0 1x90}
      - {series: 'sluice_stops{instance="b"}', values: 0x90}
    alert_rule_test:
      - {alertname: SluiceStopLeftOn, eval_time: 55m, exp_alerts: []}
      - alertname: SluiceStopLeftOn
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Some sampling has been stopped for over an hour.
              runbook: Run `sluice status` to see who stopped what and why, and `sluice resume` when it is over.
