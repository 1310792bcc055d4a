"""A cluster's state is kept up to date sample by sample, and all of it can be stored as JSON."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from pydantic import Field

from twin.scheduling.capabilities import Outages
from twin.specs.sample import DECODE_READS, ENGINES, READ_ENDS
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.diagnosis import Diagnosis, DiagnosisMemory, Evidence, find_problems, remember
from twin.telemetry.figures import Figures, figures_of
from twin.telemetry.losses import Listening, Losses, LossFinder
from twin.telemetry.pods import KnownPods
from twin.telemetry.recent_load import RecentLoad, SecondOfLoad
from twin.telemetry.reported_state import ReportedState
from twin.telemetry.shape import ClusterShape, roles_reported
from twin.telemetry.sums import quotient
from twin.telemetry.views import (
    InstanceView,
    LastReport,
    NodeView,
    SourceView,
    TrackedInstance,
    display_order,
)

STATUS_WINDOW_S = 3
"""A status shows the figures of this many seconds."""
DIAGNOSIS_WINDOW_S = 10
"""The diagnosis, alerts, plans, guards and scaling advice go by the figures of this many seconds."""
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


class ClusterState(ReportedState):
    """The state also remembers what the diagnosis needs of the past."""

    listening: Listening = Field(default_factory=Listening)
    recent_load: RecentLoad = Field(default_factory=RecentLoad)
    memory: DiagnosisMemory = Field(default_factory=DiagnosisMemory)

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


def _without_forgotten(views: Mapping[str, View], now: float) -> dict[str, View]:
    """Return the views that were heard from in the last day, or the newest of them if there are too many."""
    recent = {name: view for name, view in views.items() if now - view.at <= FORGET_AFTER_S}
    if len(recent) > MAX_VIEWS:
        oldest_first = sorted(recent, key=lambda name: (recent[name].at, name))
        for name in oldest_first[:-MAX_VIEWS]:
            del recent[name]
    return recent
