"""The routes for policies take and return these models."""

from datetime import datetime
from typing import Annotated, Literal

from ninja import Field, Schema

from controlplane.changes import Change
from controlplane.replies import DescribedAs, Json, Reply
from controlplane.rest import Number
from twin.specs.policy import Policy

PolicyJson = Annotated[Json, DescribedAs(Policy)]
"""A stored policy is its preset, and the switches that differ from that preset."""


class RevisionPair(Schema):
    before: Number | None = Field(None, description="By default, the revision that precedes `after`")
    after: Number | None = Field(None, description="By default, the latest revision")


class Rollback(Schema):
    revision: Number


class GuardDetail(Reply):
    until: float
    """The guard watches until this time, in seconds since the epoch. It moves if the watch is extended."""
    outcome: Literal["watching", "kept", "rolled back", "superseded", "unverified"]
    reason: str
    finding: str = ""
    """This is what the guard found when it last looked."""


class RevisionDetail(Reply):
    revision: int
    policy: PolicyJson
    author: str
    at: datetime
    guard: GuardDetail | None
    """The guard is null if the change was not guarded."""


class PolicyDiff(Reply):
    before: int
    after: int
    changes: list[Change]
