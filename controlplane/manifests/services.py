"""Applying a manifest, all of it or none, and writing one out."""

from typing import Any

from django.db import transaction

from controlplane.access.actors import Actor
from controlplane.changes import changes
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Refusal
from controlplane.policies import services as policies
from twin.schema import brief
from twin.specs.definition import ClusterDefinition
from twin.specs.manifest import Manifest, ManifestEntry
from twin.specs.topology import lay_out


def export(actor: Actor, names: list[str]) -> dict[str, Any]:
    """The clusters named, or all."""
    chosen = [clusters.get(actor, name) for name in names] or clusters.every(actor)
    return {"version": 1, "clusters": [_entry(cluster) for cluster in chosen]}


@transaction.atomic
def apply(actor: Actor, manifest: Manifest, dry_run: bool) -> list[dict[str, Any]]:
    """Says what changed in each cluster. Those that it does not name are left alone."""
    actor.require("operator")
    names = [entry.name for entry in manifest.clusters]
    if twice := [name for name in names if names.count(name) > 1]:
        raise Refusal(f"the cluster {twice[0]} is listed twice")
    results = [_apply(actor, entry) for entry in sorted(manifest.clusters, key=lambda entry: entry.name)]
    transaction.set_rollback(dry_run)
    return results


def _apply(actor: Actor, entry: ManifestEntry) -> dict[str, Any]:
    if not Cluster.objects.filter(name=entry.name).exists():
        clusters.create(actor, entry, entry.policy)
        return {"cluster": entry.name, "outcome": "created", "changes": []}
    cluster = clusters.lock(actor, entry.name)
    before, old = _entry(cluster), ClusterDefinition.model_validate(rows.document(cluster))
    if _meaning(old) != _meaning(entry):
        cluster = clusters.replace(actor, entry.name, entry, policy=entry.policy)
    if entry.policy and brief(entry.policy) != before["policy"]:
        policies.change(actor, entry.name, entry.policy)
    found = changes(before, _entry(cluster))
    return {"cluster": entry.name, "outcome": "changed" if found else "unchanged", "changes": found}


def _meaning(definition: ClusterDefinition) -> tuple[object, ...]:
    return (
        definition.simulated,
        definition.cluster,
        definition.workload,
        definition.slo,
        definition.scaling,
        definition.topology(),
    )


def _entry(cluster: Cluster) -> dict[str, Any]:
    """Nodes and instances that follow from `cluster` are left out, so that editing that is enough."""
    document = rows.document(cluster)
    definition = ClusterDefinition.model_validate(document)
    if definition.cluster and definition.topology() == lay_out(definition.cluster):
        document = rows.summary(cluster)
    kept = {key: value for key, value in document.items() if value not in (None, [])}
    return kept | {"policy": cluster.policies.latest().policy}
