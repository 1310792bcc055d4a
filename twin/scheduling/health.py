"""An instance's health decides whether it is given requests."""

from collections.abc import Collection, Mapping
from enum import Enum

from twin.specs.topology import InstanceSpec


class EngineHealth(Enum):
    """Health belongs to a whole instance, since its engines run in lockstep."""

    HEALTHY = "healthy"
    SUSPECT = "suspect"
    """The instance has failed a request or fallen silent. It is used only if its pool has no healthy one."""
    DEAD = "dead"
    """The instance does not answer. Requests wait rather than go to it."""


def out_of_service(
    pool: list[InstanceSpec], unhealthy: Mapping[str, EngineHealth], avoided_nodes: Collection[str]
) -> set[str]:
    """Return the names of the instances in a pool that are to get no new request.

    An instance on an avoided node is better than a suspect one, and a suspect one is better than none.
    """
    avoided = {each.name for each in pool if any(node in avoided_nodes for node in each.nodes)}
    suspect_or_dead = {each.name for each in pool if each.name in unhealthy}
    for names in (avoided | suspect_or_dead, suspect_or_dead):
        if len(names) < len(pool):
            return names
    return {name for name in suspect_or_dead if unhealthy[name] is EngineHealth.DEAD}
