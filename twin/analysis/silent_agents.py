"""An agent that has stopped reporting says nothing about its host, which is most often still serving."""

from collections import Counter

from twin.control.drains import Drains
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import Role
from twin.telemetry.aggregates import ClusterAggregate, EngineAggregate
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.views import TrackedInstance
from twin.units import seconds

MAX_NAMED = 3


class Silence:
    """A silence divides a cluster's silent nodes into those known to be lost, and those that may serve."""

    def __init__(
        self, definition: ClusterDefinition, state: ClusterState, drains: Drains, now: float
    ) -> None:
        self._now = now
        live_sources = state.live_sources(now)
        silent = [node for node in state.nodes.values() if node.is_stale(now)]
        if definition.simulated:
            # A twin agent leaves out exactly the nodes that its faults have taken.
            self.lost_nodes = {node.name for node in silent if node.source in live_sources}
        else:
            self.lost_nodes = {node.name for node in silent} & _nodes_of_dead_engines(definition, state, now)

        out = self.lost_nodes | drains.idle_nodes(definition.instances)
        in_service = [
            each.name
            for each in definition.instances
            if out.isdisjoint(each.nodes) and not drains.stops(each)
        ]
        views = [state.instances[name] for name in in_service if name in state.instances]
        self._unseen: list[TrackedInstance] = [
            view for view in views if view.is_stale(now) and view.source not in live_sources
        ]
        declared_nodes = {node.name for node in definition.nodes} - out
        unseen_nodes = [node for node in silent if node.name in declared_nodes]
        sources = {each.source for each in self._unseen} | {each.source for each in unseen_nodes}
        self.agents = sorted(sources - live_sources.keys())
        """These agents have fallen silent on nodes or engines that may still be serving."""

    @property
    def engines_unseen_since(self) -> float | None:
        return min((view.at for view in self._unseen), default=None)

    def fill_in(self, aggregate: ClusterAggregate, since: float, until: float) -> None:
        """Add the traffic of unseen engines to a stretch's aggregate, at the mean of their pool's others."""
        unseen_engine_s = Counter[Role]()
        for view in self._unseen:
            unseen_s = max(0, round(until - max(since, view.at)))
            unseen_engine_s[view.role or "colocated"] += view.engines * unseen_s
        for role, unseen_s in unseen_engine_s.items():
            pool = aggregate.pool(role)
            if seen_s := pool.engines.count.value:
                whole = EngineAggregate()
                whole.merge(pool.engines, weight=(seen_s + unseen_s) / seen_s)
                pool.engines = whole

    def describe(self) -> str:
        """Return a clause that names the silent agents, such as `the agent a has stopped reporting`."""
        if len(self.agents) == 1:
            return f"the agent {self.agents[0]} has stopped reporting"
        some = ", ".join(self.agents[:MAX_NAMED])
        return f"{len(self.agents)} agents, such as {some}, have stopped reporting"

    def assumptions(self) -> list[str]:
        if not self.agents:
            return []
        return [
            f"Since {self.describe()}, some nodes cannot be seen. They are assumed to be serving, as busy as "
            "the rest of their pool. Drain a node that is really down, and it is simulated as lost."
        ]

    def assumption_of_earlier_traffic(self) -> str:
        ago = seconds(self._now - (self.engines_unseen_since or self._now))
        return f"Too little of the present traffic can be seen, so the workload is that of {ago} ago."


def _nodes_of_dead_engines(definition: ClusterDefinition, state: ClusterState, now: float) -> set[str]:
    """Return the nodes of the instances that, as a live agent reports, do not answer."""
    dead = {
        name for name, view in state.instances.items() if view.state == "stale" and not view.is_stale(now)
    }
    return {node for instance in definition.instances if instance.name in dead for node in instance.nodes}
