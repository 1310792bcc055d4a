"""This module tells a node or an instance that is lost from one that is merely not being reported."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from twin.schema import Message
from twin.telemetry.pods import LostPod
from twin.telemetry.roster import Roster
from twin.telemetry.views import InstanceView, NodeView, SourceView, display_order

MISSED_SAMPLES = 2.5
"""A node is missing once the agent that reports it has left it out for this many intervals."""
INTERRUPTION_S = 4
"""The control plane was not listening if it took in nothing for this long, beyond the agents' interval."""
RECONNECT_S = 15
"""After an interruption, agents come back one by one within this time. Their longest back-off is 10 s."""


class LostNode(NamedTuple):
    name: str
    since: float
    instances: list[str]
    """These instances have stopped with the node."""


class LostInstance(NamedTuple):
    name: str
    since: float | None
    symptom: str
    """The words complete a sentence that starts with the instance's name."""


class Losses(NamedTuple):
    nodes: list[LostNode] = []
    instances: list[LostInstance] = []
    """The list leaves out the instances of lost nodes."""


class Listening(Message):
    """This records the control plane's last interruption, in which an agent's silence said nothing of it."""

    checked_at: float | None = None
    heard_at: float = 0
    """The newest sample at the last check was taken at this time."""
    interrupted_at: float = 0
    resumed_at: float = 0

    def check(self, sources: Mapping[str, SourceView], now: float) -> None:
        """Note an interruption if the checks have paused, or if no agent at all is being heard."""
        has_paused = self.checked_at is not None and now - self.checked_at > INTERRUPTION_S
        is_quiet = all(now - source.at > source.interval_s + INTERRUPTION_S for source in sources.values())
        if has_paused or is_quiet:
            self.interrupted_at = self.heard_at
            self.resumed_at = now
        self.checked_at = now
        self.heard_at = max((source.at for source in sources.values()), default=0)

    def excuses(self, source: SourceView, now: float) -> bool:
        """Say whether an agent fell silent in the last interruption, and may yet reconnect."""
        was_reporting = not source.is_stale(self.interrupted_at)
        return was_reporting and now <= self.resumed_at + RECONNECT_S


class LossFinder:
    def __init__(
        self,
        sources: Mapping[str, SourceView],
        nodes: Mapping[str, NodeView],
        instances: Mapping[str, InstanceView],
        roster: Roster,
        listening: Listening,
        lost_pods: Mapping[str, LostPod],
        now: float,
    ) -> None:
        self._sources = sources
        self._nodes = nodes
        self._instances = instances
        self._roster = roster
        self._listening = listening
        self._lost_pods = lost_pods
        self._now = now
        self._live_sources = {name: source for name, source in sources.items() if not source.is_stale(now)}
        self._heard_at = max((source.at for source in sources.values()), default=0)
        gateways = [
            each.dead_instances for each in self._live_sources.values() if each.dead_instances is not None
        ]
        self._has_gateway = bool(gateways)
        self._dead_at_gateways = {name: symptom for dead in gateways for name, symptom in dead.items()}
        self._nodes_by_source = defaultdict[str, list[str]](list)
        for node in nodes.values():
            self._nodes_by_source[node.source].append(node.name)

    def find(self) -> Losses:
        lost_nodes = [node for node in self._nodes.values() if self._is_lost(node)]
        lost_nodes.sort(key=lambda node: display_order(node.role, node.name))
        nodes = [LostNode(node.name, node.at, self._instances_on(node)) for node in lost_nodes]
        stopped_with_nodes = {name for node in nodes for name in node.instances}
        instances = [
            instance
            for instance in self._lost_instances()
            if instance.name not in stopped_with_nodes and self._is_missed(instance.name)
        ]
        return Losses(nodes, instances)

    def _is_missed(self, name: str) -> bool:
        """A pod that was lost is missed even after it has been deleted, until another takes its place."""
        if name in self._lost_pods:
            return not self._roster.drains(name)
        return self._roster.expects_instance(name)

    def _is_lost(self, node: NodeView) -> bool:
        if not (self._is_missing(node) and self._roster.expects_node(node.name)):
            return False
        # If its engines still serve, only the node's agent or exporter has stopped.
        return not any(self._serves(name) for name in self._instances_on(node))

    def _is_missing(self, node: NodeView) -> bool:
        if source := self._live_sources.get(node.source):
            return source.at - node.at > MISSED_SAMPLES * source.interval_s
        # An agent that reports many nodes runs on none of them, so its silence says nothing of theirs.
        if node.source not in self._sources or len(self._nodes_by_source[node.source]) > 1:
            return False
        others_have_reported_since = bool(self._live_sources) and node.is_stale(self._heard_at)
        agent = self._sources[node.source]
        is_excused = agent.is_catching_up(self._now) or self._listening.excuses(agent, self._now)
        return others_have_reported_since and not is_excused

    def _instances_on(self, node: NodeView) -> list[str]:
        """Return the instances that are declared on a node, or else those that fell silent with it."""
        if declared := self._roster.instances_on(node.name):
            return declared
        return [
            instance.name
            for instance in self._instances.values()
            if instance.source == node.source and instance.at == node.at and instance.state != "retired"
        ]

    def _serves(self, name: str) -> bool:
        if name in self._dead_at_gateways or name in self._lost_pods:
            return False
        if self._has_gateway and name in self._roster.instances:
            return True
        instance = self._instances.get(name)
        return instance is not None and instance.engines > 0 and self._is_in_latest_sample(instance)

    def _is_in_latest_sample(self, instance: InstanceView) -> bool:
        source = self._live_sources.get(instance.source)
        return source is not None and instance.at == source.at

    def _lost_instances(self) -> list[LostInstance]:
        """Return the instances that are dead to a gateway or to Kubernetes, or do not answer their agent."""
        symptoms = {
            instance.name: "does not answer its agent" + (f" ({instance.detail})" if instance.detail else "")
            for instance in self._instances.values()
            if instance.state == "stale"
            and self._is_in_latest_sample(instance)
            and not self._serves(instance.name)
        }
        symptoms |= self._dead_at_gateways
        symptoms |= {name: lost.symptom for name, lost in self._lost_pods.items()}
        return [LostInstance(name, self._silent_since(name), symptoms[name]) for name in sorted(symptoms)]

    def _silent_since(self, name: str) -> float | None:
        instance = self._instances.get(name)
        if instance and not instance.engines:
            return instance.answered_at
        return self._lost_pods[name].since if name in self._lost_pods else None
