"""An instance's health decides whether it is given requests."""

from collections.abc import Mapping
from enum import Enum

from twin.specs.plan import Plan
from twin.specs.topology import InstanceSpec


class EngineHealth(Enum):
    """Health belongs to a whole instance, since its engines run in lockstep."""

    HEALTHY = "healthy"
    SUSPECT = "suspect"
    """The instance has failed a request or fallen silent. It is used only if its pool has no healthy one."""
    DEAD = "dead"
    """The instance does not answer. Requests wait rather than go to it."""


def avoided_instances(pool: list[InstanceSpec], plan: Plan) -> set[str]:
    """Return the names of the instances that are drained, or that run on a node which the plan avoids."""
    nodes = set(plan.avoid)
    drained = set(plan.drained_instances)
    return {each.name for each in pool if each.name in drained or nodes.intersection(each.nodes)}


def out_of_service(
    pool: list[InstanceSpec], unhealthy: Mapping[str, EngineHealth], avoided: set[str]
) -> set[str]:
    """Return the names of the instances in a pool that are to get no new request.

    An instance that the plan avoids is better than a suspect one, and a suspect one is better than none.
    """
    suspect_or_dead = {each.name for each in pool if each.name in unhealthy}
    for names in (avoided | suspect_or_dead, suspect_or_dead):
        if len(names) < len(pool):
            return names
    return {name for name in suspect_or_dead if unhealthy[name] is EngineHealth.DEAD}
