"""The agents' socket: `Hello`, samples and acknowledgements up; topology, plans and the like down."""

from typing import Annotated, Literal

from pydantic import Field

from twin.schema import Message, Name
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import Fault
from twin.specs.plan import Plan
from twin.specs.sample import PlacedLoad, Sample

VERSION = 2
"""Version 2 adds a sample's `only_for`. An agent that does not use it says 1, which any server takes."""
MAX_MESSAGE_BYTES = 8 * 2**20
MAX_BATCH = 100
SOCKET_PATH = "ws/agent"


class Hello(Message):
    type: Literal["hello"] = "hello"
    version: int = 1
    cluster: Name
    source: Name
    kind: Literal["node", "prometheus", "twin", "gateway", "probe"]
    boot_id: Name = Field("unknown", description="This run of the agent puts this id on all of its samples.")
    follows_plans: bool = False
    wants_peers: bool = Field(False, description="The agent is a gateway that can read the message `peers`.")
    clock: float = Field(
        ge=-1e11, le=1e11, description="This is the time now, by the clock that stamps the samples."
    )


class Samples(Message):
    type: Literal["samples"] = "samples"
    samples: list[Sample] = Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)


class Following(Message):
    type: Literal["following"] = "following"
    plan: int = Field(ge=0, lt=2**53)


class Stored(Message):
    """Every sample of the last batch is in the database."""

    type: Literal["stored"] = "stored"


class NewTopology(Message):
    type: Literal["topology"] = "topology"
    definition: ClusterDefinition


class NewPlan(Message):
    type: Literal["plan"] = "plan"
    plan: Plan


class Injected(Message):
    id: int
    fault: Fault
    starts_in_s: float
    ends_in_s: float | None


class Commands(Message):
    """A twin agent is sent all the faults that are in force. A fault that is missing has ended."""

    type: Literal["commands"] = "commands"
    faults: list[Injected]


class Peer(Message):
    name: Name
    placed: list[PlacedLoad]


class Peers(Message):
    """A gateway is sent the latest load of each other gateway of its cluster, about once a second."""

    type: Literal["peers"] = "peers"
    gateways: list[Peer]


class Refused(Message):
    """The last message was not accepted. If `fatal`, the socket closes and trying again will not help."""

    type: Literal["refused"] = "refused"
    reason: str
    fatal: bool = False
    retry_after_s: float | None = Field(None, description="This is given if the message only came too soon.")


Up = Annotated[Hello | Samples | Following, Field(discriminator="type")]
Down = Annotated[Stored | NewTopology | NewPlan | Commands | Peers | Refused, Field(discriminator="type")]
