"""Every deployment on one kind of hardware, rated in closed form.

There are tens of thousands. So each pool's options are rated once, and NumPy combines them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, log2
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from twin.cost.instance import InstanceCost
from twin.cost.memory import pool_limits
from twin.cost.precision import usable_precisions
from twin.cost.throughput import Floats, instance_rate, storage_read_rate
from twin.models.precision import Precision
from twin.specs.cluster import ClusterSpec, Layout, Mtp, PoolSpec
from twin.specs.hardware import Hardware
from twin.specs.prices import HardwareOffer
from twin.specs.roles import Role
from twin.specs.scenario import Scenario
from twin.specs.sizing import PlannerInput
from twin.specs.traffic import MeanRequest

INSTANCE_GPU_COUNTS = (1, 2, 4, 8, 16, 32, 64)
MAX_POOL_NODES = 1024
MAX_POOL_SIZES = 36
"""A larger budget is searched in steps of several nodes, so that a pool has no more sizes than this."""

Ints = NDArray[np.int64]
Number = TypeVar("Number", np.int64, np.float64)
Stage = Role | Literal["storage"]
"""A request passes through these stages, and the slowest of them sets the cluster's rate."""


class PoolOption(NamedTuple):
    """One way to build a pool, and the rate that the pool could serve if nothing else held it back."""

    nodes: int
    layout: Layout
    requests_per_s: float


class Variant(NamedTuple):
    """One choice of precision, MTP, storage NICs and policy, with the options that it leaves each pool."""

    scenario: Scenario
    options: dict[Role, list[PoolOption]]


@dataclass
class CandidateColumns:
    """Each array has one entry for each candidate."""

    variant: Ints
    """A variant is known by its position in the list of variants."""
    option: dict[Role, Ints]
    """A pool's option is known by its position in the variant's list for that pool."""
    gpus: Ints
    hourly_cost: Floats
    requests_per_s: dict[Stage, Floats]


