# Prometheus alert rules for Sluice. Each has a case in deploy/monitoring/alerts.test.yaml.
groups:
  - name: sluice
    rules:
      - alert: SluiceDown
        expr: up == 0 and on (job, instance) last_over_time(sluice_build_info[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Sluice at {{ $labels.instance }} cannot be scraped."
          runbook: Read its log; if it is a proxy, its agent has lost its MCP servers.

      - alert: SluiceBrokerUnreachable
        expr: sluice_broker_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Sluice at {{ $labels.instance }} is not connected to NATS."
          runbook: Run `sluice check --connect`; sampling is refused meanwhile, and tool calls go on.

      - alert: SluiceKeeperUnreachable
        expr: sluice_keeper_reachable == 0 unless on (job, instance) sluice_broker_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The proxy at {{ $labels.instance }} has no working keeper."
          runbook: Run `sluice status`; start `sluice serve keeper`, or repair the store that its log names.

      - alert: SluiceStoreLost
        expr: max(sluice_store_lost) == 1
        labels: {severity: critical}
        annotations:
          summary: The keeper's store has been lost or replaced, and sampling is refused.
          runbook: Run `sluice status`, and then `sluice store restore` with a backup, or `sluice store accept`.

      - alert: SluiceStoreFilling
        expr: max(sluice_store_used_ratio) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The keeper's store has used over 80% of its room.
          runbook: Give it more room, or lower `retention`; once it is full, sampling is refused.

      - alert: SluiceNoWorkers
        expr: sum by (server, reason) (increase(sluice_sampling_requests_total{reason=~"no_worker|no_approver"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests of {{ $labels.server }} are refused with {{ $labels.reason }}."
          runbook: Run `sluice check --connect`, and start the model worker or approver that it finds missing.

      - alert: SluiceProviderFailing
        expr: |
          sum by (worker) (rate(sluice_jobs_total{kind="model", outcome!~"answered|abandoned"}[5m]))
            / sum by (worker) (rate(sluice_jobs_total{kind="model"}[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the calls to model {{ $labels.worker }} fail."
          runbook: Look for "the provider failed" in the model worker's log, which gives the remedy.

      - alert: SluiceReviewsTimingOut
        expr: sum by (server) (increase(sluice_sampling_abandoned_total{stage=~"approval|review"}[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Requests of {{ $labels.server }} end before anyone has reviewed them."
          runbook: Have someone watch the console; many servers wait only 60 s, whatever `timeout` says.

      - alert: SluiceBudgetNearlySpent
        expr: max by (budget) (sluice_budget_used_ratio) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Budget {{ $labels.budget }} is over 90% used."
          runbook: Run `sluice status` and `sluice usage` to see who spends it; raise it, or stop that server.

      - alert: SluiceBudgetWarning
        expr: max by (budget) (sluice_budget_warning) == 1
        labels: {severity: warning}
        annotations:
          summary: "Budget {{ $labels.budget }} has reached its warnAt."
          runbook: Run `sluice status` to see whose share it is, and `sluice replay` to try a higher limit.

      - alert: SluiceRefusalSurge
        # A server that is off or stopped is meant to be refused, and one that cancels refuses itself.
        expr: |
          sum by (server) (rate(sluice_sampling_requests_total{outcome="refused", reason!~"off|stopped|cancelled"}[5m])) > 0.1
          and
          sum by (server) (rate(sluice_sampling_requests_total{outcome="refused", reason!~"off|stopped|cancelled"}[5m]))
            > sum by (server) (rate(sluice_sampling_requests_total[5m])) / 4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the requests of {{ $labels.server }} are refused."
          runbook: Run `sluice audit` for the reasons; if the server misbehaves, `sluice stop --server` it.

      - alert: SluiceAuditBacklog
        expr: sluice_audit_backlog > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Audit rows pile up in the proxy at {{ $labels.instance }}."
          runbook: Repair the keeper, and do not restart the proxy, which holds the rows in memory.

      - alert: SluiceAuditRowsDropped
        expr: increase(sluice_audit_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The proxy at {{ $labels.instance }} has dropped audit rows."
          runbook: Repair the keeper, and keep the proxy's log, which has a line for each request.

      - alert: SluiceConfigNotReloaded
        expr: sluice_config_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sluice at {{ $labels.instance }} does not run on the settings in its file."
          runbook: Run `sluice check` and mend the file; if it passes, restart for the keys that the log names.

      - alert: SluiceStopLeftOn
        expr: max(sluice_stops) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Some sampling has been stopped for over an hour.
          runbook: Run `sluice status` to see who stopped what and why, and `sluice resume` when it is over.
