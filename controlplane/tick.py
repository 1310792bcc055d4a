"""The tick runs once a second for each cluster. It calls into several apps, so it stands above them all."""

import time

from django.db import transaction

from controlplane.alerts import outbox
from controlplane.alerts import services as alerts
from controlplane.clusters.models import Cluster
from controlplane.pods import services as pods
from controlplane.policies import guards
from controlplane.scaling import services as scaling
from controlplane.scheduler import services as scheduler
from controlplane.telemetry.state import fold_new_samples


def tick(cluster: Cluster) -> None:
    """Fold the cluster's new samples, then review its alerts, plan, pods, guards and scaling advice."""
    now = time.time()
    with transaction.atomic():
        state = fold_new_samples(cluster, now)
        fired = alerts.review(cluster, state, now)
        outbox.add_fired(fired)
        if cluster.serving:
            scheduler.review(cluster, state, now)
    # These may take the cluster's lock. Taking it while the state's lock is held could deadlock.
    pods.review(cluster, state, now)
    guards.review(cluster, state, now)
    if cluster.serving:
        scaling.review(cluster, state, now)
