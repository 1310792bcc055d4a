"""Celery beat starts these tasks. Each may be lost or run twice without harm.

The tasks keep the names that they had in the scheduler app, since a broker may hold messages over an upgrade.
"""

import time

from django.core.management import call_command

from controlplane.alerts import delivery, outbox
from controlplane.alerts import services as alerts
from controlplane.celery import app
from controlplane.clusters.models import Cluster
from controlplane.incidents import services as incidents
from controlplane.telemetry import services as telemetry
from controlplane.tick import tick
from controlplane.whatif import uploads

TICK_EXPIRES_S = 2
"""A tick that no worker has started by then is dropped, because a newer one is on its way."""


@app.task(name="controlplane.scheduler.tasks.tick_all")
def tick_every_cluster() -> None:
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        tick_cluster.apply_async((cluster_id,), expires=TICK_EXPIRES_S)


@app.task(name="controlplane.scheduler.tasks.tick")
def tick_cluster(cluster_id: int) -> None:
    if cluster := Cluster.objects.filter(pk=cluster_id).first():
        tick(cluster)


@app.task(name="controlplane.scheduler.tasks.deliver")
def deliver_alerts() -> None:
    delivery.start()


@app.task(name="controlplane.scheduler.tasks.expire")
def expire_old_data() -> None:
    now = time.time()
    telemetry.expire(now)
    outbox.expire(now)
    alerts.expire(now)
    incidents.expire(now)
    uploads.expire()
    call_command("clearsessions")
