"""These services say what a cluster is doing, and what it did."""

import time

import msgspec
from django.db import transaction
from django.db.models import QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound, Refusal
from controlplane.incidents import services as incidents
from controlplane.incidents.models import Incident
from controlplane.telemetry import backlog, dropping, history, node_history, overdue, stalls
from controlplane.telemetry.declared import declared_roles
from controlplane.telemetry.models import Source
from controlplane.telemetry.schemas import (
    ClusterStatus,
    History,
    Inventory,
    NodeDetail,
    NodeHistory,
    PastStatus,
    StatusContext,
)
from controlplane.telemetry.state import (
    StateSummary,
    changing_state,
    current_summary,
    load_state,
    summary_and_status,
)
from twin.specs.sample import Sample
from twin.telemetry.differences import topology_differences
from twin.telemetry.figures import figures_of
from twin.telemetry.shape import shape_of_figures
from twin.telemetry.stored_state import JsonMembers, decode_status, split

DEFAULT_RANGE_S = 300


def status(actor: Actor, name: str) -> ClusterStatus:
    return status_of(clusters.get(actor, name))


def status_json(actor: Actor, name: str) -> bytes:
    """Return the status as JSON. Most of that is as the tick stored it, and is passed on unparsed."""
    return msgspec.json.encode(_status_members(clusters.get(actor, name)))


def status_of(cluster: Cluster) -> ClusterStatus:
    return decode_status(_status_members(cluster), ClusterStatus)


def _status_members(cluster: Cluster) -> JsonMembers:
    now = time.time()
    summary, members = summary_and_status(cluster, now)
    stall = None if summary.is_from_a_tick else stalls.diagnose_stall(cluster, now)
    # Without ticks, a follower that was live at the last one only seems to have fallen silent.
    unheard_for_s = stalls.tick_age_s(cluster, now) if stall else None
    followers = _live_followers(cluster, summary, now - (unheard_for_s or 0))
    if stall:
        members["diagnosis"] = msgspec.Raw(stall.model_dump_json())
        members["other_problems"] = msgspec.Raw("[]")
    context = StatusContext(
        cluster=cluster.name,
        basis=cluster.basis(),
        mode="steered" if followers else "observed",
        followers=followers,
        drained=cluster.drained,
        drained_instances=cluster.drained_instances,
        history_behind_s=max(0, now - (summary.history_behind_from or now)),
        dropped=dropping.dropped(cluster),
        ticks_stopped=stall is not None,
    )
    return members | split(context.model_dump_json())


def live_followers(cluster: Cluster) -> dict[str, int | None]:
    """Return the live agents that follow plans, each with the number of the last plan it acknowledged."""
    now = time.time()
    return _live_followers(cluster, current_summary(cluster, now), now)


def _live_followers(cluster: Cluster, summary: StateSummary, now: float) -> dict[str, int | None]:
    live = {name for name, source in summary.followers.items() if not source.is_stale(now)}
    if not live:
        return {}
    followers = cluster.sources.filter(follows_plans=True).values_list("name", "plan_number")
    return {name: plan_number for name, plan_number in followers if name in live}


def status_between(actor: Actor, name: str, since: float | None, until: float | None) -> PastStatus:
    """Return the figures of a past range, with the diagnosis that was stored at the time."""
    cluster = clusters.get(actor, name)
    since, until = _with_defaults(since, until)
    state = load_state(cluster)
    total = history.total(cluster, since, until, time.time())
    figures = figures_of(total.aggregate, total.seconds).judged_by(state.declaration)
    ranked = incidents.by_importance(cluster, since, until)
    return PastStatus(
        **dict(figures),
        at=until if total.seconds else None,
        diagnosis=incidents.diagnosis_between(cluster, since, until, ranked),
        shape=shape_of_figures(figures, state.declaration, store_is_reported=state.store_seen_at is not None),
        cluster=cluster.name,
        basis=cluster.basis(),
        since=since,
        until=until,
        incidents=[incidents.describe(each) for each in ranked],
    )


def incidents_between(
    actor: Actor, name: str, since: float | None, until: float | None
) -> QuerySet[Incident]:
    cluster = clusters.get(actor, name)
    if since is not None and until is not None:
        _require_in_order(since, until)
    return incidents.between(cluster, since, until)


def read_history(actor: Actor, name: str, since: float | None = None, until: float | None = None) -> History:
    """Return the figures over time. They stop short of seconds that still lack some of their samples."""
    cluster = clusters.get(actor, name)
    now = time.time()
    return history.read(cluster, *_complete_range(cluster, since, until, now), now)


