"""Names what limits a live cluster, from nothing but what a real fleet exposes. Faults come before limits."""

from collections.abc import Callable
from statistics import median
from typing import Literal, NamedTuple

from twin.specs.roles import ROLES
from twin.specs.sample import Message
from twin.telemetry.figures import Figures
from twin.telemetry.views import InstanceView, NodeView
from twin.units import seconds

SATURATED = 0.75
"""Of a NIC's line rate. Storage clients top out near 0.85."""
HBM_FULL = 0.8
QUEUE = 1.0
"""Requests waiting, for each engine."""
PASS_S = 0.3
"""Even with room to spare, a request may wait this long for the pass under way to end."""
READS = 4
"""Requests waiting for KV, for each prefill node."""
FAILING = 0.01
"""Failures for each request."""
MEND_ENGINES = "Restart those instances, or correct what the gateway reports of them."

Cause = Literal[
    "dead_engines",
    "failing_transfers",
    "failing_store",
    "degraded_link",
    "slow_rank",
    "hit_rate",
    "storage_nics",
    "store",
    "read_backlog",
    "prefill_compute",
    "decode_hbm",
    "gateway_queue",
    "failing_engines",
    "none",
    "unknown",
]


class Diagnosis(Message):
    cause: Cause
    summary: str
    evidence: list[str]
    next_step: str


class Evidence(NamedTuple):
    figures: Figures
    nodes: list[NodeView]
    instances: list[InstanceView]
    usual_hit_rate: float | None
    engine_failures: str | None = None
    """What a gateway says of the instances that are out of service, or fail its requests."""


def diagnose(evidence: Evidence) -> Diagnosis:
    return next(found for rule in _RULES if (found := rule(evidence)))


def _dead_engines(evidence: Evidence) -> Diagnosis | None:
    if not (queued := evidence.figures.queued_for("dead_engines")):
        return None
    return Diagnosis(
        cause="dead_engines",
        summary="Every instance on one side is out of service.",
        evidence=[f"{queued:.3g} requests wait at the gateway for one to answer"],
        next_step=MEND_ENGINES,
    )


def _failing_transfers(evidence: Evidence) -> Diagnosis | None:
    failures = _frequent_failures(evidence.figures.failed_transfers_per_s, evidence.figures)
    if not failures:
        return None
    return Diagnosis(
        cause="failing_transfers",
        summary="KV transfers are failing.",
        evidence=[failures],
        next_step="Read the engines' connector logs, and check the fabric between prefill and decode.",
    )


def _failing_store(evidence: Evidence) -> Diagnosis | None:
    failures = _frequent_failures(evidence.figures.store_failures_per_s, evidence.figures)
    if not failures:
        return None
    return Diagnosis(
        cause="failing_store",
        summary="Reads or writes of the store are failing, so prompts are recomputed.",
        evidence=[failures],
        next_step="Check that the store is up, mounted and not full. The engines' logs give the error.",
    )


def _frequent_failures(failed_per_s: float | None, figures: Figures) -> str | None:
    """Describe the failures, unless they are few beside the requests."""
    requests_per_s = figures.requests_per_s or 0
    if not failed_per_s or failed_per_s < FAILING * requests_per_s:
        return None
    against = f", against {requests_per_s:.3g} requests" if requests_per_s else ""
    return f"{failed_per_s:.3g} fail a second{against}"


