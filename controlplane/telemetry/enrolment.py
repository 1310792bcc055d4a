"""An agent joining its cluster."""

import time

from django.db import transaction

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Forbidden, Refusal
from controlplane.telemetry.models import Boot, Source
from controlplane.tokens import services as tokens
from twin.errors import validated
from twin.specs.definition import ClusterDefinition
from twin.specs.messages import VERSION, Hello

CLOCK_SLACK_S = 2
MOST_SOURCES = 4096


def observed_cluster(actor: Actor, name: str) -> Cluster:
    """The cluster of that name, or a new one with nothing declared."""
    return Cluster.objects.filter(name=name).first() or clusters.create(
        actor, validated(ClusterDefinition, {"name": name})
    )


@transaction.atomic
def enrol(secret: str, hello: Hello, clock_offset_s: float) -> tuple[Source, int]:
    """Returns its source and its token's id. A token without a cluster is tied to the first it names."""
    token = tokens.with_secret(secret).select_for_update().first()
    if token is None or token.role != "agent":
        raise Forbidden("its token is unknown, expired, revoked, or not an agent's")
    if hello.version > VERSION:
        raise Refusal(
            f"it speaks version {hello.version}, and the control plane {VERSION}; upgrade that first"
        )
    if token.cluster is None:
        actor, before = Actor(tokens.actor_of(token).name, "operator"), tokens.describe(token).model_dump()
        token.cluster = observed_cluster(actor, hello.cluster)
        token.save()
        audit.record(actor, "token.enrol", token.name, before, tokens.describe(token).model_dump())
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
    if cluster.sources.exclude(name=hello.source).count() >= MOST_SOURCES:
        raise Refusal(f"{cluster.name} already has {MOST_SOURCES} agents, which is the most")
    traits = {"kind": hello.kind, "follows_plans": hello.follows_plans}
    source, _ = Source.objects.update_or_create(cluster=cluster, name=hello.source, defaults=traits)
    boot, _ = Boot.objects.get_or_create(
        source=source, boot_id=hello.boot_id, defaults={"heard_at": time.time()}
    )
    # The network's delay is no reason to move a boot's samples, which would then overlap or leave a gap.
    if boot.clock_offset_s is None or abs(boot.clock_offset_s - clock_offset_s) > CLOCK_SLACK_S:
        Boot.objects.filter(pk=boot.pk).update(clock_offset_s=clock_offset_s)
    return source, token.pk
