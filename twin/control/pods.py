"""Pods are the topology. This module makes a cluster's nodes, instances and pools from them.

The gateway calls it for the pods that it serves, and the control plane for the definition that it stores.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from math import ceil
from typing import Any, NamedTuple, Self, TypeVar

from twin.cost.instance import InstanceCost
from twin.cost.memory import require_weights_fit
from twin.errors import InputError, validated
from twin.models.model import Model
from twin.specs.cluster import ClusterSpec, Layout, PoolSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.hardware import MAX_NODE_GPUS, Hardware
from twin.specs.pods import PodInstance
from twin.specs.roles import DISAGGREGATED_ROLES, ROLES, Role
from twin.specs.topology import InstanceSpec, NodeSpec, nominal_nics
from twin.units import listed

T = TypeVar("T")
USUAL_TPS = (1, 2, 4, 8, 16)


class NoWholeCluster(InputError):
    """The pods that are ready cannot serve a request. That passes when more of them are."""


class Blueprint(NamedTuple):
    """The blueprint is what is known of a cluster apart from its pods."""

    settings: Mapping[str, Any]
    """These are a ClusterSpec's keys other than its pools, the model among them."""
    hardware: Hardware
    """A pool that has never been described has this hardware."""
    pools: Mapping[Role, PoolSpec] = {}

    @classmethod
    def of(cls, cluster: ClusterSpec) -> Self:
        settings = {key: value for key, value in cluster if key not in ROLES}
        layouts = {role: cluster.layout(role) for role in cluster.pools}
        pools = {
            role: pool.model_copy(update={"dp": layouts[role].dp, "ep": layouts[role].ep})
            for role, pool in cluster.pools.items()
        }
        return cls(settings, cluster.pool(cluster.decoding_role).hardware, pools)


class FromPods(NamedTuple):
    definition: ClusterDefinition
    notes: list[str]
    """Each sentence says what has been assumed, or which pods have been left out and why."""


def with_pods(definition: ClusterDefinition, pods: Sequence[PodInstance], blueprint: Blueprint) -> FromPods:
    """Return the definition with the nodes, instances and pools of these pods, in place of its own."""
    notes: list[str] = []
    if {pod.role for pod in pods} == {"decode"} and "prefill" not in blueprint.pools:
        raise NoWholeCluster("no prefill pod is ready; if the decode pods do all the work, label them both")
    pods = _able_to_serve_together(pods, notes)
    instances: list[InstanceSpec] = []
    pools: dict[Role, PoolSpec] = {}
    for role in ROLES:
        if members := [pod for pod in pods if pod.role == role]:
            pools[role], pool_instances = _pool_of(members, blueprint, notes)
            instances += pool_instances
    cluster = validated(ClusterSpec, {**blueprint.settings, **pools})
    parts = {"cluster": cluster, "nodes": _nodes_of(instances, cluster, definition), "instances": instances}
    return FromPods(validated(ClusterDefinition, dict(definition) | parts), notes)


def _able_to_serve_together(pods: Sequence[PodInstance], notes: list[str]) -> list[PodInstance]:
    """Return the pods that make one cluster. In the middle of a rolling update, not all of them may."""

    def keep(kept: list[PodInstance], reason: str) -> list[PodInstance]:
        kept_names = {pod.name for pod in kept}
        if left_out := [pod.name for pod in pods if pod.name not in kept_names]:
            notes.append(f"No request goes to {listed(left_out)}, because {reason}.")
        return kept

    if not pods:
        raise NoWholeCluster("no pod is ready")
    engine = _commonest(pod.engine for pod in pods)
    pods = keep([pod for pod in pods if pod.engine == engine], f"the other pods run {engine}")
    if decode_dps := [pod.dp for pod in pods if pod.role == "decode"]:
        dp = _commonest(decode_dps)
        alike = [pod for pod in pods if pod.role != "decode" or pod.dp == dp]
        pods = keep(alike, "the other decode pods have another number of data-parallel ranks")

    roles = {pod.role for pod in pods}
    missing = [role for role in DISAGGREGATED_ROLES if role not in roles]
    if len(missing) == 1:
        if "colocated" not in roles:
            raise NoWholeCluster(f"no {missing[0]} pod is ready")
        pods = keep([pod for pod in pods if pod.role == "colocated"], f"no {missing[0]} pod is ready")

    without_connector = [pod.name for pod in pods if not pod.connector]
    if 0 < len(without_connector) < len(pods):
        notes.append(f"The DualPath connector is not used, because it is not in {listed(without_connector)}.")
        return [pod.model_copy(update={"connector": None}) for pod in pods]
    return list(pods)


def _pool_of(
    pods: Sequence[PodInstance], blueprint: Blueprint, notes: list[str]
) -> tuple[PoolSpec, list[InstanceSpec]]:
    """Return a pool and its instances. A pod that shows no layout has its peers', or the described one."""
    role = pods[0].role
    described = blueprint.pools.get(role)
    tp = _commonest_known([pod.tp for pod in pods]) or (described.tp if described else None)
    dp = _commonest_known([pod.dp for pod in pods]) or (described.dp if described else None) or 1
    if tp:
        has_described_size = described is not None and (described.tp, described.dp) == (tp, dp)
        ep = described.ep if described and has_described_size else None
        return _pool_with(pods, Layout(tp, dp, ep or 1), blueprint)
    notes.append(
        f"The {role} pods show no tensor parallelism, so it is taken to be the least at which the model fits."
    )
    *smaller_tps, largest_tp = USUAL_TPS
    for tp in smaller_tps:
        with suppress(InputError):
            return _pool_with(pods, Layout(tp, dp), blueprint)
    return _pool_with(pods, Layout(largest_tp, dp), blueprint)