def _degraded_link(evidence: Evidence) -> Diagnosis | None:
    faults = [f"{node.name}: {fault}" for node in evidence.nodes for fault in node.link_faults]
    rated = [
        (node, nic) for node in evidence.nodes for nic in node.slowest_nics.values() if nic.speed_bytes_per_s
    ]
    fastest: dict[object, float] = {}
    for node, nic in rated:
        fastest[node.role, nic.role] = max(fastest.get((node.role, nic.role), 0), nic.speed_bytes_per_s or 0)
    for node, nic in rated:
        if (speed := nic.speed_bytes_per_s or 0) <= 0.6 * (usual := fastest[node.role, nic.role]):
            faults.append(
                f"{node.name}: {nic.name} runs at {speed * 8e-9:g} Gb/s, its peers at {usual * 8e-9:g}"
            )
    reached = {
        node.name: rate / node.storage_bytes_per_s
        for node in evidence.nodes
        if (rate := node.bandwidth.bytes_per_s) is not None and node.storage_bytes_per_s
    }
    best = max(reached.values(), default=0)
    faults += [
        f"{name}: reads reach {share:.0%} of line rate, and a peer's {best:.0%}"
        for name, share in reached.items()
        if share <= 0.6 * best
    ]
    if not faults:
        return None
    return Diagnosis(
        cause="degraded_link",
        summary="A link is degraded.",
        evidence=faults[:5],
        next_step="Take the node out of service, then check that port's cable, optics and switch port.",
    )


def _slow_rank(evidence: Evidence) -> Diagnosis | None:
    found = [f"{node.name}: {node.slow_gpu}" for node in evidence.nodes if node.slow_gpu]
    paces = {
        f"{instance.name} rank {rank}": (sum_s / steps, running / steps)
        for instance in evidence.instances
        for rank, (steps, sum_s, running) in instance.paces.items()
        if steps >= 3 and instance.role != "prefill"
    }
    if len(paces) >= 3:
        usual_s, usual_running = (median(column) for column in zip(*paces.values(), strict=True))
        for name, (step_s, running) in paces.items():
            if step_s > 1.7 * usual_s and step_s / (running + 4) > 1.3 * usual_s / (usual_running + 4):
                found.append(
                    f"{name} takes {seconds(step_s)} a token, its peers {seconds(usual_s)} at a like load"
                )
    if not found:
        return None
    return Diagnosis(
        cause="slow_rank",
        summary="One rank is slower than its peers, and holds back any in lockstep with it.",
        evidence=found[:5],
        next_step="Check that GPU's clocks, temperature and Xid errors, and replace its instance.",
    )


def _hit_rate(evidence: Evidence) -> Diagnosis | None:
    now, usual = evidence.figures.hit_rate, evidence.usual_hit_rate
    if now is None or usual is None or usual - now < 0.25 or 1 - now < 2 * (1 - usual):
        return None
    return Diagnosis(
        cause="hit_rate",
        summary="The cache hit rate has collapsed, so prefill recomputes what it used to load.",
        evidence=[f"{now:.0%} of prompt tokens hit now, against {usual:.0%} over the last hour"],
        next_step="Look for a flushed or full store, new weights, or a change to how prompts begin.",
    )


def _storage_nics(evidence: Evidence) -> Diagnosis | None:
    use = {role: share for role in ROLES if (share := evidence.figures.storage_nic_use.of(role)) is not None}
    full = [role for role, share in use.items() if share >= SATURATED]
    loading, nodes = evidence.figures.loading.prefill, evidence.figures.nodes_reporting.prefill or 0
    if loading is not None:
        loading += evidence.figures.queued_for("reads")
    if not full or (loading is not None and loading < READS * nodes and max(use.values()) < 0.85):
        return None
    spare = full == ["prefill"] and use.get("decode", 0) < 0.5
    return Diagnosis(
        cause="storage_nics",
        summary=f"The storage NICs on {' and '.join(full)} are saturated.",
        evidence=[f"{role}'s receive at {share:.0%} of their line rate" for role, share in use.items()],
        next_step="Let decode nodes read too, with the dualpath policy. "
        "Real engines need the gateway and the DualPath connector for that."
        if spare
        else "Add storage NICs or nodes.",
    )


