"""What a reader must know of a run besides its figures: the defaults behind it, and what distorts it."""

from collections.abc import Iterator, Mapping

from twin.simulator.results.record import CompletedRequests, RunCounts
from twin.simulator.results.trust import outside_fit
from twin.specs.cluster import ClusterSpec, Storage
from twin.specs.hardware import Hardware
from twin.specs.idle_keys import PAIR_SWITCHES, idle_keys_of
from twin.specs.policy import Policy
from twin.specs.scenario import Scenario
from twin.specs.workload import Workload
from twin.units import seconds

COLD_START_TTFT_SHARE = 0.5
"""A cold start dominates a run if it has this share of all TTFT, and far more than its share of requests."""
LOST_HITS_SHARE = 0.25
"""Lost hits are worth a warning once they are this share of the tokens that were computed."""


def assumptions(scenario: Scenario, use: Mapping[str, float]) -> Iterator[str]:
    """Yield each default that the result rests on, with the key that changes it. `use` says what was used."""
    cluster = scenario.cluster
    if cluster.kv_dtype == ClusterSpec.model_fields["kv_dtype"].default:
        yield f"KV is cached in {cluster.kv_dtype} (cluster.kv_dtype)."
    if scenario.policy.cache_windows and _has_windows_in_stock_caches(scenario):
        yield (
            "HBM also caches the KV that a sliding window has passed, as vLLM does up to 0.28. "
            "For a later vLLM, set policy.cache_windows to false."
        )
    if cluster.store and not scenario.policy.free_io:
        if cluster.store.gb_per_s == Storage().gb_per_s:
            yield f"The store delivers {cluster.store.gb_per_s:,.0f} GB/s (cluster.storage.gb_per_s)."
        if cluster.store.capacity_gb is None:
            yield "The store never evicts anything (cluster.storage.capacity_gb)."
    for role, pool in cluster.pools.items():
        hardware = pool.hardware
        in_use = {
            "storage_nic_gbps": use.get(f"{role}_storage_nic"),
            "buffer_gb": use.get(f"{role}_buffer"),
            "dram_cache_gb": role == "colocated" or (role == "prefill" and scenario.policy.local_cache),
            "pcie_gb_per_s": use.get(f"{role}_pcie"),
        }
        descriptions = {
            "storage_nic_gbps": f"storage NICs of {hardware.storage_nic_gbps:,.0f} Gb/s",
            "buffer_gb": f"a DRAM buffer of {hardware.buffer_gb:,.0f} GB",
            "dram_cache_gb": f"a prefix cache of {hardware.dram_cache_gb:,.0f} GB in DRAM",
            "pcie_gb_per_s": f"{hardware.pcie_gb_per_s:,.0f} GB/s from DRAM to each GPU",
        }
        for key, description in descriptions.items():
            if in_use[key] and getattr(hardware, key) == Hardware.model_fields[key].default:
                yield f"Each {role} node has {description} (cluster.{role}.hardware.{key})."


def _has_windows_in_stock_caches(scenario: Scenario) -> bool:
    cluster = scenario.cluster
    policy = scenario.policy
    has_stock_caches = cluster.colocated or (policy.local_cache and not policy.uses_buffers)
    return bool(has_stock_caches and cluster.model.window_bytes_per_token(cluster.kv_dtype))


def run_warnings(scenario: Scenario, done: CompletedRequests, counts: RunCounts) -> Iterator[str]:
    yield from _late_faults(scenario, done)
    yield from _cold_start(done)
    yield from _lost_hits(scenario, done, counts)
    yield from _idle_pools(scenario, done)
    yield from _idle_switches(scenario)
    yield from _idle_workload_keys(scenario)
    yield from _model_warnings(scenario.cluster, done)


def _late_faults(scenario: Scenario, done: CompletedRequests) -> Iterator[str]:
    """Name each fault that begins when the run is over, or when its load has stopped."""
    end_s = float(done.finished_s.max(initial=0))
    durations_s = [part.duration_s or end_s for part in scenario.workload.parts]
    load_ends_s = min(end_s, max(durations_s))
    for fault in scenario.faults:
        if fault.at_s < load_ends_s or not fault.at_s:
            continue
        what_ends = "the last answer" if load_ends_s == end_s else "the load stops"
        yield (
            f"The fault '{fault}' begins at {seconds(fault.at_s)}, after {what_ends} at "
            f"{seconds(load_ends_s)}, so this result does not show it. Lower its at_s, or run for longer."
        )


