"""A report shows pods only as they are now. This module remembers enough to tell a lost one from the rest."""

from collections import Counter
from collections.abc import Collection, Mapping

from twin.schema import Message
from twin.specs.pods import Declared, PodInstance, PodReport

TAKE_OVER_AFTER_S = 12
"""An agent repeats its report every 5 s. After two have been missed, another agent's is taken."""
FORGET_AFTER_S = 60
"""A scope that no agent has reported for this long is dropped, as long as another one is reported."""
UNREPLACED_FOR_S = 300
"""A lost pod that has been deleted is missed for this long, and for longer while its replacement waits."""
REPORTS_APART_S = 2
"""A gateway and an agent may report the same change of a pod this far apart."""


class HeardReport(Message):
    source: str | None
    """The source is None once it has stopped."""
    at: float
    report: PodReport


class HeardOptions(Message):
    at: float
    declared: Declared


class LostPod(Message):
    instance: PodInstance
    """The instance was so when it was last ready, and its engine could still be asked about itself."""
    since: float
    symptom: str
    """The words complete a sentence that starts with the instance's name."""
    pool_size: int
    """The pool had this many instances, this one included."""
    gone_at: float | None = None


class DeadEngine(Message):
    """A gateway or an agent gets no answer from the engine, although its pod is still ready."""

    since: float
    seen_at: float
    symptom: str


class KnownPods(Message):
    reports: dict[str, HeardReport] = {}
    """The reports are keyed by their scope."""
    options: dict[str, HeardOptions] = {}
    """The options are keyed by their agent, since only one of a scope's agents may have been given them."""
    joined: dict[str, str] = {}
    """These instances have been ready, and are not leaving. Each name has its pod's uid."""
    lost: dict[str, LostPod] = {}
    dead_engines: dict[str, DeadEngine] = {}

    @property
    def heard_at(self) -> float | None:
        return max((held.at for held in self.reports.values()), default=None)

    def are_watched(self, now: float) -> bool:
        return self.heard_at is not None and now <= self.heard_at + FORGET_AFTER_S

    def hear(self, source: str, report: PodReport, at: float) -> None:
        """Agents see a change at different moments, so one of them speaks for a scope until it stops."""
        self.options[source] = HeardOptions(at=at, declared=report.declared)
        held = self.reports.get(report.scope)
        if held is None or held.source in (source, None) or at > held.at + TAKE_OVER_AFTER_S:
            before = self.instances()
            self.reports[report.scope] = HeardReport(source=source, at=at, report=report)
            self._forget_the_silent(at)
            self._follow(before, at)

    def note_dead_engines(self, symptoms: Mapping[str, str], now: float) -> None:
        """Remember the engines that do not answer, so that deleting one's pod does not pass for a choice."""
        for name in symptoms.keys() & self.joined.keys():
            first = DeadEngine(since=now, seen_at=now, symptom=symptoms[name])
            self.dead_engines.setdefault(name, first).seen_at = now
        self.dead_engines = {
            name: dead for name, dead in self.dead_engines.items() if now <= dead.seen_at + REPORTS_APART_S
        }

    def release(self, source: str) -> None:
        """Let any agent speak for the scopes of one that has stopped."""
        self.options.pop(source, None)
        for held in self.reports.values():
            if held.source == source:
                held.source = None

    def instances(self) -> dict[str, PodInstance]:
        """Return the instances of every scope by name. Of two scopes that have one, the first counts."""
        by_name: dict[str, PodInstance] = {}
        for scope in sorted(self.reports):
            for instance in self.reports[scope].report.instances:
                by_name.setdefault(instance.name, instance)
        return by_name

    def declared(self) -> Declared:
        """Return what the agents' options declare. Where two agents differ, the first by name counts."""
        every = [self.options[source].declared for source in sorted(self.options)]
        return Declared(
            model=next((each.model for each in every if each.model), None),
            hardware=next((each.hardware for each in every if each.hardware), None),
        )

    def members(self) -> list[PodInstance]:
        """Return the instances that make up the pools. One that has failed its readiness probe still does."""
        instances = self.instances() | {name: lost.instance for name, lost in self.lost.items()}
        return [instances[name] for name in sorted(self.joined)]

    def starting(self) -> list[PodInstance]:
        instances = self.instances().values()
        return [each for each in instances if each.state == "unready" and each.name not in self.joined]

    def departed(self, declared_pods: Collection[str]) -> frozenset[str]:
        """Return the instances whose pods are leaving, and the declared ones that are members no longer."""
        leaving = [name for name, each in self.instances().items() if each.is_leaving]
        return frozenset([*leaving, *(name for name in declared_pods if name not in self.joined)])

    def _forget_the_silent(self, now: float) -> None:
        oldest = now - FORGET_AFTER_S
        self.reports = {scope: held for scope, held in self.reports.items() if held.at >= oldest}
        self.options = {source: heard for source, heard in self.options.items() if heard.at >= oldest}

    def _follow(self, before: dict[str, PodInstance], now: float) -> None:
        instances = self.instances()
        has_joined = {name for name, each in instances.items() if self.joined.get(name) == each.uid}
        pool_sizes = Counter(before[name].role for name in self.joined)
        for name in self.joined:
            if symptom := self._symptom(name, instances[name] if name in has_joined else None):
                last_ready = before[name]
                new = LostPod(
                    instance=last_ready, since=now, symptom=symptom, pool_size=pool_sizes[last_ready.role]
                )
                self.lost.setdefault(name, new).symptom = symptom
        self.joined = {
            name: each.uid
            for name, each in instances.items()
            if each.state == "ready" or (each.state == "unready" and name in has_joined)
        }
        for name, lost in self.lost.items():
            if name not in self.joined and lost.gone_at is None:
                lost.gone_at = now
        self.lost = {
            name: lost for name, lost in self.lost.items() if self._is_missed(name, lost, instances, now)
        }

    def _symptom(self, name: str, instance: PodInstance | None) -> str | None:
        """Return why an instance that had joined is lost, if it is. `instance` is None if its pod is gone."""
        if instance and instance.state != "terminating":
            return None if instance.state == "ready" else instance.detail or f"is {instance.state}"
        dead = self.dead_engines.get(name)
        # An engine that stops because its pod is deleted may be found dead just before that is reported.
        return dead.symptom if dead and dead.seen_at >= dead.since + REPORTS_APART_S else None

    def _is_missed(self, name: str, lost: LostPod, instances: dict[str, PodInstance], now: float) -> bool:
        """Say whether a loss stands. It ends when the pod is ready again, or another has taken its place."""
        if name in instances and instances[name].state == "ready":
            return False
        if lost.gone_at is None:
            return True
        states = Counter(each.state for each in instances.values() if each.role == lost.instance.role)
        if states["ready"] >= lost.pool_size:
            return False
        return states["unready"] > 0 or now < lost.gone_at + UNREPLACED_FOR_S
