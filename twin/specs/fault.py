"""A fault is something that goes wrong in a simulated cluster."""

from typing import Literal, Self

from pydantic import Field, model_validator

from twin.errors import InputError
from twin.schema import Name, Positive, Spec
from twin.specs.cluster import ClusterSpec
from twin.specs.topology import Topology

MAX_FAULTS = 100
SLOWEST = 0.01
"""A link can be slowed to this share of its speed, and no further."""
STORAGE_KINDS = ("nic", "store")
REQUIRED_KEYS: dict[str, set[str]] = {
    "nic": {"node", "speed"},
    "node": {"node"},
    "store": {"speed"},
    "flush": set(),
    "burst": {"agents"},
}


class Fault(Spec):
    kind: Literal["nic", "node", "store", "flush", "burst"]
    at_s: float = Field(0, ge=0, le=1e7)
    for_s: Positive | None = Field(
        None, le=1e7, description="The fault lasts this long, or by default for ever."
    )
    node: Name | None = Field(None, description="This node is lost, or has its storage NICs slowed.")
    speed: float | None = Field(
        None, ge=0, le=1, description="This share of the speed is left. A NIC at 0 is down."
    )
    agents: int | None = Field(None, ge=1, le=100_000, description="A burst starts this many agents at once.")

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        given = {key for key in ("node", "speed", "agents") if getattr(self, key) is not None}
        required = REQUIRED_KEYS[self.kind]
        if required - given:
            raise ValueError(f"a fault of the kind {self.kind} needs {' and '.join(sorted(required))}")
        if given - required:
            raise ValueError(f"a fault of the kind {self.kind} takes no {min(given - required)}")
        return self

    @model_validator(mode="after")
    def _is_not_too_slow(self) -> Self:
        if self.speed is None or self.speed >= SLOWEST:
            return self
        if self.kind != "nic":
            raise ValueError(f"speed must be {SLOWEST} or more")
        if self.speed > 0:
            raise ValueError(f"speed must be {SLOWEST} or more, or 0 for down")
        return self

    @property
    def is_an_event(self) -> bool:
        """The fault comes or goes during a run. Any other is a state that lasts throughout."""
        return bool(self.at_s or self.for_s) or self.kind in ("flush", "burst")

    def require_in(self, topology: Topology) -> None:
        names = [node.name for node in topology.nodes]
        if self.node and self.node not in names:
            known = f"nodes are {names[0]} to {names[-1]}" if len(names) > 1 else f"only node is {names[0]}"
            raise InputError(f"a fault names the node {self.node}, but the {known}")

    def require_store_in(self, cluster: ClusterSpec) -> None:
        if self.kind in STORAGE_KINDS and not cluster.store:
            raise InputError(f"the fault '{self}' would change nothing, since the cluster has storage: none")

    def __str__(self) -> str:
        speed = f"at {self.speed:.0%} of its speed" if self.speed else "down"
        return {
            "nic": f"{self.node}'s storage NIC {speed}",
            "node": f"{self.node} lost",
            "store": f"the store {speed}",
            "flush": "the cache flushed",
            "burst": f"a burst of {self.agents} agents",
        }[self.kind]
