"""The rate that a pool can serve, in closed form, given what its caches keep and how uneven the prompts are.

These rates are on the high side. They choose what to simulate, and are never reported.
"""

from bisect import bisect_left
from functools import cache, cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from twin.analysis.sizing.demand import Demand
from twin.analysis.sizing.design import fewest_nodes
from twin.cost.cache_capacity import caching_roles, follows_prefixes, pool_cache_tokens, store_tokens
from twin.cost.instance import InstanceCost
from twin.cost.memory import pool_limits
from twin.cost.packing import uniform_batch
from twin.cost.throughput import colocated_batch, decode_batch, prefill_rate
from twin.cost.typical import typical_answer, typical_prompt
from twin.specs.cluster import Layout
from twin.specs.roles import Role
from twin.specs.scenario import Scenario
from twin.specs.traffic import MeanPrompt, MeanRequest
from twin.workloads.paced.arrivals import evenly_spread_turns
from twin.workloads.paced.footprint import tokens_used_within
from twin.workloads.paced.sessions import HORIZONS_S, Floats

SAMPLED_TURNS = 4000
HORIZON_STEPS = (*HORIZONS_S[1::2].tolist(), inf)
"""A pool is rated at the longest of these horizons that its caches can keep up."""
FITTED_LENGTHS = (8192, 131_072)
"""A prompt's time is worked out for these numbers of new tokens, and fitted to a formula for the others."""


class Prompts(NamedTuple):
    """These are the sampled prompts, as caches with one horizon would leave them."""

    input_tokens: Floats
    hit_tokens: Floats
    typical: MeanPrompt


class TurnSample:
    """This is a sample of a demand's turns, in which each class has its share."""

    def __init__(self, demand: Demand) -> None:
        self.demand = demand
        columns = []
        for sessions, share in demand.mix(1):
            turns = evenly_spread_turns(sessions, max(1, round(share * SAMPLED_TURNS)), seed=0)
            figures = [sessions.input_tokens, sessions.output_tokens, sessions.hit_tokens, sessions.idle_s]
            columns.append([figure[turns] for figure in figures])
        self._input_tokens, self._output_tokens, self._hit_tokens, self._idle_s = np.hstack(columns)
        self.prompts_at = cache(self._prompts_at)
        self.footprint_at = cache(self._footprint_at)

    @cached_property
    def answer(self) -> MeanRequest:
        return typical_answer(self._input_tokens, self._output_tokens)

    def _prompts_at(self, horizon_s: float) -> Prompts:
        # A first turn's hit is a prefix that many sessions keep in use.
        is_evicted = (self._idle_s > horizon_s) & np.isfinite(self._idle_s)
        hit_tokens = np.where(is_evicted, 0, self._hit_tokens)
        return Prompts(self._input_tokens, hit_tokens, typical_prompt(self._input_tokens, hit_tokens))

    def _footprint_at(self, horizon_s: float) -> float:
        """Return the cache that has this horizon at one request a second."""
        return tokens_used_within(horizon_s, self.demand.mix(1))


