"""Samples are taken in here. `cluster_state` adds what follows from them, and from the course of time."""

from collections import defaultdict
from collections.abc import Iterable
from math import exp
from statistics import fmean
from typing import Self

from pydantic import Field, PrivateAttr

from twin.schema import Message
from twin.specs.sample import Sample
from twin.telemetry.aggregates import ClusterAggregate, seconds_covered
from twin.telemetry.arrivals import Arrival, SampleGroups, SampleUse
from twin.telemetry.declaration import UNDECLARED, Declaration
from twin.telemetry.interpretation import (
    NO_DECLARED_ROLES,
    DeclaredRoles,
    shows_a_store,
    with_roles,
    without_storage_nics,
)
from twin.telemetry.node_load import NodeLoad, load_of
from twin.telemetry.pods import KnownPods
from twin.telemetry.roster import Roster
from twin.telemetry.stored_aggregates import StorableAggregate
from twin.telemetry.views import (
    NodeView,
    SourceView,
    TrackedInstance,
    failures_of,
    view_instance,
    view_node,
)

MAX_SECONDS_OF_A_SAMPLE = 60
"""The state takes only the last seconds of a sample with a longer interval. History takes all of them."""
USUAL_HIT_RATE_WINDOW_S = 3600
"""A sample's weight in the usual hit rate falls by a factor of e over this long."""
MAX_SECONDS_STOOD_IN_FOR = 20
"""An overtaking sample fills up to this many seconds of the live view, which covers its longest window."""


