"""The simulated cluster's links and memories, pool by pool."""

from collections.abc import Iterator
from typing import Final

from twin.cost.instance import InstanceCost
from twin.scheduling.engine_map import EngineId, EngineMap, NodeGroup
from twin.simulator.blocks import BlockPool
from twin.simulator.caches import PrefixCache
from twin.simulator.links import Link, Route
from twin.simulator.memory import Memory
from twin.specs.cluster import ClusterSpec
from twin.specs.hardware import Hardware, gbps
from twin.specs.roles import Role

IDLE_LINK_BYTES_PER_S: Final = 1.0
"""A cluster with no store has its storage links all the same, at this rate. Nothing is booked on them."""


class SimulatedNode:
    """Nodes that one engine spans are simulated as one node, with their storage NICs and DRAM added up."""

    def __init__(self, specs: NodeGroup, hardware: Hardware, cluster: ClusterSpec, store: Link) -> None:
        line_rate = sum(spec.storage_bytes_per_s for spec in specs) or IDLE_LINK_BYTES_PER_S
        token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        self.specs = specs
        self.engines: list[SimulatedEngine] = []
        self.storage_rx = Link(line_rate * cluster.calibration.storage_efficiency)
        self.storage_tx = Link(line_rate * cluster.calibration.storage_efficiency)
        self.storage_nics_down = False
        self.dram = Link(len(specs) * hardware.dram_gb_per_s * 1e9)
        self.buffer = Memory(len(specs) * hardware.buffer_gb * 1e9)
        self.cache = PrefixCache(len(specs) * hardware.dram_cache_gb * 1e9, token_bytes, cluster.block_tokens)
        self.retained_sent_bytes = 0
        """The node has sent prefill this much retained KV, which needed no read."""
        self.from_storage: Route = ((store, 1.0), (self.storage_rx, 1.0), (self.dram, 1.0))


class SimulatedEngine:
    """The compute NICs of an engine's `tp` GPUs act as one.

    With DRAM buffers, every byte that enters or leaves a GPU passes through its NIC, which pulls it from one
    local memory and pushes it into another, or sends it over the fabric. The paper calls these the NIC's
    reads and writes. A stock engine uses the NIC only for the fabric, and reaches DRAM over PCIe.
    """

    def __init__(
        self, id: EngineId, node: SimulatedNode, cost: InstanceCost, cluster: ClusterSpec, store: Link
    ) -> None:
        nic_rate = cost.layout.tp * gbps(cost.hardware.compute_nic_gbps) * cluster.calibration.nic_efficiency
        unique_token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        copies = cost.kv_bytes_per_token / unique_token_bytes if unique_token_bytes else 1.0
        self.id = id
        self.instance_name = id.instance
        self.rank = id.rank
        self.node = node
        self.pull = Link(nic_rate)
        self.push = Link(nic_rate)
        self.submit = Link(cost.layout.tp)
        """This link carries seconds, not bytes: the host's time to submit copies, on one thread a GPU."""
        self.hbm = Memory(cost.kv_capacity_bytes)
        self.pcie = Link(cost.layout.tp * cost.hardware.pcie_gb_per_s * 1e9)
        """This is the way into the GPUs. The way out carries only new KV, and is never the limit."""
        self.cache = PrefixCache(cost.kv_capacity_bytes, cost.kv_bytes_per_token, cluster.block_tokens)
        self.blocks = BlockPool(self.hbm, self.cache, cost)
        self.is_warm = False
        """The engine has computed a prompt since its caches were last emptied."""
        self.preemptions = 0
        self.failed_transfers = 0
        self.copies = copies
        """This many of its GPUs hold each byte of KV."""
        self.least_s_per_byte = copies / nic_rate / cluster.calibration.transfer_efficiency
        """One request's KV enters the engine no faster than this, even on idle links."""
        self.from_buffer: Route = ((node.dram, copies), (self.pull, copies), (self.push, copies))
        self.into_buffer: Route = ((self.push, 1.0), (node.dram, 1.0))
        self.from_dram: Route = ((node.dram, copies), (self.pcie, copies))
        self.stock_to_storage: Route = ((node.dram, 2.0), (node.storage_tx, 1.0), (store, 1.0))
        self.to_storage: Route = ((self.pull, 1.0), (self.push, 1.0), *self.stock_to_storage)


class SimulatedPool:
    def __init__(self, role: Role, engine_map: EngineMap, store: Link) -> None:
        cluster = engine_map.cluster
        self.role = role
        self.cost = InstanceCost.of(cluster, role)
        nodes = {
            specs: SimulatedNode(specs, self.cost.hardware, cluster, store)
            for specs in engine_map.node_groups[role]
        }
        self.nodes = list(nodes.values())
        self.engines: dict[EngineId, SimulatedEngine] = {}
        self.engines_by_instance: dict[str, list[SimulatedEngine]] = {}
        for mapped in engine_map.engines[role]:
            engine = SimulatedEngine(mapped.id, nodes[mapped.nodes], self.cost, cluster, store)
            engine.node.engines.append(engine)
            self.engines[engine.id] = engine
            self.engines_by_instance.setdefault(engine.id.instance, []).append(engine)


class SimulatedHardware:
    def __init__(self, engine_map: EngineMap) -> None:
        store = engine_map.cluster.store
        self.store = Link(store.gb_per_s * 1e9 if store else IDLE_LINK_BYTES_PER_S)
        self.pools = {role: SimulatedPool(role, engine_map, self.store) for role in engine_map.engines}

    def nodes(self) -> Iterator[SimulatedNode]:
        for pool in self.pools.values():
            yield from pool.nodes

    def engines(self) -> Iterator[SimulatedEngine]:
        for pool in self.pools.values():
            yield from pool.engines.values()
