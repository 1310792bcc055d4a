"""The routes for tokens take and return these models."""

from typing import Literal

from ninja import Field, Schema

from controlplane.access.actors import MAX_TOKEN_DAYS, Rank
from controlplane.replies import Reply
from twin.schema import Name


class NewToken(Schema):
    name: Name
    role: Literal[Rank, "agent"]
    cluster: Name | None = Field(
        None, description="The cluster of an agent's token. By default it is the first that the agent names"
    )
    days: float | None = Field(
        None, gt=0, le=MAX_TOKEN_DAYS, description="Days until the token expires. By default it never does"
    )


class TokenSecret(Reply):
    token: str


class TokenDetail(Reply):
    name: str
    role: str
    cluster: str | None
    expires_at: str | None
    """The time is in ISO 8601. It is null if the token never expires."""
    expired: bool
    """An expired token is refused, but keeps its name until it is revoked."""
