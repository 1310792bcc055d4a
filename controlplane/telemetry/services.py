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
from controlplane.telemetry import frames, history
from controlplane.telemetry.models import StoredClusterState, StoredSample
from controlplane.telemetry.present import keep, status_now, watch_of
from twin.specs.definition import ClusterDefinition
from twin.specs.sample import InstanceSample, NodeSample, Sample
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.diagnosis import Evidence, diagnose
from twin.telemetry.differences import differences
from twin.telemetry.figures import figures_of


def status(actor: Actor, name: str) -> dict[str, Any]:
    return status_of(clusters.get(actor, name))


def status_of(cluster: Cluster) -> dict[str, Any]:
    followers = live_followers(cluster)
    return {
        "cluster": cluster.name,
        "basis": cluster.basis(),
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
    since, until = _span(since, until)
    return history.read(cluster, since, min(until, status_now(cluster, now)["at"] or now), now)


def by_node(
    actor: Actor, name: str, since: float | None = None, until: float | None = None
) -> dict[str, Any]:
    return frames.read(clusters.get(actor, name), *_span(since, until), time.time())


def over(actor: Actor, name: str, since: float, until: float) -> dict[str, Any]:
    """The figures of a status, and what they alone diagnose, as means over that time."""
    tally, seconds = history.total(clusters.get(actor, name), since, until, time.time())
    figures = figures_of(tally, seconds)
    diagnosis = diagnose(Evidence(figures, [], [], None))
    return figures.model_dump() | {"at": until if seconds else None, "diagnosis": diagnosis.model_dump()}


def inside(actor: Actor, name: str, node: str) -> tuple[NodeSample | None, list[InstanceSample]]:
    """A node's last sample, unless it is stale, and the instances that run on it."""
    cluster = clusters.get(actor, name)
    view = watch_of(cluster).nodes.get(node)
    if view is None and node not in cluster.nodes.values_list("name", flat=True):
        raise NotFound(f"{name} has no node named {node!r:.80}, declared or found")
    stored = (
        StoredSample.objects.filter(source__cluster=cluster, source__name=view.source if view else "")
        .order_by("-pk")
        .first()
    )
    if not (view and stored) or view.is_stale(time.time()):
        return None, []
    sample, declared = Sample.unpack(stored.packed), dict(cluster.instances.values_list("name", "nodes"))
    hosted = [
        each for each in sample.instances if len(sample.nodes) == 1 or node in declared.get(each.name, ())
    ]
    return next((each for each in sample.nodes if each.name == node), None), hosted


def _span(since: float | None, until: float | None) -> tuple[float, float]:
    until = time.time() if until is None else until
    since = until - 300 if since is None else since
    if since >= until:
        raise Refusal("since must be before until")
    return since, until


@transaction.atomic
def forget_source(actor: Actor, name: str, source: str) -> None:
    """For an agent that is gone for good, which would else be stale for a day. History stays."""
    cluster = clusters.lock(actor, name)
    present, _ = StoredClusterState.objects.select_for_update().get_or_create(cluster=cluster)
    watch = ClusterState.model_validate_json(present.watch)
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
        "differences": differences(ClusterDefinition.model_validate(rows.document(cluster)), found),
    }
