# Without KEDA, this HPA gives one pool the size that Twinpath advises. Make one of these for each pool.
# It reads the metric that prometheus-adapter-values.yaml defines. See docs/loop.md.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: twinpath-decode
spec:
  scaleTargetRef:
    # For a LeaderWorkerSet, give leaderworkerset.x-k8s.io/v1 and LeaderWorkerSet. A replica is then a group.
    apiVersion: apps/v1
    kind: Deployment
    name: twinpath-decode
  # These are the defaults of the cluster's scaling.fewest_instances and scaling.most_instances.
  minReplicas: 1
  maxReplicas: 64
  behavior:
    # The windows bridge the moments in which a pod has just joined or left, and the advice is to wait.
    # Leave out the tolerances before Kubernetes 1.33, which does not know the field.
    scaleUp: {stabilizationWindowSeconds: 30, tolerance: "0"}
    scaleDown: {stabilizationWindowSeconds: 120, tolerance: "0"}
  metrics:
    - type: External
      external:
        metric:
          name: twinpath_replicas
          selector:
            matchLabels: {cluster: prod, side: decode}
        target:
          type: AverageValue
          averageValue: "1"
