"""A guard cuts a cluster's telemetry into readings, each long enough to hold a fair number of requests."""

from collections.abc import Sequence
from typing import NamedTuple

from twin.control.guards.metrics import SloMetrics
from twin.schema import Message
from twin.telemetry.aggregates import PREFILLING_ROLES, ClusterAggregate
from twin.telemetry.declaration import Declaration
from twin.telemetry.figures import Figures, figures_of

BASELINE_S = 60
"""A guard takes the cluster's trend from this long before the change."""
SETTLING_S = 5
"""A plan takes a few seconds to reach the engines, so this much time after the change is not judged."""
RECENT_S = 120
"""A guard judges by the readings of this many of the latest seconds."""
MIN_READING_S = 10
MAX_READING_S = 30
MIN_REQUESTS = 20
"""A reading grows until it holds this many requests, whether served or waiting."""

QUEUED_READS_S = 1
BUSY_NIC = 0.75
"""Reads are held back if that many seconds of them wait for storage NICs that are less busy than this."""


class Step(NamedTuple):
    """A step is the telemetry from `since` to `until`, of which `seconds` were reported."""

    since: float
    until: float
    seconds: int
    aggregate: ClusterAggregate

    @property
    def requests(self) -> float:
        return sum(each.requests.value or 0 for each in self.aggregate.engines_of(PREFILLING_ROLES))

    @property
    def waiting(self) -> float:
        queues = [pool.engines.waiting for pool in self.aggregate.pools.values()]
        queues += self.aggregate.queued.values()
        return sum(queue.value or 0 for queue in queues) / self.seconds

    @property
    def shows_service(self) -> bool:
        """An engine or a router reported. A host's NICs alone say nothing of how requests fared."""
        engines = [pool.engines for pool in self.aggregate.pools.values()]
        sums = [each.requests.value for each in engines] + [each.count.value for each in engines]
        sums += [each.first_token_s.sum_s for each in engines]
        sums += [self.aggregate.ttft_s.sum_s, self.aggregate.tpot_s.sum_s]
        return any(each is not None for each in sums)


class Reading(Message):
    """A reading says how the cluster served for some seconds, and under what conditions."""

    since: float
    until: float
    seconds: int
    metrics: SloMetrics
    hit_rate: float | None = None
    engines: float | None = None
    reads_are_held_back: bool = False

    @property
    def middle(self) -> float:
        return (self.since + self.until) / 2

    @property
    def requests(self) -> float:
        return (self.metrics.requests_per_s or 0) * self.seconds


def joined(steps: Sequence[Step]) -> Step:
    """Return one step that holds all of these, which are in the order of time."""
    total = ClusterAggregate()
    for step in steps:
        total.merge(step.aggregate)
    return Step(steps[0].since, steps[-1].until, sum(step.seconds for step in steps), total)


def reading_of(step: Step, declaration: Declaration) -> Reading:
    figures = figures_of(step.aggregate, step.seconds).judged_by(declaration)
    engines = figures.engines_reporting.known()
    return Reading(
        since=step.since,
        until=step.until,
        seconds=step.seconds,
        metrics=SloMetrics.of(figures, declaration.slo),
        hit_rate=figures.hit_rate,
        engines=sum(engines.values()) if engines else None,
        reads_are_held_back=_reads_are_held_back(figures),
    )


def readings_of(steps: Sequence[Step], declaration: Declaration) -> list[Reading]:
    """Return the readings, oldest first. They are cut from the newest step back, so the last is whole."""
    groups: list[list[Step]] = [[]]
    for step in reversed(steps):
        if not step.shows_service:
            continue
        if _is_whole(groups[-1]):
            groups.append([])
        groups[-1].insert(0, step)
    long_enough = [group for group in groups if sum(step.seconds for step in group) >= MIN_READING_S]
    return [reading_of(joined(group), declaration) for group in reversed(long_enough)]


def _is_whole(steps: list[Step]) -> bool:
    reported_s = sum(step.seconds for step in steps)
    if reported_s < MIN_READING_S:
        return False
    requests = sum(step.requests for step in steps) + steps[-1].waiting
    return requests >= MIN_REQUESTS or reported_s >= MAX_READING_S


def _reads_are_held_back(figures: Figures) -> bool:
    # With `read_ahead_s`, the reads wait at the gateway and not at the nodes.
    wait_at_the_gateway = figures.queued_for("reads") > QUEUED_READS_S * (figures.requests_per_s or 1)
    nics_have_room = all(use < BUSY_NIC for use in figures.storage_nic_use.known().values())
    if wait_at_the_gateway and nics_have_room:
        return True
    for role, backlog_s in figures.read_backlog_s.known().items():
        nic_use = figures.storage_nic_use.of(role)
        if backlog_s > QUEUED_READS_S and nic_use is not None and nic_use < BUSY_NIC:
            return True
    return False
