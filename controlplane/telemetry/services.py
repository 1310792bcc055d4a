"""What a cluster is doing, and what it did."""

import time
from typing import Any

from django.db import transaction
from django.db.models import OuterRef, Subquery

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import NotFound, Refusal
from controlplane.telemetry import history
from controlplane.telemetry.models import Present, StoredSample
from controlplane.telemetry.present import keep, status_now, watch_of
from twin.specs.definition import Definition
from twin.specs.sample import Sample
from twin.telemetry.differences import differences
from twin.telemetry.watch import Watch


def status(actor: Actor, name: str) -> dict[str, Any]:
    return status_of(clusters.get(actor, name))


def status_of(cluster: Cluster) -> dict[str, Any]:
    followers = live_followers(cluster)
    return {
        "cluster": cluster.name,
        "basis": "simulated" if cluster.simulated else "measured",
        "mode": "steered" if followers else "observed",
        "followers": followers,
        "drained": cluster.drained,
    } | status_now(cluster, time.time())


def live_followers(cluster: Cluster) -> dict[str, int | None]:
    """Each with the last plan that it acknowledged."""
    acknowledged = cluster.sources.filter(follows_plans=True).values_list("name", "plan_number")
    seen = watch_of(cluster).sources if acknowledged else {}
    return {
        name: plan for name, plan in acknowledged if name in seen and not seen[name].is_stale(time.time())
    }


def telemetry(
    actor: Actor, name: str, since: float | None = None, until: float | None = None
) -> dict[str, Any]:
    """By default the last five minutes. It stops short of seconds that some source has yet to report."""
    cluster, now = clusters.get(actor, name), time.time()
    until = now if until is None else until
    since = until - 300 if since is None else since
    if since >= until:
        raise Refusal("since must be before until")
    return history.read(cluster, since, min(until, status_now(cluster, now)["at"] or now), now)


@transaction.atomic
def forget_source(actor: Actor, name: str, source: str) -> None:
    """For an agent that is gone for good, which would else be stale for a day. History stays."""
    cluster = clusters.lock(actor, name)
    present, _ = Present.objects.select_for_update().get_or_create(cluster=cluster)
    watch = Watch.model_validate_json(present.watch)
    if source not in watch.sources:
        raise NotFound(f"{name} has heard from no agent named {source!r:.80} in the last day")
    watch.drop(source)
    keep(present, watch, time.time())
    audit.record(actor, "agent.forget", name, before={"agent": source})


def inventory(actor: Actor, name: str) -> dict[str, Any]:
    """What the agents last found, and where that differs from what was declared."""
    cluster = clusters.get(actor, name)
    last = StoredSample.objects.filter(source=OuterRef("pk")).order_by("-pk").values("packed")[:1]
    latest = cluster.sources.order_by("name").values_list(Subquery(last), flat=True)
    found = [node for packed in latest if packed for node in Sample.unpack(packed).nodes]
    return {
        "nodes": [node.model_dump() for node in found],
        "differences": differences(Definition.model_validate(rows.document(cluster)), found),
    }
