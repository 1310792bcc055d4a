"""A cluster's state is kept up to date sample by sample, and all of it can be stored as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import exp
from statistics import fmean
from typing import NamedTuple, Self, TypeVar

from pydantic import Field, PrivateAttr

from twin.scheduling.capabilities import Outages
from twin.schema import Message
from twin.specs.sample import DECODE_READS, ENGINES, READ_ENDS, Sample
from twin.telemetry.aggregates import ClusterAggregate, seconds_covered
from twin.telemetry.arrivals import Arrival, SampleGroup, SampleUse
from twin.telemetry.declaration import UNDECLARED, Declaration
from twin.telemetry.diagnosis import Diagnosis, DiagnosisMemory, Evidence, find_problems, remember
from twin.telemetry.figures import Figures, figures_of
from twin.telemetry.interpretation import (
    NO_DECLARED_ROLES,
    DeclaredRoles,
    shows_a_store,
    with_roles,
    without_storage_nics,
)
from twin.telemetry.losses import Listening, Losses, LossFinder
from twin.telemetry.node_load import NodeLoad, load_of
from twin.telemetry.pods import KnownPods
from twin.telemetry.recent_load import RecentLoad, SecondOfLoad
from twin.telemetry.roster import Roster
from twin.telemetry.shape import ClusterShape, roles_reported
from twin.telemetry.stored_aggregates import StorableAggregate
from twin.telemetry.sums import quotient
from twin.telemetry.views import (
    InstanceView,
    LastReport,
    NodeView,
    SourceView,
    TrackedInstance,
    display_order,
    failures_of,
    view_instance,
    view_node,
)

STATUS_WINDOW_S = 3
"""A status shows the figures of this many seconds."""
DIAGNOSIS_WINDOW_S = 10
"""The diagnosis, alerts, plans, guards and scaling advice go by the figures of this many seconds."""
MAX_SECONDS_OF_A_SAMPLE = 60
"""The state takes only the last seconds of a sample with a longer interval. History takes all of them."""
USUAL_HIT_RATE_WINDOW_S = 3600
"""A sample's weight in the usual hit rate falls by a factor of e over this long."""
MAX_HISTORY_LAG_S = 600
"""A source whose history is further behind, as in a long backfill, no longer holds up that of the others."""
FORGET_AFTER_S = 24 * 3600
MAX_VIEWS = 8192
"""The state keeps at most this many sources, as many nodes, and as many instances."""

View = TypeVar("View", bound=LastReport)


class DiagnosedFigures(Figures):
    at: float | None
    """The figures end at this time. It is None if nothing was reporting."""
    diagnosis: Diagnosis
    shape: ClusterShape


class Status(DiagnosedFigures):
    """The figures are over the last few seconds that every live source has reported."""

    other_problems: list[Diagnosis] = []
    """These faults stand too, but are not the cause that the diagnosis names."""
    nodes: list[NodeView]
    instances: list[InstanceView]
    failed_collectors: dict[str, str]
    """Failed collectors that belong to no node are keyed by "SOURCE COLLECTOR"."""


class Assessment(NamedTuple):
    """A tick works this out once, for the status, the incidents and the alerts."""

    evidence: Evidence
    problems: list[Diagnosis]
    """The diagnosis comes first, and then any standing fault that is not its cause."""


