"""The API and the dashboard narrow the audit log by these filters, which they take as text."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast
from ninja import Field, Schema

from controlplane.access.models import AuditEntry
from controlplane.errors import Refusal

MAX_FILTER_CHARS = 300
_TIME_FORMS = "in seconds since the epoch, or in ISO 8601, which is in UTC unless it names an offset"
_LAST_MICROSECOND = 999_999
_UNESCAPED_OFFSET = re.compile(r"(?<=:\d\d)(\.\d+)? (\d\d:\d\d)$")
"""A query string turns the plus of an offset such as +02:00 into a space, unless the client escapes it."""


class AuditFilters(Schema):
    """An entry must pass every filter that is not empty."""

    actor: str = Field("", description="Who made the change, such as `user vera`, `vera` or `guard`")
    subject: str = Field("", description="The name of the cluster, user or token")
    action: str = Field("", description="An action such as `policy.change`, or its first part, `policy`")
    since: str = Field("", description=f"The earliest time, {_TIME_FORMS}")
    until: str = Field("", description=f"The latest time, {_TIME_FORMS}")
    q: str = Field("", description="Words that must all occur somewhere in the entry, in any case")


def narrow(entries: QuerySet[AuditEntry], filters: AuditFilters) -> QuerySet[AuditEntry]:
    for name, text in filters:
        if len(text) > MAX_FILTER_CHARS or "\0" in text:
            raise Refusal(f"the filter {name} must be plain text of up to {MAX_FILTER_CHARS} characters")

    if actor := filters.actor.strip():
        entries = entries.filter(
            Q(actor__iexact=actor) | Q(actor__iexact=f"user {actor}") | Q(actor__iexact=f"token {actor}")
        )
    if subject := filters.subject.strip():
        # Case tells two clusters apart, but not two users.
        entries = entries.filter(Q(subject=subject) | Q(subject__iexact=subject, action__startswith="user."))
    if action := filters.action.strip().lower().removesuffix("."):
        entries = entries.filter(Q(action=action) | Q(action__startswith=f"{action}."))
    entries = _within(entries, filters.since.strip(), filters.until.strip())
    return _holding(entries, filters.q.casefold().split())


def _within(entries: QuerySet[AuditEntry], since: str, until: str) -> QuerySet[AuditEntry]:
    earliest = _first_and_last_instant("since", since)[0] if since else None
    latest = _first_and_last_instant("until", until)[1] if until else None
    if earliest and latest and earliest > latest:
        raise Refusal("since is later than until; swap them")
    if earliest:
        entries = entries.filter(at__gte=earliest)
    if latest:
        entries = entries.filter(at__lte=latest)
    return entries


def _first_and_last_instant(label: str, text: str) -> tuple[datetime, datetime]:
    """Parse a time. A date stands for its whole day, and a time with no fraction for its second."""
    with suppress(ValueError, OverflowError, OSError):
        instant = datetime.fromtimestamp(float(text), UTC)
        return instant, instant
    with suppress(ValueError):
        day = date.fromisoformat(text)
        return datetime.combine(day, time.min, UTC), datetime.combine(day, time.max, UTC)
    with suppress(ValueError, OverflowError):
        instant = datetime.fromisoformat(_UNESCAPED_OFFSET.sub(r"\1+\2", text))
        instant = instant.replace(tzinfo=instant.tzinfo or UTC).astimezone(UTC)
        return instant, instant.replace(microsecond=instant.microsecond or _LAST_MICROSECOND)
    raise Refusal(f"{label} must be a time such as 2026-01-31 14:05, a date, or seconds since the epoch")


def _holding(entries: QuerySet[AuditEntry], words: list[str]) -> QuerySet[AuditEntry]:
    searched = entries.alias(before_text=Cast("before", TextField()), after_text=Cast("after", TextField()))
    for word in words:
        searched = searched.filter(
            Q(search_text__contains=word) | Q(before_text__icontains=word) | Q(after_text__icontains=word)
        )
    return searched
