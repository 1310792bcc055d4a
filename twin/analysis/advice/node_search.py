"""The search for the fewest nodes with which a design serves a request rate within the SLO."""

from collections.abc import Callable
from math import ceil, inf, log2
from typing import NamedTuple

import numpy as np

from twin.analysis.sizing.design import node_step, nodes_of, with_nodes
from twin.analysis.sizing.formulas import PoolFormula, TurnSample
from twin.analysis.sizing.trial import Trial
from twin.cost.throughput import storage_read_rate
from twin.specs.cluster import MAX_POOL_NODES
from twin.specs.roles import Role
from twin.specs.scenario import Scenario

Nodes = dict[Role, int]

MAX_GROWING_TRIALS = 5
MAX_SHRINKING_TRIALS = 5
LEAST_GROWTH = 1.15
MOST_GROWTH = 2
"""A pool that is the limit grows by at least the first of these ratios, and by at most the second."""
MOST_SHRINKING = 0.6
"""Until a size has missed the SLO, no trial has less than this share of the nodes of the last."""
SHRINKING_PER_TRIAL = 0.88
"""Each size that meets the SLO makes the next step down longer, by this ratio."""
FINEST_STEP = 1 / 24
"""A large pool is sized in steps of a power of two, of up to this share of its nodes."""


class Sized(NamedTuple):
    met: Trial | None
    """This is the run of the smallest size that met the SLO, if any did."""
    missed: Trial | None
    """This run came nearest to the SLO of those that missed it, and shows what gives way first."""

    @property
    def limit(self) -> str:
        trial = self.missed or self.met
        return trial.limit.description if trial else "the SLO"


