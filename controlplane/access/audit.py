"""The audit log records who changed what."""

from typing import Any

from django.db.models import QuerySet

from controlplane.access.actors import Actor
from controlplane.access.audit_documents import changes_between, effective, search_text
from controlplane.access.audit_filters import AuditFilters, narrow
from controlplane.access.models import AuditEntry
from controlplane.access.schemas import AuditEntryDetail
from controlplane.errors import NotFound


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
        search_text=search_text(action, before, after, labels=[actor.name, action, subject, reason]),
    )


def entries(actor: Actor, filters: AuditFilters | None = None) -> QuerySet[AuditEntry]:
    """Return the entries that pass the filters, newest first."""
    actor.require("viewer")
    every = AuditEntry.objects.defer("search_text")
    return narrow(every, filters) if filters else every


def get(actor: Actor, number: int) -> AuditEntry:
    entry = entries(actor).filter(pk=number).first()
    if entry is None:
        raise NotFound(f"the audit log has no entry {number}")
    return entry


def describe(entry: AuditEntry) -> AuditEntryDetail:
    effective_before = effective(entry.action, entry.before)
    effective_after = effective(entry.action, entry.after)
    return AuditEntryDetail(
        id=entry.pk,
        at=entry.at,
        actor=entry.actor,
        action=entry.action,
        subject=entry.subject,
        before=entry.before,
        after=entry.after,
        reason=entry.reason,
        revision=entry.revision,
        effective_before=effective_before,
        effective_after=effective_after,
        changes=changes_between(effective_before, effective_after),
    )
