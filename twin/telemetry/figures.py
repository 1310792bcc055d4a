"""A cluster's figures over some seconds, read out of their tally."""

from collections.abc import Callable
from typing import Generic, TypeVar, get_args

from twin.specs.roles import ROLES, Role
from twin.specs.sample import Message, Phase, Tier, WaitReason
from twin.telemetry.histograms import Latency, latency_of
from twin.telemetry.tally import Tally, bins_in, quotient

V = TypeVar("V")


class ByPool(Message, Generic[V]):
    prefill: V | None = None
    decode: V | None = None

    def of(self, role: Role) -> V | None:
        return self.prefill if role == "prefill" else self.decode


class Figures(Message):
    """None is unknown. Totals cover only the nodes and engines that were reporting."""

    nodes_reporting: ByPool[float]
    engines_reporting: ByPool[float]
    read_bytes_per_s: ByPool[float]
    asked_bytes_per_s: ByPool[float]
    """What a gateway asked each side to read, by its own estimate."""
    kept_bytes_per_s: float | None
    """The third path: from decode's memory, with no read."""
    read_backlog_s: ByPool[float]
    buffer_use: ByPool[float]
    """The share of the connectors' buffers that requests hold. Retained KV is not counted."""
    retained_bytes: float | None
    reads_in_flight: ByPool[float]
    storage_nic_use: ByPool[float]
    compute_nic_use: ByPool[float]
    gpu_busy: ByPool[float]
    waiting: ByPool[float]
    queued: float | None
    """Requests in the gateway's own queue. The engines have not seen them, so `waiting` leaves them out."""
    queued_by_reason: dict[WaitReason, float]
    loading: ByPool[float]
    running: ByPool[float]
    kv_usage: ByPool[float]
    first_token_s: ByPool[Latency]
    ttft_s: Latency | None
    ttft_phases_s: dict[Phase, float]
    tpot_s: Latency | None
    storage_read_s: Latency | None
    requests_per_s: float | None
    prompt_tokens_per_s: float | None
    output_tokens_per_s: float | None
    hit_rate: float | None
    hit_rate_by_tier: dict[Tier, float]
    preemptions_per_s: float | None
    failed_transfers_per_s: float | None
    store_failures_per_s: float | None = None
    restarts: float | None

    def queued_for(self, reason: WaitReason) -> float:
        """Return how many requests the gateway holds back for that reason, or 0 if no gateway reports."""
        return self.queued_by_reason.get(reason, 0)


def figures_of(tally: Tally, seconds: int) -> Figures:
    """Hits are not taken from decode, which counts KV sent by prefill as one; nor TPOT from prefill."""
    bins = bins_in(tally)

    def mean(*keys: str) -> float | None:
        known = [tally[key] for key in keys if key in tally]
        return sum(known) / seconds if known else None

    def ratio(key: str) -> float | None:
        return quotient(tally.get(key, 0), tally.get(key + "/"))

    def latency(*keys: str) -> Latency | None:
        return latency_of(
            [each for key in keys for each in bins[key]], sum(tally.get(key, 0) for key in keys)
        )

    def sides(read: Callable[[str], object], key: str) -> dict[str, object]:
        return {"prefill": read(f"prefill.{key}"), "decode": read(f"decode.{key}")}

    def on(key: str, *roles: str) -> list[str]:
        return [f"{role}.{key}" for role in (*roles, "other")]

    def measured_once(connectors_key: str, nodes_key: str) -> float | None:
        """The connectors count KV alone, so their count is taken over the nodes' count of the same bytes."""
        return mean(connectors_key if connectors_key in tally else nodes_key)

    def backlog_s(role: Role) -> float | None:
        """At the storage NICs' line rate, or else at the rate that the connectors reach while they read."""
        if f"{role}.read_backlog" in tally:
            return ratio(f"{role}.read_backlog")
        return 0 if tally.get(f"{role}.connector_backlog") == 0 else ratio(f"{role}.connector_backlog")

    prompts = mean(*on("hit/", "prefill"))
    hits = {tier: mean(*on(f"hit_{tier}", "prefill")) for tier in get_args(Tier)}
    restarts = mean(*on("restarts", "prefill", "decode"))
    queued = {
        reason: count for reason in get_args(WaitReason) if (count := mean(f"queued_{reason}")) is not None
    }
    return Figures(
        nodes_reporting=sides(mean, "nodes"),
        engines_reporting=sides(mean, "engines"),
        read_bytes_per_s={
            role: measured_once(f"{role}.connector_read_bytes", f"{role}.storage_bytes") for role in ROLES
        },
        asked_bytes_per_s=sides(mean, "asked_bytes"),
        kept_bytes_per_s=measured_once("decode.connector_kept_bytes", "decode.kept_bytes"),
        read_backlog_s={role: backlog_s(role) for role in ROLES},
        buffer_use=sides(ratio, "buffer_use"),
        retained_bytes=mean("decode.retained_bytes"),
        reads_in_flight=sides(mean, "reads_in_flight"),
        storage_nic_use=sides(ratio, "storage_use"),
        compute_nic_use=sides(ratio, "compute_use"),
        gpu_busy=sides(ratio, "gpu_busy"),
        waiting=sides(mean, "waiting"),
        queued=sum(queued.values()) if queued else None,
        queued_by_reason=queued,
        loading=sides(mean, "loading"),
        running=sides(mean, "running"),
        kv_usage=sides(ratio, "kv_usage"),
        first_token_s=sides(latency, "first_token"),
        ttft_s=latency("ttft"),
        ttft_phases_s={
            each: mean_s for each in get_args(Phase) if (mean_s := ratio(f"phase_{each}")) is not None
        },
        tpot_s=latency(*on("tpot", "decode")) or latency("tpot"),
        storage_read_s=latency(*on("storage_read", "prefill", "decode")),
        requests_per_s=mean(*on("requests", "prefill")),
        prompt_tokens_per_s=mean(*on("prompt_tokens", "prefill")),
        output_tokens_per_s=mean(*on("generated_tokens", "decode")),
        hit_rate=min(1, (mean(*on("hit", "prefill")) or 0) / prompts) if prompts else None,
        hit_rate_by_tier={
            tier: min(1, rate / prompts) for tier, rate in hits.items() if prompts and rate is not None
        },
        preemptions_per_s=mean(*on("preemptions", "prefill", "decode")),
        failed_transfers_per_s=mean(*on("failed_transfers", "prefill", "decode")),
        store_failures_per_s=mean(*on("store_failures", "prefill", "decode")),
        restarts=restarts and restarts * seconds,
    )
