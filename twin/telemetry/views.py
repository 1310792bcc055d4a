"""A view is the latest report of one source, node or instance, with what is remembered of earlier ones."""

from math import exp
from statistics import fmean, median
from typing import NamedTuple, Self

from pydantic import AliasChoices, Field

from twin.schema import Message
from twin.specs.roles import ROLES, Role
from twin.specs.sample import (
    CollectorHealth,
    EngineSample,
    GpuSample,
    Histogram,
    InstanceSample,
    InstanceState,
    NicSample,
    NodeSample,
    ReadActivity,
)
from twin.specs.topology import NicRole
from twin.telemetry.aggregates import NodeAggregate
from twin.telemetry.bandwidth import Bandwidth
from twin.telemetry.sums import quotient

GIGABITS_PER_BYTE = 8e-9

STALE_AFTER_S = 5
"""A reporter is stale once it has been silent for two of its intervals and this much longer."""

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


class LastReport(Message):
    """A source, node or instance last reported at this time, and reports at this interval."""

    at: float
    interval_s: float

    def is_stale(self, now: float) -> bool:
        return now - self.at > STALE_AFTER_S + 2 * self.interval_s


class SourceView(LastReport):
    first_seen_at: float | None = None
    boot_id: str | None = None
    namesake_at: float | None = None
    """Another agent runs under the same name, and has reported up to this earlier time."""
    failed_collectors: dict[str, str] = {}
    """Each failure's detail is keyed by "SOURCE COLLECTOR"."""
    dead_instances: dict[str, str] | None = None
    """A gateway has found these instances dead. It is None for a source that probes no instance."""
    history_until: float | None = None
    """The source sends history apart from its live samples, and has sent it up to this time."""


def failures_of(collectors: dict[str, CollectorHealth]) -> dict[str, str]:
    """Return the detail of each collector that has failed."""
    return {name: health.detail for name, health in collectors.items() if health.state == "failed"}


def display_order(role: Role | None, name: str) -> tuple[int, int, str]:
    """Return a sort key that lists pool after pool, and `node-9` before `node-10`."""
    return ROLES.index(role or "colocated"), len(name), name


def link_speed(bytes_per_s: float) -> str:
    """Return a line rate as a NIC's data sheet gives it, such as "400 Gb/s"."""
    return f"{bytes_per_s * GIGABITS_PER_BYTE:g} Gb/s"


class NicView(Message):
    name: str
    role: NicRole
    speed_bytes_per_s: float | None


class NodeView(LastReport):
    name: str
    source: str
    role: Role | None
    stale: bool = False
    gpus: int | None = None
    read_bytes_per_s: float | None = None
    storage_nic_use: float | None = None
    compute_nic_use: float | None = None
    slowest_nics: dict[NicRole, NicView] = {}
    storage_bytes_per_s: float | None = None
    """The storage NICs have this line rate together. It is 0 if all of them are down."""
    link_faults: list[str] = []
    slow_gpu: str | None = None
    slow_since: float | None = None
    suspect_until: float = 0
    """The node was silent or slow, so adaptive plans avoid it until this time."""
    read_backlog_s: float | None = None
    bandwidth: Bandwidth = Field(default_factory=Bandwidth)
    failed_collectors: dict[str, str] = {}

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
        lasting = self.model_dump(include={"name", "source", "role", "at", "interval_s", "gpus"})
        return NodeView(**lasting, stale=True)


def view_node(
    node: NodeSample,
    aggregate: NodeAggregate,
    source: str,
    at: float,
    interval_s: float,
    old: NodeView | None,
) -> NodeView:
    """Return a node's view after a new sample. `old` is its view until now."""
    nics = [nic for nic in node.nics if nic.role != "other"]
    line_rate = 0 if _storage_nics_are_down(nics) else aggregate.storage_line_rate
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
        read_bytes_per_s=aggregate.storage_bytes.value,
        storage_nic_use=aggregate.storage_nic_use.value,
        compute_nic_use=aggregate.compute_nic_use.value,
        slowest_nics=_slowest_nics(nics),
        storage_bytes_per_s=line_rate,
        read_backlog_s=aggregate.read_backlog_s.value,
        bandwidth=_bandwidth_still_valid(old, line_rate),
        link_faults=_link_faults(nics),
        slow_gpu=slow_gpu,
        slow_since=slow_since,
        suspect_until=_suspect_until(old, slow_since, at),
        failed_collectors=failures_of(node.collectors),
    )


def _storage_nics_are_down(nics: list[NicSample]) -> bool:
    link_states = {nic.up for nic in nics if nic.role == "storage"}
    return link_states == {False}


