"""A view is the latest report of one source, node or instance, with what is remembered of earlier ones.

Views are dataclasses, since a tick makes thousands of them, from samples that have been validated already.
"""

from dataclasses import dataclass, field
from math import exp
from statistics import median
from typing import Annotated, NamedTuple, Self

from pydantic import AliasChoices, Field

from twin.specs.roles import ROLES, Role
from twin.specs.sample import (
    CollectorHealth,
    EngineSample,
    GpuSample,
    InstanceSample,
    InstanceState,
    NicSample,
    ReadActivity,
)
from twin.specs.topology import NicRole
from twin.telemetry.bandwidth import Bandwidth
from twin.telemetry.histograms import NEGLIGIBLE
from twin.telemetry.node_load import NodeLoad
from twin.telemetry.sums import quotient

GIGABITS_PER_BYTE = 8e-9

STALE_AFTER_S = 5
"""A reporter is stale once it has been silent for two of its intervals and this much longer."""
CATCHING_UP_FOR_S = 30
"""An agent that sends its spool may wait this long for each batch to be stored."""

BUSY_GPU = 0.5
"""Only GPUs that are busier than this have their clocks compared, because an idle GPU lowers its clock."""
MIN_GPUS_COMPARED = 3
SLOW_CLOCK_SHARE = 0.7
"""A GPU is slow if its clock is under this share of the median on its node."""
SLOW_FOR_S = 10
"""A node becomes suspect once it has had a slow GPU for this long."""
SUSPECT_AFTER_SLOWNESS_S = 300
"""A GPU shows that it is slow only under load, so its node stays suspect for this long."""
SUSPECT_AFTER_SILENCE_S = 15

STEP_MEMORY_S = 20
"""A rank's step times decay by a factor of e over this long."""
MIN_REMEMBERED_STEPS = 6
"""A slow rank finishes few requests, so while it has work its step times do not decay below this count."""
LOAD_MEMORY_S = 10
"""A reading's weight in a rank's mean load falls by a factor of e over this long."""

_UNMEASURED = Bandwidth()


@dataclass(slots=True, kw_only=True)
class LastReport:
    """A source, node or instance last reported at this time, and reports at this interval."""

    at: float
    interval_s: float

    def is_stale(self, now: float) -> bool:
        return now - self.at > STALE_AFTER_S + 2 * self.interval_s


@dataclass(slots=True, kw_only=True)
class SourceView(LastReport):
    first_seen_at: float | None = None
    boot_id: str | None = None
    namesake_at: float | None = None
    """Another agent runs under the same name, and has reported up to this earlier time."""
    failed_collectors: dict[str, str] = field(default_factory=dict)
    """Each failure's detail is keyed by "SOURCE COLLECTOR"."""
    dead_instances: dict[str, str] | None = None
    """A gateway has found these instances dead. It is None for a source that probes no instance."""
    history_until: float | None = None
    """The source sends history apart from its live samples, and has sent it up to this time."""
    late_sample_stored_at: float | None = None
    """The latest sample was stale already when it was stored, at this time."""

    def is_catching_up(self, now: float) -> bool:
        """Say whether the agent is heard, but is still sending the samples that it had to spool."""
        stored_at = self.late_sample_stored_at
        return stored_at is not None and now - stored_at <= CATCHING_UP_FOR_S and self.is_stale(now)


def failures_of(collectors: dict[str, CollectorHealth]) -> dict[str, str]:
    """Return the detail of each collector that has failed."""
    return {name: health.detail for name, health in collectors.items() if health.state == "failed"}


def display_order(role: Role | None, name: str) -> tuple[int, int, str]:
    """Return a sort key that lists pool after pool, and `node-9` before `node-10`."""
    return ROLES.index(role or "colocated"), len(name), name


def link_speed(bytes_per_s: float) -> str:
    """Return a line rate as a NIC's data sheet gives it, such as "400 Gb/s"."""
    return f"{bytes_per_s * GIGABITS_PER_BYTE:g} Gb/s"


@dataclass(slots=True)
class NicView:
    name: str
    role: NicRole
    speed_bytes_per_s: float | None


