"""The messages of a session. The caller sends a request, and the peer answers before it takes the next.

Whatever the peer holds for a session, it releases when the session's socket closes.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from twinpath_connector.blocks import Key
from twinpath_connector.errors import FailureKind
from twinpath_connector.transfer import Endpoint

TURN_ID_PATTERN = r"[\w-]{1,64}"
"""The gateway names each turn. A connector remembers recent names, so their length is limited."""


class Challenge(BaseModel):
    """The peer's first message."""

    nonce: str


class Greeting(BaseModel):
    """The caller's answer to the challenge, with a challenge of its own."""

    nonce: str
    proof: str


class Welcome(BaseModel):
    proof: str
    identity: dict[str, str]
    endpoint: Endpoint


class Resume(BaseModel):
    """Hold those of the keys, from the first, that an earlier turn left in your buffer. Answer with Offer."""

    type: Literal["resume"] = "resume"
    turn_id: str
    keys: list[Key]


class Count(BaseModel):
    """Say how many of the keys, from the first, your store has. Answer with Counted."""

    type: Literal["count"] = "count"
    keys: list[Key]


class Counted(BaseModel):
    stored: int
    capacity: int
    """The most blocks that one Read may ask for."""


class Read(BaseModel):
    """Read these blocks into your buffer, and hold them. Answer with Offer."""

    type: Literal["read"] = "read"
    keys: list[Key]
    not_before: float


class TakeHandoff(BaseModel):
    """Keep this handoff's HBM blocks for this session. There is no answer."""

    type: Literal["take"] = "take"
    handoff_id: str
    caller_address: str
    last_written: Key | None
    """The block that the caller last put in its store, by which the peer can tell that they share one."""


class Stream(BaseModel):
    """Pass these blocks through your buffer. Answer with one Offer after another, each released by Pulled."""

    type: Literal["stream"] = "stream"
    keys: list[Key]
    not_before: float


class Offer(BaseModel):
    """The addresses of the next blocks that were asked for. After a failure, no more follow."""

    addresses: list[int]
    failure: FailureKind | None = None


class Pulled(BaseModel):
    """The oldest Offer of a stream is no longer needed."""


Request = Annotated[Resume | Count | Read | TakeHandoff | Stream, Field(discriminator="type")]
REQUEST = TypeAdapter[Request](Request)