def _store(evidence: Evidence) -> Diagnosis | None:
    figures = evidence.figures
    use, nodes = figures.storage_nic_use.prefill, figures.nodes_reporting.prefill
    loading = (figures.loading.prefill or 0) + figures.queued_for("reads")
    if (
        use is None
        or use > 0.6
        or not nodes
        or loading < READS * nodes
        or loading < 0.5 * (figures.waiting.prefill or 0)
    ):
        return None
    slow = figures.storage_read_s
    return Diagnosis(
        cause="store",
        summary="The store itself is the limit: reads queue although the storage NICs have room.",
        evidence=[f"{loading:.0f} requests wait for KV", f"prefill's storage NICs are {use:.0%} busy"]
        + ([f"a read takes {seconds(slow.mean)}"] if slow else []),
        next_step="Check the storage servers and their network. A second path will not help.",
    )


def _read_backlog(evidence: Evidence) -> Diagnosis | None:
    """Where no storage NIC is reported, the connectors still show that reads are the limit."""
    figures = evidence.figures
    backlogs_s = {role: each for role in ROLES if (each := figures.read_backlog_s.of(role)) is not None}
    if figures.storage_nic_use.prefill is not None or backlogs_s.get("prefill", 0) <= PASS_S:
        return None
    next_step = (
        "Report the storage NICs, each with its speed, to learn whether they or the store are too slow."
    )
    if not figures.read_bytes_per_s.decode:
        next_step = f"If the store has room, let decode nodes read too, with the dualpath policy. {next_step}"
    return Diagnosis(
        cause="read_backlog",
        summary="Storage reads are the limit.",
        evidence=[f"{role}'s read backlog is {seconds(each)}" for role, each in backlogs_s.items()],
        next_step=next_step,
    )


def _decode_hbm(evidence: Evidence) -> Diagnosis | None:
    figures = evidence.figures
    usage, preempted = figures.kv_usage.decode, figures.preemptions_per_s
    waiting = (figures.waiting.decode or 0) + figures.queued_for("decode_hbm")
    if usage is None or usage < HBM_FULL or (waiting < 1 and not preempted):
        return None
    return Diagnosis(
        cause="decode_hbm",
        summary="Decode's HBM is full.",
        evidence=[f"{usage:.0%} of its KV space is held", f"{waiting:.0f} requests wait for room"]
        + ([f"{preempted:.3g} are preempted a second"] if preempted else []),
        next_step="Add decode instances, or store KV in FP8.",
    )


def _prefill_compute(evidence: Evidence) -> Diagnosis | None:
    figures = evidence.figures
    loading, busy = figures.loading.prefill, figures.gpu_busy.prefill
    ready = (figures.waiting.prefill or 0) - (loading or 0)
    if (loading or 0) < (ready + (figures.running.prefill or 0)) / 2:  # prefill is not just waiting for reads
        ready += figures.queued_for("prefill")
    usual = max(QUEUE * (figures.engines_reporting.prefill or 1), PASS_S * (figures.requests_per_s or 0))
    if ready < usual or (loading is None if busy is None else busy < 0.8):
        return None
    return Diagnosis(
        cause="prefill_compute",
        summary="Prefill compute is the limit.",
        evidence=[f"{ready:.0f} requests wait for a pass"]
        + ([f"its GPUs are {busy:.0%} busy"] if busy else []),
        next_step="Add prefill instances, or move some over from decode.",
    )


def _requests_wait(count: float) -> str:
    return "1 request waits" if round(count) == 1 else f"{count:.0f} requests wait"


def _long_queue(figures: Figures) -> float:
    """Return the queue depth at which, by Little's law, a request waits longer than one pass."""
    return max(1, PASS_S * (figures.requests_per_s or 0))