class ReportedState(Message):
    """The state holds a view of each source, node and instance, and an aggregate of each recent second."""

    sources: dict[str, SourceView] = {}
    nodes: dict[str, NodeView] = {}
    instances: dict[str, TrackedInstance] = {}
    seconds: dict[int, StorableAggregate] = {}
    usual_hit_tokens: float = 0
    usual_prompt_tokens: float = 0
    usual_at: float = 0
    """The two sums of the usual hit rate have been decayed up to this time."""
    store_seen_at: float | None = None
    """A sample last showed a store at this time. That counts only where the cluster is not declared."""
    ended_at: dict[str, float] = {}
    """These sources have ended on purpose, so an earlier sample that comes late must not bring one back."""
    backlog_from: float | None = None
    """The last tick left samples for later, and the oldest of them was taken at this time."""
    catch_up_share: float = 1
    """While ticks are slow, each takes only this share of the usual number of the oldest samples."""
    roster: Roster = Field(default_factory=Roster)
    pods: KnownPods = Field(default_factory=KnownPods)
    _declaration: Declaration = PrivateAttr(UNDECLARED)

    @property
    def declaration(self) -> Declaration:
        return self._declaration

    def declared_as(self, declaration: Declaration) -> Self:
        """Read samples and figures by this declaration from now on. It is not stored with the state."""
        self._declaration = declaration
        return self

    def interpret(self, sample: Sample, roles: DeclaredRoles = NO_DECLARED_ROLES) -> Sample:
        """Return the sample with every role filled in, and with no storage NIC unless there is a store."""
        return self._interpret(sample, roles, self.declaration.has_store)

    def _interpret(self, sample: Sample, roles: DeclaredRoles, has_store: bool | None) -> Sample:
        sample = with_roles(sample, roles)
        if has_store is None:
            has_store = self.store_seen_at is not None or shows_a_store(sample)
        return sample if has_store else without_storage_nics(sample)

    def add(
        self, source: str, sample: Sample, at: float, roles: DeclaredRoles = NO_DECLARED_ROLES
    ) -> ClusterAggregate:
        """Take in a sample that was taken at `at`, by the caller's clock, and return its aggregate."""
        [aggregate] = self.add_all([Arrival(source, sample, at)], roles).values()
        return aggregate

    def add_all(
        self, arrivals: Iterable[Arrival], roles: DeclaredRoles = NO_DECLARED_ROLES
    ) -> dict[range, ClusterAggregate]:
        """Take in samples, and return the aggregate that history is to add to each second of each range.

        A sample that is older than its source's latest changes no view here, but history still needs it.
        """
        has_store = self.declaration.has_store
        groups = SampleGroups()
        for arrival in arrivals:
            sample = self._interpret(arrival.sample, roles, has_store)
            loads = [load_of(node) for node in sample.nodes]
            use = self._take(arrival, sample, loads, has_store)
            groups.add(use, sample, loads, arrival.at)
        for_history = defaultdict[range, ClusterAggregate](ClusterAggregate)
        for use, group in groups.take():
            aggregate = group.aggregate
            if use.sets_usual_hit_rate:
                self._update_usual_hit_rate(aggregate, group.newest_at, fmean(group.intervals_s))
            for second in use.live_seconds[-MAX_SECONDS_OF_A_SAMPLE:]:
                if second not in self.seconds:
                    self.seconds[second] = ClusterAggregate()
                self.seconds[second].merge(aggregate)
            if use.is_steering:
                aggregate.steered_s.add(len(group.intervals_s))
            for_history[use.history_seconds].merge(aggregate)
        return for_history

    def _take(
        self, arrival: Arrival, sample: Sample, loads: list[NodeLoad], has_store: bool | None
    ) -> SampleUse:
        """Update the views from a sample that has been interpreted, and say where its aggregate belongs."""
        source = arrival.source
        at = arrival.at
        latest = self.sources.get(source)
        history_seconds = self.seconds_for_history(source, sample, at)
        if sample.only_for == "history":
            if latest:
                latest.history_until = at
            return SampleUse(history_seconds, range(0), True, arrival.is_steering)
        namesake_at = None
        if latest and _is_from_a_namesake(sample, at, latest):
            namesake_at = min(at, latest.at)
        live_seconds = seconds_covered(sample, at)
        if at < (latest.at if latest else self.ended_at.get(source, at)):
            if latest and namesake_at is not None:
                latest.namesake_at = namesake_at
            else:
                self._take_late_events(sample, at)
                # During a backlog, the sample that overtook this one has stood in for it.
                if sample.only_for or self.backlog_from is not None:
                    live_seconds = range(0)
            return SampleUse(history_seconds, live_seconds, False, arrival.is_steering)

        if arrival.overtakes_since is not None:
            first_overtaken = round(
                max(arrival.overtakes_since - sample.interval_s, latest.at if latest else 0)
            )
            first_second = max(first_overtaken, live_seconds.stop - MAX_SECONDS_STOOD_IN_FOR)
            live_seconds = range(min(first_second, live_seconds.start), live_seconds.stop)
        if has_store is None and shows_a_store(sample):
            self.store_seen_at = at
        self.sources[source] = _view_source(arrival, latest, namesake_at)
        self._update_views(arrival, sample, loads)
        return SampleUse(history_seconds, live_seconds, sample.only_for is None, arrival.is_steering)

    def _update_views(self, arrival: Arrival, sample: Sample, loads: list[NodeLoad]) -> None:
        source = arrival.source
        at = arrival.at
        interval_s = sample.interval_s
        for load in loads:
            old_node = self.nodes.get(load.node.name)
            was_silent = old_node is not None and old_node.is_stale(at) and not arrival.overtakes_since
            self.nodes[load.node.name] = view_node(load, source, at, interval_s, old_node, was_silent)
        if sample.reads:
            self._update_reads(sample)
        for instance in sample.instances:
            old_view = self.instances.get(instance.name)
            self.instances[instance.name] = view_instance(instance, source, at, interval_s, old_view)
        if sample.pods:
            self.pods.hear(source, sample.pods, at)
        self._drop_departed(sample, at)
        if sample.final:
            self.drop(source)
            self.ended_at[source] = at

    def _take_late_events(self, sample: Sample, at: float) -> None:
        """Take from an overtaken sample what no later sample repeats."""
        self._drop_departed(sample, at)
        for instance in sample.instances:
            if instance.restarted and instance.name in self.instances:
                self.instances[instance.name].restarts += 1

    def _drop_departed(self, sample: Sample, at: float) -> None:
        for name in sample.departed_nodes:
            if name in self.nodes and name not in self.roster.nodes and self.nodes[name].at <= at:
                del self.nodes[name]

    def seconds_for_history(self, source: str, sample: Sample, at: float) -> range:
        """Return the seconds that a sample adds to history. Call this before `add`."""
        if sample.only_for == "live":
            return range(0)
        seconds = seconds_covered(sample, at)
        latest = self.sources.get(source)
        # A source that restarts with another step may cover some seconds again.
        if sample.only_for and latest and latest.history_until and round(latest.history_until) in seconds:
            return range(round(latest.history_until), seconds.stop)
        return seconds

    def _update_reads(self, sample: Sample) -> None:
        # A sample may give the reads of a node that another source reports.
        for name, reading in sample.reads.items():
            if view := self.nodes.get(name):
                view.bandwidth = view.bandwidth.after(reading.bytes_per_s, reading.busy, sample.interval_s)
        for node in sample.nodes:
            if node.name in sample.reads:
                self.nodes[node.name].take_reads(sample.reads[node.name], node.read_queue_bytes)

    def _update_usual_hit_rate(self, aggregate: ClusterAggregate, at: float, interval_s: float) -> None:
        hit_rate = aggregate.hit_rate()
        decay = exp(-max(0, at - self.usual_at) / USUAL_HIT_RATE_WINDOW_S)
        self.usual_hit_tokens = decay * self.usual_hit_tokens + (hit_rate.numerator or 0) * interval_s
        self.usual_prompt_tokens = decay * self.usual_prompt_tokens + hit_rate.denominator * interval_s
        self.usual_at = max(at, self.usual_at)

    def drop(self, source: str) -> None:
        """Drop a source, with its nodes and instances."""
        self.sources.pop(source, None)
        self.pods.release(source)
        self.nodes = {name: node for name, node in self.nodes.items() if node.source != source}
        self.instances = {name: view for name, view in self.instances.items() if view.source != source}


def _view_source(arrival: Arrival, latest: SourceView | None, namesake_at: float | None) -> SourceView:
    sample = arrival.sample
    failures = failures_of(sample.collectors)
    view = SourceView(
        at=arrival.at,
        interval_s=sample.interval_s,
        first_seen_at=latest.first_seen_at if latest else arrival.at,
        boot_id=sample.boot_id,
        namesake_at=namesake_at,
        failed_collectors={f"{arrival.source} {name}": detail for name, detail in failures.items()},
        dead_instances=sample.dead_instances,
        history_until=latest.history_until if latest and sample.only_for else None,
    )
    if arrival.stored_at and view.is_stale(arrival.stored_at):
        view.late_sample_stored_at = arrival.stored_at
    return view


def _is_from_a_namesake(sample: Sample, at: float, latest: SourceView) -> bool:
    """Say whether a sample is from a second agent that runs under the source's name at the same time.

    After a restart the boot differs too, but the new run's intervals start after the old run's last sample.
    """
    if latest.boot_id in (None, sample.boot_id):
        return False
    return at - sample.interval_s <= latest.at and latest.at - latest.interval_s <= at
