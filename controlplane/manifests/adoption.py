"""These services declare the hosts and engines that a real cluster's agents have found."""

from typing import NamedTuple

from django.db import transaction

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict
from controlplane.telemetry import services as telemetry
from twin.control import adoption
from twin.control.adoption import Findings, Intent
from twin.errors import InputError, validated
from twin.models.model import Model
from twin.specs.definition import ClusterDefinition
from twin.specs.hardware import Hardware
from twin.telemetry.cluster_state import Status

ACTION = "cluster.adopt"


class Adopted(NamedTuple):
    found: Findings
    why_no_pools: str | None
    """The model and the pools could not be declared for this reason. It is None if they are declared."""


def named_intent(model: str | None, hardware: str) -> Intent:
    """Return the intent for these catalog names, or refuse a name that the catalog lacks."""
    if model:
        validated(Model, model)
    validated(Hardware, hardware)
    return Intent(model=model, hardware=hardware)


@transaction.atomic
def create_awaiting_hosts(actor: Actor, definition: ClusterDefinition, intent: Intent) -> Cluster:
    """Create a real cluster that gets its pools when its hosts are adopted."""
    cluster = clusters.create(actor, definition)
    rows.keep_intent(cluster, intent)
    return cluster


def findings_of(cluster: Cluster, definition: ClusterDefinition, status: Status) -> Findings:
    if cluster.simulated:
        return Findings(hosts=[], engines=[], placeholders=[])
    return adoption.findings(definition, status)


@transaction.atomic
def adopt(actor: Actor, name: str, chosen: Intent | None = None) -> Adopted:
    """Declare what the agents report now. `chosen` names the model of a cluster that has never had one.

    If the hosts do not make up a cluster yet, as prefill hosts alone do not, only the hosts are declared.
    """
    cluster = clusters.lock(actor, name)
    definition = rows.definition(cluster)
    status = telemetry.status_of(cluster)
    found = findings_of(cluster, definition, status)
    if not (found.hosts or found.engines or lacks_only_pools(definition)):
        raise Conflict(f"the agents of {name} report nothing that is not declared already")
    intent = rows.intent(cluster)
    if chosen and not intent.cluster:
        intent = chosen.model_copy(update={"settings": intent.settings})
    samples = telemetry.inventory(actor, name).nodes
    topology = adoption.adopted_topology(definition, found, status, samples, intent)

    why_no_pools = "no model is chosen"
    if intent.cluster_keys() or intent.cluster:
        try:
            with_pools = adoption.with_pools(definition, topology, status, intent)
            clusters.replace(actor, name, with_pools, action=ACTION)
        except InputError as obstacle:
            if definition.cluster and len(found.placeholders) < len(definition.nodes):
                raise  # Real nodes depend on the declared pools, so those are not given up.
            why_no_pools = str(obstacle)
        else:
            return Adopted(found, why_no_pools=None)
    cluster = clusters.replace(actor, name, adoption.with_hosts_only(definition, topology), action=ACTION)
    rows.keep_intent(cluster, intent)
    return Adopted(found, why_no_pools)


def lacks_only_pools(definition: ClusterDefinition) -> bool:
    return bool(definition.nodes) and definition.cluster is None
