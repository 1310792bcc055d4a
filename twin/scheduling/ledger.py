"""The ledger records the load that the scheduler has put on each engine, node and instance of each pool.

The paper's engines report `tok`, `seq` and `read_q`. Here those are `EngineLoad.tokens`,
`EngineLoad.requests` and `NodeLoad.read_queue_tokens`, and the scheduler counts them itself.
"""

from dataclasses import dataclass, field
from itertools import zip_longest
from math import inf
from typing import Final, NamedTuple

from twin.scheduling.engine_map import EngineId, EngineMap, MappedEngine, NodeGroup
from twin.specs.roles import ROLES, Role


class PeerLoad(NamedTuple):
    """This part of an engine's load was placed by the cluster's other gateways."""

    requests: int = 0
    tokens: int = 0
    prompt_tokens: int = 0


NO_PEER_LOAD: Final = PeerLoad()


@dataclass(slots=True, eq=False)
class NodeLoad:
    """A node's engines share its storage NICs. Nodes that one engine spans count as one node."""

    specs: NodeGroup
    engines: list["EngineLoad"] = field(default_factory=list)
    position: int = 0
    """This is the node's index in its pool's `nodes`."""
    read_queue_tokens: int = 0
    read_bytes_per_s: float = 1
    alpha_scale: float = 1
    """Alpha is multiplied by this on a node that is known to read faster or slower than its peers."""
    least_loaded: "EngineLoad | None" = None
    fewest_tokens: float = inf
    """The node's least loaded engine in service, and its tokens, are kept to save searching a large pool."""

    def update_least_loaded(self) -> None:
        best = None
        for engine in self.engines:
            if engine.in_service and (best is None or engine.tokens < best.tokens):
                best = engine
        self.least_loaded = best
        self.fewest_tokens = float(best.tokens) if best else inf


@dataclass(slots=True, eq=False)
class InstanceLoad:
    """An instance's engines run in lockstep, so they are in service or out of it together."""

    name: str
    engines: list["EngineLoad"] = field(default_factory=list)
    in_service: bool = True
    tokens: int = 0
    """Its engines hold this many tokens in all."""
    queued_tokens: int = 0
    """The requests in its queue need this many more."""
    read_ahead_tokens: int = 0
    """The requests that it has admitted still have this many tokens to read from storage."""


@dataclass(slots=True, eq=False)
class EngineLoad:
    """An engine's unfinished requests. Where it decodes, their tokens are the KV space that they need."""

    id: EngineId
    mapped: MappedEngine
    node: NodeLoad
    instance: InstanceLoad
    in_service: bool = True
    tokens: int = 0
    requests: int = 0
    prompts: int = 0
    """This many of the requests have no first token yet. A decode engine counts none."""
    prompt_tokens: int = 0
    """On a colocated engine, the requests that have no first token yet have prompts of this many tokens."""
    of_peers: PeerLoad = NO_PEER_LOAD

    def set_peer_load(self, load: PeerLoad) -> None:
        added_tokens = load.tokens - self.of_peers.tokens
        self.tokens += added_tokens
        self.instance.tokens += added_tokens
        self.requests += load.requests - self.of_peers.requests
        self.prompt_tokens += load.prompt_tokens - self.of_peers.prompt_tokens
        self.of_peers = load

    def add(self, tokens: int) -> None:
        self.tokens += tokens
        self.requests += 1
        self.instance.tokens += tokens

    def remove(self, tokens: int) -> None:
        self.tokens -= tokens
        self.requests -= 1
        self.instance.tokens -= tokens


class PoolLedger:
    """The loads of one pool, which can be listed by engine, by node or by instance."""

    def __init__(self) -> None:
        self.engines: dict[EngineId, EngineLoad] = {}
        self.nodes: list[NodeLoad] = []
        self.instances: list[InstanceLoad] = []
        self.instances_in_service: list[InstanceLoad] = []
        self.engines_across_nodes: list[EngineLoad] = []
        """Every node's first engine comes first, then every node's second, and so on."""

    def set_engines(self, engines: list[MappedEngine]) -> None:
        """Let engines join and leave. An engine, node or instance that keeps its name keeps its load."""
        self.set_out_of_service({instance.name for instance in self.instances})
        known_nodes = {_names(node.specs): node for node in self.nodes}
        known_instances = {instance.name: instance for instance in self.instances}
        for node in self.nodes:
            node.engines = []
        for instance in self.instances:
            instance.engines = []

        loads = []
        for mapped in engines:
            node = known_nodes.setdefault(_names(mapped.nodes), NodeLoad(mapped.nodes))
            instance = known_instances.setdefault(mapped.id.instance, InstanceLoad(mapped.id.instance))
            load = self.engines.get(mapped.id) or EngineLoad(mapped.id, mapped, node, instance)
            load.mapped = mapped
            load.node = node
            node.specs = mapped.nodes
            node.engines.append(load)
            instance.engines.append(load)
            loads.append(load)

        self.engines = {load.id: load for load in loads}
        self.nodes = list(dict.fromkeys(load.node for load in loads))
        for position, node in enumerate(self.nodes):
            node.position = position
        self.instances = list(dict.fromkeys(load.instance for load in loads))
        rows = zip_longest(*(node.engines for node in self.nodes))
        self.engines_across_nodes = [load for row in rows for load in row if load]
        self.set_out_of_service(set())

    def in_service(self, engine_id: EngineId | None) -> EngineLoad | None:
        """Return the pool's engine of that name, if there is one and it is in service."""
        engine = self.engines.get(engine_id) if engine_id else None
        return engine if engine and engine.in_service else None

    def set_out_of_service(self, names: set[str]) -> None:
        """Give no new request to the instances with these names, and put all others in service."""
        for instance in self.instances:
            instance.in_service = instance.name not in names
            for engine in instance.engines:
                engine.in_service = instance.in_service
        for node in self.nodes:
            node.update_least_loaded()
        self.instances_in_service = [instance for instance in self.instances if instance.in_service]


class Ledger:
    """Policies read the ledger, and only the scheduler changes it."""

    def __init__(self, engine_map: EngineMap) -> None:
        self.has_peers = False
        """Other gateways place requests on the same engines."""
        self._every_pool = {role: PoolLedger() for role in ROLES}
        self.set_engines(engine_map)

    def pool(self, role: Role) -> PoolLedger:
        """Return a pool's loads. A pool that the cluster lacks has no engines."""
        return self._every_pool[role]

    def set_engines(self, engine_map: EngineMap) -> None:
        self.engine_map = engine_map
        self.decode_capacity_tokens = engine_map.decode_capacity_tokens
        for role, pool in self._every_pool.items():
            pool.set_engines(engine_map.engines.get(role, []))
        self.pools: dict[Role, PoolLedger] = {role: self.pool(role) for role in engine_map.engines}
        """These are the pools that the cluster has."""


def _names(nodes: NodeGroup) -> tuple[str, ...]:
    return tuple(node.name for node in nodes)
