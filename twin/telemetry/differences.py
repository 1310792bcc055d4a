"""Where the topology that agents find differs from the one declared."""

from collections.abc import Iterator

from twin.specs.definition import ClusterDefinition
from twin.specs.sample import NodeSample
from twin.specs.topology import NodeSpec


def differences(definition: ClusterDefinition, found: list[NodeSample]) -> list[str]:
    declared, reported = {node.name: node for node in definition.nodes}, {node.name for node in found}
    lines = [f"{name}: declared, but no agent reports it" for name in declared if name not in reported]
    for node in found:
        if node.name not in declared:
            lines.append(f"{node.name}: found, but not declared")
            continue
        gpus = definition.cluster.pool(declared[node.name].role).hardware.gpus if definition.cluster else None
        lines += [f"{node.name}: {line}" for line in _within(declared[node.name], node, gpus)]
    return lines


def _within(declared: NodeSpec, found: NodeSample, gpus: int | None) -> Iterator[str]:
    if found.role and found.role != declared.role:
        yield f"declared as {declared.role}, found as {found.role}"
    if gpus and found.gpus and len(found.gpus) != gpus:
        yield f"declared with {gpus} GPUs, found with {len(found.gpus)}"
    nics = {nic.name: nic for nic in found.nics}
    for nic in declared.nics:
        if (seen := nics.pop(nic.name, None)) is None:
            yield f"{nic.name} is declared, but not found"
        elif seen.role != nic.role:
            yield f"{nic.name} is declared as {nic.role}, found as {seen.role}"
        elif seen.speed_bytes_per_s and abs(seen.speed_bytes_per_s / nic.speed_bytes_per_s - 1) > 0.01:
            ours, theirs = nic.speed_bytes_per_s * 8e-9, seen.speed_bytes_per_s * 8e-9
            yield f"{nic.name} is declared at {ours:g} Gb/s, found at {theirs:g}"
    yield from (
        f"{nic.name} is found as {nic.role}, but not declared" for nic in nics.values() if nic.role != "other"
    )
