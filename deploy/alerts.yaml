# Alert rules for Prometheus. Name this file under rule_files, or copy "groups" into the spec of a PrometheusRule.
# It is not a Kubernetes manifest.
#
# Rules for rare events read a timestamp, because increase() misses what happened before the first scrape.
groups:
  - name: steadywatch
    rules:
      - alert: SteadywatchDown
        expr: up == 0 and on (job, instance) last_over_time({__name__=~"steadywatch_(streams|leader|unprotected)"}[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so no other rule can fire for it."
      - alert: SteadywatchNotLive
        expr: steadywatch_streams{live="false"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Changes to {{ $labels.resource }} are late or not arriving; /readyz says why."
      # This groups by all labels that it does not name. Give each cluster a label, and add any other label that
      # differs between replicas to both lists. It fires for a day after the last replica is removed.
      - alert: SteadywatchNoLeader
        expr: |
          max without (instance, pod, node, pod_template_hash) (last_over_time(steadywatch_leader[1d]))
          unless max without (instance, pod, node, pod_template_hash) (steadywatch_leader) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica holds {{ $labels.lease }}, so nothing is followed."
      - alert: SteadywatchStandbyNotReady
        expr: steadywatch_standby_not_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not take over {{ $labels.lease }}; /readyz says why."
      - alert: SteadywatchAuditRepaired
        expr: max_over_time(steadywatch_last_audit_repair_timestamp_seconds[1h]) > time() - 3600
        labels: {severity: warning}
        annotations:
          summary: "A watch of {{ $labels.resource }} missed changes, which an audit has repaired."
      - alert: SteadywatchAuditFailing
        expr: increase(steadywatch_audit_failures_total[15m]) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Audits of {{ $labels.resource }} keep failing, so a missed change would not be found."
      - alert: SteadywatchRollback
        expr: max_over_time(steadywatch_last_rollback_timestamp_seconds[1h]) > time() - 3600
        labels: {severity: warning}
        annotations:
          summary: "The API server went back in time; was etcd restored?"
      - alert: SteadywatchGap
        expr: max_over_time(steadywatch_last_gap_timestamp_seconds[1h]) > time() - 3600
        labels: {severity: info}
        annotations:
          summary: "A part of the history of {{ $labels.resource }} was gone, so only its net difference was delivered."
      - alert: SteadywatchStalling
        expr: increase(steadywatch_stalls_total[30m]) > 5 * (sum without (live) (steadywatch_streams) > 0)
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.resource }} keep stalling; check the proxies on the way to the server."
      - alert: SteadywatchWatchAbandoned
        expr: max_over_time(steadywatch_last_abandoned_watch_timestamp_seconds[1h]) > time() - 3600
        labels: {severity: warning}
        annotations:
          summary: "The program behind the proxy does not watch {{ $labels.resource }}."
      - alert: SteadywatchUnprotected
        expr: steadywatch_unprotected > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not protect a client or a watch; /statusz says why."
      - alert: SteadywatchHandlerSaturated
        expr: sum without (in) (rate(steadywatch_busy_seconds_total{in=~"handler|flush"}[5m])) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The handler or the sink is busy nearly all the time, so events are probably late."
      - alert: SteadywatchStoreSaturated
        expr: rate(steadywatch_busy_seconds_total{in="commit"}[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Saving the state takes nearly all the time; check its disk or its server."
      - alert: SteadywatchHandlerFailing
        expr: rate(steadywatch_handler_retries_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.resource }} keep being retried."
      - alert: SteadywatchEventSetAside
        expr: max_over_time(steadywatch_last_dead_letter_timestamp_seconds[1h]) > time() - 3600
        labels: {severity: warning}
        annotations:
          summary: "An event of {{ $labels.resource }} was not delivered, and waits in the dead-letter file."
      - alert: SteadywatchBodyOmitted
        expr: max_over_time(steadywatch_last_nats_body_omitted_timestamp_seconds[1h]) > time() - 3600
        labels: {severity: warning}
        annotations:
          summary: "An event of {{ $labels.resource }} was too large for NATS, and went without its body."
      - alert: SteadywatchExpressionFailed
        expr: max_over_time(steadywatch_last_expression_failure_timestamp_seconds[1h]) > time() - 3600
        labels: {severity: warning}
        annotations:
          summary: "An expression failed on an object, so its event may be missing; the log names it."
