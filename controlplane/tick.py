"""The tick runs once a second for each cluster. It calls into several apps, so it stands above them all."""

import time

from controlplane.alerts import outbox
from controlplane.alerts import services as alerts
from controlplane.clusters.models import Cluster
from controlplane.pods import services as pods
from controlplane.policies import guards
from controlplane.scaling import services as scaling
from controlplane.scheduler import services as scheduler
from controlplane.telemetry.state import StateIsBusy, fold_new_samples
from twin.telemetry.cluster_state import Assessment, ClusterState


def tick(cluster: Cluster) -> None:
    """Fold the cluster's new samples, then review its alerts, plan, pods, guards and scaling advice.

    A tick that finds another of its cluster under way ends at once, so that a slow cluster takes one thread.
    """
    now = time.time()

    def review_alerts_and_plan(state: ClusterState, assessment: Assessment) -> None:
        outbox.add_fired(alerts.review(cluster, state, assessment, now))
        if cluster.serving:
            scheduler.review(cluster, state, now)

    try:
        state = fold_new_samples(cluster, now, review_alerts_and_plan)
    except StateIsBusy:
        return
    # These may take the cluster's lock. Taking it while the state's lock is held could deadlock.
    pods.review(cluster, state, now)
    guards.review(cluster, state, now)
    if cluster.serving:
        scaling.review(cluster, state, now)