class PoolFormula:
    """This rates one pool of a design, with one layout, at any number of nodes."""

    def __init__(self, design: Scenario, role: Role, layout: Layout, sample: TurnSample) -> None:
        self._design = design
        self._role = role
        self._sample = sample
        self._slo = sample.demand.strictest_slo
        self._cost = InstanceCost.of(design.cluster, role, layout)
        self._instance_rate_at = cache(self._instance_rate)

    def holds(self, request_tokens: int) -> bool:
        limits = pool_limits(self._design.cluster, self._cost, self._role, self._design.policy)
        return all(limit.tokens >= max(1, request_tokens) for limit in limits)

    def requests_per_s(self, nodes: int) -> float:
        """Return the rate of the pool, or 0 if it misses the SLO at any load.

        A longer horizon gives more hits and so a higher rate, but at that rate it takes a larger cache.
        """
        instances = nodes * self._cost.hardware.gpus / self._cost.layout.gpus
        capacity_tokens = self._cache_tokens(nodes)
        if capacity_tokens == inf:
            return instances * self._instance_rate_at(inf)

        def rate_that_fits(horizon_s: float) -> float:
            return capacity_tokens / self._sample.footprint_at(horizon_s)

        def overflows(horizon_s: float) -> bool:
            return instances * self._instance_rate_at(horizon_s) > rate_that_fits(horizon_s)

        first_too_long = bisect_left(HORIZON_STEPS, True, key=overflows)
        kept_up_s = HORIZON_STEPS[first_too_long - 1] if first_too_long else 0
        rate = instances * self._instance_rate_at(kept_up_s)
        if first_too_long == len(HORIZON_STEPS):
            return rate
        return max(rate, rate_that_fits(HORIZON_STEPS[first_too_long]))

    def nodes_for(self, requests_per_s: float, most_nodes: int) -> int | None:
        """Return the fewest nodes that serve this rate, or None if that many do not."""
        step = fewest_nodes(self._cost.hardware, self._cost.layout)
        sizes = range(step, most_nodes + 1, step)
        position = bisect_left(sizes, requests_per_s, key=self.requests_per_s)
        return sizes[position] if position < len(sizes) else None

    def _cache_tokens(self, nodes: int) -> float:
        cluster = self._design.cluster
        policy = self._design.policy
        if self._role == "decode" or (self._role == "prefill" and policy.keep_in != "none"):
            return inf
        if self._role in caching_roles(cluster, policy):
            return max(pool_cache_tokens(cluster, policy, self._cost, nodes))
        return store_tokens(cluster)

    def _instance_rate(self, horizon_s: float) -> float:
        cluster = self._design.cluster
        policy = self._design.policy
        answer = self._sample.answer
        if self._role == "decode":
            return decode_batch(self._cost, answer, self._slo, policy.batch_sequences).requests_per_s
        prompts = self._sample.prompts_at(horizon_s)
        if self._role == "prefill":
            request = MeanRequest(*prompts.typical, answer.output_tokens)
            rate = prefill_rate(self._cost, cluster, policy, request, self._slo)
        else:
            rate = colocated_batch(self._cost, policy, answer, self._slo, prompts.typical).requests_per_s
        # With a store, or with no affinity, a prompt leaves an engine that is busy with a long one.
        if follows_prefixes(policy) and not cluster.store:
            return min(rate, self._rate_within_ttft(prompts))
        return rate

    def _rate_within_ttft(self, prompts: Prompts) -> float:
        """Return the rate at which queueing behind long prompts uses up the TTFT, by Pollaczek-Khinchine."""
        new_tokens = (prompts.input_tokens - prompts.hit_tokens).clip(1)
        service_s = _work_terms(new_tokens, prompts.hit_tokens) @ self._seconds_per_term
        spare_s = self._slo.ttft_s - service_s.mean()
        if spare_s <= 0:
            return 0
        engine_rate = 2 * spare_s / (np.mean(service_s**2) + 2 * spare_s * service_s.mean())
        return float(engine_rate * self._cost.layout.dp)

    @cached_property
    def _seconds_per_term(self) -> Floats:
        """A prompt takes this long for each new token, and for each pair of tokens in its attention.

        Engines in lockstep wait for each other's prompts, so each is timed as if all had one.
        """
        cost = self._cost
        new_tokens = np.array(FITTED_LENGTHS, dtype=float)
        batches = [uniform_batch(cost, MeanPrompt(tokens, 0), 1, cost.layout.dp) for tokens in new_tokens]
        times_s = [cost.prefill_pass(batch).seconds for batch in batches]
        return np.asarray(np.linalg.solve(_work_terms(new_tokens, 0 * new_tokens), times_s).clip(0))


def design_rate(design: Scenario, sample: TurnSample) -> float:
    """Return the rate of a whole design, leaving out its storage."""
    cluster = design.cluster
    rates = {
        role: PoolFormula(design, role, cluster.layout(role), sample).requests_per_s(pool.nodes)
        for role, pool in cluster.pools.items()
    }
    return min(rates.get("prefill", 0), rates.get("decode", 0)) + rates.get("colocated", 0)


def _work_terms(new_tokens: Floats, hit_tokens: Floats) -> Floats:
    return np.column_stack([new_tokens, new_tokens * (hit_tokens + new_tokens / 2)])
