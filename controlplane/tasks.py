"""Celery beat starts these tasks. Each may be lost or run twice without harm.

The tasks keep the names that they had in the scheduler app, since a broker may hold messages over an upgrade.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Lock

from django.core.management import call_command

from controlplane.alerts import delivery, outbox
from controlplane.alerts import services as alerts
from controlplane.celery import app
from controlplane.clusters.models import Cluster
from controlplane.incidents import services as incidents
from controlplane.telemetry import services as telemetry
from controlplane.tick import tick
from controlplane.whatif import uploads

log = logging.getLogger(__name__)

TICK_EXPIRES_S = 2
"""A tick that no worker has started by then is dropped, because a newer one is on its way."""

_ticking: set[int] = set()
"""This process's threads are in these clusters' ticks."""
_ticking_lock = Lock()


@app.task(name="controlplane.scheduler.tasks.tick_all")
def tick_every_cluster() -> None:
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        tick_cluster.apply_async((cluster_id,), expires=TICK_EXPIRES_S)


@app.task(name="controlplane.scheduler.tasks.tick")
def tick_cluster(cluster_id: int) -> None:
    with _ticking_lock:
        if cluster_id in _ticking:
            return
        _ticking.add(cluster_id)
    try:
        with suppress(Cluster.DoesNotExist):
            tick(Cluster.objects.get(pk=cluster_id))
    finally:
        _ticking.discard(cluster_id)


@app.task(name="controlplane.scheduler.tasks.deliver")
def deliver_alerts() -> None:
    delivery.start()


@app.task(name="controlplane.scheduler.tasks.expire")
def expire_old_data() -> None:
    now = time.time()
    timed = [partial(subject.expire, now) for subject in (telemetry, outbox, alerts, incidents)]
    steps: list[Callable[[], object]] = [*timed, uploads.expire, partial(call_command, "clearsessions")]
    for step in steps:
        try:
            step()
        except Exception:  # One table that fails must not let the others grow.
            log.exception("some old data cannot be deleted")
