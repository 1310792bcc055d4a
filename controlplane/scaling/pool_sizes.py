"""Scaling advice starts from the size of each pool, which this module counts. An outage changes no size."""

from statistics import fmean
from typing import NamedTuple

from controlplane.clusters import rows
from controlplane.clusters.models import Cluster
from twin.specs.cluster import ClusterSpec
from twin.specs.roles import Role
from twin.telemetry.cluster_state import ClusterState


class PoolSize(NamedTuple):
    in_service: int
    drained: int
    silent: int
    """This many of the instances in service have stopped answering."""
    layouts_per_instance: float
    """A declared instance has, on average, this many times the ranks of the pool's layout."""
    starting: int = 0


def pool_sizes(cluster: Cluster, spec: ClusterSpec, state: ClusterState, now: float) -> dict[Role, PoolSize]:
    """Count the instances that have served. A simulated pool, or one with none, counts as declared.

    A pool of pods counts those that have joined it, and are not leaving.
    """
    instances = rows.instances(cluster)
    drains = cluster.drains()
    drained = {instance.name for instance in instances if drains.stops(instance)}
    starting = state.pods.starting()
    sizes = {}
    for role, pool in spec.pools.items():
        layout = spec.layout(role)
        declared = [instance for instance in instances if instance.role == role]
        answering, silent = (set(), set()) if cluster.simulated else _have_served(state, role, now)
        names = answering | silent or {instance.name for instance in declared}
        if state.roster.follows_pods:
            names = {instance.name for instance in declared} - state.roster.departed_pods
        is_counted = names or state.roster.follows_pods
        sizes[role] = PoolSize(
            in_service=len(names - drained) if is_counted else pool.gpus // layout.gpus,
            drained=len(names & drained),
            silent=len((silent & names) - drained),
            layouts_per_instance=fmean(each.dp for each in declared) / layout.dp if declared else 1,
            starting=sum(pod.role == role for pod in starting),
        )
    return sizes


def _have_served(state: ClusterState, role: Role, now: float) -> tuple[set[str], set[str]]:
    """Return a pool's instances that answer, and those that once did and are neither retired nor removed."""
    answering = set()
    silent = set()
    for name, instance in state.instances.items():
        if instance.role != role or instance.state == "retired":
            continue
        if instance.state == "ready" and not instance.is_stale(now):
            answering.add(name)
        elif instance.answered_at is not None and name not in state.roster.removed_instances:
            silent.add(name)
    return answering, silent
