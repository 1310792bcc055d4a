"""An agent joins its cluster when it says hello."""

import time
from typing import NamedTuple

from django.db import transaction

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Forbidden, Refusal
from controlplane.telemetry.models import Boot, Source
from controlplane.tokens import services as tokens
from controlplane.tokens.models import Token
from twin.specs.messages import VERSION, Hello

CLOCK_TOLERANCE_S = 2
"""A boot's clock offset is kept until it changes by more than this, which the network's delay may explain."""
MAX_SOURCES = 4096


class Enrolment(NamedTuple):
    source: Source
    token_id: int


@transaction.atomic
def enrol(secret: str, hello: Hello, clock_offset_s: float) -> Enrolment:
    """Admit an agent, or raise the refusal to send it. Its token is tied to the first cluster it names."""
    token = tokens.with_secret(secret).select_for_update().first()
    if token is None or token.role != "agent":
        raise Forbidden("the token is unknown, expired, revoked, or not an agent's")
    if hello.version > VERSION:
        raise Refusal(
            f"the agent speaks version {hello.version}, and the control plane only {VERSION}; "
            "upgrade the control plane first"
        )
    cluster = token.cluster or _tie_to_cluster(token, hello.cluster)
    _require_admissible(cluster, hello)
    source, _ = Source.objects.update_or_create(
        cluster=cluster,
        name=hello.source,
        defaults={"kind": hello.kind, "follows_plans": hello.follows_plans},
    )
    _record_boot(source, hello.boot_id, clock_offset_s)
    return Enrolment(source, token.pk)


def _tie_to_cluster(token: Token, cluster_name: str) -> Cluster:
    actor = Actor(tokens.actor_of(token).name, "operator")
    before = tokens.describe(token).model_dump()
    cluster = clusters.get_or_create(actor, cluster_name)
    token.cluster = cluster
    token.save()
    audit.record(actor, "token.enrol", token.name, before, tokens.describe(token).model_dump())
    return cluster


def _require_admissible(cluster: Cluster, hello: Hello) -> None:
    if cluster.name != hello.cluster:
        raise Forbidden(f"the token is for the cluster {cluster.name}, not {hello.cluster}")
    if cluster.simulated and hello.kind != "twin":
        raise Refusal(f"{cluster.name} is simulated, so takes only a twin agent")
    if not cluster.simulated and hello.kind == "twin":
        raise Refusal(f"{cluster.name} is real, so takes no twin agent")
    if cluster.sources.exclude(name=hello.source).count() >= MAX_SOURCES:
        raise Refusal(f"{cluster.name} already has {MAX_SOURCES} agents, which is the limit")


def _record_boot(source: Source, boot_id: str, clock_offset_s: float) -> None:
    boot, _ = Boot.objects.get_or_create(source=source, boot_id=boot_id, defaults={"heard_at": time.time()})
    # A new offset moves the boot's later samples, which then overlap the earlier ones or leave a gap.
    if boot.clock_offset_s is None or abs(boot.clock_offset_s - clock_offset_s) > CLOCK_TOLERANCE_S:
        Boot.objects.filter(pk=boot.pk).update(clock_offset_s=clock_offset_s)