@dataclass(slots=True, kw_only=True)
class NodeView(LastReport):
    name: str
    source: str
    role: Role | None
    stale: bool = False
    gpus: int | None = None
    read_bytes_per_s: float | None = None
    storage_nic_use: float | None = None
    compute_nic_use: float | None = None
    slowest_nics: dict[NicRole, NicView] = field(default_factory=dict)
    storage_bytes_per_s: float | None = None
    """The storage NICs have this line rate together. It is 0 if all of them are down."""
    link_faults: list[str] = field(default_factory=list)
    slow_gpu: str | None = None
    slow_since: float | None = None
    suspect_until: float = 0
    """The node was silent or slow, so adaptive plans avoid it until this time."""
    read_backlog_s: float | None = None
    bandwidth: Bandwidth = _UNMEASURED
    failed_collectors: dict[str, str] = field(default_factory=dict)

    @property
    def full_speed_bytes_per_s(self) -> float | None:
        """The full speed is the storage NICs' line rate or, with none reported, what reads have reached."""
        if self.storage_bytes_per_s is None:
            return self.bandwidth.bytes_per_s
        return self.storage_bytes_per_s

    def take_reads(self, reading: ReadActivity, queue_bytes: float | None) -> None:
        """Set the read rate and the backlog from the node's own count of its KV reads."""
        self.read_bytes_per_s = reading.bytes_per_s
        if self.read_backlog_s is not None or queue_bytes is None:
            return
        speed = self.full_speed_bytes_per_s or quotient(reading.bytes_per_s, reading.busy)
        self.read_backlog_s = quotient(queue_bytes, speed) if queue_bytes else 0

    def as_stale(self) -> "NodeView":
        """Return the view of this node once it has fallen silent, which shows no figures."""
        return NodeView(
            name=self.name,
            source=self.source,
            role=self.role,
            at=self.at,
            interval_s=self.interval_s,
            gpus=self.gpus,
            stale=True,
        )


def view_node(
    load: NodeLoad, source: str, at: float, interval_s: float, old: NodeView | None, was_silent: bool
) -> NodeView:
    """Return a node's view after a new sample. `old` is its view until now."""
    node, storage, compute = load
    line_rate = storage.line_rate or None
    if line_rate is None and _storage_nics_are_down(node.nics):
        line_rate = 0
    slow_gpu = _describe_slow_gpu(node.gpus)
    slow_since = None
    if slow_gpu:
        slow_since = old.slow_since if old and old.slow_since else at
    return NodeView(
        name=node.name,
        source=source,
        role=node.role,
        at=at,
        interval_s=interval_s,
        gpus=len(node.gpus) or None,
        read_bytes_per_s=storage.total,
        storage_nic_use=quotient(storage.rated, storage.line_rate),
        compute_nic_use=quotient(compute.rated, compute.line_rate),
        slowest_nics=_slowest_nics(node.nics),
        storage_bytes_per_s=line_rate,
        read_backlog_s=quotient(node.read_queue_bytes, storage.line_rate),
        bandwidth=_bandwidth_still_valid(old, line_rate),
        link_faults=_link_faults(node.nics),
        slow_gpu=slow_gpu,
        slow_since=slow_since,
        suspect_until=_suspect_until(old, slow_since, at, was_silent),
        failed_collectors=failures_of(node.collectors),
    )


def _storage_nics_are_down(nics: list[NicSample]) -> bool:
    link_states = {nic.up for nic in nics if nic.role == "storage"}
    return link_states == {False}


def _slowest_nics(nics: list[NicSample]) -> dict[NicRole, NicView]:
    """Return the slowest NIC of each role, among those that are up and report their speed."""
    slowest: dict[NicRole, NicView] = {}
    for nic in nics:
        speed = nic.speed_bytes_per_s
        if speed and nic.up and nic.role != "other":
            so_far = slowest.get(nic.role)
            if so_far is None or speed < (so_far.speed_bytes_per_s or 0):
                slowest[nic.role] = NicView(nic.name, nic.role, speed)
    return slowest


