"""Adoption turns the hosts and engines that agents have found into a cluster's declared topology."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from math import ceil
from typing import Any, NamedTuple

from twin.errors import validated
from twin.schema import Spec
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.hardware import Hardware
from twin.specs.roles import ROLES, Role
from twin.specs.sample import NodeSample
from twin.specs.topology import InstanceSpec, NicSpec, NodeSpec, Topology, lay_out
from twin.telemetry.cluster_state import Status
from twin.telemetry.views import InstanceView, NodeView


class Intent(Spec):
    """A cluster with no pools is to serve this, once the hosts that fill its pools have been adopted."""

    model: str | None = None
    hardware: str = "hgx-h200"
    cluster: ClusterSpec | None = None
    """The cluster was described so before its hosts were found. This goes before the two names."""
    settings: dict[str, Any] = {}
    """A manifest gave these keys of `cluster`, the model among them, and no pool."""

    def cluster_keys(self) -> dict[str, Any]:
        """Return the keys of `cluster` that have been given, other than its pools."""
        return self.settings | ({"model": self.model} if self.model else {})


class Findings(NamedTuple):
    """These are the differences that adoption would make."""

    hosts: list[NodeView]
    """These hosts report, and are not declared."""
    engines: list[InstanceView]
    """These engines report, and are not declared."""
    placeholders: list[str]
    """These declared nodes only stand in for hosts. The list is empty until a host is found."""


def findings(definition: ClusterDefinition, status: Status) -> Findings:
    """Compare a real cluster's status with its definition."""
    if definition.follows_pods:
        return Findings(hosts=[], engines=[], placeholders=[])
    declared = {node.name for node in definition.nodes}
    hosts = [host for host in _serving_hosts(status) if host.name not in declared]
    placeholders = _placeholders(definition, status) if hosts else []
    kept = _without_nodes(definition.topology(), placeholders)
    return Findings(hosts, _new_engines(kept.instances, status), placeholders)


def _serving_hosts(status: Status) -> list[NodeView]:
    """Return the live hosts, without those that have no role, no GPU and no engine, as a router's has not."""
    live = [node for node in status.nodes if not node.stale]
    with_engines = {instance.source for instance in status.instances}
    serving = [
        node for node in live if node.gpus or node.source in with_engines or _role_of(node) != "colocated"
    ]
    return serving or live


def _placeholders(definition: ClusterDefinition, status: Status) -> list[str]:
    """Return the nodes that Twinpath named, that no agent reports, and whose engines have no real address."""
    if definition.cluster is None:
        return []
    generated = {node.name for node in lay_out(definition.cluster).nodes}
    real = {node.name for node in status.nodes}
    reported_instances = {instance.name for instance in status.instances}
    for instance in definition.instances:
        if instance.has_real_url or instance.name in reported_instances:
            real.update(instance.nodes)
    return [node.name for node in definition.nodes if node.name in generated - real]


def _without_nodes(topology: Topology, names: Collection[str]) -> Topology:
    leaving = set(names)
    return Topology(
        nodes=[node for node in topology.nodes if node.name not in leaving],
        instances=[instance for instance in topology.instances if leaving.isdisjoint(instance.nodes)],
    )


def _new_engines(declared: Sequence[InstanceSpec], status: Status) -> list[InstanceView]:
    """Return the engines to adopt. An agent reports no address, so none can join instances that have one."""
    if any(instance.url or instance.engine for instance in declared):
        return []
    declared_names = {instance.name for instance in declared}
    reported_names = {instance.name for instance in status.instances}
    # An engine on one of these nodes is a declared instance, to which its agent has given another name.
    accounted_for = {node for each in declared if each.name not in reported_names for node in each.nodes}
    finder = _HostFinder(status.nodes)
    roles_with_hosts = {_role_of(host) for host in _serving_hosts(status)}

    def is_new(engine: InstanceView) -> bool:
        if engine.name in declared_names or _role_of(engine) not in roles_with_hosts:
            return False
        host = finder.of(engine)
        return host not in accounted_for if host else not accounted_for

    return [engine for engine in status.instances if engine.state == "ready" and is_new(engine)]


