"""This rule finds that a prefix cache is too small, in a cluster with no store to fall back on.

A low hit rate alone does not show that, because the prompts may never repeat. So the rule needs a higher hit
rate to compare with, and a cache that turns over too quickly to hold a prefix until its next turn.
"""

from twin.specs.roles import Role
from twin.telemetry.declaration import ASSUMED_PAUSE_S
from twin.telemetry.diagnosis.evidence import Diagnosis, Evidence, owner
from twin.telemetry.diagnosis.faults import has_collapsed
from twin.telemetry.sums import quotient
from twin.units import seconds

PAUSES_HELD = 3
"""Of pauses that are exponential, one in twenty is longer than this many times their mean."""


def prefix_cache(evidence: Evidence) -> Diagnosis | None:
    if evidence.shape.has_store:
        return None
    for role in evidence.shape.prefilling_roles:
        shortfall = _describe_shortfall(evidence, role)
        turnover = _describe_quick_turnover(evidence, role)
        if shortfall and turnover:
            return Diagnosis(
                cause="prefix_cache",
                summary=f"{owner(role).capitalize()} prefix cache is too small, so it evicts prefixes "
                "that the next turns must compute again.",
                evidence=[shortfall, turnover],
                next_step="Offload more KV to DRAM, store KV in FP8, or add instances.",
            )
    return None


def _describe_shortfall(evidence: Evidence, role: Role) -> str | None:
    """Describe how far the hit rate is below what the traffic allows, or return None if it is not far."""
    hit_rate = evidence.figures.hit_rate
    if hit_rate is None:
        return None
    reuse = evidence.declaration.reuse
    usual = evidence.usual_hit_rate
    if reuse and has_collapsed(hit_rate, reuse.hit_rate):
        return f"{hit_rate:.0%} of prompt tokens are cached, and the workload repeats {reuse.hit_rate:.0%}"
    if usual is not None and has_collapsed(hit_rate, usual):
        return f"{hit_rate:.0%} of prompt tokens are cached now, against {usual:.0%} over the last hour"
    return None


def _describe_quick_turnover(evidence: Evidence, role: Role) -> str | None:
    """Describe how soon the cache evicts a prefix, or return None if it holds one until the next turn."""
    figures = evidence.figures
    lifetime_s = quotient(_cache_tokens(evidence, role), figures.traffic_of(role).uncached_tokens_per_s)
    if lifetime_s is None:
        return None
    reuse = evidence.declaration.reuse
    ttft = figures.best_known_ttft_s
    # A prefix also lies unused while its request waits to be scheduled.
    unused_s = (reuse.pause_s if reuse else ASSUMED_PAUSE_S) + (ttft.mean if ttft else 0)
    if lifetime_s >= PAUSES_HELD * unused_s:
        return None
    return (
        f"new KV fills the cache every {seconds(lifetime_s)}, "
        f"and a prefix waits about {seconds(unused_s)} for its next turn"
    )


def _cache_tokens(evidence: Evidence, role: Role) -> float | None:
    """Return the size of a pool's larger cache tier. DRAM holds copies of HBM, so they do not add."""
    free_tokens = [
        instance.free_kv_tokens
        for instance in evidence.instances
        if instance.role == role and instance.free_kv_tokens is not None
    ]
    if not free_tokens:
        return None
    # vLLM counts hits in offloaded KV as external, without saying where they were.
    hit_rates = evidence.figures.hit_rate_by_tier
    shows_offload = bool(hit_rates.get("dram") or hit_rates.get("p2p") or hit_rates.get("unknown"))
    dram_tokens = evidence.declaration.dram_cache_tokens.get(role)
    if dram_tokens is None:  # No engine reports how much it can offload.
        return None if shows_offload else sum(free_tokens)
    if shows_offload or "dram" in hit_rates:
        return max(sum(free_tokens), dram_tokens)
    return sum(free_tokens)
