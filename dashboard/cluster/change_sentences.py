"""The timeline tells of each change to a cluster in one sentence, which says who changed what."""

from collections.abc import Callable

from controlplane.access.actors import Actor
from controlplane.access.models import AuditEntry
from controlplane.changes import changes
from controlplane.clusters.models import Cluster
from controlplane.pods import services as pods
from dashboard.cluster.events import newest_changes
from dashboard.cluster.time_range import ViewedRange
from twin.telemetry.diagnosis.evidence import list_names


def changes_in(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> list[tuple[float, str]]:
    """Return the time and the sentence of each of the newest changes in the range."""
    entries = newest_changes(actor, cluster, viewed, list(_DESCRIBERS))
    return [(entry.at.timestamp(), _sentence(entry)) for entry in entries]


def _sentence(entry: AuditEntry) -> str:
    what_happened = _DESCRIBERS[entry.action](entry)
    reason = f": {entry.reason.removesuffix('.')}" if entry.reason else ""
    return f"{what_happened} ({entry.actor.removeprefix('user ')}){reason}."


def _policy_change(entry: AuditEntry) -> str:
    before = entry.before or {}
    after = entry.after or {}
    if before.get("preset") != after["preset"]:
        return f"The preset was set to {after['preset']}"
    return f"A change was made to {_changed_keys(entry)}"


def _edit(entry: AuditEntry) -> str:
    found = changes(entry.before, entry.after)
    if len(found) == 1 and isinstance(found[0].after, int | float) and found[0].before is not None:
        return f"In the description, {found[0].key} went from {found[0].before} to {found[0].after}"
    return f"In the description, {_changed_keys(entry)} changed"


def _changed_keys(entry: AuditEntry) -> str:
    return list_names([change.key for change in changes(entry.before, entry.after)]) or "revision"


def _names_that_differ(before: object, after: object) -> str:
    """Return the names that only one of two lists has."""
    return list_names(sorted(_names_in(before) ^ _names_in(after)))


def _names_in(items: object) -> set[str]:
    """Return the names in a list, which holds either names or mappings with a name."""
    if not isinstance(items, list):
        return set()
    return {item["name"] if isinstance(item, dict) else item for item in items}


def _drain(noun: str, outcome: str) -> Callable[[AuditEntry], str]:
    return lambda entry: f"The {noun} {_names_that_differ(entry.before, entry.after)} was {outcome}"


def _membership(noun: str, outcome: str) -> Callable[[AuditEntry], str]:
    def describe(entry: AuditEntry) -> str:
        before = (entry.before or {}).get(f"{noun}s")
        after = (entry.after or {}).get(f"{noun}s")
        return f"The {noun} {_names_that_differ(before, after)} was {outcome}"

    return describe


def _pods_change(entry: AuditEntry) -> str:
    before = set((entry.before or {})["instances"])
    after = set((entry.after or {})["instances"])
    moves = {"joined": after - before, "left": before - after}
    clauses = [f"{list_names(sorted(names))} {verb}" for verb, names in moves.items() if names]
    return f"The pods changed: {', and '.join(clauses)}" if clauses else "The pools were fitted to the pods"


def _forgetting(noun: str) -> Callable[[AuditEntry], str]:
    return lambda entry: f"The {noun} {(entry.before or {})[noun]} was forgotten"


_DESCRIBERS: dict[str, Callable[[AuditEntry], str]] = {
    "policy.change": _policy_change,
    "policy.rollback": lambda entry: f"A change was rolled back, to {(entry.after or {})['preset']}",
    "policy.guard": lambda _: "A guard ended",
    "cluster.change": _edit,
    "cluster.adopt": lambda _: "The hosts that agents found were adopted",
    pods.ACTION: _pods_change,
    "scaling.apply": lambda _: "The cluster began to resize",
    "node.drain": _drain("node", "drained"),
    "node.return": _drain("node", "returned to service"),
    "node.remove": _membership("node", "removed"),
    "node.forget": _forgetting("node"),
    "instance.drain": _drain("instance", "drained"),
    "instance.return": _drain("instance", "returned to service"),
    "instance.add": _membership("instance", "added"),
    "instance.remove": _membership("instance", "removed"),
    "agent.forget": _forgetting("agent"),
}
"""Each action of the audit log that the timeline shows has a function that puts it into words."""
