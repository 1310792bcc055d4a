"""One side's links and memories, and the routes that KV takes over them."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from twin.cost.instance import InstanceCost
from twin.errors import InputError
from twin.scheduling.engine_map import EngineMap, instances_in_node_order
from twin.simulator.caches import PrefixCache
from twin.simulator.links import Link, Memory, Route
from twin.simulator.request import Request
from twin.specs.cluster import ClusterSpec
from twin.specs.hardware import gbps
from twin.specs.roles import ROLES, Role
from twin.specs.topology import InstanceSpec, NodeSpec, Topology, lay_out


class Host:
    """A node, or the nodes that one engine spans, with their storage NICs and DRAM pooled."""

    def __init__(self, nodes: list[NodeSpec], cluster: ClusterSpec, store: Link) -> None:
        hardware = cluster.pool(nodes[0].role).hardware
        rate = sum(node.storage_bytes_per_s for node in nodes) * cluster.calibration.storage_efficiency
        self.nodes = nodes
        self.storage_rx, self.storage_tx = Link(rate), Link(rate)
        self.dram = Link(len(nodes) * hardware.dram_gb_per_s * 1e9)
        self.buffer = Memory(len(nodes) * hardware.buffer_gb * 1e9)
        self.cache = PrefixCache(len(nodes) * hardware.dram_cache_gb * 1e9, cluster)
        self.reads = deque[Request]()
        """The first is being read, or waits for room in the buffer."""
        self.fed_bytes = 0
        """Of kept KV, to prefill."""
        self.down = False
        """Its storage NICs are."""
        self.read_route: Route = ((store, 1.0), (self.storage_rx, 1.0), (self.dram, 1.0))

    def queued_bytes(self, now: float) -> float:
        """Still to be read from storage."""
        behind = sum(request.read_bytes for request in islice(self.reads, 1, None))
        return behind + self.storage_rx.backlog_bytes(now)


class Engine:
    """The compute NICs of its `tp` GPUs act as one. A NIC pulls from local memory, and pushes into it."""

    def __init__(
        self, number: int, host: Host, cost: InstanceCost, cluster: ClusterSpec, store: Link
    ) -> None:
        rate = cost.layout.tp * gbps(cost.hardware.compute_nic_gbps) * cluster.calibration.nic_efficiency
        self.instance, self.rank = divmod(number, cost.layout.dp)
        self.number, self.host = number, host
        self.pull, self.push = pull, push = Link(rate), Link(rate)
        self.submit = Link(cost.layout.tp)
        """Carries seconds of posting Layer Blocks, with one thread for each GPU."""
        self.hbm = Memory(cost.kv_capacity_bytes)
        self.cache = PrefixCache(cost.kv_capacity_bytes, cluster, cost.layout.tp)
        self.ready = deque[Request]()
        self.failed_transfers = 0

        unique = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        self.copies = copies = cost.kv_bytes_per_token / unique if unique else 1.0
        """How many of its GPUs hold each byte of KV."""
        self.alone_s_per_byte = copies / rate / cluster.calibration.transfer_efficiency
        """The pace of one request's KV on idle links."""
        self.from_buffer: Route = ((host.dram, copies), (pull, copies), (push, copies))
        self.into_buffer: Route = ((push, 1.0), (host.dram, 1.0))
        self.to_storage: Route = (
            (pull, 1.0),
            (push, 1.0),
            (host.dram, 2.0),
            (host.storage_tx, 1.0),
            (store, 1.0),
        )


def simulated_engines(cluster: ClusterSpec, topology: Topology) -> EngineMap:
    """Map the declared instances if they have the cluster's layout, which is all that the twin can model.

    Otherwise lay the instances out afresh over the declared nodes.
    """
    with suppress(InputError):
        declared = EngineMap(cluster, topology)
        if all(_has_layout(declared, role) for role in ROLES):
            return declared
    instances = [instance for role in ROLES for instance in _laid_out(role, cluster, topology)]
    return EngineMap(cluster, Topology(nodes=topology.nodes, instances=instances))


def _has_layout(engine_map: EngineMap, role: Role) -> bool:
    """Return whether a side's engines fill all of its nodes evenly, instance after instance."""
    side, layout = engine_map.cluster.pool(role), engine_map.cluster.layout(role)
    engines, readers = engine_map.engines[role], engine_map.readers[role]
    nodes = [node for each in readers for node in each]
    if len(engines) * layout.tp != side.gpus or list(engines) != list(range(len(engines))):
        return False
    if not len(nodes) == len(set(nodes)) == side.nodes or any(node.role != role for node in nodes):
        return False
    if any(len(each) != max(1, layout.tp // side.hardware.gpus) for each in readers):
        return False
    return all(
        engine.instance.dp == layout.dp
        and engine.rank == number % layout.dp
        and engine.instance is engines[number - engine.rank].instance
        and engine.nodes == readers[number * len(readers) // len(engines)]
        for number, engine in engines.items()
    )


def _laid_out(role: Role, cluster: ClusterSpec, topology: Topology) -> Iterator[InstanceSpec]:
    """Yield a side's instances by the cluster's layout, under the declared names if there are as many."""
    standard = lay_out(cluster)
    standard_names = [node.name for node in standard.nodes if node.role == role]
    declared_names = [node.name for node in topology.nodes if node.role == role]
    node_names = dict(zip(standard_names, declared_names, strict=True))
    instances = instances_in_node_order(role, standard)
    declared = instances_in_node_order(role, topology)
    namesakes = declared if len(declared) == len(instances) else instances
    for instance, namesake in zip(instances, namesakes, strict=True):
        nodes = tuple(node_names[name] for name in instance.nodes)
        yield instance.model_copy(update={"name": namesake.name, "nodes": nodes})


class Fleet:
    """One side's hosts and engines, numbered as the dispatcher numbers them."""

    def __init__(self, role: Role, engine_map: EngineMap, store: Link) -> None:
        cluster, mapped = engine_map.cluster, engine_map.engines[role]
        self.role = role
        self.cost = cost = InstanceCost.of(cluster, role)
        self.hosts = [Host(list(nodes), cluster, store) for nodes in engine_map.readers[role]]
        self.engines_per_host = len(mapped) // len(self.hosts)
        self.engines = [
            Engine(number, self.hosts[number // self.engines_per_host], cost, cluster, store)
            for number in mapped
        ]
        self.instance_names = [engine.instance.name for engine in mapped.values() if engine.rank == 0]

    def instances_on(self, nodes: tuple[str, ...]) -> set[int]:
        return {
            engine.instance for engine in self.engines for node in engine.host.nodes if node.name in nodes
        }

    def engines_on(self, nodes: tuple[str, ...]) -> set[Engine]:
        """With every engine that is in lockstep with one of them."""
        instances = self.instances_on(nodes)
        return {engine for engine in self.engines if engine.instance in instances}

    def instances(self) -> list[list[Engine]]:
        size = self.cost.layout.dp
        return [self.engines[at : at + size] for at in range(0, len(self.engines), size)]
