"""A tick's samples are summed in groups that cover the same seconds, which is quicker than one by one."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from twin.specs.sample import Sample
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.node_load import NodeLoad

SUMMED_AT_ONCE = 48
"""The samples of this many nodes still fit a core's cache."""


class Arrival(NamedTuple):
    """An arrival is a sample with what the control plane knows of it. Times are by that one's clock."""

    source: str
    sample: Sample
    at: float
    stored_at: float | None = None
    is_steering: bool = False
    """The source places requests by our plans."""
    overtakes_since: float | None = None
    """Samples from this time on wait in a backlog, and the live view takes this one for its source's."""


class SampleUse(NamedTuple):
    """A sample's aggregate is added to these seconds of history, and of the live view."""

    history_seconds: range
    live_seconds: range
    sets_usual_hit_rate: bool
    is_steering: bool


class SampleGroup:
    """The samples of a group have one use."""

    def __init__(self) -> None:
        self.newest_at = -inf
        self.intervals_s: list[float] = []
        self.aggregate = ClusterAggregate()
        self._samples: list[Sample] = []
        self._loads: list[NodeLoad] = []

    def add(self, sample: Sample, loads: list[NodeLoad], at: float) -> None:
        self.newest_at = max(self.newest_at, at)
        self.intervals_s.append(sample.interval_s)
        self._samples.append(sample)
        self._loads += loads

    def sum_up(self) -> None:
        """Add the samples so far to the aggregate, and let go of them."""
        self.aggregate.merge(ClusterAggregate.of_all(self._samples, self._loads))
        self._samples = []
        self._loads = []


class SampleGroups:
    """The groups of one tick hold only a few samples between them, however many seconds a backlog has."""

    def __init__(self) -> None:
        self._by_use = defaultdict[SampleUse, SampleGroup](SampleGroup)
        self._unsummed_groups: set[SampleGroup] = set()
        self._unsummed_nodes = 0

    def add(self, use: SampleUse, sample: Sample, loads: list[NodeLoad], at: float) -> None:
        group = self._by_use[use]
        group.add(sample, loads, at)
        self._unsummed_groups.add(group)
        self._unsummed_nodes += max(1, len(loads))
        if self._unsummed_nodes >= SUMMED_AT_ONCE:
            self._sum_up()

    def take(self) -> Iterator[tuple[SampleUse, SampleGroup]]:
        """Yield each group with its aggregate complete, and let go of it."""
        self._sum_up()
        for use in list(self._by_use):
            yield use, self._by_use.pop(use)

    def _sum_up(self) -> None:
        while self._unsummed_groups:
            self._unsummed_groups.pop().sum_up()
        self._unsummed_nodes = 0
