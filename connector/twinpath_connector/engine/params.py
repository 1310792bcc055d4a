"""The connector's part of `kv_transfer_params`, in a request and in its reply.

The gateway's side of this protocol is agents/gateway/protocols/dualpath.py.
"""

import logging
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, ValidationError

from twinpath_connector.peers.messages import TURN_ID_PATTERN

log = logging.getLogger("vllm.twinpath")
FIELD = "dualpath"
Address = Annotated[str, Field(pattern=r"^([\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5}$", max_length=300)]
TurnId = Annotated[str, Field(pattern=f"^{TURN_ID_PATTERN}$")]


class Handoff(BaseModel):
    """Prefill's note to decode."""

    address: Address
    id: TurnId
    namespace: str
    blocks: int = Field(ge=0)
    cached_blocks: int = Field(ge=0)
    """The blocks that prefill did not compute. Decode writes those after them to the store."""


class RequestParams(BaseModel):
    turn_id: TurnId | None = None
    decode_address: Address | None = None
    decode_share: float = Field(0, ge=0, le=1)
    resumes: TurnId | None = None
    handoff: Handoff | None = None
    keep_s: float = Field(0, ge=0, allow_inf_nan=False)

    @classmethod
    def of(cls, kv_transfer_params: Any) -> Self | None:
        """Return None if the request has no such part. One that is not valid is logged, and not obeyed."""
        if not isinstance(kv_transfer_params, dict) or FIELD not in kv_transfer_params:
            return None
        try:
            return cls.model_validate(kv_transfer_params[FIELD])
        except ValidationError as error:
            log.warning("kv_transfer_params.%s is not valid: %s", FIELD, error.errors()[0]["msg"])
            return None


class ConnectorReply(BaseModel):
    address: str
    identity: dict[str, str]
    """With this the gateway can tell that two engines will not exchange KV, and why."""
    kv_role: str
    handoff: Handoff | None = None
    path_failure: str | None = None
    mismatch: str | None = None
    """A peer has another key or store. That may show only in a handoff, after its request's reply."""
    must_repeat: bool = False
    """Decode's layers stopped arriving during the pass, so this prefill's output is worthless."""