def _gateway_queue(evidence: Evidence) -> Diagnosis | None:
    """Name what a long queue at the gateway waits for, when nothing that the engines report explains it."""
    figures = evidence.figures
    long_queue = _long_queue(figures)
    if figures.queued is None or figures.queued < long_queue:
        return None
    facts = [f"{_requests_wait(figures.queued)} at the gateway"]
    if figures.ttft_s:
        facts.append(f"the mean TTFT is {seconds(figures.ttft_s.mean)}")
    # A request that waits for prefill already has room on decode, and so keeps others waiting for that.
    if figures.queued_for("prefill") >= min(long_queue, figures.queued / 3):
        summary = "Requests queue at the gateway, because every prefill engine has beta_s of work."
        next_step = "Add prefill instances. If they are not busy, raise beta_s or run `twinpath calibrate`."
    elif figures.queued_for("reads") > figures.queued_for("decode_hbm"):
        summary = "Requests queue at the gateway, because read_ahead_s of storage reads are unfinished."
        next_step = "Check the store and the storage NICs. If they have room, raise read_ahead_s."
    elif figures.storage_nic_use.prefill is None and (figures.loading.prefill or 0) >= long_queue:
        return None  # decode's space is reserved for requests that wait for reads, whose limit is unknown
    else:
        summary = "Requests queue at the gateway, because it has reserved all of decode's KV space."
        next_step = (
            "Add decode instances. If their HBM has room, look for slow reads or a slow prefill, "
            "and check the declared hardware and output_reserve_tokens."
        )
        if figures.kv_usage.decode is not None:
            facts.append(f"the engines hold {figures.kv_usage.decode:.0%} of that space")
    return Diagnosis(cause="gateway_queue", summary=summary, evidence=facts, next_step=next_step)


def _failing_engines(evidence: Evidence) -> Diagnosis | None:
    if not evidence.engine_failures:
        return None
    return Diagnosis(
        cause="failing_engines",
        summary="Some instances are out of service, or fail the gateway's requests.",
        evidence=[evidence.engine_failures],
        next_step=MEND_ENGINES,
    )


def _otherwise(evidence: Evidence) -> Diagnosis:
    figures = evidence.figures
    gaps = [f"{node.name} is stale" for node in evidence.nodes if node.stale][:3]
    gaps += [f"{instance.name} is stale" for instance in evidence.instances if instance.state == "stale"][:3]
    gaps += [f"no {role} engine reports its queue" for role in ROLES if figures.waiting.of(role) is None]
    nic_use, backlog_s = figures.storage_nic_use.prefill, figures.read_backlog_s.prefill
    if nic_use is None and (backlog_s is None or backlog_s > PASS_S):
        gaps.append("no prefill node reports a storage NIC with its speed")
    waiting = sum(figures.waiting.of(role) or 0 for role in ROLES)
    if not gaps and waiting < QUEUE * sum(figures.engines_reporting.of(role) or 0 for role in ROLES):
        facts = [
            _requests_wait(waiting + (figures.queued or 0)),
            f"prefill's read backlog is {seconds(backlog_s)}"
            if nic_use is None
            else f"prefill's storage NICs are {nic_use:.0%} busy",
        ]
        return Diagnosis(
            cause="none", summary="Nothing limits the cluster at this load.", evidence=facts, next_step=""
        )
    summary = "Cannot tell what limits the cluster."
    if (figures.queued or 0) >= _long_queue(figures):
        summary = (
            f"Cannot tell what limits the cluster, but {_requests_wait(figures.queued or 0)} at the gateway."
        )
    return Diagnosis(
        cause="unknown",
        summary=summary,
        evidence=gaps or [f"{waiting:.0f} requests wait, yet nothing that is reported is saturated"],
        next_step="Report both sides' engines, GPUs and storage NICs, each with its role.",
    )


_RULES: tuple[Callable[[Evidence], Diagnosis | None], ...] = (
    _dead_engines,
    _failing_transfers,
    _failing_store,
    _degraded_link,
    _slow_rank,
    _hit_rate,
    _storage_nics,
    _decode_hbm,
    _prefill_compute,
    _store,  # after those: reads also queue when what they feed is backed up
    _read_backlog,
    _gateway_queue,
    _failing_engines,  # after the limits, which one lost instance in a large fleet must not hide
    _otherwise,
)