def read_history_json(actor: Actor, name: str, since: float | None, until: float | None) -> bytes:
    cluster = clusters.get(actor, name)
    now = time.time()
    return history.read_json(cluster, *_complete_range(cluster, since, until, now), now)


def _complete_range(
    cluster: Cluster, since: float | None, until: float | None, now: float
) -> tuple[float, float]:
    since, until = _with_defaults(since, until)
    return since, min(until, current_summary(cluster, now).history_until or now)


def read_node_history(
    actor: Actor, name: str, since: float | None = None, until: float | None = None
) -> NodeHistory:
    cluster = clusters.get(actor, name)
    since, until = _with_defaults(since, until)
    return node_history.read(cluster, since, until, time.time())


def _with_defaults(since: float | None, until: float | None) -> tuple[float, float]:
    if until is None:
        until = time.time()
    if since is None:
        since = until - DEFAULT_RANGE_S
    _require_in_order(since, until)
    return since, until


def _require_in_order(since: float, until: float) -> None:
    if since >= until:
        raise Refusal("since must be before until")


def node_detail(actor: Actor, name: str, node: str) -> NodeDetail:
    """Return a node's last sample and the instances that run on it, as far as live agents report them."""
    cluster = clusters.get(actor, name)
    state = load_state(cluster)
    now = time.time()
    view = state.nodes.get(node)
    if view is None and node not in cluster.nodes.values_list("name", flat=True):
        raise NotFound(f"{name} has no node named {node!r:.80}, declared or found")
    declared = set(state.roster.instances_on(node))
    reporters = [view, *(state.instances.get(instance) for instance in declared)]
    sources = sorted({each.source for each in reporters if each and not each.is_stale(now)})
    roles = declared_roles(cluster)
    samples = [
        state.interpret(sample, roles) for source in sources if (sample := _last_sample(cluster, source))
    ]

    node_sample = None
    instances = []
    for sample in samples:
        is_own_agent = [each.name for each in sample.nodes] == [node] and not state.roster.follows_pods
        instances += [each for each in sample.instances if is_own_agent or each.name in declared]
        node_sample = next((each for each in sample.nodes if each.name == node), node_sample)
    return NodeDetail(sample=node_sample, instances=instances)


def _last_sample(cluster: Cluster, source: str) -> Sample | None:
    return next(iter(_last_samples(cluster.sources.filter(name=source))), None)


def _last_samples(sources: QuerySet[Source]) -> list[Sample]:
    newest = sources.values_list(backlog.newest_sample("packed"), flat=True)
    return [Sample.unpack(packed) for packed in newest if packed]


def inventory(actor: Actor, name: str) -> Inventory:
    """Return what the agents last found, and where that differs from what was declared."""
    cluster = clusters.get(actor, name)
    state = load_state(cluster)
    roles = declared_roles(cluster)
    samples = [state.interpret(sample, roles) for sample in _last_samples(cluster.sources.order_by("name"))]
    found = [node for sample in samples for node in sample.nodes]
    declared = rows.definition(cluster)
    return Inventory(nodes=found, differences=topology_differences(declared, found))


@transaction.atomic
def forget_source(actor: Actor, name: str, source: str) -> None:
    """Drop an agent that is gone for good, which would otherwise be stale for a day. Its history stays."""
    with changing_state(clusters.lock(actor, name)) as state:
        if source not in state.sources:
            raise NotFound(f"{name} has heard from no agent named {source!r:.80} in the last day")
        state.drop(source)
    audit.record(actor, "agent.forget", name, before={"agent": source})


@transaction.atomic
def forget_node(actor: Actor, name: str, node: str) -> None:
    """Drop a node that is gone for good, with its instances and any agent of its own. Its history stays."""
    with changing_state(clusters.lock(actor, name)) as state:
        now = time.time()
        if node not in state.nodes:
            raise NotFound(f"{name} has heard of no node named {node!r:.80} in the last day")
        if not state.nodes[node].is_stale(now):
            raise Conflict(f"{node} is reporting, so it would be back at once; stop its agent first")
        state.drop_node(node, now)
    audit.record(actor, "node.forget", name, before={"node": node})


def tick_age_s(cluster: Cluster) -> float | None:
    """Return the time since the cluster's last tick, or None if it has had none."""
    return stalls.tick_age_s(cluster, time.time())


def samples_waiting(cluster: Cluster) -> int:
    """Return how many samples are stored, but not yet in history."""
    return backlog.waiting(cluster).count()


def expire(now: float) -> None:
    """Delete the samples, boots, rollups and node snapshots that are past their retention."""
    try:
        overdue.clear(now)
    finally:  # If that failed for lack of room, this makes some.
        history.expire(now)
        node_history.expire(now)
