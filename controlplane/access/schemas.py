"""The routes for users and the audit log take and return these models."""

from datetime import datetime
from typing import Any

from ninja import Field, Schema

from controlplane.access.actors import Rank
from controlplane.changes import Change
from controlplane.replies import Reply


class UserSettings(Schema):
    role: Rank | None = Field(None, description="Leave it out to keep the present one. A new user needs one")
    password: str | None = Field(None, max_length=1000, description="Leave it out to keep the present one")


class UserDetail(Reply):
    name: str
    role: str
    """The role is `viewer`, `operator`, `admin` or `no role`."""


class AuditEntryDetail(Reply):
    id: int
    at: datetime
    actor: str
    action: str
    """The action is dotted, as in `policy.change`."""
    subject: str
    before: Any
    """`before` and `after` are as they were written, so they leave out what a preset says."""
    after: Any
    reason: str
    """The reason is empty unless Twinpath made the change by itself."""
    revision: int | None
    """The change made this revision: of the policy for an action `policy.*`, and otherwise of the cluster."""
    effective_before: Any
    """The effective documents have every value, with those that come from presets and defaults."""
    effective_after: Any
    changes: list[Change]
    """These are all the differences between the effective documents."""