def _link_faults(nics: list[NicSample]) -> list[str]:
    faulty = [nic for nic in nics if (nic.up is False or nic.errors_per_s) and nic.role != "other"]
    if not faulty:
        return []
    down = [f"{nic.name} is down" for nic in faulty if nic.up is False]
    erring = [
        f"{nic.name} counts {nic.errors_per_s:.3g} errors a second" for nic in faulty if nic.errors_per_s
    ]
    return down + erring


def _bandwidth_still_valid(old: NodeView | None, line_rate: float | None) -> Bandwidth:
    """Return what has been measured so far, unless the line rate has changed since."""
    if old and line_rate in (None, old.storage_bytes_per_s):
        return old.bandwidth
    return _UNMEASURED


def _suspect_until(old: NodeView | None, slow_since: float | None, at: float, was_silent: bool) -> float:
    if old is None:
        return 0
    if slow_since is not None and at >= slow_since + SLOW_FOR_S:
        return at + SUSPECT_AFTER_SLOWNESS_S
    if was_silent:
        return max(old.suspect_until, at + SUSPECT_AFTER_SILENCE_S)
    return old.suspect_until


def _describe_slow_gpu(gpus: list[GpuSample]) -> str | None:
    busy = [gpu for gpu in gpus if gpu.sm_clock_mhz and gpu.busy and gpu.busy > BUSY_GPU]
    if len(busy) < MIN_GPUS_COMPARED:
        return None
    clocks_mhz = [gpu.sm_clock_mhz or 0 for gpu in busy]
    slowest_mhz = min(clocks_mhz)
    usual_mhz = median(clocks_mhz)
    if slowest_mhz >= SLOW_CLOCK_SHARE * usual_mhz:
        return None
    slowest = busy[clocks_mhz.index(slowest_mhz)]
    return f"{slowest.name} runs at {slowest_mhz:.0f} MHz, and its peers at {usual_mhz:.0f} MHz"


class StepTimes(NamedTuple):
    """A rank's recent TPOT observations are kept as sums that decay. Each stands for one decode step."""

    steps: float = 0
    total_s: float = 0
    total_batch: float = 0
    """The requests that were running are summed over the steps."""
    total_speed: float = 0
    """The steps a second that each observation stands for are summed too."""

    @property
    def mean_s(self) -> float:
        return self.total_s / self.steps

    @property
    def mean_batch(self) -> float:
        return self.total_batch / self.steps

    @property
    def mean_speed(self) -> float:
        """Unlike the mean time, this is hardly moved by a few very slow observations."""
        return self.total_speed / self.steps


_NO_STEPS = StepTimes()


class RankLoad(NamedTuple):
    """A colocated rank's recent load is kept as means that decay, since one reading of a queue is noise."""

    waiting: float = 0
    running: float = 0
    kv_usage: float = 0
    uncached_tokens_per_s: float = 0

    @property
    def requests(self) -> float:
        return self.waiting + self.running


@dataclass(slots=True, kw_only=True)
class InstanceView(LastReport):
    name: str
    source: str = ""
    role: Role | None
    state: InstanceState
    detail: str = ""
    first_seen_at: float
    answered_at: float | None = None
    restarts: int = 0
    engines: int = 0
    waiting: float | None = None
    running: float | None = None
    kv_usage: float | None = None
    free_kv_tokens: int | None = None


@dataclass(slots=True, kw_only=True)
class TrackedInstance(InstanceView):
    """The state also tracks each rank's load and steps, which only the diagnosis needs."""

    step_times: Annotated[
        dict[int, StepTimes], Field(validation_alias=AliasChoices("step_times", "paces"))
    ] = field(default_factory=dict)
    """The step times are keyed by rank. An earlier release stored them as `paces`."""
    loads: dict[int, RankLoad] = field(default_factory=dict)
    """The loads are keyed by rank, and kept for a colocated instance only."""

    def as_stale(self) -> Self:
        """Return the view of this instance once it has fallen silent, which shows no figures."""
        return type(self)(
            name=self.name,
            source=self.source,
            role=self.role,
            at=self.at,
            interval_s=self.interval_s,
            first_seen_at=self.first_seen_at,
            answered_at=self.answered_at,
            restarts=self.restarts,
            state="retired" if self.state == "retired" else "stale",
        )