def _pool_with(
    pods: Sequence[PodInstance], assumed: Layout, blueprint: Blueprint
) -> tuple[PoolSpec, list[InstanceSpec]]:
    role = pods[0].role
    instances = [_instance_of(pod, assumed) for pod in pods]
    usual = _commonest(Layout(each.tp, each.dp, each.ep) for each in instances)
    # Where each pod of a group serves its own ranks, the experts are still spread over the whole group.
    layout = Layout(usual.tp, max(usual.dp, usual.ep // usual.tp), usual.ep)
    gpus_by_node = _gpus_by_node(instances)
    described = blueprint.pools.get(role)
    hardware = described.hardware if described else blueprint.hardware
    has_experts = validated(Model, blueprint.settings["model"]).experts is not None
    keys = (asdict(layout) if has_experts else {"tp": layout.tp}) | {
        "nodes": len(gpus_by_node),
        "hardware": _with_gpus(hardware, _node_gpus(gpus_by_node, layout)),
        "kv_cache_tokens": described.kv_cache_tokens if described else None,
    }
    pool = validated(PoolSpec, keys, f"the pool of {role} pods")
    if stated_tokens := [pod.kv_cache_tokens for pod in pods if pod.kv_cache_tokens]:
        measured = pool.model_copy(update={"kv_cache_tokens": min(stated_tokens)})
        with suppress(InputError):  # The engines may hold more than the described hardware or kv_dtype can.
            return _fitting(measured, role, blueprint), instances
    return _fitting(pool, role, blueprint), instances


def _instance_of(pod: PodInstance, assumed: Layout) -> InstanceSpec:
    tp = pod.tp or assumed.tp
    dp = pod.dp or assumed.dp
    has_assumed_size = (tp, dp) == (assumed.tp, assumed.dp)
    return InstanceSpec(
        **pod.model_dump(include={"name", "pod", "role", "nodes", "url", "engine", "bootstrap_port"}),
        connector=pod.connector if pod.engine == "vllm" else None,
        tp=tp,
        dp=dp,
        ep=pod.ep or (assumed.ep if has_assumed_size else 1),
    )


def _gpus_by_node(instances: Iterable[InstanceSpec]) -> Counter[str]:
    gpus = Counter[str]()
    for instance in instances:
        for node in instance.nodes:
            gpus[node] += ceil(instance.tp * instance.dp / len(instance.nodes))
    return gpus


def _node_gpus(gpus_by_node: Counter[str], layout: Layout) -> int:
    """Return the GPUs that the pool has on each node. A pool's nodes are alike, and hold whole instances."""
    most = min(MAX_NODE_GPUS, max(gpus_by_node.values()))
    for gpus in range(most, MAX_NODE_GPUS + 1):
        holds_whole_instances = len(gpus_by_node) * gpus % layout.gpus == 0
        holds_whole_engines = gpus % layout.tp == 0 or layout.tp % gpus == 0
        if holds_whole_instances and holds_whole_engines:
            return gpus
    return most


def _with_gpus(hardware: Hardware, gpus: int) -> Hardware:
    """Return a node of which a pool has so many GPUs. NVLink that stayed within the node still does."""
    domain_gpus = gpus if hardware.nvlink_domain_gpus <= hardware.gpus else hardware.nvlink_domain_gpus
    return hardware.model_copy(update={"gpus": gpus, "nvlink_domain_gpus": domain_gpus})


def _fitting(pool: PoolSpec, role: Role, blueprint: Blueprint) -> PoolSpec:
    """Return the pool, or raise an InputError if the model cannot run on it."""
    roles = DISAGGREGATED_ROLES if role in DISAGGREGATED_ROLES else (role,)
    try:
        alone = validated(ClusterSpec, {**blueprint.settings, **dict.fromkeys(roles, pool)})
        require_weights_fit(InstanceCost.of(alone, role), role)
    except InputError as error:
        raise InputError(
            f"the {role} pods do not agree with the cluster's model and hardware: {error}. "
            "If the pods run as they are, correct --model or --hardware, or the cluster's description"
        ) from None
    return pool


def _nodes_of(
    instances: Sequence[InstanceSpec], cluster: ClusterSpec, definition: ClusterDefinition
) -> list[NodeSpec]:
    """Return the instances' nodes. One that runs pods of two pools has the role of the first."""
    known = {node.name: node for node in definition.nodes}
    nodes: dict[str, NodeSpec] = {}
    for instance in instances:
        nics = nominal_nics(cluster.pool(instance.role).hardware, has_store=cluster.store is not None)
        for name in instance.nodes:
            node = known.get(name) or NodeSpec(name=name, role=instance.role, nics=nics)
            nodes.setdefault(name, node.model_copy(update={"role": instance.role, "nics": node.nics or nics}))
    return list(nodes.values())


def _commonest(values: Iterable[T]) -> T:
    [(value, _)] = Counter(values).most_common(1)
    return value


def _commonest_known(values: Sequence[int | None]) -> int | None:
    known = [value for value in values if value]
    return _commonest(known) if known else None