class ClusterState(Message):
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
    roster: Roster = Field(default_factory=Roster)
    pods: KnownPods = Field(default_factory=KnownPods)
    listening: Listening = Field(default_factory=Listening)
    recent_load: RecentLoad = Field(default_factory=RecentLoad)
    memory: DiagnosisMemory = Field(default_factory=DiagnosisMemory)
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
        groups = defaultdict[SampleUse, SampleGroup](SampleGroup)
        for arrival in arrivals:
            sample = self._interpret(arrival.sample, roles, has_store)
            loads = [load_of(node) for node in sample.nodes]
            groups[self._take(arrival, sample, loads, has_store)].add(sample, loads, arrival.at)
        for_history = defaultdict[range, ClusterAggregate](ClusterAggregate)
        for use, group in groups.items():
            aggregate = group.aggregate()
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

        if arrival.overtakes:
            heard_until = round(latest.at) if latest else 0
            first_second = max(heard_until, live_seconds.stop - 2 * DIAGNOSIS_WINDOW_S)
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
            was_silent = old_node is not None and old_node.is_stale(at) and not arrival.overtakes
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

    def advance(self, now: float) -> Assessment:
        """Bring up to date what depends on the course of time. Call this once a second, after the samples."""
        self.listening.check(self.sources, now)
        self._drop_removed(now)
        if self.pods.reports:
            self._follow_pods(now)
            self._drop_replaced_gateways(now)
        self._add_to_recent_load(now)
        self.forget(now)
        losses = self.losses(now)
        if self.pods.reports:
            self._note_dead_engines(losses, now)
        evidence = self._evidence(losses, now)
        return Assessment(evidence, remember(evidence, self.memory))

    def _drop_removed(self, now: float) -> None:
        """Drop what is no longer declared, once it has stopped reporting."""
        for name in self.roster.removed_nodes.intersection(self.nodes):
            if self.nodes[name].is_stale(now):
                self.drop_node(name, now)
        for name in self.roster.removed_instances.intersection(self.instances):
            if self.instances[name].is_stale(now):
                del self.instances[name]
        self.roster.removed_nodes = self.roster.removed_nodes.intersection(self.nodes)
        self.roster.removed_instances = self.roster.removed_instances.intersection(self.instances)

    def _follow_pods(self, now: float) -> None:
        """Expect nothing of the pods that are leaving, nor of nodes with none, and drop both when silent."""
        declared_pods = self.roster.instances if self.roster.follows_pods else ()
        self.roster = self.roster.after_pods(self.pods.departed(declared_pods), self.nodes)
        for name in self.roster.podless_nodes:
            if self.nodes[name].is_stale(now):
                self.drop_node(name, now)
        # Each pod has a new name, so the instances that their agents no longer list would pile up.
        live_sources = self.live_sources(now)
        self.instances = {
            name: view
            for name, view in self.instances.items()
            if view.state != "retired" and not (view.is_stale(now) and view.source in live_sources)
        }

    def _note_dead_engines(self, losses: Losses, now: float) -> None:
        symptoms = {name: "has stopped with its node" for node in losses.nodes for name in node.instances}
        self.pods.note_dead_engines(symptoms | {each.name: each.symptom for each in losses.instances}, now)

    def _drop_replaced_gateways(self, now: float) -> None:
        """A gateway whose pod is lost never comes back under its name, so a newer one takes its place."""
        gateways = {name: each for name, each in self.sources.items() if each.dead_instances is not None}
        starts = [each.first_seen_at or 0 for each in gateways.values() if not each.is_stale(now)]
        for name, gateway in gateways.items():
            if gateway.is_stale(now) and gateway.at < max(starts, default=0):
                self.drop(name)

    def _add_to_recent_load(self, now: float) -> None:
        until = self.complete_until(now) or 0
        for second in sorted(self.seconds):
            if (self.recent_load.until or 0) <= second < until:
                load = SecondOfLoad.of(second, figures_of(self.seconds[second], 1))
                if load:
                    self.recent_load.add(load)

    def forget(self, now: float) -> None:
        """Drop the seconds that no window needs, and whatever has been silent for a day."""
        oldest = (self.complete_until(now) or now) - DIAGNOSIS_WINDOW_S
        self.seconds = {second: aggregate for second, aggregate in self.seconds.items() if second >= oldest}
        self.sources = _without_forgotten(self.sources, now)
        self.nodes = _without_forgotten(self.nodes, now)
        self.instances = _without_forgotten(self.instances, now)
        self.ended_at = {name: at for name, at in self.ended_at.items() if now - at <= FORGET_AFTER_S}
        if self.pods.heard_at is not None and now - self.pods.heard_at > FORGET_AFTER_S:
            self.pods = KnownPods()
            self.roster = self.roster.after_pods(departed=frozenset(), reporting_nodes=())
        if self.store_seen_at is not None and now - self.store_seen_at > FORGET_AFTER_S:
            self.store_seen_at = None

    def drop(self, source: str) -> None:
        """Drop a source, with its nodes and instances."""
        self.sources.pop(source, None)
        self.pods.release(source)
        self.nodes = {name: node for name, node in self.nodes.items() if node.source != source}
        self.instances = {name: view for name, view in self.instances.items() if view.source != source}

    def drop_node(self, name: str, now: float) -> None:
        """Drop a silent node, with the instances that fell silent with it, and any agent of its own."""
        node = self.nodes.pop(name)
        self.instances = {
            name: view
            for name, view in self.instances.items()
            if not (view.source == node.source and view.at == node.at and view.is_stale(now))
        }
        has_other_nodes = any(other.source == node.source for other in self.nodes.values())
        if not has_other_nodes and node.source not in self.live_sources(now):
            self.drop(node.source)

    def live_sources(self, now: float) -> dict[str, SourceView]:
        return {name: source for name, source in self.sources.items() if not source.is_stale(now)}

    def is_catching_up(self, source: str, now: float) -> bool:
        return source in self.sources and self.sources[source].is_catching_up(now)

    def history_behind_from(self, now: float) -> float | None:
        """Return the time from which history lacks samples that are on their way, if it lacks any."""
        ends = [source.at for source in self.sources.values() if source.is_catching_up(now)]
        if self.backlog_from is not None:
            ends.append(self.backlog_from)
        return min(ends, default=None)

    def complete_until(self, now: float) -> int | None:
        """Return the second up to which every live source has reported, or None if no source is live."""
        ends = [each.namesake_at or each.at for each in self.sources.values() if not each.is_stale(now)]
        return round(min(ends)) if ends else None

    def history_until(self, now: float) -> int | None:
        """Return the second up to which history has every live source's samples, or None if none is live."""
        until = self.complete_until(now)
        return None if until is None else min([until, *self._history_ends(now)])

    def history_end(self, now: float) -> float:
        """Return the present, or the earlier time at which history ends because data is late."""
        return min([now, *self._history_ends(now)])

    def _history_ends(self, now: float) -> list[int]:
        """Return where a backlog starts, and where each live source that sends history apart has got to."""
        apart = [
            each.history_until
            for each in self.sources.values()
            if each.history_until and not each.is_stale(now)
        ]
        ends = [round(end) for end in apart if now - end <= MAX_HISTORY_LAG_S]
        if self.backlog_from is not None:
            ends.append(round(self.backlog_from))
        return ends

    def failure(self, collector: str, now: float) -> str | None:
        """Return what a live source says is wrong with its collector of that name, if any does."""
        for name, source in self.sources.items():
            detail = source.failed_collectors and source.failed_collectors.get(f"{name} {collector}")
            if detail and not source.is_stale(now):
                return detail
        return None

    def outages(self, now: float) -> Outages:
        """Return what the live gateways have found not to work."""
        return Outages(decode_reads=self.failure(DECODE_READS, now), read_ends=self.failure(READ_ENDS, now))

    def figures(self, now: float, window_s: int) -> Figures:
        """Return the figures of the last `window_s` seconds that every live source has reported."""
        until = self.complete_until(now) or 0
        reported = [second for second in range(until - window_s, until) if second in self.seconds]
        total = ClusterAggregate()
        for second in reported:
            total.merge(self.seconds[second])
        return figures_of(total, len(reported)).judged_by(self.declaration)

    def shape(self) -> ClusterShape:
        """Return the cluster's shape. A pool that has fallen silent is still a part of it."""
        roles = roles_reported(
            of_nodes={node.role or "colocated" for node in self.nodes.values()},
            of_engines={
                each.role or "colocated" for each in self.instances.values() if each.state != "retired"
            },
        )
        return ClusterShape.of(self.declaration, roles, self.store_seen_at is not None)

    def diagnosis(self, now: float) -> Diagnosis:
        return self.problems(now)[0]

    def problems(self, now: float) -> list[Diagnosis]:
        """Return the diagnosis, followed by any standing fault that is not its cause."""
        return self.assess(now).problems

    def assess(self, now: float) -> Assessment:
        evidence = self.evidence(now)
        return Assessment(evidence, find_problems(evidence, self.memory))

    def losses(self, now: float) -> Losses:
        views = (self.sources, self.nodes, self.instances)
        return LossFinder(*views, self.roster, self.listening, self.pods.lost, now).find()

    def evidence(self, now: float) -> Evidence:
        return self._evidence(self.losses(now), now)

    def _evidence(self, losses: Losses, now: float) -> Evidence:
        return Evidence(
            figures=self.figures(now, DIAGNOSIS_WINDOW_S),
            shape=self.shape(),
            declaration=self.declaration,
            nodes=[view for view in self._node_views(now) if self.roster.expects_node(view.name)],
            instances=[view for view in self._instance_views(now) if self.roster.expects_instance(view.name)],
            usual_hit_rate=quotient(self.usual_hit_tokens, self.usual_prompt_tokens),
            engine_failures=self.failure(ENGINES, now),
            last_second=self.figures(now, 1),
            losses=losses,
            silent_agents=sorted(self.sources) if self._is_silent(now) else [],
            recent_load=self.recent_load,
            now=now,
        )

    def _is_silent(self, now: float) -> bool:
        return all(source.is_stale(now) for source in self.sources.values())

    def status(self, now: float, assessment: Assessment | None = None) -> Status:
        """Return the status. A caller that has assessed the state already saves that work."""
        failed_collectors: dict[str, str] = {}
        for source in self.sources.values():
            if source.failed_collectors and not source.is_stale(now):
                failed_collectors |= source.failed_collectors
        evidence, (diagnosis, *other_problems) = assessment or self.assess(now)
        return Status(
            **dict(self.figures(now, STATUS_WINDOW_S)),
            at=self.complete_until(now),
            diagnosis=diagnosis,
            other_problems=other_problems,
            shape=evidence.shape,
            nodes=sorted(self._node_views(now), key=lambda view: display_order(view.role, view.name)),
            instances=sorted(self._instance_views(now), key=lambda view: display_order(view.role, view.name)),
            failed_collectors=failed_collectors,
        )

    def _node_views(self, now: float) -> list[NodeView]:
        return [view.as_stale() if view.is_stale(now) else view for view in self.nodes.values()]

    def _instance_views(self, now: float) -> list[TrackedInstance]:
        return [view.as_stale() if view.is_stale(now) else view for view in self.instances.values()]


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


def _without_forgotten(views: Mapping[str, View], now: float) -> dict[str, View]:
    """Return the views that were heard from in the last day, or the newest of them if there are too many."""
    recent = {name: view for name, view in views.items() if now - view.at <= FORGET_AFTER_S}
    if len(recent) > MAX_VIEWS:
        oldest_first = sorted(recent, key=lambda name: (recent[name].at, name))
        for name in oldest_first[:-MAX_VIEWS]:
            del recent[name]
    return recent
