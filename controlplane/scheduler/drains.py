"""These services drain nodes and instances, and say how far a drain has come.

A drain reaches whoever places requests in the next plan.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from django.db import transaction

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.membership import find_instance
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound
from controlplane.scheduler.schemas import DrainProgress, InstanceDrain, NodeDrain
from controlplane.telemetry import gateways
from controlplane.telemetry.services import live_followers
from controlplane.telemetry.state import load_state
from twin.control.drains import Drains
from twin.specs.topology import InstanceSpec

UNACCOUNTED_FOR_S = 10
"""A gateway that has been silent for less than this may still have requests. After that it counts as gone."""
PLAN_DELIVERY_S = 1
"""A sample that was taken within this long of a plan may not yet show that plan's effect."""


class _Placers(NamedTuple):
    """These agents place a cluster's requests."""

    acknowledged_plans: dict[str, int | None]
    gateway_runs: list[gateways.GatewayRun]
    now: float


def of_node(actor: Actor, name: str, node: str) -> NodeDrain:
    cluster = clusters.get(actor, name)
    _require_node(cluster, node)
    return _node_drain(cluster, node)


def of_instance(actor: Actor, name: str, instance_name: str) -> InstanceDrain:
    cluster = clusters.get(actor, name)
    return _instance_drain(cluster, find_instance(rows.definition(cluster), instance_name), _placers(cluster))


def of_instances_on(actor: Actor, name: str, node: str) -> list[InstanceDrain]:
    """Return the drain of each instance that is declared on a node."""
    cluster = clusters.get(actor, name)
    placers = _placers(cluster)
    return [_instance_drain(cluster, instance, placers) for instance in _instances_on(cluster, node)]


@transaction.atomic
def set_node_drained(actor: Actor, name: str, node: str, drained: bool) -> NodeDrain:
    """Take a node out of service, or return it."""
    cluster = clusters.lock(actor, name)
    _require_node(cluster, node)
    before = cluster.drained
    cluster.drained = _with_or_without(before, node, drained)
    if cluster.drained != before:
        if drained:
            _require_service_in_pools_of(cluster, _instances_on(cluster, node))
        cluster.save(update_fields=["drained"])
        audit.record(actor, "node.drain" if drained else "node.return", name, before, cluster.drained)
    return _node_drain(cluster, node)


@transaction.atomic
def set_instance_drained(actor: Actor, name: str, instance_name: str, drained: bool) -> InstanceDrain:
    """Take one instance out of service, or return it. The others on its nodes go on serving."""
    cluster = clusters.lock(actor, name)
    instance = find_instance(rows.definition(cluster), instance_name)
    before = cluster.drained_instances
    cluster.drained_instances = _with_or_without(before, instance_name, drained)
    if cluster.drained_instances != before:
        if drained:
            _require_service_in_pools_of(cluster, [instance])
        cluster.save(update_fields=["drained_instances"])
        action = "instance.drain" if drained else "instance.return"
        audit.record(actor, action, name, before, cluster.drained_instances)
    return _instance_drain(cluster, instance, _placers(cluster))


def _with_or_without(names: list[str], name: str, include: bool) -> list[str]:
    if include:
        return sorted({*names, name})
    return [each for each in names if each != name]


def _instances_on(cluster: Cluster, node: str) -> list[InstanceSpec]:
    return [instance for instance in rows.instances(cluster) if node in instance.nodes]


def _require_node(cluster: Cluster, node: str) -> None:
    is_declared = node in cluster.nodes.values_list("name", flat=True)
    if not (is_declared or node in cluster.drained or node in load_state(cluster).nodes):
        raise NotFound(f"{cluster.name} has no node named {node!r:.80}, declared or found")


def _require_service_in_pools_of(cluster: Cluster, stopping: Sequence[InstanceSpec]) -> None:
    """Refuse to drain a whole pool, since a dispatcher would rather use a drained instance than none."""
    drains = cluster.drains()
    serving_roles = {instance.role for instance in rows.instances(cluster) if not drains.stops(instance)}
    for instance in stopping:
        if instance.role not in serving_roles:
            raise Conflict(
                f"that would leave no {instance.role} instance in service, and an instance stops when any of "
                "its nodes is drained; add one or return one first"
            )


def _placers(cluster: Cluster) -> _Placers:
    now = time.time()
    followers = live_followers(cluster) if cluster.serving else {}
    return _Placers(followers, gateways.runs_heard_since(cluster.pk, now - UNACCOUNTED_FOR_S), now)


def _node_drain(cluster: Cluster, node: str) -> NodeDrain:
    drained = node in cluster.drained
    progress = _progress(cluster, _instances_on(cluster, node), drained, _placers(cluster), ignoring=[])
    return NodeDrain(node=node, **dict(progress))


def _instance_drain(cluster: Cluster, instance: InstanceSpec, placers: _Placers) -> InstanceDrain:
    # Gateways began to report their load in the release in which they began to drain single instances.
    ignoring = sorted({run.name for run in placers.gateway_runs if run.placed is None})
    progress = _progress(cluster, [instance], instance.name in cluster.drained_instances, placers, ignoring)
    drained_nodes = [node for node in instance.nodes if node in cluster.drained]
    return InstanceDrain(instance=instance.name, drained_nodes=drained_nodes, **dict(progress))


def _progress(
    cluster: Cluster, instances: Sequence[InstanceSpec], drained: bool, placers: _Placers, ignoring: list[str]
) -> DrainProgress:
    """Return how far the drain of these instances has come. The gateways in `ignoring` cannot obey it."""
    followers = [name for name in placers.acknowledged_plans if name not in ignoring]
    if ignoring:
        note = f"{', '.join(ignoring)} cannot drain single instances; upgrade that, or drain the node"
    elif followers:
        note = f"{', '.join(followers)} will follow the next plan"
    else:
        note = "nothing follows plans, so this is only advice"
    obeyed = bool(followers) and not ignoring
    requests = _requests_on(instances, placers)
    return DrainProgress(
        drained=drained,
        obeyed=obeyed,
        followers=followers,
        note=note,
        requests=requests,
        finished=drained and obeyed and requests == 0 and _all_have_stopped(cluster, instances, placers),
    )


def _requests_on(instances: Sequence[InstanceSpec], placers: _Placers) -> int | None:
    """Return the requests that gateways have on the instances, or None unless every gateway has just said."""
    if not placers.gateway_runs:
        return None
    names = {instance.name for instance in instances}
    requests = 0
    for run in placers.gateway_runs:
        if run.placed is None or run.sampled_at < placers.now - gateways.LIVE_FOR_S:
            return None
        requests += sum(load.requests for load in run.placed if load.instance in names)
    return requests


def _all_have_stopped(cluster: Cluster, instances: Sequence[InstanceSpec], placers: _Placers) -> bool:
    """Say whether every follower has a plan that stops the instances, and each gateway has reported since."""
    first_stopping = None
    plans = cluster.plans.values_list(
        "number", "created_at", "plan__avoid", "plan__drained_instances", named=True
    )
    for plan in plans:
        drains = Drains(plan.plan__avoid or (), plan.plan__drained_instances or ())
        if not all(drains.stops(instance) for instance in instances):
            break
        first_stopping = plan
    if first_stopping is None:
        return False
    have_the_plan = all(
        (number or 0) >= first_stopping.number for number in placers.acknowledged_plans.values()
    )
    in_effect_at = first_stopping.created_at.timestamp() + PLAN_DELIVERY_S
    return have_the_plan and all(run.sampled_at >= in_effect_at for run in placers.gateway_runs)
