"""Every deployment on one kind of hardware, rated in closed form.

There are tens of thousands. So each pool's options are rated once, and NumPy combines them.
"""

from dataclasses import dataclass
from math import inf
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from twin.analysis.planner.variants import PoolOption, Variant, variants_of
from twin.analysis.sizing.costs import HOURS_IN_MONTH
from twin.analysis.sizing.design import pool_of, with_cluster
from twin.analysis.sizing.formulas import TurnSample
from twin.analysis.sizing.trial import Stage
from twin.cost.throughput import Floats, storage_read_rate
from twin.specs.prices import HardwareOffer
from twin.specs.roles import ROLES, Role
from twin.specs.scenario import Scenario
from twin.specs.sizing import PlannerInput

Ints = NDArray[np.int64]
Number = TypeVar("Number", np.int64, np.float64)
STAGES: tuple[Stage, ...] = (*ROLES, "storage")
NO_POOL = -1


@dataclass
class CandidateColumns:
    """Each array has one entry for each candidate."""

    variant: Ints
    """A variant is known by its position in the list of variants."""
    option: dict[Role, Ints]
    """A pool's option is known by its position in the variant's list for that pool, or is `NO_POOL`."""
    gpus: Ints
    hardware_cost: Floats
    """The GPUs and the storage NICs cost this much an hour."""
    dram_gb: Floats
    requests_per_s: dict[Stage, Floats]
    """A stage that a candidate lacks has no limit."""


