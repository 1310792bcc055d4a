# Prometheus's alert rules for Twinpath. docs/monitoring.md explains them.
# Every web process gives the same series, so no rule adds those up. Each gateway counts its own requests.
groups:
  - name: twinpath-control-plane
    rules:
      - alert: TwinpathControlPlaneDown
        expr: absent(twinpath_clusters)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No web process of Twinpath answers Prometheus, so its own alerts may have stopped.
          description: Check the web processes, the database, and the token that Prometheus scrapes with.

      - alert: TwinpathDatabaseUnwritable
        expr: max(twinpath_database_writable) == 0 and max(twinpath_database_up) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Twinpath's database takes no writes, so samples wait in the agents' spools.
          description: A web process's /readyz says whether the disk is full or the database is read-only.

      # A cluster that has never ticked has no age.
      - alert: TwinpathNotTicking
        expr: |
          min by (cluster, basis) (twinpath_tick_age_seconds) > 30
          or
          (max by (cluster, basis) (twinpath_policy_revision) unless on (cluster) twinpath_tick_age_seconds)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The cluster {{ $labels.cluster }} gets no ticks, so its plan and its alerts stand still.
          description: Check the clock, the workers of the queue "ticks", and Redis.

      - alert: TwinpathHistoryBehind
        expr: max by (cluster, basis) (twinpath_history_behind_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The history of {{ $labels.cluster }} is {{ $value | humanizeDuration }} behind.
          description: If that grows, the workers need more CPU. Samples are dropped once too many wait.

      - alert: TwinpathSamplesDropped
        expr: max by (cluster, basis) (delta(twinpath_samples_dropped[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Some samples of {{ $labels.cluster }} will never reach its history.
          description: The cluster's Overview gives the reason.

      - alert: TwinpathAlertsUndelivered
        expr: |
          max by (destination) (twinpath_alert_delivery_failing) > 0
          or
          max by (destination) (twinpath_alerts_undelivered) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Twinpath's alerts do not reach {{ $labels.destination }}.
          description: The Alerts page gives the error. If it has none, check the workers of the queue "work".

  # These pass on Twinpath's own alerts. They are silent while Twinpath itself reaches an Alertmanager or
  # PagerDuty, so that nobody is paged twice.
  - name: twinpath-clusters
    rules:
      - alert: TwinpathClusterCritical
        expr: |
          max by (cluster, basis, kind) (
            twinpath_alerts_firing{kind=~"node_lost|instance_lost|slo|class_ttft|class_tpot"}
          )
          unless on () twinpath_alert_delivery_failing{destination=~"(alertmanager|pagerduty)-.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The cluster {{ $labels.cluster }} has alerts of the kind {{ $labels.kind }}.
          description: Twinpath's Alerts page names each one, and links to its incident.

      - alert: TwinpathClusterWarning
        expr: |
          max by (cluster, basis, kind) (
            twinpath_alerts_firing{kind!~"node_lost|instance_lost|slo|class_ttft|class_tpot"}
          )
          unless on () twinpath_alert_delivery_failing{destination=~"(alertmanager|pagerduty)-.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The cluster {{ $labels.cluster }} has alerts of the kind {{ $labels.kind }}.
          description: Twinpath's Alerts page names each one, and links to its incident.

  # These need no control plane, which the gateway can serve without.
  - name: twinpath-gateway
    rules:
      - alert: TwinpathGatewayErrors
        expr: |
          sum by (cluster) (rate(twinpath_gateway_requests_total{status=~"5.."}[5m]))
          / sum by (cluster) (rate(twinpath_gateway_requests_total[5m]))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway fails {{ $value | humanizePercentage }} of the requests for {{ $labels.cluster }}.
          description: twinpath_gateway_engine_failures_total says which instances fail, and how.

      - alert: TwinpathGatewayMemoryFull
        expr: twinpath_gateway_held_bytes / twinpath_gateway_held_bytes_limit > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gateway {{ $labels.instance }} has used {{ $value | humanizePercentage }} of its memory budget.
          description: It refuses large requests from 75%. Raise --max-held-mib, or add a gateway.
