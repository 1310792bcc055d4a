"""The requests a second that each part of a cluster can serve within the SLO, in closed form.

They leave out queueing and imbalance, and so lean high.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.cost.instance import InstanceCost
from twin.cost.isolation import SUBMIT_S, posts_per_byte
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches
from twin.specs.scenario import Scenario
from twin.specs.traffic import MeanPrompt, MeanRequest
from twin.specs.workload import Slo

Floats = NDArray[np.float64]
LIMITS = ("prefill", "decode", "storage")


class Batch(NamedTuple):
    """The fullest that a decode instance can be."""

    requests_per_s: float
    each_engine: float
    tpot_s: float


class Guess(NamedTuple):
    requests_per_s: float
    cycle_s: float
    """Of an agent: a turn and its pause."""


def prompt_tokens_per_s(cost: InstanceCost, switches: Switches, traffic: MeanPrompt) -> float:
    """Whole prompts, cached tokens included, through one engine whose passes are full."""
    new = max(1, traffic.input_tokens - traffic.hit_tokens)
    prompt_s = cost.prompt_s(traffic.hit_tokens + new, traffic.hit_tokens)
    batch = min(switches.batch_tokens / new, (switches.quota_s or float("inf")) / prompt_s)
    pass_s = cost.prefill(batch * new, batch * new * cost.layout.dp, batch).seconds + batch * prompt_s
    return batch * (traffic.hit_tokens + new) / pass_s


def prefill_rate(
    cost: InstanceCost, cluster: ClusterSpec, switches: Switches, demand: MeanRequest, slo: Slo
) -> float:
    """Of one instance: the least that its passes, its compute NICs and its posting of Layer Blocks allow."""
    new, layout = max(1, demand.input_tokens - demand.hit_tokens), cost.layout
    alone_s = cost.prefill(new, new, 1).seconds + cost.prompt_s(demand.hit_tokens + new, demand.hit_tokens)
    if alone_s > slo.ttft_s:
        return 0
    traffic = MeanPrompt(demand.input_tokens, demand.hit_tokens)
    request_s = (demand.hit_tokens + new) / prompt_tokens_per_s(cost, switches, traffic)
    if not switches.free_io:
        copied = demand.hit_tokens * cost.kv_bytes_per_token / layout.tp
        posted_s = SUBMIT_S[switches.copy_with] * posts_per_byte(cluster, layout.tp)
        on_prefill = 0 if switches.keep_in != "none" else 0.5 if switches.second_path else 1
        request_s = max(request_s, copied / cost.network.nic_bytes_per_s, on_prefill * copied * posted_s)
    return layout.dp / request_s


def decode_batch(cost: InstanceCost, demand: MeanRequest, slo: Slo, ceiling: float | None = None) -> Batch:
    """The largest batch that HBM holds and whose steps keep within the SLO."""
    context, dp = demand.input_tokens + demand.output_tokens / 2, cost.layout.dp
    attention_s = cost.attention.decode_s(context, 1 + cost.mtp.draft_tokens)

    def tpot_s(batch: float) -> float:
        return (cost.decode(batch, batch * dp).seconds + batch * attention_s) / cost.mtp.tokens_per_step

    low, high = (
        1.0,
        min(
            ceiling or 4096,
            cost.kv_capacity_bytes / (context * cost.kv_bytes_per_token + cost.state_bytes + 1),
        ),
    )
    if high < 1 or tpot_s(1) > slo.tpot_s:
        return Batch(0, 0, slo.tpot_s)
    while high > 1.01 * low and tpot_s(high) > slo.tpot_s:
        middle = (low * high) ** 0.5
        low, high = (middle, high) if tpot_s(middle) <= slo.tpot_s else (low, middle)
    return Batch(high * dp / (max(1, demand.output_tokens) * tpot_s(high)), high, tpot_s(high))


def storage_rate(
    cluster: ClusterSpec,
    switches: Switches,
    demand: MeanRequest,
    prefill_nodes: ArrayLike,
    decode_nodes: ArrayLike,
) -> Floats:
    """Of a whole cluster with so many nodes. Turns whose KV is still in memory need no read."""
    prefill, decode = np.asarray(prefill_nodes, float), np.asarray(decode_nodes, float)
    size = (
        demand.hit_tokens * cluster.model.kv_bytes_per_token(cluster.kv_dtype) * (not switches.free_io) + 1e-9
    )
    nics = prefill * cluster.prefill.hardware.storage_bytes_per_s
    nics = nics + switches.second_path * decode * cluster.decode.hardware.storage_bytes_per_s
    reads = np.minimum(nics * cluster.calibration.storage_efficiency, cluster.storage.gb_per_s * 1e9) / size
    if switches.keep_in == "dram":  # by Little's law, with half of the buffer taken to be spare
        spare_buffer_bytes = decode * cluster.decode.hardware.buffer_gb * 1e9 / 2
        reads = reads + spare_buffer_bytes / size / max(demand.pause_s, 1e-3)
    for used, nodes, hardware, extra_gb, held_s in (
        (switches.keep_in in ("hbm", "hbm+dram"), decode, cluster.decode.hardware, 0, demand.pause_s),
        (
            switches.local_cache,
            prefill,
            cluster.prefill.hardware,
            cluster.prefill.hardware.dram_cache_gb,
            demand.pause_s + 2,
        ),
    ):
        if used:  # by Little's law, with half of the HBM taken to be spare
            spare_bytes = nodes * (hardware.gpus * hardware.gpu.hbm_gib * 2**29 + extra_gb * 1e9)
            reads = reads + spare_bytes / size / max(held_s, 1e-3)
    return np.asarray(reads)


def estimate_capacity(scenario: Scenario, demand: MeanRequest) -> Guess:
    cluster, switches, slo = scenario.cluster, scenario.policy.switches(), scenario.slo
    prefill, decode = InstanceCost.of(cluster, "prefill"), InstanceCost.of(cluster, "decode")
    batch = decode_batch(decode, demand, slo)
    most = batch.requests_per_s * cluster.decode.gpus / decode.layout.gpus
    rate = min(
        most,
        prefill_rate(prefill, cluster, switches, demand, slo) * cluster.prefill.gpus / prefill.layout.gpus,
        float(storage_rate(cluster, switches, demand, cluster.prefill.nodes, cluster.decode.nodes)),
    )
    tpot_s = batch.tpot_s * (0.5 + 0.5 * rate / most) if most else batch.tpot_s
    return Guess(rate, demand.pause_s + min(slo.ttft_s, 10) / 2 + demand.output_tokens * tpot_s)
