# These values for prometheus-adapter's Helm chart give hpa.yaml its metric.
rules:
  external:
    - seriesQuery: twinpath_instances_advised
      name:
        as: twinpath_replicas
      # The HPA may be in another namespace than Twinpath.
      resources:
        namespaced: false
      # An HPA adds up the series that it is given, and every web process gives one.
      metricsQuery: |
        max by (cluster, side) (
          (twinpath_instances_advised{<<.LabelMatchers>>} + twinpath_instances_drained)
          and twinpath_instances_needed
        )
