"""How much more load a cluster could take than a run gave it.

Utilisation cannot say. A GPU that is always in use may run small batches, and one that is in use half of
the time may have its every pass full. So compute is judged by the closed forms, with full batches.
"""

from collections.abc import Iterator, Mapping
from math import inf

import numpy as np

from twin.cost.instance import InstanceCost
from twin.cost.packing import new_tokens
from twin.cost.throughput import colocated_batch, decode_batch, prompt_tokens_per_s
from twin.cost.typical import typical_answer, typical_prompt
from twin.simulator.results.bottleneck import RESOURCES, ResourceKind
from twin.simulator.results.record import CompletedRequests
from twin.simulator.results.result import Headroom
from twin.specs.roles import DISAGGREGATED_ROLES, Role
from twin.specs.scenario import Scenario
from twin.specs.workload import Slo
from twin.units import per_second

LIMITS_BY_ROLE: dict[Role, str] = {
    "prefill": "prefill_compute",
    "decode": "decode_hbm",
    "colocated": "colocated_compute",
}
NO_ROOM_RATIO = 1.05
"""The estimate is no finer than this, so less headroom counts as none."""


def estimate_headroom(
    scenario: Scenario,
    done: CompletedRequests,
    requests_per_s: float,
    pressure: Mapping[str, float],
    misses_tpot: bool,
) -> Headroom | None:
    """Return the load at which the first resource fills, or at which steps grow too slow for the SLO.

    `requests_per_s` is the run's rate, over the same time as its `pressure` on each resource. A run in
    which hardware is lost or slowed says nothing of what the whole cluster could do.
    """
    if not requests_per_s or any(fault.kind in ("node", "nic", "store") for fault in scenario.faults):
        return None
    ratios = {
        name: 1 / share
        for name, share in _with_reads_shared(scenario, pressure).items()
        if share and RESOURCES[name].kind is not ResourceKind.RESERVATION
    }
    for role, most_requests_per_s in _pool_capacities(scenario, done):
        name = LIMITS_BY_ROLE[role]
        ratios[name] = min(ratios.get(name, inf), most_requests_per_s / requests_per_s)
    limited_by = min(ratios, key=ratios.__getitem__)
    # A run that kept to the SLO has shown that its own load fits, whatever the closed forms say.
    ratio = ratios[limited_by] if misses_tpot else max(1, ratios[limited_by])
    return Headroom(load_ratio=round(ratio, 2), requests_per_s=ratio * requests_per_s, limited_by=limited_by)


def describe_headroom(headroom: Headroom) -> str:
    resource = RESOURCES[headroom.limited_by]
    ratio = headroom.load_ratio
    if ratio < NO_ROOM_RATIO:
        return f"Little more load fits before TPOT passes its limit or {resource.description} is full."
    load = f"{ratio - 1:.0%} more load" if ratio < 2 else f"{ratio:,.1f} times this load"
    return (
        f"With no limit on TTFT, and at this hit rate, up to about {load} fits, "
        f"and the limit is then {resource.description}. "
        f"That is {per_second(headroom.requests_per_s)} requests a second, "
        f"against {per_second(headroom.requests_per_s / ratio)} in the busy part of this run. "
        "TTFT or cache misses can stop it far sooner, so rely on a capacity search."
    )


def describe_slow_steps(headroom: Headroom | None, role: Role) -> str:
    """Say why TPOT misses its limit in a run where nothing is full. `role` is the pool that decodes most."""
    opening = "Nothing is full, but TPOT misses its limit"
    if headroom is None:
        return f"{opening}."
    if not headroom.load_ratio:
        return f"{opening}, as it would at any load. Raise tp, or use faster GPUs or multi-token prediction."
    if headroom.load_ratio >= NO_ROOM_RATIO:
        return f"{opening}. The mean load should fit, so look for bursts, long prompts or uneven engines."
    load = (
        f"About {headroom.load_ratio:.0%} of this load" if headroom.load_ratio < 1 else "A little less load"
    )
    return f"{opening}, because each step carries too much. {load} would meet it. Add {role} nodes."


def _with_reads_shared(scenario: Scenario, pressure: Mapping[str, float]) -> Mapping[str, float]:
    """Even out the two read paths. At a light load prefill does most reads, but at a heavy one both do."""
    cluster = scenario.cluster
    if not (cluster.prefill and cluster.store and scenario.policy.second_path):
        return pressure
    names = [f"{role}_storage_nic" for role in DISAGGREGATED_ROLES]
    pools = [cluster.pool(role) for role in DISAGGREGATED_ROLES]
    line_rates = [pool.nodes * pool.hardware.storage_bytes_per_s for pool in pools]
    shared = float(np.average([pressure[name] for name in names], weights=line_rates))
    return {**pressure, **dict.fromkeys(names, shared)}


def _pool_capacities(scenario: Scenario, done: CompletedRequests) -> Iterator[tuple[Role, float]]:
    """Yield, for each pool, the rate of the whole cluster's requests at which that pool is full."""
    cluster = scenario.cluster
    switches = scenario.policy.switches()
    tpot_s = min(slo.tpot_s for slo in scenario.slos)
    slo = Slo(tpot_s=tpot_s).model_copy(update={"ttft_s": inf})
    for role, pool in cluster.pools.items():
        served = done.where(done.is_colocated == (role == "colocated"))
        if not served.arrived_s.size:
            continue
        cost = InstanceCost.of(cluster, role)
        prompt = typical_prompt(served.input_tokens, served.hit_tokens)
        answer = typical_answer(served.input_tokens, served.output_tokens)
        match role:
            case "prefill":
                prompt_tokens = prompt.hit_tokens + new_tokens(prompt)
                rate = cost.layout.dp * prompt_tokens_per_s(cost, switches, prompt) / prompt_tokens
            case "decode":
                rate = decode_batch(cost, answer, slo, switches.batch_sequences).requests_per_s
            case "colocated":
                rate = colocated_batch(cost, switches, answer, slo, prompt).requests_per_s
        share_of_requests = served.arrived_s.size / done.arrived_s.size
        yield role, rate * pool.gpus / cost.layout.gpus / share_of_requests
