"""The routes for users and the audit log take and return these models."""

from datetime import datetime
from typing import Any

from ninja import Field, Schema

from controlplane.access.actors import Rank
from controlplane.replies import Reply


class UserSettings(Schema):
    role: Rank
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
    after: Any
    reason: str
    """The reason is empty unless Twinpath made the change by itself."""