def _cold_start(done: CompletedRequests) -> Iterator[str]:
    """The cold start lasts until every request that was sent at time 0 has its first token."""
    at_once = done.arrived_s == 0
    if at_once.sum() < 2:
        return
    lasts_s = float(done.first_token_s[at_once].max())
    during = done.arrived_s < lasts_s
    ttft_share = done.ttft_s[during].sum() / done.ttft_s.sum()
    opening = f"This result is dominated by a cold start: {at_once.sum():,} trajectories start at once"
    advice = "For a fleet in steady state, give the workload a rate, or a duration_s if it is generated."
    if during.all():
        yield f"{opening}, and every request is sent before the last of them has a token. {advice}"
    elif ttft_share >= max(COLD_START_TTFT_SHARE, min(2 * during.mean(), (1 + during.mean()) / 2)):
        yield (
            f"{opening}, and the first {seconds(lasts_s)} account for {ttft_share:.0%} of all TTFT. "
            f"After that, mean TTFT is {seconds(float(done.ttft_s[~during].mean()))}. {advice}"
        )


def loses_hits(done: CompletedRequests, counts: RunCounts) -> bool:
    """Return whether much of the computing went into tokens that had been computed before."""
    hit_tokens = done.hit_tokens.sum()
    return bool(
        counts.reusable_tokens - hit_tokens > LOST_HITS_SHARE * (done.input_tokens.sum() - hit_tokens)
    )


def _lost_hits(scenario: Scenario, done: CompletedRequests, counts: RunCounts) -> Iterator[str]:
    if not loses_hits(done, counts):
        return
    input_tokens = done.input_tokens.sum()
    hit_tokens = done.hit_tokens.sum()
    lost_tokens = counts.reusable_tokens - hit_tokens
    cluster = scenario.cluster
    if cluster.store or cluster.colocated or scenario.policy.local_cache:
        cause = (
            "Their prefixes had been evicted, or were cached on another node. More dram_cache_gb, a store "
            "or prefix affinity may save that work."
        )
    else:
        cause = "There is no store, and prefill has no prefix cache; use the policy stock."
    yield (
        f"The hit rate is {hit_tokens / input_tokens:.1%}, where {counts.reusable_tokens / input_tokens:.1%} "
        f"was possible, so {lost_tokens / (input_tokens - hit_tokens):.0%} of the computed tokens had been "
        f"computed before. {cause}"
    )


def _idle_pools(scenario: Scenario, done: CompletedRequests) -> Iterator[str]:
    if not (scenario.cluster.colocated and scenario.cluster.prefill and done.arrived_s.size):
        return
    threshold = f"{scenario.policy.disaggregate_tokens:,} uncached tokens (policy.disaggregate_tokens)"
    if done.is_colocated.all():
        yield f"Prefill and decode served nothing, since no request had {threshold}. Lower that."
    elif not done.is_colocated.any():
        yield f"The colocated pool served nothing, since every request had {threshold}. Raise that."


def _idle_switches(scenario: Scenario) -> Iterator[str]:
    """Name the switches that were chosen, and that this cluster gives nothing to act on."""
    cluster = scenario.cluster
    policy = scenario.policy
    stock = Policy(preset="stock")
    if not cluster.prefill:
        idle = [name for name in PAIR_SWITCHES if getattr(policy, name) != getattr(stock, name)]
        if idle:
            yield f"The cluster has no prefill and decode pools, so these have no effect: {', '.join(idle)}."
    elif policy.second_path and not cluster.store:
        yield "The cluster has no store, so second_path has no effect."
    elif policy.split_reads and policy.read_by != "finish-time":
        yield "split_reads has no effect unless read_by is finish-time."
    if not policy.cache_windows and not _has_windows_in_stock_caches(scenario):
        yield "cache_windows has no effect unless stock engines cache a model with sliding windows."
    if policy.peer_cache and not cluster.colocated:
        yield "The cluster has no colocated pool, so peer_cache has no effect."
    if policy.disaggregate_tokens != stock.disaggregate_tokens and not (
        cluster.colocated and cluster.prefill
    ):
        yield "disaggregate_tokens has no effect unless a colocated pool stands beside prefill and decode."


def _idle_workload_keys(scenario: Scenario) -> Iterator[str]:
    for part in scenario.workload.parts:
        for key, reason in idle_keys_of(part):
            if getattr(part, key) != Workload.model_fields[key].default:
                yield f"The workload's {key} has no effect, since {reason}."


def _model_warnings(cluster: ClusterSpec, done: CompletedRequests) -> Iterator[str]:
    yield from cluster.model.warnings_with(cluster.kv_dtype)
    pools = cluster.pools.values()
    lengths = done.input_tokens + done.output_tokens
    too_long = int((lengths > cluster.model.max_positions).sum())
    if too_long:
        yield (
            f"{too_long:,} requests pass the model's limit of {cluster.model.max_positions:,} positions. "
            "An engine would refuse them; if yours is set up for more, raise cluster.model.max_positions."
        )
    if cluster.model.experts is None and any(pool.ep or pool.dp for pool in pools):
        yield "The model has no experts, so ep and dp are ignored and each engine runs alone. Remove them."
    gpus = [pool.hardware.gpu for pool in pools]
    yield from outside_fit(cluster.calibration, gpus, lengths.max(initial=0))
