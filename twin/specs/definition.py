"""A live cluster as the control plane holds it."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

from pydantic import Field, model_validator

from twin.schema import Name, Preset
from twin.specs.cluster import ClusterSpec
from twin.specs.scaling import Scaling
from twin.specs.topology import InstanceSpec, NodeSpec, Topology, lay_out
from twin.specs.workload import Slo, Workload

MAX_SIMULATED_AGENTS = 20_000


class ClusterDefinition(Preset):
    """A definition without `cluster` can be watched, but gets no plan.

    If it lists no `nodes`, its nodes and instances are laid out from `cluster`.
    """

    kind = "scenarios"
    name: Name
    simulated: bool = False
    cluster: ClusterSpec | None = None
    workload: Workload | None = Field(
        None, description="A simulated cluster plays this without end. A real one may give only its classes."
    )
    slo: Slo = Field(default_factory=Slo)
    scaling: Scaling = Field(default_factory=Scaling)
    nodes: tuple[NodeSpec, ...] = Field((), max_length=2048)
    instances: tuple[InstanceSpec, ...] = Field((), max_length=16384)

    @property
    def traffic(self) -> Workload | None:
        """This is the workload if it says what the requests are, and does not only name their classes."""
        return self.workload if self.workload and self.workload.has_source else None

    @property
    def follows_pods(self) -> bool:
        return any(instance.pod for instance in self.instances)

    def topology(self) -> Topology:
        if self.cluster and not self.nodes:
            return lay_out(self.cluster)
        return Topology(nodes=self.nodes, instances=self.instances)

    @classmethod
    def advice_on_unknown_key(cls, key: object) -> str:
        if key in ClusterSpec.model_fields:
            return "put it under cluster:, with the model and the pools"
        return super().advice_on_unknown_key(key)

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        _require_unique(node.name for node in self.nodes)
        _require_unique(instance.name for instance in self.instances)
        for node in self.nodes:
            _require_unique(nic.name for nic in node.nics)
        return self

    @model_validator(mode="after")
    def _instances_agree(self) -> Self:
        node_names = {node.name for node in self.nodes}
        for instance in self.instances:
            if unknown := set(instance.nodes) - node_names:
                raise ValueError(
                    f"instance {instance.name} runs on {min(unknown)}, which is not among the nodes"
                )
        if len({instance.engine for instance in self.instances}) > 1:
            raise ValueError("give every instance the same engine, or none")
        without_connector = [instance.name for instance in self.instances if not instance.connector]
        if 0 < len(without_connector) < len(self.instances):
            raise ValueError(f"give every instance the connector, or none: {without_connector[0]} lacks it")
        by_hand = [instance.name for instance in self.instances if not instance.pod]
        if by_hand and self.follows_pods:
            raise ValueError(f"the instances come from pods, so {by_hand[0]} cannot be listed beside them")
        return self

    @model_validator(mode="after")
    def _nodes_fill_the_pools(self) -> Self:
        if not (self.cluster and self.nodes):
            return self
        listed = Counter(node.role for node in self.nodes)
        if strays := set(listed) - set(self.cluster.pools):
            role = min(strays)
            raise ValueError(f"a node has the role {role}, but cluster.{role} is not declared")
        if self.follows_pods:  # A node may then run instances of two pools, and counts in both.
            places = {(each.role, node) for each in self.instances for node in each.nodes}
            listed = Counter(role for role, _node in places)
        for role, pool in self.cluster.pools.items():
            if listed[role] != pool.nodes:
                raise ValueError(
                    f"cluster.{role}.nodes is {pool.nodes} but {listed[role]} are listed; "
                    "leave out nodes and instances to have them laid out afresh"
                )
        return self

    @model_validator(mode="after")
    def _can_be_simulated(self) -> Self:
        if self.workload and self.workload.traces:
            raise ValueError("workload.trace is a path, which only the command line opens")
        if not self.simulated:
            return self
        if not (self.cluster and self.workload):
            raise ValueError("a simulated cluster needs cluster and workload")
        self.workload.require_source()
        parts = self.workload.parts
        has_a_rate = any(part.rate or part.requests_per_s for part in parts)
        if sum(part.agents for part in parts) > MAX_SIMULATED_AGENTS or has_a_rate:
            raise ValueError(
                "a simulated cluster takes no rate or requests_per_s, "
                f"and at most {MAX_SIMULATED_AGENTS:,} agents"
            )
        if any(part.benchmark and part.benchmark.requests for part in parts):
            raise ValueError("a simulated cluster runs without end, so remove benchmark.requests")
        if self.cluster.store and not all(node.storage_bytes_per_s for node in self.nodes):
            raise ValueError("every node of a simulated cluster needs a storage NIC")
        return self


def _require_unique(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the name {name} is used twice")