def view_instance(
    instance: InstanceSample, source: str, at: float, interval_s: float, old: TrackedInstance | None
) -> TrackedInstance:
    """Return an instance's view after a new sample. `old` is its view until now."""
    engines = instance.engines
    waiting = [engine.waiting for engine in engines if engine.waiting is not None]
    running = [engine.running for engine in engines if engine.running is not None]
    kv_usage = [engine.kv_usage for engine in engines if engine.kv_usage is not None]
    free_kv_tokens = [
        engine.kv_capacity_tokens * (1 - engine.kv_usage)
        for engine in engines
        if engine.kv_capacity_tokens and engine.kv_usage is not None
    ]
    answered_at = old.answered_at if old else None
    restarts = old.restarts if old else 0
    if instance.restarted:
        restarts += 1
    loads = {}
    if instance.role == "colocated":
        loads = _loads_after(old.loads if old else {}, engines, interval_s)
    return TrackedInstance(
        name=instance.name,
        source=source,
        role=instance.role,
        state=instance.state,
        detail=instance.detail,
        at=at,
        interval_s=interval_s,
        first_seen_at=old.first_seen_at if old else at,
        answered_at=at if engines else answered_at,
        restarts=restarts,
        engines=len(engines),
        waiting=sum(waiting) if waiting else None,
        running=sum(running) if running else None,
        kv_usage=sum(kv_usage) / len(kv_usage) if kv_usage else None,
        free_kv_tokens=round(sum(free_kv_tokens)) if free_kv_tokens else None,
        step_times=_step_times_after(old.step_times if old else {}, engines, interval_s),
        loads=loads,
    )


def _loads_after(
    earlier_by_rank: dict[int, RankLoad], engines: list[EngineSample], interval_s: float
) -> dict[int, RankLoad]:
    decay = exp(-interval_s / LOAD_MEMORY_S)
    weight = 1 - decay
    by_rank = {}
    for engine in engines:
        if engine.waiting is None or engine.running is None:
            continue
        latest = RankLoad(
            engine.waiting, engine.running, engine.kv_usage or 0, _uncached_tokens_per_s(engine)
        )
        earlier = earlier_by_rank.get(engine.rank, latest)
        by_rank[engine.rank] = RankLoad(
            decay * earlier.waiting + weight * latest.waiting,
            decay * earlier.running + weight * latest.running,
            decay * earlier.kv_usage + weight * latest.kv_usage,
            decay * earlier.uncached_tokens_per_s + weight * latest.uncached_tokens_per_s,
        )
    return by_rank


def _uncached_tokens_per_s(engine: EngineSample) -> float:
    hit_tokens_per_s = sum((engine.hit_tokens_per_s or {}).values())
    return max(0, (engine.prompt_tokens_per_s or 0) - hit_tokens_per_s)


def _step_times_after(
    earlier_by_rank: dict[int, StepTimes], engines: list[EngineSample], interval_s: float
) -> dict[int, StepTimes]:
    usual_decay = exp(-interval_s / STEP_MEMORY_S)
    by_rank = {}
    for engine in engines:
        tpot = engine.tpot
        running = engine.running
        if tpot is None or running is None:
            continue
        steps, total_s, total_batch, total_speed = earlier_by_rank.get(engine.rank, _NO_STEPS)
        has_few_steps = running > 0 and steps < MIN_REMEMBERED_STEPS
        decay = 1.0 if has_few_steps else usual_decay
        new_steps = 0.0
        new_speed = 0.0
        for low, high, count in tpot.bins:
            new_steps += count
            middle_s = (low + (high or low)) / 2  # Each observation is taken to lie here.
            if middle_s > NEGLIGIBLE:
                new_speed += count / middle_s
        by_rank[engine.rank] = StepTimes(
            decay * steps + new_steps,
            decay * total_s + tpot.sum_s,
            decay * total_batch + new_steps * running,
            decay * total_speed + new_speed,
        )
    return by_rank