class _HostFinder:
    """This finds the host that runs an engine, as far as the agents' reports show it."""

    def __init__(self, nodes: Sequence[NodeView]) -> None:
        self._nodes_by_source = defaultdict[str, list[NodeView]](list)
        for node in nodes:
            self._nodes_by_source[node.source].append(node)

    def of(self, engine: InstanceView) -> str | None:
        """Return the host, or None if its agent reports several of the engine's role, or none."""
        names = [node.name for node in self._nodes_by_source[engine.source] if node.role == engine.role]
        return names[0] if len(names) == 1 else None


def adopted_topology(
    definition: ClusterDefinition,
    found: Findings,
    status: Status,
    samples: Sequence[NodeSample],
    intent: Intent,
) -> Topology:
    """Return the declared topology with the findings added, and the placeholders taken out."""
    kept = _without_nodes(definition.topology(), found.placeholders)
    nics = {sample.name: _nics_of(sample) for sample in samples}
    nodes = list(kept.nodes)
    nodes += [
        NodeSpec(name=host.name, role=_role_of(host), nics=nics.get(host.name, ())) for host in found.hosts
    ]

    instances = list(kept.instances)
    for role in ROLES:
        engines = [engine for engine in found.engines if _role_of(engine) == role]
        hosts = [node.name for node in nodes if node.role == role]
        if engines and hosts:
            node_gpus = _reported_gpus(status, hosts) or _hardware(intent, role).gpus
            instances += _placed(engines, hosts, kept.instances, node_gpus, _HostFinder(status.nodes))
            instances = _sized(instances, engines, len(hosts), node_gpus, intent)
    return Topology(nodes=nodes, instances=instances)


def _role_of(view: NodeView | InstanceView) -> Role:
    return view.role or "colocated"


def _nics_of(sample: NodeSample) -> tuple[NicSpec, ...]:
    """Return the NICs that carry KV or collectives. One of unknown speed cannot be declared."""
    return tuple(
        NicSpec(name=nic.name, role=nic.role, speed_bytes_per_s=nic.speed_bytes_per_s)
        for nic in sample.nics
        if nic.role != "other" and nic.speed_bytes_per_s
    )


def _reported_gpus(status: Status, hosts: Collection[str]) -> int | None:
    """Return the commonest number of GPUs on these hosts, or None if none of them reports any."""
    counts = Counter(node.gpus for node in status.nodes if node.name in hosts and node.gpus)
    return max(counts, key=lambda gpus: counts[gpus], default=None)


def _hardware(intent: Intent, role: Role) -> Hardware:
    if intent.cluster is None:
        return validated(Hardware, intent.hardware)
    pools = intent.cluster.pools
    return pools.get(role, pools[intent.cluster.decoding_role]).hardware


def _placed(
    engines: Sequence[InstanceView],
    hosts: Sequence[str],
    declared: Sequence[InstanceSpec],
    node_gpus: int,
    finder: _HostFinder,
) -> list[InstanceSpec]:
    """Return an instance for each engine. One with more ranks than GPUs also takes hosts that run nothing."""
    taken = {node for instance in declared for node in instance.nodes} | set(map(finder.of, engines))
    idle = [host for host in hosts if host not in taken]
    instances = []
    for engine in engines:
        ranks = max(1, engine.engines)
        nodes: list[str] = []
        if (host := finder.of(engine)) in hosts:
            further = ceil(ranks / node_gpus) - 1
            nodes = [str(host), *idle[:further]]
            del idle[:further]
        instances.append(
            InstanceSpec(name=engine.name, role=_role_of(engine), nodes=nodes, tp=1, dp=ranks, ep=1)
        )
    return instances


