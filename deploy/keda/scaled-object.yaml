# KEDA gives one pool the size that Twinpath advises. Make one of these for each pool.
# Change the target, Prometheus's address, and the cluster and the side in the query. See docs/loop.md.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: twinpath-decode
spec:
  scaleTargetRef:
    # For a LeaderWorkerSet, give leaderworkerset.x-k8s.io/v1 and LeaderWorkerSet. A replica is then a group.
    apiVersion: apps/v1
    kind: Deployment
    name: twinpath-decode
  # These are the defaults of the cluster's scaling.fewest_instances and scaling.most_instances.
  minReplicaCount: 1
  maxReplicaCount: 64
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # The windows bridge the moments in which a pod has just joined or left, and the advice is to wait.
        # Leave out the tolerances if your KEDA or Kubernetes does not know the field.
        scaleUp: {stabilizationWindowSeconds: 30, tolerance: "0"}
        scaleDown: {stabilizationWindowSeconds: 120, tolerance: "0"}
  # There is no fallback, so the pool keeps its size while the query fails or is empty.
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # The replicas are the query's value over this threshold.
        threshold: "1"
        # By default KEDA reads an empty answer as 0, and would shrink the pool to its minimum.
        ignoreNullValues: "false"
        query: |
          max(
            (twinpath_instances_advised{cluster="prod", side="decode"} + twinpath_instances_drained)
            and twinpath_instances_needed
          )
