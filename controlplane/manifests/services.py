"""The services here export clusters as a manifest, and apply a manifest in one transaction."""

from collections import Counter

from django.db import transaction

from controlplane.access.actors import Actor
from controlplane.changes import changes
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Refusal
from controlplane.manifests.schemas import AppliedCluster, AppliedManifest, ExportedManifest
from controlplane.pods import services as pods
from controlplane.policies import services as policies
from controlplane.replies import Json
from twin.control.adoption import Intent
from twin.schema import brief
from twin.specs.definition import ClusterDefinition
from twin.specs.manifest import Manifest, ManifestEntry
from twin.specs.topology import lay_out


def export(actor: Actor, names: list[str]) -> ExportedManifest:
    """Return a manifest of the named clusters, or of all clusters if none is named."""
    chosen = [clusters.get(actor, name) for name in names] if names else clusters.every(actor)
    return ExportedManifest(clusters=[_export_entry(cluster) for cluster in chosen])


def _export_entry(cluster: Cluster) -> Json:
    document = rows.document(cluster)
    definition = ClusterDefinition.model_validate(document)
    # Nodes and instances that follow from `cluster` are left out, so that editing `cluster` is enough.
    # So are those that follow from pods, which will have changed by the time that the manifest is applied.
    if definition.follows_pods or (
        definition.cluster and definition.topology() == lay_out(definition.cluster)
    ):
        document = rows.summary(cluster)
    if not (definition.cluster or definition.nodes):
        intent = rows.intent(cluster)
        document["cluster"] = intent.cluster_keys() if intent.settings else None
    entry = {key: value for key, value in document.items() if value is not None and value != []}
    entry["policy"] = cluster.policies.latest().policy
    return entry


@transaction.atomic
def apply(actor: Actor, manifest: Manifest, dry_run: bool) -> AppliedManifest:
    """Apply a manifest and return what changed. Clusters that it does not name are left alone."""
    actor.require("operator")
    for name, times in Counter(entry.name for entry in manifest.clusters).items():
        if times > 1:
            raise Refusal(f"the cluster {name} is listed twice; remove one of its entries")

    # Two applies lock their clusters in the same order, so they cannot deadlock.
    entries = sorted(manifest.clusters, key=lambda entry: entry.name)
    applied = [_apply_entry(actor, entry) for entry in entries]
    transaction.set_rollback(dry_run)
    return AppliedManifest(dry_run=dry_run, clusters=applied)


def _apply_entry(actor: Actor, entry: ManifestEntry) -> AppliedCluster:
    if not Cluster.objects.filter(name=entry.name).exists():
        _keep_settings(clusters.create(actor, entry, entry.policy), entry)
        return AppliedCluster(cluster=entry.name, outcome="created", changes=[])

    cluster = clusters.lock(actor, entry.name)
    before = _export_entry(cluster)
    intent = Intent(cluster=entry.cluster, settings=entry.settings_without_pools)
    with_pods = pods.keeping_pods(cluster, entry.definition(), intent)
    cluster = clusters.replace(
        actor, entry.name, with_pods or entry, policy=entry.policy, from_pods=with_pods is not None
    )
    _keep_settings(cluster, entry)
    if entry.policy and brief(entry.policy) != cluster.policies.latest().policy:
        policies.change(actor, entry.name, entry.policy)

    found = changes(before, _export_entry(cluster))
    return AppliedCluster(cluster=entry.name, outcome="changed" if found else "unchanged", changes=found)


def _keep_settings(cluster: Cluster, entry: ManifestEntry) -> None:
    """Keep the model of an entry that has no pool, until pods or adopted hosts give the cluster some."""
    if entry.settings_without_pools and not cluster.serving:
        rows.keep_intent(cluster, Intent(settings=entry.settings_without_pools))
