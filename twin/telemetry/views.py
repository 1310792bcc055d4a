"""The latest word from each node and each instance."""

from math import exp
from operator import not_
from statistics import fmean, median

from pydantic import Field

from twin.specs.roles import Role
from twin.specs.sample import InstanceSample, InstanceState, Message, NodeSample, ReadActivity
from twin.specs.topology import NicRole
from twin.telemetry.bandwidth import Bandwidth
from twin.telemetry.tally import node_tally, quotient

STALE_AFTER_S = 5
SLOW_FOR_S = 10
SUSPECT_AFTER_SILENCE_S, SUSPECT_AFTER_SLOWNESS_S = 15, 300
"""A GPU shows that it is slow only under load, so it is not soon given another try."""
STEP_MEMORY_S = 20
FEWEST_STEPS = 6
"""A slow rank finishes few requests, so while it has work its sums fade no further than this."""


class Seen(Message):
    at: float
    interval_s: float

    def is_stale(self, now: float) -> bool:
        return now - self.at > STALE_AFTER_S + 2 * self.interval_s


class FoundNic(Message):
    name: str
    role: NicRole
    speed_bytes_per_s: float | None


class NodeView(Seen):
    name: str
    source: str
    role: Role | None
    stale: bool = False
    gpus: int | None = None
    read_bytes_per_s: float | None = None
    storage_nic_use: float | None = None
    compute_nic_use: float | None = None
    slowest_nics: dict[NicRole, FoundNic] = {}
    storage_bytes_per_s: float | None = None
    link_faults: list[str] = []
    slow_gpu: str | None = None
    slow_since: float | None = None
    suspect_until: float = 0
    read_backlog_s: float | None = None
    bandwidth: Bandwidth = Field(default_factory=Bandwidth)
    failed_collectors: dict[str, str] = {}

    @property
    def full_speed_bytes_per_s(self) -> float | None:
        """The line rate of its storage NICs, or where none is reported, what its reads have reached."""
        return self.bandwidth.bytes_per_s if self.storage_bytes_per_s is None else self.storage_bytes_per_s

    def take_reads(self, reading: ReadActivity, queue_bytes: float | None) -> None:
        """Take the node's own count of its reads, which needs no storage NIC and counts KV alone."""
        self.read_bytes_per_s = reading.bytes_per_s
        if self.read_backlog_s is None and queue_bytes is not None:
            speed = self.full_speed_bytes_per_s or quotient(reading.bytes_per_s, reading.busy)
            self.read_backlog_s = quotient(queue_bytes, speed) if queue_bytes else 0


Pace = tuple[float, float, float]
"""A rank's recent steps, as sums that decay: their count, their seconds, and the requests running in each."""


class InstanceView(Seen):
    name: str
    source: str = ""
    role: Role | None
    state: InstanceState
    detail: str = ""
    first_seen_at: float
    restarts: int = 0
    engines: int = 0
    waiting: float | None = None
    running: float | None = None
    kv_usage: float | None = None
    free_kv_tokens: int | None = None
    paces: dict[int, Pace] = Field(default={}, exclude_if=not_)
    """For the diagnosis alone: a status leaves them out."""


def view_node(node: NodeSample, source: str, at: float, interval_s: float, old: NodeView | None) -> NodeView:
    tally, used = node_tally(node), [nic for nic in node.nics if nic.role != "other"]
    rated = sorted(
        (nic for nic in used if nic.speed_bytes_per_s and nic.up),
        key=lambda nic: -(nic.speed_bytes_per_s or 0),
    )
    slowest = {nic.role: nic for nic in rated}
    links = [nic.up for nic in used if nic.role == "storage"]
    slow_gpu, suspect_until = _slow_gpu(node), old.suspect_until if old else 0
    slow_since = ((old and old.slow_since) or at) if slow_gpu else None
    if slow_since is not None and at >= slow_since + SLOW_FOR_S:
        suspect_until = at + SUSPECT_AFTER_SLOWNESS_S
    elif old and old.is_stale(at):
        suspect_until = max(suspect_until, at + SUSPECT_AFTER_SILENCE_S)
    line_rate = 0 if links and all(up is False for up in links) else tally.get("storage_use/")
    bandwidth = old.bandwidth if old and line_rate in (None, old.storage_bytes_per_s) else Bandwidth()
    return NodeView(
        name=node.name,
        source=source,
        role=node.role,
        at=at,
        interval_s=interval_s,
        gpus=len(node.gpus) or None,
        read_bytes_per_s=tally.get("storage_bytes"),
        storage_nic_use=quotient(tally.get("storage_use", 0), tally.get("storage_use/")),
        compute_nic_use=quotient(tally.get("compute_use", 0), tally.get("compute_use/")),
        slowest_nics={
            role: FoundNic.model_validate(nic, from_attributes=True) for role, nic in slowest.items()
        },
        storage_bytes_per_s=line_rate,
        read_backlog_s=quotient(tally.get("read_backlog", 0), tally.get("read_backlog/")),
        bandwidth=bandwidth,
        link_faults=[f"{nic.name} is down" for nic in used if nic.up is False]
        + [f"{nic.name} counts {nic.errors_per_s:.3g} errors a second" for nic in used if nic.errors_per_s],
        slow_gpu=slow_gpu,
        slow_since=slow_since,
        suspect_until=suspect_until,
        failed_collectors={name: it.detail for name, it in node.collectors.items() if it.state == "failed"},
    )


def _slow_gpu(node: NodeSample) -> str | None:
    """Only busy GPUs are compared, because an idle one lowers its clock."""
    clocks = {gpu.name: gpu.sm_clock_mhz for gpu in node.gpus if gpu.sm_clock_mhz and (gpu.busy or 0) > 0.5}
    if len(clocks) < 3:
        return None
    name, usual = min(clocks, key=clocks.__getitem__), median(clocks.values())
    return (
        f"{name} runs at {clocks[name]:.0f} MHz, and its peers at {usual:.0f}"
        if clocks[name] < 0.7 * usual
        else None
    )


def view_instance(
    instance: InstanceSample, source: str, at: float, interval_s: float, old: InstanceView | None
) -> InstanceView:
    engines, faded, paces = instance.engines, exp(-interval_s / STEP_MEMORY_S), {}
    for engine in engines:
        if engine.tpot and engine.running is not None:
            steps, sum_s, running_sum = (old and old.paces.get(engine.rank)) or (0, 0, 0)
            new = sum(count for _, _, count in engine.tpot.bins)
            kept = 1 if engine.running and steps < FEWEST_STEPS else faded
            paces[engine.rank] = (
                kept * steps + new,
                kept * sum_s + engine.tpot.sum_s,
                kept * running_sum + new * engine.running,
            )
    waiting = [engine.waiting for engine in engines if engine.waiting is not None]
    running = [engine.running for engine in engines if engine.running is not None]
    usage = [engine.kv_usage for engine in engines if engine.kv_usage is not None]
    free = [
        e.kv_capacity_tokens * (1 - e.kv_usage)
        for e in engines
        if e.kv_capacity_tokens and e.kv_usage is not None
    ]
    return InstanceView(
        name=instance.name,
        source=source,
        role=instance.role,
        state=instance.state,
        detail=instance.detail,
        at=at,
        interval_s=interval_s,
        first_seen_at=old.first_seen_at if old else at,
        restarts=(old.restarts if old else 0) + instance.restarted,
        engines=len(engines),
        waiting=sum(waiting) if waiting else None,
        running=sum(running) if running else None,
        kv_usage=fmean(usage) if usage else None,
        free_kv_tokens=round(sum(free)) if free else None,
        paces=paces,
    )
