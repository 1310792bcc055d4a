"""Something that goes wrong in a simulated cluster."""

from typing import Literal, Self

from pydantic import Field, model_validator

from twin.errors import InputError
from twin.schema import Name, Positive, Spec
from twin.specs.topology import Topology

MAX_FAULTS = 100
SLOWEST = 0.01
NEEDS: dict[str, set[str]] = {
    "nic": {"node", "speed"},
    "node": {"node"},
    "store": {"speed"},
    "flush": set(),
    "burst": {"agents"},
}


class Fault(Spec):
    kind: Literal["nic", "node", "store", "flush", "burst"]
    at_s: float = Field(0, ge=0, le=1e7)
    for_s: Positive | None = Field(None, le=1e7, description="By default it lasts")
    node: Name | None = Field(None, description="Whose storage NICs are slowed, or which is lost")
    speed: float | None = Field(
        None, ge=0, le=1, description="The share that is left; 0 is a NIC that is down"
    )
    agents: int | None = Field(None, ge=1, le=100_000, description="That a burst starts at once")

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        given, needed = (
            {key for key in ("node", "speed", "agents") if getattr(self, key) is not None},
            NEEDS[self.kind],
        )
        if given != needed:
            wrong = (
                f"needs {' and '.join(sorted(needed))}"
                if needed - given
                else f"takes no {min(given - needed)}"
            )
            raise ValueError(f"a fault of the kind {self.kind} {wrong}")
        if self.speed is not None and self.speed < SLOWEST and (self.speed or self.kind == "store"):
            raise ValueError(f"speed must be {SLOWEST} or more" + ", or 0 for down" * (self.kind == "nic"))
        return self

    def require_in(self, topology: Topology) -> None:
        names = [node.name for node in topology.nodes]
        if self.node and self.node not in names:
            raise InputError(f"a fault names the node {self.node}, but they are {names[0]} to {names[-1]}")

    def __str__(self) -> str:
        speed = f"at {self.speed:.0%} of its speed" if self.speed else "down"
        return {
            "nic": f"{self.node}'s storage NIC {speed}",
            "node": f"{self.node} lost",
            "store": f"the store {speed}",
            "flush": "the cache flushed",
            "burst": f"a burst of {self.agents} agents",
        }[self.kind]
