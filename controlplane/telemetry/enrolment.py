"""An agent joining its cluster."""

from django.db import transaction

from controlplane.access import audit, tokens
from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Forbidden, Refusal
from controlplane.telemetry.models import Source
from twin.errors import validated
from twin.specs.definition import Definition
from twin.specs.messages import VERSION, Hello


def observed_cluster(actor: Actor, name: str) -> Cluster:
    """The cluster of that name, or a new one with nothing declared."""
    return Cluster.objects.filter(name=name).first() or clusters.create(
        actor, validated(Definition, {"name": name})
    )


@transaction.atomic
def enrol(secret: str, hello: Hello) -> tuple[Source, int]:
    """Returns its source, and its token's id. A token without a cluster is tied to the first that it names."""
    token = tokens.valid().select_for_update().filter(digest=tokens.digest(secret)).first()
    if token is None or token.role != "agent":
        raise Forbidden("its token is unknown, expired, revoked, or not an agent's")
    if hello.version > VERSION:
        raise Refusal(
            f"it speaks version {hello.version}, and the control plane {VERSION}; upgrade that first"
        )
    if token.cluster is None:
        actor, before = Actor(tokens.actor_of(token).name, "operator"), tokens.describe(token)
        token.cluster = observed_cluster(actor, hello.cluster)
        token.save()
        audit.record(actor, "token.enrol", token.name, before, tokens.describe(token))
    cluster = token.cluster
    if cluster.name != hello.cluster:
        raise Forbidden(f"its token is for the cluster {cluster.name}, not {hello.cluster}")
    if cluster.simulated != (hello.kind == "twin"):
        kinds = (
            "is simulated, so takes only a twin agent"
            if cluster.simulated
            else "is real, so takes no twin agent"
        )
        raise Refusal(f"{cluster.name} {kinds}")
    traits = {"kind": hello.kind, "follows_plans": hello.follows_plans}
    return Source.objects.update_or_create(cluster=cluster, name=hello.source, defaults=traits)[0], token.pk
