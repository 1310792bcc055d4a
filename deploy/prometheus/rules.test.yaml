# Run these with `promtool test rules rules.test.yaml`.
rule_files: [rules.yaml]
tests:
  - name: nothing fires while one web process answers, though the other is lost
    interval: 1m
    input_series:
      - {series: 'twinpath_clusters{instance="a"}', values: 1x20}
      - {series: 'twinpath_clusters{instance="b"}', values: 1 1 stale}
      - {series: 'twinpath_policy_revision{instance="a", cluster="c", basis="measured"}', values: 1x20}
      - {series: 'twinpath_tick_age_seconds{instance="a", cluster="c", basis="measured"}', values: 1x20}
      - {series: 'twinpath_alert_delivery_failing{instance="a", destination="slack-1"}', values: 0x15 1 1 1 0 0}
      - {series: 'twinpath_alerts_undelivered{instance="a", destination="slack-1"}', values: 0x15 2 2 2 0 0}
      - {series: 'twinpath_gateway_requests_total{cluster="c", status="200"}', values: 0+100x20}
      - {series: 'twinpath_gateway_requests_total{cluster="c", status="429"}', values: 0+100x20}
      - {series: 'twinpath_gateway_requests_total{cluster="c", status="502"}', values: 0+4x20}
      - {series: 'twinpath_gateway_requests_total{cluster="idle", status="502"}', values: 9x20}
      - {series: 'twinpath_gateway_held_bytes{instance="g"}', values: 60x20}
      - {series: 'twinpath_gateway_held_bytes_limit{instance="g"}', values: 100x20}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: the control plane is down once no web process has answered for two minutes
    interval: 1m
    input_series:
      - {series: 'twinpath_clusters{instance="a"}', values: 0 0 stale}
      - {series: 'twinpath_clusters{instance="b"}', values: 0 0 0 stale}
    alert_rule_test:
      - {alertname: TwinpathControlPlaneDown, eval_time: 4m, exp_alerts: []}
      - alertname: TwinpathControlPlaneDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No web process of Twinpath answers Prometheus, so its own alerts may have stopped.
              description: Check the web processes, the database, and the token that Prometheus scrapes with.

  - name: a database is unwritable only while it answers
    interval: 1m
    input_series:
      - {series: 'twinpath_database_up{instance="a"}', values: 1 1 1 1 0 0}
      - {series: 'twinpath_database_writable{instance="a"}', values: 1 0 0 0 0 0}
    alert_rule_test:
      - {alertname: TwinpathDatabaseUnwritable, eval_time: 1m, exp_alerts: []}
      - alertname: TwinpathDatabaseUnwritable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Twinpath's database takes no writes, so samples wait in the agents' spools.
              description: A web process's /readyz says whether the disk is full or the database is read-only.
      - {alertname: TwinpathDatabaseUnwritable, eval_time: 5m, exp_alerts: []}

  - name: a long backlog alerts, and dropped samples alert only while they are news
    interval: 1m
    input_series:
      - {series: 'twinpath_history_behind_seconds{instance="a", cluster="c", basis="measured"}', values: 0+60x30}
      - {series: 'twinpath_samples_dropped{instance="a", cluster="c", basis="measured"}', values: 7x9 20x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{cluster="c", alertstate="firing"})', eval_time: 9m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{cluster="c", alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="TwinpathHistoryBehind"}', value: 1}
          - {labels: '{alertname="TwinpathSamplesDropped"}', value: 1}
      - expr: count by (alertname) (ALERTS{cluster="c", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TwinpathHistoryBehind"}', value: 1}

  - name: a cluster whose ticks stop, or never began, alerts once for two web processes
    interval: 1m
    input_series:
      - {series: 'twinpath_tick_age_seconds{instance="a", cluster="c", basis="measured"}', values: 1+60x9}
      - {series: 'twinpath_tick_age_seconds{instance="b", cluster="c", basis="measured"}', values: 2+60x9}
      - {series: 'twinpath_policy_revision{instance="a", cluster="new", basis="measured"}', values: 1x9}
      - {series: 'twinpath_policy_revision{instance="b", cluster="new", basis="measured"}', values: 1x9}
    promql_expr_test:
      - expr: count by (cluster) (ALERTS{alertname="TwinpathNotTicking", alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{cluster="c"}', value: 1}
          - {labels: '{cluster="new"}', value: 1}

  - name: a destination that fails alerts, and so does one that no worker sends to
    interval: 1m
    input_series:
      - {series: 'twinpath_alert_delivery_failing{instance="a", destination="slack-1"}', values: 1x9}
      - {series: 'twinpath_alert_delivery_failing{instance="b", destination="slack-1"}', values: 1x9}
      - {series: 'twinpath_alert_delivery_failing{instance="a", destination="webhook"}', values: 0x9}
      - {series: 'twinpath_alerts_undelivered{instance="a", destination="webhook"}', values: 2x9}
    promql_expr_test:
      - expr: count by (destination) (ALERTS{alertname="TwinpathAlertsUndelivered", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{destination="slack-1"}', value: 1}
          - {labels: '{destination="webhook"}', value: 1}

  - name: Twinpath's own alerts are passed on only while it reaches no pager itself
    interval: 1m
    input_series:
      - {series: 'twinpath_clusters{instance="a"}', values: 1x9}
      - {series: 'twinpath_alerts_firing{instance="a", cluster="c", basis="measured", kind="slo"}', values: 1x9}
      - {series: 'twinpath_alerts_firing{instance="b", cluster="c", basis="measured", kind="slo"}', values: 1x9}
      - {series: 'twinpath_alerts_firing{instance="a", cluster="c", basis="measured", kind="drift"}', values: 1x9}
      - {series: 'twinpath_alert_delivery_failing{instance="a", destination="slack-1"}', values: 0x9}
      - {series: 'twinpath_alert_delivery_failing{instance="a", destination="alertmanager-1"}', values: 1x9}
      - {series: 'twinpath_alert_delivery_failing{instance="a", destination="alertmanager-2"}', values: 0x3 1x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertname=~"TwinpathCluster.*"}', eval_time: 3m, exp_samples: []}
      - expr: count by (alertname, kind, severity) (ALERTS{alertname=~"TwinpathCluster.*", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TwinpathClusterCritical", kind="slo", severity="critical"}', value: 1}
          - {labels: '{alertname="TwinpathClusterWarning", kind="drift", severity="warning"}', value: 1}

  - name: the errors of a cluster's gateways are taken together, and their memory one by one
    interval: 1m
    input_series:
      - {series: 'twinpath_gateway_requests_total{instance="g", cluster="c", status="200"}', values: 0+90x20}
      - {series: 'twinpath_gateway_requests_total{instance="h", cluster="c", status="503"}', values: 0+10x20}
      - {series: 'twinpath_gateway_held_bytes{instance="g"}', values: 80x20}
      - {series: 'twinpath_gateway_held_bytes_limit{instance="g"}', values: 100x20}
      - {series: 'twinpath_gateway_held_bytes{instance="h"}', values: 0x20}
      - {series: 'twinpath_gateway_held_bytes_limit{instance="h"}', values: 100x20}
    alert_rule_test:
      - alertname: TwinpathGatewayErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {cluster: c, severity: critical}
            exp_annotations:
              summary: The gateway fails 10% of the requests for c.
              description: twinpath_gateway_engine_failures_total says which instances fail, and how.
      - alertname: TwinpathGatewayMemoryFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: g, severity: warning}
            exp_annotations:
              summary: The gateway g has used 80% of its memory budget.
              description: It refuses large requests from 75%. Raise --max-held-mib, or add a gateway.