class Candidates:
    """The deployments within a budget of GPUs. Each is known by its index into the arrays."""

    def __init__(
        self,
        goal: PlannerInput,
        offer: HardwareOffer,
        demand: MeanRequest,
        longest_tokens: int,
        max_gpus: int,
    ) -> None:
        self._goal = goal
        self._offer = offer
        self._demand = demand
        self._longest_tokens = longest_tokens
        self._max_nodes = max_gpus // offer.hardware.gpus

        self._variants: list[Variant] = []
        for scenario in _variant_scenarios(goal, offer.hardware):
            options = {role: list(self._pool_options(scenario, role)) for role in scenario.cluster.pools}
            if all(options.values()):
                self._variants.append(Variant(scenario, options))
        columns = [self._columns_of(number) for number in range(len(self._variants))]
        self._columns = _joined(columns, list(goal.scenario.cluster.pools))

    def __len__(self) -> int:
        return len(self.gpus)

    @property
    def gpus(self) -> Ints:
        """A candidate's GPUs are all that are paid for, which with whole racks includes idle ones."""
        return self._columns.gpus

    @property
    def hourly_cost(self) -> Floats:
        """The cost of an hour is its price. Where no price was given, a GPU-hour costs 1."""
        return self._columns.hourly_cost

    @property
    def requests_per_s(self) -> Floats:
        """A candidate's rate is that of its slowest stage."""
        return np.asarray(np.min(list(self._columns.requests_per_s.values()), axis=0))

    @property
    def second_slowest_stage_rate(self) -> Floats:
        """This rate breaks ties, since a candidate whose other stages have more to spare is safer."""
        _, second_slowest, *_ = np.sort(list(self._columns.requests_per_s.values()), axis=0)
        return np.asarray(second_slowest)

    def scenario(self, index: int) -> Scenario:
        """Return the goal's scenario on the candidate's cluster."""
        variant = self._variant_of(index)
        cluster = variant.scenario.cluster
        pools: dict[str, PoolSpec] = {}
        for role, pool in cluster.pools.items():
            option = variant.options[role][self._columns.option[role][index]]
            layout = option.layout
            pools[role] = PoolSpec(
                nodes=option.nodes,
                hardware=pool.hardware,
                tp=layout.tp,
                dp=layout.dp if cluster.model.experts else None,
                ep=layout.ep if cluster.model.experts else None,
                kv_cache_tokens=pool.kv_cache_tokens if layout == cluster.layout(role) else None,
            )
        return variant.scenario.model_copy(update={"cluster": cluster.model_copy(update=pools)})

    def correct(self, index: int, simulated_requests_per_s: float, limiting_stage: Stage | None) -> None:
        """Scale the limiting stage's rate down to the simulated one, in all candidates that share that stage.

        If the simulation does not show which stage was the limit, the closed form's slowest is blamed.
        """
        rates = self._columns.requests_per_s
        slowest_stage = min(rates, key=lambda stage: rates[stage][index])
        stage = limiting_stage or slowest_stage
        correction = min(1, simulated_requests_per_s / rates[stage][index])
        rates[stage][self._sharing_stage(index, stage)] *= correction

    def _variant_of(self, index: int) -> Variant:
        return self._variants[int(self._columns.variant[index])]

    def _sharing_stage(self, index: int, stage: Stage) -> Ints:
        """Return the indices of the same variant's candidates that, for a pool, also have the same layout."""
        same_variant = np.flatnonzero(self._columns.variant == self._columns.variant[index])
        if stage == "storage":
            return same_variant
        options = self._variant_of(index).options[stage]
        chosen = self._columns.option[stage]
        layout = options[chosen[index]].layout
        has_that_layout = np.array([option.layout == layout for option in options])
        return np.asarray(same_variant[has_that_layout[chosen[same_variant]]])

    def _pool_options(self, scenario: Scenario, role: Role) -> Iterator[PoolOption]:
        """Yield each size and layout of the pool that holds the longest request and can meet the SLO."""
        cluster = scenario.cluster
        hardware = cluster.pool(role).hardware
        for layout in _instance_layouts(cluster, hardware):
            cost = InstanceCost.of(cluster, role, layout)
            limits = pool_limits(cluster, cost, role, scenario.policy)
            if any(limit.tokens < self._longest_tokens for limit in limits):
                continue
            rate = instance_rate(cost, role, cluster, scenario.policy, self._demand, scenario.slo)
            if not rate:
                continue
            for nodes in _pool_sizes(self._max_nodes):
                if nodes * hardware.gpus % layout.gpus == 0:
                    yield PoolOption(nodes, layout, rate * nodes * hardware.gpus / layout.gpus)

    def _columns_of(self, variant_number: int) -> CandidateColumns:
        """Return every combination of the variant's pool options that is within the budget."""
        scenario, options = self._variants[variant_number]
        grids = np.indices([len(pool_options) for pool_options in options.values()])
        chosen: dict[Role, Ints] = {}
        nodes: dict[Role, Ints] = {}
        rates: dict[Stage, Floats] = {}
        for role, grid in zip(options, grids, strict=True):
            chosen[role] = grid.ravel()
            nodes[role] = np.array([option.nodes for option in options[role]])[chosen[role]]
            rates[role] = np.array([option.requests_per_s for option in options[role]])[chosen[role]]
        rates["storage"] = storage_read_rate(scenario.cluster, scenario.policy, self._demand, nodes)

        paid_nodes = self._paid_nodes(np.sum(list(nodes.values()), axis=0))
        in_budget = paid_nodes <= self._max_nodes
        paid_nodes = paid_nodes[in_budget]
        hardware = scenario.cluster.pool("decode").hardware
        gpus_cost = hardware.gpus * (self._offer.gpu_hour or 1)
        nics_cost = hardware.storage_nics * self._offer.storage_nic_hour
        return CandidateColumns(
            variant=np.full(len(paid_nodes), variant_number),
            option={role: column[in_budget] for role, column in chosen.items()},
            gpus=paid_nodes * hardware.gpus,
            hourly_cost=paid_nodes.astype(np.float64) * (gpus_cost + nics_cost),
            requests_per_s={stage: column[in_budget] for stage, column in rates.items()},
        )

    def _paid_nodes(self, used_nodes: Ints) -> Ints:
        if not self._goal.whole_racks:
            return used_nodes
        hardware = self._offer.hardware
        nodes_in_rack = max(1, hardware.nvlink_domain_gpus // hardware.gpus)
        racks = np.ceil(used_nodes / nodes_in_rack).astype(np.int64)
        return np.asarray(racks * nodes_in_rack)


def _joined(parts: list[CandidateColumns], roles: list[Role]) -> CandidateColumns:
    """Return the columns of all of the parts, end to end. There may be no parts."""

    def join(columns: list[NDArray[Number]], number_type: type[Number]) -> NDArray[Number]:
        return np.concatenate([np.empty(0, number_type), *columns])

    stages: list[Stage] = [*roles, "storage"]
    return CandidateColumns(
        variant=join([part.variant for part in parts], np.int64),
        option={role: join([part.option[role] for part in parts], np.int64) for role in roles},
        gpus=join([part.gpus for part in parts], np.int64),
        hourly_cost=join([part.hourly_cost for part in parts], np.float64),
        requests_per_s={
            stage: join([part.requests_per_s[stage] for part in parts], np.float64) for stage in stages
        },
    )


def _variant_scenarios(goal: PlannerInput, hardware: Hardware) -> Iterator[Scenario]:
    """Yield a scenario for each variant that the goal asks for. Its pools have one node as a placeholder."""
    cluster = goal.scenario.cluster
    combinations = product(
        dict.fromkeys(_precisions(goal, hardware)),
        dict.fromkeys(goal.draft_tokens or [0, cluster.mtp.draft_tokens]),
        dict.fromkeys(goal.storage_nics or [hardware.storage_nics]),
        goal.policies or [goal.scenario.policy],
    )
    for precision, draft_tokens, storage_nics, policy in combinations:
        pool = PoolSpec(nodes=1, hardware=hardware.model_copy(update={"storage_nics": storage_nics}))
        changes: dict[str, object] = {
            "precision": precision,
            "mtp": Mtp(draft_tokens=draft_tokens, acceptance=cluster.mtp.acceptance),
        }
        for role in cluster.pools:
            changes[role] = pool
        variant = cluster.model_copy(update=changes)
        yield goal.scenario.model_copy(update={"cluster": variant, "policy": policy, "faults": ()})


def _precisions(goal: PlannerInput, hardware: Hardware) -> list[Precision]:
    """Return the precisions to try. The checkpoint's own is usable on any GPU."""
    cluster = goal.scenario.cluster
    usable = usable_precisions(cluster.model, hardware.gpu)
    if goal.precisions:
        return [precision for precision in goal.precisions if precision in usable]
    scenario_precision = cluster.precision or cluster.model.precision
    if scenario_precision in usable:
        return [scenario_precision]
    return ["fp8" if "fp8" in hardware.gpu.tflops else "bf16"]


def _pool_sizes(max_nodes: int) -> range:
    """Return the numbers of nodes to try for a pool. Each leaves room in the budget for another pool."""
    doublings = max(0, ceil(log2(max(1, max_nodes) / MAX_POOL_SIZES)))
    step = 2**doublings
    return range(step, min(max_nodes, MAX_POOL_NODES + 1), step)


def _instance_layouts(cluster: ClusterSpec, hardware: Hardware) -> Iterator[Layout]:
    """Yield the layouts to try. Either TP shards the experts, or they spread over the whole instance."""
    model = cluster.model
    for tp in INSTANCE_GPU_COUNTS:
        stays_on_nvlink = tp <= hardware.nvlink_domain_gpus
        tiles_nodes = hardware.gpus % tp == 0 or tp % hardware.gpus == 0
        divides_heads = all(attention.heads % tp == 0 for attention in model.attention)
        if not (stays_on_nvlink and tiles_nodes and divides_heads):
            continue
        yield Layout(tp)
        if model.experts is None:
            continue
        for gpus in INSTANCE_GPU_COUNTS:
            if max(2, tp) <= gpus <= model.experts.routed:
                yield Layout(tp=tp, dp=gpus // tp, ep=gpus)
