"""The audit log records who changed what."""

from typing import Any

from django.db.models import QuerySet

from controlplane.access.actors import Actor
from controlplane.access.models import AuditEntry
from controlplane.access.schemas import AuditEntryDetail


def record(
    actor: Actor,
    action: str,
    subject: str,
    before: Any = None,
    after: Any = None,
    reason: str = "",
    *,
    revision: int | None = None,
) -> None:
    """Add an entry, with `before` and `after` as JSON. Call this in the transaction that makes the change.

    `revision` is the policy's for an action `policy.*`, and otherwise the cluster's, after the change.
    """
    AuditEntry.objects.create(
        actor=actor.name,
        action=action,
        subject=subject,
        before=before,
        after=after,
        reason=reason,
        revision=revision,
    )


def entries(actor: Actor) -> QuerySet[AuditEntry]:
    """Return the whole log, newest first."""
    actor.require("viewer")
    return AuditEntry.objects.all()


def describe(entry: AuditEntry) -> AuditEntryDetail:
    return AuditEntryDetail.model_validate(entry, from_attributes=True)
