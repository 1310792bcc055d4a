"""The messages between a run's driver and its hosts. Among themselves, hosts use the connector's protocol."""

from functools import cached_property
from typing import Literal

from pydantic import Field, PositiveInt

from twin.schema import Message
from twin.specs.roles import DISAGGREGATED_ROLES, Role
from twinpath_connector.blocks import BlockFormat

PEER_TIMEOUT_S = 5


class ProbeFailure(Exception):
    """A host could not do what it was asked."""


class Setup(Message):
    """A run begins with this message to each host."""

    scratch: str = Field(pattern=r"^twinpath-probe-\w{1,32}$")
    layer_bytes: list[PositiveInt] = Field(min_length=1)
    blocks: PositiveInt
    """The scratch folder has this many blocks, numbered from 0."""

    @cached_property
    def format(self) -> BlockFormat:
        return BlockFormat(self.layer_bytes)


class Peer(Message):
    """A host describes itself in its answer to the setup."""

    address: str
    """Other hosts dial this address for a session."""
    buffer_blocks: PositiveInt
    transport: Literal["rdma", "tcp"]
    past_page_cache: bool


class Load(Message):
    """A prefill host is asked to bring these blocks into its buffer."""

    scratch: str
    blocks: dict[Role, list[int]]
    """The blocks' numbers are listed under the pool that reads them."""
    decode: Peer


class LoadResult(Message):
    retried_blocks: int
    """This many blocks were asked of the other path, after their own path had failed."""


class Counters(Message):
    """A host counts these from the setup on."""

    seconds: float = 0
    cpu_s: float = 0
    busy_s: float = 0
    read_bytes: int = 0
    verified_bytes: dict[Role, int] = dict.fromkeys(DISAGGREGATED_ROLES, 0)
    retried_blocks: int = 0
    bad_checksums: int = 0
    last_failure: str = ""
