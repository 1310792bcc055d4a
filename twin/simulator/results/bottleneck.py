"""Naming what limited a run, from how much of each resource it used."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches
from twin.specs.roles import DISAGGREGATED_ROLES, ROLES, Role

SATURATED = 0.75
"""A resource counts as saturated from this mean utilisation, since a run's start and end are lighter."""


class ResourceKind(Enum):
    """Causes come before their effects: a slow link stalls the GPUs, and slow GPUs fill the memories."""

    LINK = auto()
    GPU = auto()
    MEMORY = auto()
    RESERVATION = auto()


class Resource(NamedTuple):
    kind: ResourceKind
    role: Role | None
    description: str
    remedy: str
    is_storage: bool = False
    is_shared_link: bool = False
    """Transfers of many requests cross this link at once. A storage NIC reads for one at a time."""


def _resources() -> dict[str, Resource]:
    link = ResourceKind.LINK
    found = {}
    for role in ROLES:
        found[f"{role}_storage_nic"] = Resource(
            link,
            role,
            f"the {role} nodes' storage NICs",
            "Add storage NICs, or read less by retaining or caching KV.",
            is_storage=True,
        )
    found["store"] = Resource(
        link,
        None,
        "the shared store's bandwidth",
        "Use a faster store, or read less by retaining or caching KV.",
        is_shared_link=True,
        is_storage=True,
    )
    for role in ROLES:
        found[f"{role}_compute_nic"] = Resource(
            link,
            role,
            f"the {role} nodes' compute NICs",
            f"Add {role} nodes, or use faster compute NICs.",
            is_shared_link=True,
        )
    for role in DISAGGREGATED_ROLES:
        found[f"{role}_submit"] = Resource(
            link,
            role,
            f"the CPU time that {role} nodes spend submitting KV copies",
            "Raise cluster.storage.block_tokens, so that the copies are fewer and larger. "
            "They cost least with policy.copy_with set to rdma.",
        )
    for role in ROLES:
        found[f"{role}_dram"] = Resource(
            link, role, f"the {role} nodes' DRAM bandwidth", f"Add {role} nodes.", is_shared_link=True
        )
    for role in ("prefill", "colocated"):
        found[f"{role}_pcie"] = Resource(
            link,
            role,
            f"the {role} GPUs' PCIe links to DRAM",
            f"Add {role} nodes, so that more of the prefix cache is in HBM.",
            is_shared_link=True,
        )
    found["colocated_compute"] = Resource(
        ResourceKind.GPU,
        "colocated",
        "the colocated GPUs' compute",
        "Add colocated nodes, or compute less by raising the hit rate.",
    )
    found["colocated_hbm"] = Resource(
        ResourceKind.GPU,
        "colocated",
        "the colocated GPUs' HBM",
        "Add colocated nodes, raise tp, or use a smaller kv_dtype.",
    )
    found["colocated_sequences"] = Resource(
        ResourceKind.GPU,
        "colocated",
        "the number of requests that a colocated engine may run at once",
        "Raise policy.batch_sequences.",
    )
    found["prefill_compute"] = Resource(ResourceKind.GPU, "prefill", "prefill compute", "Add prefill nodes.")
    found["decode_hbm"] = Resource(
        ResourceKind.GPU, "decode", "the decode GPUs' HBM", "Add decode nodes, or use a smaller kv_dtype."
    )
    found["prefill_hbm"] = Resource(
        ResourceKind.MEMORY, "prefill", "the prefill GPUs' HBM", "Add prefill nodes, or load KV layerwise."
    )
    for role in DISAGGREGATED_ROLES:
        found[f"{role}_buffer"] = Resource(
            ResourceKind.MEMORY,
            role,
            f"the {role} nodes' DRAM buffers",
            f"Raise cluster.{role}.hardware.buffer_gb.",
        )
    found["decode_slots"] = Resource(
        ResourceKind.RESERVATION,
        "decode",
        "the decode HBM that is reserved for admitted requests",
        "Add decode nodes.",
    )
    return found


RESOURCES = _resources()
"""The keys are public: they name the series of a result's `use`."""


def resources_of(cluster: ClusterSpec, switches: Switches) -> list[str]:
    """Return the names of the resources that a cluster has. `prefill_compute` is that of whoever prefills."""
    names = []
    for name, resource in RESOURCES.items():
        if resource.is_storage and not cluster.store:
            continue
        if name == "prefill_pcie" and switches.uses_buffers:
            continue
        if resource.role is None or resource.role in cluster.pools or name == "prefill_compute":
            names.append(name)
    return names


def find_bottleneck(pressure: Mapping[str, float]) -> str | None:
    """Return the name of the saturated resource that is nearest to the cause, if any is saturated."""
    for kind in (ResourceKind.LINK, ResourceKind.GPU, ResourceKind.MEMORY):
        of_kind = [name for name in pressure if RESOURCES[name].kind is kind]
        busiest = max(of_kind, key=pressure.__getitem__, default=None)
        if busiest and pressure[busiest] >= SATURATED:
            return busiest
    # If admitted requests are held up, the busiest stage is to blame.
    if pressure.get("decode_slots", 0) >= SATURATED:
        return _busiest_stage(pressure)
    return None


def _busiest_stage(pressure: Mapping[str, float]) -> str:
    stages = [name for name in pressure if RESOURCES[name].kind is not ResourceKind.RESERVATION]
    return max(stages, key=pressure.__getitem__)


def describe_growing_backlog(pressure: Mapping[str, float]) -> str:
    """Name the likeliest limit of a run that falls behind, although no mean reaches saturation."""
    busiest = _busiest_stage(pressure)
    return (
        "The backlog grows, although nothing is full on average, so only some engines or some stretches are "
        f"overloaded. The nearest to full is {RESOURCES[busiest].description}, at {pressure[busiest]:.0%}."
    )


def describe_pace(jct_set_by: str, is_steady: bool, is_paced: bool) -> str:
    """Say what sets the pace where nothing is a limit. A steady population has a fixed number of agents."""
    if is_paced:
        pace = "the workload's request rate"
    elif is_steady:
        pace = "the number of agents and the time that each takes for a turn"
    elif jct_set_by == "cluster":
        pace = "each turn's own latency"
    else:
        pace = f"the workload's {jct_set_by}"
    return f"Nothing is saturated, so the pace comes from {pace}."


def describe(bottleneck: str, use: Mapping[str, float]) -> str:
    """Say what the limit is, and what would relieve it."""
    resource = RESOURCES[bottleneck]
    limit = f"The limit is {resource.description}, at {use[bottleneck]:.0%}"
    if resource.role == "colocated" or "prefill_storage_nic" not in use:
        return f"{limit}. {resource.remedy}"
    storage_use = (
        f"{use['prefill_storage_nic']:.0%} busy on prefill and {use['decode_storage_nic']:.0%} on decode"
    )
    if resource.is_storage and resource.role:
        remedy = resource.remedy if use["decode_storage_nic"] >= SATURATED / 2 else _USE_SECOND_PATH
        return f"The limit is the storage NICs, which are {storage_use}. {remedy}"
    return f"{limit}; the storage NICs are {storage_use}. {resource.remedy}"


_USE_SECOND_PATH = "Let decode nodes read more, with the dualpath policy, or add storage NICs on prefill."
