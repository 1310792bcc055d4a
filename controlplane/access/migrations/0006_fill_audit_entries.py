from typing import Any

from django.db import migrations

from controlplane.access.audit_documents import search_text

BATCH_ROWS = 200


def fill_entries(apps: Any, schema_editor: Any) -> None:
    entries = apps.get_model("access", "AuditEntry").objects
    revisions = apps.get_model("policies", "Revision").objects
    cluster_revisions: dict[str, int] = {}
    last_id = 0
    while batch := list(entries.filter(id__gt=last_id).order_by("id")[:BATCH_ROWS]):
        for entry in batch:
            labels = [entry.actor, entry.action, entry.subject, entry.reason]
            entry.search_text = search_text(entry.action, entry.before, entry.after, labels)
            if entry.action.startswith("policy."):
                revision = policy_revision(entry, revisions)
            else:
                revision = count_cluster_revision(entry, cluster_revisions)
            entry.revision = entry.revision or revision
        entries.bulk_update(batch, ["search_text", "revision"])
        last_id = batch[-1].id


def policy_revision(entry: Any, revisions: Any) -> Any:
    """Return the revision that was added just before the entry, unless its cluster has been deleted."""
    if entry.action == "policy.guard":
        return entry.after["revision"]
    earlier = revisions.filter(cluster__name=entry.subject, created_at__lte=entry.at)
    latest = earlier.order_by("-number").first()
    return latest.number if latest and latest.policy == entry.after else None


def count_cluster_revision(entry: Any, revision_by_cluster: dict[str, int]) -> int | None:
    """Each revision of a cluster has one entry, whose `after` is the cluster's document."""
    if entry.action == "cluster.create":
        revision_by_cluster[entry.subject] = 0
    is_a_revision = isinstance(entry.after, dict) and "simulated" in entry.after
    if not is_a_revision or entry.subject not in revision_by_cluster:
        return None
    revision_by_cluster[entry.subject] += 1
    return revision_by_cluster[entry.subject]


class Migration(migrations.Migration):
    """Entries that an earlier release stored get their revision, and become searchable."""

    dependencies = [
        ("access", "0005_audit_search_text"),
        ("policies", "0001_initial"),
    ]

    operations = [migrations.RunPython(fill_entries, migrations.RunPython.noop)]