class Candidates:
    """The deployments within a budget of GPUs. Each is known by its index into the arrays."""

    def __init__(self, goal: PlannerInput, offer: HardwareOffer, sample: TurnSample, max_gpus: int) -> None:
        self._goal = goal
        self._offer = offer
        self._mean_request = sample.demand.mean_request
        self._max_nodes = max_gpus // offer.hardware.gpus
        self._variants = variants_of(goal, offer.hardware, sample, self._max_nodes)
        self._columns = _joined([self._columns_of(number) for number in range(len(self._variants))])

    def __len__(self) -> int:
        return len(self.gpus)

    @property
    def gpus(self) -> Ints:
        """A candidate's GPUs are all that are paid for, which with whole racks includes idle ones."""
        return self._columns.gpus

    @property
    def hardware_cost(self) -> Floats:
        """The GPUs and the NICs cost this much an hour. Where no price was given, a GPU-hour costs 1."""
        return self._columns.hardware_cost

    @property
    def dram_gb(self) -> Floats:
        return self._columns.dram_gb

    @property
    def hourly_cost(self) -> Floats:
        return self.hardware_cost + self.dram_gb * (self._goal.dram_gb_month or 0) / HOURS_IN_MONTH

    @property
    def is_colocated(self) -> NDArray[np.bool_]:
        return np.asarray(self._columns.option["colocated"] != NO_POOL)

    @property
    def requests_per_s(self) -> Floats:
        """A candidate's rate is that of its slowest stage."""
        return np.asarray(np.min(list(self._columns.requests_per_s.values()), axis=0))

    @property
    def second_slowest_stage_rate(self) -> Floats:
        """This rate breaks ties, since a candidate whose other stages have more to spare is safer."""
        _, second_slowest, *_ = np.sort(list(self._columns.requests_per_s.values()), axis=0)
        return np.asarray(second_slowest)

    def design(self, index: int) -> Scenario:
        design = self._variant_of(index).design
        pools: dict[str, object] = {}
        for role in design.cluster.pools:
            option = self._option_of(index, role)
            pools[role] = pool_of(design.cluster, option.hardware, option.layout, option.nodes)
        return with_cluster(design, **pools)

    def correct(
        self, index: int, simulated_requests_per_s: float, limiting_stage: Stage | None, loses_hits: bool
    ) -> None:
        """Scale the limiting stage's rate down to the simulated one, in all candidates that share that stage.

        If the simulation does not show which stage was the limit, the closed form's slowest is blamed. A
        candidate that loses hits says nothing of those with a larger cache.
        """
        rates = self._columns.requests_per_s
        slowest_stage = min(rates, key=lambda stage: rates[stage][index])
        stage = limiting_stage if limiting_stage and rates[limiting_stage][index] < inf else slowest_stage
        correction = min(1, simulated_requests_per_s / rates[stage][index])
        rates[stage][self._sharing_stage(index, stage, loses_hits)] *= correction

        # Where the closed form was too low, it may be as far off for any candidate with such pools.
        shortfall = simulated_requests_per_s / rates[slowest_stage][index]
        if shortfall > 1:
            rates[slowest_stage] *= shortfall

    def _variant_of(self, index: int) -> Variant:
        return self._variants[int(self._columns.variant[index])]

    def _option_of(self, index: int, role: Role) -> PoolOption:
        return self._variant_of(index).options[role][int(self._columns.option[role][index])]

    def _sharing_stage(self, index: int, stage: Stage, loses_hits: bool) -> Ints:
        """Return the indices of the same variant's candidates that, for a pool, also have the same layout."""
        same_variant = np.flatnonzero(self._columns.variant == self._columns.variant[index])
        if stage == "storage":
            return same_variant
        own = self._option_of(index, stage)
        largest_cache_gb = own.hardware.dram_cache_gb if loses_hits else inf
        is_alike = np.array(
            [
                option.layout == own.layout and option.hardware.dram_cache_gb <= largest_cache_gb
                for option in self._variant_of(index).options[stage]
            ]
        )
        return np.asarray(same_variant[is_alike[self._columns.option[stage][same_variant]]])

    def _columns_of(self, variant_number: int) -> CandidateColumns:
        """Return every combination of the variant's pool options that is within the budget."""
        design, options = self._variants[variant_number]
        grids = np.indices([len(pool_options) for pool_options in options.values()])
        count = grids[0].size
        chosen = {role: np.full(count, NO_POOL) for role in ROLES}
        rates = {stage: np.full(count, inf) for stage in STAGES}
        nodes: dict[Role, Ints] = {}
        dram_gb = np.zeros(count)
        for role, grid in zip(options, grids, strict=True):
            chosen[role] = grid.ravel()
            nodes[role] = np.array([option.nodes for option in options[role]])[chosen[role]]
            rates[role] = np.array([option.requests_per_s for option in options[role]])[chosen[role]]
            dram_gb += np.array([option.dram_gb for option in options[role]])[chosen[role]]
        if design.cluster.store:
            rates["storage"] = storage_read_rate(design.cluster, design.policy, self._mean_request, nodes)

        paid_nodes = self._paid_nodes(np.sum(list(nodes.values()), axis=0))
        in_budget = paid_nodes <= self._max_nodes
        paid_nodes = paid_nodes[in_budget]
        hardware = design.cluster.pool(design.cluster.decoding_role).hardware
        gpus_cost = hardware.gpus * (self._offer.gpu_hour or 1)
        nics_cost = hardware.storage_nics * self._offer.storage_nic_hour
        return CandidateColumns(
            variant=np.full(len(paid_nodes), variant_number),
            option={role: column[in_budget] for role, column in chosen.items()},
            gpus=paid_nodes * hardware.gpus,
            hardware_cost=paid_nodes.astype(np.float64) * (gpus_cost + nics_cost),
            dram_gb=dram_gb[in_budget],
            requests_per_s={stage: column[in_budget] for stage, column in rates.items()},
        )

    def _paid_nodes(self, used_nodes: Ints) -> Ints:
        if not self._goal.whole_racks:
            return used_nodes
        hardware = self._offer.hardware
        nodes_in_rack = max(1, hardware.nvlink_domain_gpus // hardware.gpus)
        racks = np.ceil(used_nodes / nodes_in_rack).astype(np.int64)
        return np.asarray(racks * nodes_in_rack)


def _joined(parts: list[CandidateColumns]) -> CandidateColumns:
    """Return the columns of all of the parts, end to end. There may be no parts."""

    def join(columns: list[NDArray[Number]], number_type: type[Number]) -> NDArray[Number]:
        return np.concatenate([np.empty(0, number_type), *columns])

    return CandidateColumns(
        variant=join([part.variant for part in parts], np.int64),
        option={role: join([part.option[role] for part in parts], np.int64) for role in ROLES},
        gpus=join([part.gpus for part in parts], np.int64),
        hardware_cost=join([part.hardware_cost for part in parts], np.float64),
        dram_gb=join([part.dram_gb for part in parts], np.float64),
        requests_per_s={
            stage: join([part.requests_per_s[stage] for part in parts], np.float64) for stage in STAGES
        },
    )
