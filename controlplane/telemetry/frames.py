"""Snapshots of each node's load, for heat maps. The rollups know only the sides."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from django.db.models import F

from controlplane.clusters.models import Cluster
from controlplane.telemetry.history import DAY_S, HOUR_S
from controlplane.telemetry.models import Frame
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.views import InstanceView

KEPT_S = {5: HOUR_S, 300: 7 * DAY_S}
"""By the time between frames."""
FIGURES = ("storage_nic_use", "compute_nic_use", "waiting", "kv_usage")
MOST_FRAMES = 60


def take(cluster: Cluster, watch: ClusterState, now: float) -> None:
    """An instance's figures are shared among its declared nodes, or else go to its agent's only node."""
    at = int(now) // min(KEPT_S) * min(KEPT_S)
    live = [node for node in watch.nodes.values() if not node.is_stale(now)]
    if not live or cluster.frames.filter(at=at).exists():
        return
    declared, by_source = (
        dict(cluster.instances.values_list("name", "nodes")),
        defaultdict[str, list[str]](list),
    )
    for node in live:
        by_source[node.source].append(node.name)
    hosted = defaultdict[str, list[tuple[InstanceView, int]]](list)
    for instance in (each for each in watch.instances.values() if not each.is_stale(now)):
        own = by_source[instance.source]
        names = own if len(own) == 1 else declared.get(instance.name, [])
        for name in names:
            hosted[name].append((instance, len(names)))
    nodes = {}
    for node in live:
        waiting = [each.waiting / spread for each, spread in hosted[node.name] if each.waiting is not None]
        usage = [each.kv_usage for each, _ in hosted[node.name] if each.kv_usage is not None]
        figures = (
            node.storage_nic_use,
            node.compute_nic_use,
            sum(waiting) if waiting else None,
            fmean(usage) if usage else None,
        )
        nodes[node.name] = [node.role, *(value and round(value, 3) for value in figures)]
    cluster.frames.create(at=at, nodes=nodes)


def read(cluster: Cluster, since: float, until: float, now: float) -> dict[str, Any]:
    """Each figure has a row for each node and a column for each time. Unknown is None."""
    finest = next((step for step, kept_s in KEPT_S.items() if now - since <= kept_s + 60), max(KEPT_S))
    step = finest * max(1, -int((since - until) // (finest * MOST_FRAMES)))
    times = range(-int(-since // step) * step, int(until) + 1, step)
    frames = dict(cluster.frames.filter(at__in=times).values_list("at", "nodes"))
    roles = {name: values[0] for nodes in frames.values() for name, values in nodes.items()}
    names = sorted(roles, key=lambda name: (roles[name] != "prefill", len(name), name))
    blank = [None] * (1 + len(FIGURES))
    cells = [[frames.get(at, {}).get(name, blank) for at in times] for name in names]
    return {"times": list(times), "nodes": names} | {
        figure: [[cell[place] for cell in row] for row in cells] for place, figure in enumerate(FIGURES, 1)
    }


def expire(now: float) -> None:
    for step, kept_s in KEPT_S.items():
        old = Frame.objects.filter(at__lt=now - kept_s - 120)
        (old if step == max(KEPT_S) else old.annotate(odd=F("at") % max(KEPT_S)).exclude(odd=0)).delete()