class NodeSearch:
    """A design's first guess comes from the formulas, corrected by the designs that were sized before it."""

    def __init__(
        self,
        sample: TurnSample,
        requests_per_s: float,
        run: Callable[[Scenario], Trial],
        cost_of: Callable[[Scenario], float],
    ) -> None:
        self._sample = sample
        self._requests_per_s = requests_per_s
        self._run = run
        self._cost_of = cost_of
        self._corrections: dict[tuple[Role, bool], float] = {}
        """A pool with this role, with or without a store, served this multiple of its formula's rate."""

    def fewest_nodes(
        self, design: Scenario, cost_to_beat: float = inf, most_nodes: Nodes | None = None
    ) -> Sized:
        """Grow the pool that is the limit until the SLO is met, and then shrink each pool in turn.

        The search starts with no more than `most_nodes`, and tries only sizes that beat the cost.
        """
        nodes = self._first_guess(design)
        if most_nodes:
            nodes = {role: min(count, most_nodes[role]) for role, count in nodes.items()}
        nodes = self._within_cost(design, nodes, cost_to_beat)
        too_few = dict.fromkeys(nodes, 0)
        missed = None
        for _ in range(MAX_GROWING_TRIALS):
            if self._cost_of(with_nodes(design, nodes)) >= cost_to_beat:
                break
            trial = self._run(with_nodes(design, nodes))
            if trial.meets_slo:
                return self._shrunk(Sized(trial, missed), too_few)
            missed = trial
            role = _pool_to_grow(trial)
            if role is None or nodes[role] + node_step(design.cluster, role) > MAX_POOL_NODES:
                break
            too_few[role] = nodes[role]
            grown = nodes | {role: _whole(design, role, nodes[role] * _growth(trial))}
            nodes = self._within_cost(design, grown, cost_to_beat, only=role)
            if nodes[role] <= too_few[role]:
                break
        return Sized(None, missed)

    def _first_guess(self, design: Scenario) -> Nodes:
        cluster = design.cluster
        nodes = {role: self._nodes_by_formula(design, role) for role in cluster.pools}
        if cluster.prefill and cluster.colocated:
            # The formulas rate each pool as if it served every request, so keep today's proportions.
            return nodes_of(cluster)
        reader = cluster.prefilling_role
        most_nodes = min(MAX_POOL_NODES // 2, MOST_GROWTH * nodes[reader])
        while cluster.store and nodes[reader] < most_nodes and not self._storage_suffices(design, nodes):
            nodes[reader] += node_step(cluster, reader)
        return nodes

    def _nodes_by_formula(self, design: Scenario, role: Role) -> int:
        formula = PoolFormula(design, role, design.cluster.layout(role), self._sample)
        needed_rate = self._requests_per_s / self._corrections.get(_kind_of(design, role), 1)
        nodes = formula.nodes_for(needed_rate, MAX_POOL_NODES)
        return _whole(design, role, nodes or design.cluster.pool(role).nodes)

    def _storage_suffices(self, design: Scenario, nodes: Nodes) -> bool:
        mean_request = self._sample.demand.mean_request
        return bool(
            storage_read_rate(design.cluster, design.policy, mean_request, nodes) >= self._requests_per_s
        )

    def _within_cost(self, design: Scenario, nodes: Nodes, cost: float, only: Role | None = None) -> Nodes:
        """Take nodes from that pool, or from the largest, until the design costs less or cannot shrink."""
        nodes = dict(nodes)
        while self._cost_of(with_nodes(design, nodes)) >= cost:
            roles = [only] if only else list(nodes)
            can_shrink = [role for role in roles if nodes[role] > node_step(design.cluster, role)]
            if not can_shrink:
                break
            largest = max(can_shrink, key=nodes.__getitem__)
            nodes[largest] -= node_step(design.cluster, largest)
        return nodes

    def _shrunk(self, sized: Sized, too_few: Nodes) -> Sized:
        assert sized.met
        design = sized.met.scenario
        pools = design.cluster.pools
        for role in sorted(pools, key=lambda role: -pools[role].gpus):
            sized = self._shrink_pool(sized, role, too_few[role])
        self.learn_from(sized)
        return sized

    def _shrink_pool(self, sized: Sized, role: Role, too_few: int) -> Sized:
        met, missed = sized
        assert met
        for attempt in range(MAX_SHRINKING_TRIALS):
            design = met.scenario
            enough = design.cluster.pool(role).nodes
            share = max(MOST_SHRINKING, min(_share_needed(met, role), SHRINKING_PER_TRIAL**attempt))
            aim = (too_few + enough) / 2 if too_few else enough * share
            nodes = min(_whole(design, role, aim), enough - _step(design, role, enough))
            if nodes <= too_few:
                break
            trial = self._run(with_nodes(design, {role: nodes}))
            if trial.meets_slo:
                met = trial
            else:
                missed = min(trial, missed or trial, key=lambda each: max(each.ttft_ratio, each.tpot_ratio))
                too_few = nodes
        return Sized(met, missed)

    def learn_from(self, sized: Sized) -> None:
        """Note how far the formulas were off for a design that is just large enough."""
        if sized.met is None or (sized.missed and sized.missed.limit.stage == "storage"):
            return
        design = sized.met.scenario
        for role, pool in design.cluster.pools.items():
            formula = PoolFormula(design, role, design.cluster.layout(role), self._sample)
            rate = formula.requests_per_s(pool.nodes)
            # A pool that cannot shrink may be far larger than it needs to be.
            if rate and pool.nodes > node_step(design.cluster, role):
                self._corrections[_kind_of(design, role)] = self._requests_per_s / rate


def grown(trial: Trial) -> Scenario | None:
    """Return the design with more nodes where it missed the SLO, or None if no more nodes would help."""
    role = _pool_to_grow(trial)
    if role is None:
        return None
    design = trial.scenario
    nodes = design.cluster.pool(role).nodes
    return with_nodes(design, {role: _whole(design, role, nodes * LEAST_GROWTH**0.5)})


def _kind_of(design: Scenario, role: Role) -> tuple[Role, bool]:
    return role, design.cluster.store is not None


def _pool_to_grow(trial: Trial) -> Role | None:
    """More nodes bring more storage NICs, but make neither the store faster nor a lone request's steps."""
    headroom = trial.result.headroom
    misses_tpot_at_any_load = headroom is not None and not headroom.requests_per_s
    if trial.result.bottleneck_resource == "store" or misses_tpot_at_any_load:
        return None
    stage = trial.limit.stage
    return trial.scenario.cluster.prefilling_role if stage == "storage" else stage


def _growth(trial: Trial) -> float:
    excess = max(trial.ttft_ratio**0.25, trial.tpot_ratio**0.5, 1 / max(trial.served_share, 1 / MOST_GROWTH))
    return float(np.clip(excess, LEAST_GROWTH, MOST_GROWTH))


def _share_needed(met: Trial, role: Role) -> float:
    """Guess the share of a pool that would still do, from how far its latencies are within their limits."""
    ratios = {"prefill": met.ttft_ratio, "decode": met.tpot_ratio}
    ratio = ratios.get(role, max(met.ttft_ratio, met.tpot_ratio))
    return float(ratio**0.25)


def _step(design: Scenario, role: Role, nodes: float) -> int:
    instance_nodes = node_step(design.cluster, role)
    doublings = max(0, int(log2(max(1, FINEST_STEP * nodes / instance_nodes))))
    return int(instance_nodes * 2**doublings)


def _whole(design: Scenario, role: Role, nodes: float) -> int:
    step = _step(design, role, nodes)
    return min(ceil(nodes / step), MAX_POOL_NODES // step) * step
