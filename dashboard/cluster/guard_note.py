"""The line on a cluster's overview that says what a guard is doing, or what it has done."""

import time
from typing import Any

from controlplane.policies import guards
from controlplane.policies.models import Guard, Revision
from dashboard.widgets import format_time

KEPT_SHOWN_FOR_S = 3600
"""Good news goes after this long. A rollback or an unverified change stays until the next change."""


def guard_note_props(in_force: Revision) -> dict[str, Any]:
    guard = guards.behind(in_force)
    text = _describe(guard) if guard else ""
    outcome = guard.outcome if guard else ""
    return {"children": text, "hidden": not text, "data-outcome": outcome or "watching"}


def _describe(guard: Guard) -> str:
    if not guard.outcome:
        return _describe_watch(guard)
    ended_at = guard.reviewed_at or guard.until
    if guard.outcome == "rolled back":
        return f"A guard rolled back the policy at {format_time(ended_at)}, because {guard.reason}."
    if guard.outcome == "kept" and time.time() > ended_at + KEPT_SHOWN_FOR_S:
        return ""
    return f"The guard ended at {format_time(ended_at)}: {guard.reason}."


def _describe_watch(guard: Guard) -> str:
    text = f"A guard is watching revision {guard.revision.number} until "
    if guard.overtime_until:
        text += f"it can decide, or {format_time(guard.overtime_until)} at the latest."
    else:
        text += f"{format_time(guard.until)}."
    if guard.finding:
        text += f" So far, {guard.finding}."
    return text
