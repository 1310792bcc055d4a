"""Puts a fleet's scrape targets together as the nodes and instances of a sample."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from agents.collectors.connector import add_reads
from agents.collectors.router import merge_router_samples
from agents.labels import as_name
from agents.node.discovery import EngineTarget
from agents.node.instances import InstanceRegistry
from agents.prometheus.client import TargetKey
from agents.prometheus.target import PoolTarget, ScrapeTarget
from twin.specs.sample import InstanceSample, NodeSample, ReadActivity, Sample

BOOT_ID = "prometheus"
"""The boot id is fixed and a step's time is its sequence number, so a backfill never stores a step twice."""
Targets = Mapping[PoolTarget, ScrapeTarget]


class _LocatedInstance(NamedTuple):
    sample: InstanceSample
    node_name: str | None
    """The node is None once the instance has left."""


def assemble(targets: Targets, registry: InstanceRegistry, at: int, step_s: int) -> Sample:
    """Return the sample of the step that ends at `at`. The registry names the instances."""
    targets = {identity: targets[identity] for identity in sorted(targets, key=str)}
    nodes = _nodes(targets)
    instances = _instances(targets, registry, at)
    reads = _add_connector_reads(nodes, instances)
    router = merge_router_samples([target.router for target in targets.values()])
    return Sample(
        boot_id=BOOT_ID,
        sequence=at,
        taken_at=at,
        interval_s=step_s,
        nodes=list(nodes.values()),
        instances=[instance.sample for instance in instances],
        reads=reads,
        ttft=router.ttft,
        tpot=router.tpot,
        queued=router.queued,
    )


def _nodes(targets: Targets) -> dict[str, NodeSample]:
    """Return the nodes by name. A node's NICs and its GPUs may come from two targets."""
    nodes: dict[str, NodeSample] = {}
    for (role, key), target in targets.items():
        if not (target.nics or target.gpus):
            continue
        name = target.node_name
        if name in nodes and not _can_join(nodes[name], target):
            name = as_name(key.instance)
        node = nodes.setdefault(name, NodeSample(name=name, role=role))
        node.nics = node.nics or target.nics
        node.gpus = node.gpus or target.gpus
    return nodes


def _instances(targets: Targets, registry: InstanceRegistry, at: int) -> list[_LocatedInstance]:
    by_address = {identity.address: target for identity, target in targets.items() if target.is_engine}
    keys = {identity.address: identity.key for identity in targets}
    listed = [EngineTarget(address, each.role, each.instance_name) for address, each in by_address.items()]
    instances = []
    for instance in registry.update(listed, at):
        target = by_address.get(instance.address)
        if target is None or instance.retired_at is not None:
            instances.append(_LocatedInstance(instance.sample(at), None))
            continue
        if instance.answered_at is None:  # It may have stopped before this source started.
            instance.answered_at = target.down_since
        detail = "" if target.engines else _not_scraped(keys[instance.address])
        sample = instance.sample(at, target.engines, target.restarts, detail)
        instances.append(_LocatedInstance(sample, target.node_name))
    return instances


def _not_scraped(key: TargetKey) -> str:
    """An instance may have only a number for a name, so its detail says which target it is."""
    return f"Prometheus has no scrape of {key.instance!r:.120}, in the job {key.job!r:.120}"


def _can_join(node: NodeSample, target: ScrapeTarget) -> bool:
    """Say whether the target is another exporter on this node, and not another node with the same name."""
    both_have_nics = node.nics and target.nics
    both_have_gpus = node.gpus and target.gpus
    return node.role == target.role and not both_have_nics and not both_have_gpus


def _add_connector_reads(
    nodes: dict[str, NodeSample], instances: list[_LocatedInstance]
) -> dict[str, ReadActivity]:
    """Return each node's reads by its engines' connectors. A node with no exporter is added to `nodes`."""
    by_node = defaultdict[str, list[InstanceSample]](list)
    for instance in instances:
        if instance.node_name:
            by_node[instance.node_name].append(instance.sample)
    reads = {}
    for name, hosted in by_node.items():
        if not any(engine.connector for instance in hosted for engine in instance.engines):
            continue
        node = nodes.setdefault(name, NodeSample(name=name, role=hosted[0].role))
        activity = add_reads(node, [instance for instance in hosted if instance.role == node.role])
        if activity:
            reads[name] = activity
    return reads