def _slowest_nics(nics: list[NicSample]) -> dict[NicRole, NicView]:
    """Return the slowest NIC of each role, among those that are up and report their speed."""
    rated = [nic for nic in nics if nic.up and nic.speed_bytes_per_s]
    slowest: dict[NicRole, NicView] = {}
    for role in dict.fromkeys(nic.role for nic in rated):
        nic = min((each for each in rated if each.role == role), key=lambda each: each.speed_bytes_per_s or 0)
        slowest[role] = NicView(name=nic.name, role=role, speed_bytes_per_s=nic.speed_bytes_per_s)
    return slowest


def _link_faults(nics: list[NicSample]) -> list[str]:
    down = [f"{nic.name} is down" for nic in nics if nic.up is False]
    erring = [f"{nic.name} counts {nic.errors_per_s:.3g} errors a second" for nic in nics if nic.errors_per_s]
    return down + erring


def _bandwidth_still_valid(old: NodeView | None, line_rate: float | None) -> Bandwidth:
    """Return what has been measured so far, unless the line rate has changed since."""
    if old and line_rate in (None, old.storage_bytes_per_s):
        return old.bandwidth
    return Bandwidth()


def _suspect_until(old: NodeView | None, slow_since: float | None, at: float) -> float:
    if old is None:
        return 0
    if slow_since is not None and at >= slow_since + SLOW_FOR_S:
        return at + SUSPECT_AFTER_SLOWNESS_S
    if old.is_stale(at):
        return max(old.suspect_until, at + SUSPECT_AFTER_SILENCE_S)
    return old.suspect_until


def _describe_slow_gpu(gpus: list[GpuSample]) -> str | None:
    clocks_mhz = {
        gpu.name: gpu.sm_clock_mhz for gpu in gpus if gpu.sm_clock_mhz and (gpu.busy or 0) > BUSY_GPU
    }
    if len(clocks_mhz) < MIN_GPUS_COMPARED:
        return None
    slowest = min(clocks_mhz, key=lambda name: clocks_mhz[name])
    usual_mhz = median(clocks_mhz.values())
    if clocks_mhz[slowest] >= SLOW_CLOCK_SHARE * usual_mhz:
        return None
    return f"{slowest} runs at {clocks_mhz[slowest]:.0f} MHz, and its peers at {usual_mhz:.0f} MHz"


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


class TrackedInstance(InstanceView):
    """The state also tracks each rank's load and steps, which only the diagnosis needs."""

    step_times: dict[int, StepTimes] = Field({}, validation_alias=AliasChoices("step_times", "paces"))
    """The step times are keyed by rank. An earlier release stored them as `paces`."""
    loads: dict[int, RankLoad] = {}
    """The loads are keyed by rank, and kept for a colocated instance only."""

    def as_stale(self) -> Self:
        """Return the view of this instance once it has fallen silent, which shows no figures."""
        lasting = self.model_dump(
            include={"name", "source", "role", "at", "interval_s", "first_seen_at", "answered_at", "restarts"}
        )
        return type(self)(**lasting, state="retired" if self.state == "retired" else "stale")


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
        kv_usage=fmean(kv_usage) if kv_usage else None,
        free_kv_tokens=round(sum(free_kv_tokens)) if free_kv_tokens else None,
        step_times=_step_times_after(old.step_times if old else {}, engines, interval_s),
        loads=loads,
    )


def _loads_after(
    earlier_by_rank: dict[int, RankLoad], engines: list[EngineSample], interval_s: float
) -> dict[int, RankLoad]:
    decay = exp(-interval_s / LOAD_MEMORY_S)
    by_rank = {}
    for engine in engines:
        if engine.waiting is None or engine.running is None:
            continue
        latest = RankLoad(
            engine.waiting, engine.running, engine.kv_usage or 0, _uncached_tokens_per_s(engine)
        )
        earlier = earlier_by_rank.get(engine.rank, latest)
        means = (decay * old + (1 - decay) * new for old, new in zip(earlier, latest, strict=True))
        by_rank[engine.rank] = RankLoad(*means)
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
        if engine.tpot is None or engine.running is None:
            continue
        earlier = earlier_by_rank.get(engine.rank, _NO_STEPS)
        new_steps = sum(count for _low, _high, count in engine.tpot.bins)
        has_few_steps = engine.running > 0 and earlier.steps < MIN_REMEMBERED_STEPS
        decay = 1 if has_few_steps else usual_decay
        by_rank[engine.rank] = StepTimes(
            steps=decay * earlier.steps + new_steps,
            total_s=decay * earlier.total_s + engine.tpot.sum_s,
            total_batch=decay * earlier.total_batch + new_steps * engine.running,
            total_speed=decay * earlier.total_speed + _total_speed(engine.tpot),
        )
    return by_rank


def _total_speed(tpot: Histogram) -> float:
    """Return the sum of the observations' inverses, taking each to lie in the middle of its bin."""
    return sum(quotient(count, (low + (high or low)) / 2) or 0 for low, high, count in tpot.bins)
