"""The scheduler's numbered engines, and the named instances and nodes that they stand for."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, Self

from twin.cost.instance import InstanceCost
from twin.errors import InputError
from twin.scheduling.scheduler import Shape
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import ROLES, Role
from twin.specs.topology import InstanceSpec, NodeSpec, Topology

Readers = tuple[NodeSpec, ...]
"""The nodes whose storage NICs read for an engine. The scheduler counts them as one node."""


class EngineId(NamedTuple):
    """An engine's name, which outlives any edit of the cluster that keeps its instance."""

    instance: str
    rank: int


class MappedEngine(NamedTuple):
    """One data-parallel rank of an instance, with the nodes that it runs on."""

    instance: InstanceSpec
    rank: int
    nodes: Readers

    @property
    def id(self) -> EngineId:
        return EngineId(self.instance.name, self.rank)

    def __str__(self) -> str:
        return f"{self.instance.name} rank {self.rank} ({self.nodes[0].name})"


class EngineMap:
    """Numbers each side's engines. An engine is on the nodes that its instance declares."""

    def __init__(self, cluster: ClusterSpec, topology: Topology) -> None:
        self.cluster = cluster
        self.instances = {instance.name: instance for instance in topology.instances}
        self.engines: dict[Role, dict[int, MappedEngine]] = {}
        """Each side's engines by number. Prefill's numbers have gaps where a node has fewer than others."""
        self.readers: dict[Role, list[Readers]] = {}
        by_node: dict[Role, dict[Readers, list[MappedEngine]]] = {}
        for role in ROLES:
            engines = list(_engines_of(role, cluster, topology))
            if not engines:
                raise InputError(f"{role} has no instance; declare one under `instances`")
            by_node[role] = {}
            for engine in engines:
                by_node[role].setdefault(engine.nodes, []).append(engine)
            self.readers[role] = list(by_node[role])
            self.engines[role] = dict(enumerate(engines))
        # The scheduler finds a decode engine's instance by its number, and a prefill engine's node.
        prefill_nodes = list(by_node["prefill"].values())
        most = max(map(len, prefill_nodes))
        self.engines["prefill"] = {
            node * most + place: engine
            for node, engines in enumerate(prefill_nodes)
            for place, engine in enumerate(engines)
        }
        self._numbers = {
            role: {engine.id: number for number, engine in self.engines[role].items()} for role in ROLES
        }
        self.shape = self._shape(tuple(map(len, prefill_nodes)))

    @classmethod
    def of(cls, definition: ClusterDefinition) -> Self:
        if definition.cluster is None:
            raise InputError(f"{definition.name} cannot be scheduled until its model and sides are declared")
        return cls(definition.cluster, definition.topology())

    def number_of(self, role: Role, engine: EngineId) -> int:
        """Return the engine's number on that side, or -1 if the side has no such engine."""
        return self._numbers[role].get(engine, -1)

    def _shape(self, prefill_engines_by_node: tuple[int, ...]) -> Shape:
        decode = self.engines["decode"].values()
        sizes = {engine.instance.dp for engine in decode}
        if len(sizes) > 1:
            raise InputError("decode's instances must all have the same dp")
        dp = sizes.pop()
        node_numbers = {nodes: number for number, nodes in enumerate(self.readers["decode"])}
        cost = InstanceCost.of(self.cluster, "decode")
        token_bytes = max(1, cost.kv_bytes_per_token)
        return Shape(
            prefill_nodes=len(prefill_engines_by_node),
            prefill_engines_per_node=max(prefill_engines_by_node),
            decode_instances=len(decode) // dp,
            decode_engines_per_instance=dp,
            decode_engines_per_node=len(decode) // len(node_numbers),
            decode_capacity_tokens=cost.kv_capacity_bytes // token_bytes,
            state_tokens=cost.state_bytes // token_bytes,
            block_tokens=self.cluster.storage.block_tokens,
            prefill_engines_by_node=prefill_engines_by_node,
            decode_node_by_engine=tuple(node_numbers[engine.nodes] for engine in decode),
        )


def instances_in_node_order(role: Role, topology: Topology) -> list[InstanceSpec]:
    """Return a side's instances sorted by their nodes, so that those which share a node are adjacent."""
    places = {node.name: place for place, node in enumerate(topology.nodes)}
    side = [instance for instance in topology.instances if instance.role == role]
    return sorted(side, key=lambda instance: [places[name] for name in instance.nodes])


def _engines_of(role: Role, cluster: ClusterSpec, topology: Topology) -> Iterator[MappedEngine]:
    """Yield a side's engines, instance by instance. An instance's ranks take its nodes in their order."""
    by_name = {node.name: node for node in topology.nodes}
    whole_side = tuple(node for node in topology.nodes if node.role == role)
    instances = instances_in_node_order(role, topology)
    instances_on = Counter(name for instance in instances for name in instance.nodes)
    gpus_per_node = cluster.pool(role).hardware.gpus
    gpus_taken = Counter[str]()
    for instance in instances:
        nodes = tuple(by_name[name] for name in instance.nodes)
        shares_a_node = any(instances_on[name] > 1 for name in instance.nodes)
        place = 0
        for rank in range(instance.dp):
            if not nodes:  # it could be on any of them
                yield MappedEngine(instance, rank, whole_side)
            elif shares_a_node and instance.dp >= len(nodes):  # it has only the GPUs that the others left
                if gpus_taken[nodes[place].name] >= gpus_per_node and place + 1 < len(nodes):
                    place += 1
                gpus_taken[nodes[place].name] += instance.tp
                yield MappedEngine(instance, rank, (nodes[place],))
            else:
                first = rank * len(nodes) // instance.dp
                spanned = max(1, len(nodes) // instance.dp)
                yield MappedEngine(instance, rank, nodes[first : first + spanned])