def _sized(
    instances: Sequence[InstanceSpec], new: Sequence[InstanceView], hosts: int, node_gpus: int, intent: Intent
) -> list[InstanceSpec]:
    """Give a pool's new instances their `tp`, which no engine reports.

    It is the described one if that fits, and otherwise an even share of the GPUs. A declared instance keeps
    its own, unless a new one on the same nodes leaves too few GPUs for that.
    """
    role = _role_of(new[0])
    new_names = {engine.name for engine in new}
    pool = [instance for instance in instances if instance.role == role]
    ranks_by_nodes = Counter[tuple[str, ...]]()
    for instance in pool:
        ranks_by_nodes[instance.nodes] += instance.dp
    joined = {instance.nodes for instance in pool if instance.name in new_names}

    def with_tp(instance: InstanceSpec) -> InstanceSpec:
        if instance.role != role or instance.nodes not in joined:
            return instance
        if instance.nodes:
            gpus_per_rank = len(instance.nodes) * node_gpus // ranks_by_nodes[instance.nodes]
        else:
            gpus_per_rank = hosts * node_gpus // ranks_by_nodes.total()
        described_tp = _described_tp(intent, role) if instance.name in new_names else instance.tp
        if described_tp and described_tp <= gpus_per_rank:
            return instance.model_copy(update={"tp": described_tp})
        divisors = [tp for tp in range(1, min(gpus_per_rank, node_gpus) + 1) if node_gpus % tp == 0]
        return instance.model_copy(update={"tp": max(divisors, default=1), "ep": 1})

    return [with_tp(instance) for instance in instances]


def _described_tp(intent: Intent, role: Role) -> int | None:
    pool = intent.cluster.pools.get(role) if intent.cluster else None
    return pool.tp if pool else None


def with_hosts_only(definition: ClusterDefinition, topology: Topology) -> ClusterDefinition:
    return validated(ClusterDefinition, dict(definition) | dict(topology) | {"cluster": None})


def with_pools(
    definition: ClusterDefinition, topology: Topology, status: Status, intent: Intent
) -> ClusterDefinition:
    """Return the definition with this topology, and with the pools that its nodes make up."""
    keys: dict[str, Any] = {"storage": {} if status.shape.has_store else "none"} | intent.cluster_keys()
    if intent.cluster:
        keys = dict(intent.cluster)
    earlier_nodes = {node.name for node in definition.nodes} if definition.cluster else set()
    for role in ROLES:
        hosts = [node.name for node in topology.nodes if node.role == role]
        if not hosts:
            keys[role] = None
        elif intent.cluster and not earlier_nodes.isdisjoint(hosts):
            keys[role] = _resized_pool(intent.cluster, role, len(hosts))
        else:
            keys[role] = _new_pool(role, hosts, topology, status, intent)
    cluster = validated(ClusterSpec, keys)
    instances = [_with_ep_of_pool(instance, cluster) for instance in topology.instances]
    parts = {"cluster": cluster, "nodes": topology.nodes, "instances": instances}
    return validated(ClusterDefinition, dict(definition) | parts)


def _resized_pool(cluster: ClusterSpec, role: Role, nodes: int) -> dict[str, Any]:
    pool = dict(cluster.pool(role)) | {"nodes": nodes}
    if cluster.model.experts and not (pool["dp"] or pool["ep"]):  # Its instances keep their present size.
        pool["dp"] = cluster.layout(role).dp
    return pool


def _new_pool(
    role: Role, hosts: Sequence[str], topology: Topology, status: Status, intent: Intent
) -> dict[str, Any]:
    """Return a pool with the layout of its first engine. With no engine it is as described, if it is."""
    hardware = _hardware(intent, role)
    node_gpus = _reported_gpus(status, hosts) or hardware.gpus
    described = intent.cluster.pools.get(role) if intent.cluster else None
    pool = dict(described) if described else {"tp": node_gpus, "dp": 1}
    pool |= {"nodes": len(hosts), "hardware": dict(hardware) | {"gpus": node_gpus}}
    first = next((instance for instance in topology.instances if instance.role == role), None)
    if first is None:
        return pool
    if intent.cluster and described:
        layout = intent.cluster.layout(role)
        if (layout.tp, layout.dp) == (first.tp, first.dp):
            return pool | {"dp": layout.dp}
    return pool | {"tp": first.tp, "dp": first.dp, "ep": first.ep if first.ep > 1 else None}


def _with_ep_of_pool(instance: InstanceSpec, cluster: ClusterSpec) -> InstanceSpec:
    """Return the instance with its pool's `ep`, if it has the pool's size and none of its own."""
    if instance.role not in cluster.pools or instance.ep > 1:
        return instance
    layout = cluster.layout(instance.role)
    has_pool_size = (instance.tp, instance.dp) == (layout.tp, layout.dp)
    return instance.model_copy(update={"ep": layout.ep}) if has_pool_size else instance
