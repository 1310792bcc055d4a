"""The fields that add or remove a part of the cluster: its pools, and its shared store."""

from typing import Any, NamedTuple

from dashboard.drafts import FormValues, text_of
from twin.schema import brief
from twin.specs.cluster import ClusterSpec
from twin.specs.roles import DISAGGREGATED_ROLES, ROLES, Role

POOLS_LABEL = "Pools"
STORE_LABEL = "Shared store"


class PoolShape(NamedTuple):
    label: str
    roles: tuple[Role, ...]


POOL_SHAPES = {
    "colocated": PoolShape("Colocated", ("colocated",)),
    "disaggregated": PoolShape("Prefill and decode", DISAGGREGATED_ROLES),
    "all": PoolShape("Prefill, decode and colocated", ROLES),
}
STORE_OPTIONS = {"none": "None", "shared": "One for all nodes"}


def shape_of(cluster: ClusterSpec) -> str:
    return next(name for name, shape in POOL_SHAPES.items() if set(shape.roles) == set(cluster.pools))


def chosen_roles(values: FormValues, start: ClusterSpec) -> tuple[Role, ...]:
    return POOL_SHAPES.get(text_of(values, "pools"), POOL_SHAPES[shape_of(start)]).roles


def pool_settings(roles: tuple[Role, ...], start: ClusterSpec) -> dict[str, Any]:
    """Return the settings that give the cluster these pools.

    A new pool is a copy of the starting point's first. The new pools share the nodes of those that go.
    """
    removed = [role for role in start.pools if role not in roles]
    added = [role for role in roles if role not in start.pools]
    settings: dict[str, Any] = {f"cluster.{role}": "none" for role in removed}
    template = start.pool(start.prefilling_role)
    layout = start.layout(start.prefilling_role)
    nodes_per_instance = max(1, layout.gpus // template.hardware.gpus)
    freed_nodes = sum(start.pool(role).nodes for role in removed)
    for role in added:
        instances = max(1, freed_nodes // len(added) // nodes_per_instance)
        settings[f"cluster.{role}"] = brief(template) | {"nodes": instances * nodes_per_instance}
    return settings


def store_settings(choice: str, start: ClusterSpec) -> dict[str, Any]:
    if choice == "none" and start.store:
        return {"cluster.storage": "none"}
    if choice == "shared" and not start.store:
        return {"cluster.storage": {}}
    return {}
