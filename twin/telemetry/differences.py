"""The topology that agents find is compared here with the one that was declared."""

from collections.abc import Iterator

from twin.specs.definition import ClusterDefinition
from twin.specs.sample import NicSample, NodeSample
from twin.specs.topology import NicSpec, NodeSpec
from twin.telemetry.views import link_speed

SPEED_TOLERANCE = 0.01
"""A NIC's speed may differ from the declared one by this share, which allows for rounding."""


def topology_differences(definition: ClusterDefinition, found: list[NodeSample]) -> list[str]:
    """Return a line for each difference, which starts with the node's name."""
    declared_by_name = {node.name: node for node in definition.nodes}
    found_names = {node.name for node in found}
    lines = [
        f"{name}: declared, but no agent reports it" for name in declared_by_name if name not in found_names
    ]
    if definition.follows_pods:  # Nobody has declared the rest of what a node has.
        return lines if found else []
    for node in found:
        declared = declared_by_name.get(node.name)
        if declared is None:
            lines.append(f"{node.name}: found, but not declared")
            continue
        declared_gpus = definition.cluster.pool(declared.role).hardware.gpus if definition.cluster else None
        if definition.cluster and not definition.cluster.store:  # no NIC is then taken to be for storage
            nics = tuple(nic for nic in declared.nics if nic.role != "storage")
            declared = declared.model_copy(update={"nics": nics})
        lines += [f"{node.name}: {line}" for line in _node_differences(declared, declared_gpus, node)]
    return lines


def _node_differences(declared: NodeSpec, declared_gpus: int | None, found: NodeSample) -> Iterator[str]:
    if found.role and found.role != declared.role:
        yield f"declared as {declared.role}, found as {found.role}"
    if declared_gpus and found.gpus and len(found.gpus) != declared_gpus:
        yield f"declared with {declared_gpus} GPUs, found with {len(found.gpus)}"
    found_nics = {nic.name: nic for nic in found.nics}
    for declared_nic in declared.nics:
        if difference := _nic_difference(declared_nic, found_nics.get(declared_nic.name)):
            yield difference
    declared_names = {nic.name for nic in declared.nics}
    for name, nic in found_nics.items():
        if name not in declared_names and nic.role != "other":
            yield f"{name} is found as {nic.role}, but not declared"


def _nic_difference(declared: NicSpec, found: NicSample | None) -> str | None:
    if found is None:
        return f"{declared.name} is declared, but not found"
    if found.role != declared.role:
        return f"{declared.name} is declared as {declared.role}, found as {found.role}"
    if (
        found.speed_bytes_per_s
        and abs(found.speed_bytes_per_s / declared.speed_bytes_per_s - 1) > SPEED_TOLERANCE
    ):
        return (
            f"{declared.name} is declared at {link_speed(declared.speed_bytes_per_s)}, "
            f"found at {link_speed(found.speed_bytes_per_s)}"
        )
    return None
